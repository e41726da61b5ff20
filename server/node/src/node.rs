//! A node's parts, how it starts, and the work that it does unasked.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use keyquay_protocol::json::StatusReply;
use keyquay_protocol::{NodeId, Value};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::time::sleep;

use crate::admission::Admission;
use crate::maintenance::Maintenance;
use crate::replication::{CatchUp, Reservations};
use crate::ring::{Detector, Links, Members, Membership, RingClock, Stage};
use crate::signal::Signal;
use crate::table::Table;
use crate::watch::{Leases, Topics};
use crate::{Clock, Config, NoRing, NotReady, OpenError, Store, Timestamp, Transport};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// A handle to a node: gateway, store and ring member at once. Cheap to clone.
///
/// All that it does happens in [`Node::run`] or in a caller's future, but for the one task that
/// drives the fair queue while puts wait in it.
#[derive(Clone)]
pub struct Node(Arc<Parts>);

/// The parts of a [`Node`]. Each guards its own state, so requests do not funnel through one task.
pub struct Parts {
    id: NodeId,
    pub(crate) config: Config,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) clock: Arc<RingClock>,
    pub(crate) table: Table,
    pub(crate) admission: Arc<Admission>,
    pub(crate) reservations: Reservations,
    pub(crate) membership: Membership,
    pub(crate) links: Links,
    pub(crate) detector: Detector,
    pub(crate) catch_up: CatchUp,
    pub(crate) leases: Leases,
    pub(crate) topics: Topics,
    pub(crate) maintenance: Maintenance,
    pub(crate) rng: Mutex<StdRng>,
    pub(crate) degraded_operations: AtomicU64,
    /// Raised after each round of probes. Before the first, the clock is unchecked.
    pub(crate) probe_rounds: Signal,
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Node {
    /// Indexes what is in `store`, and makes an identity if it has none. This blocks.
    pub fn open(
        config: Config,
        store: Arc<dyn Store>,
        transport: Arc<dyn Transport>,
        clock: Arc<dyn Clock>,
        mut rng: StdRng,
    ) -> Result<Self, OpenError> {
        let clock = Arc::new(RingClock::new(clock));
        let membership = Membership::open(Arc::clone(&store), &config, rng.random(), clock.now())?;
        let view = membership.view();
        let budget = config.budget(view.copies());
        let admission = Admission::new(budget, clock.clone());
        let table = Table::open(Arc::clone(&store), config.capacity_bytes, Arc::clone(&admission))?;
        table.assign(&view.duties, config.budget(view.copies()), clock.now());
        let probe_rounds = Signal::default();
        if view.others().next().is_none() {
            probe_rounds.raise();
        }
        Ok(Self(Arc::new(Parts {
            id: view.me.id,
            detector: Detector::new(view.me.id, clock.now(), StdRng::from_rng(&mut rng)),
            probe_rounds,
            rng: Mutex::new(rng),
            degraded_operations: AtomicU64::new(0),
            reservations: Reservations::default(),
            links: Links::default(),
            catch_up: CatchUp::default(),
            leases: Leases::default(),
            topics: Topics::default(),
            maintenance: Maintenance::default(),
            config,
            store,
            transport,
            clock,
            table,
            admission,
            membership,
        })))
    }

    /// Makes the empty `store` that of the first member of a new ring. The caller then flushes it.
    pub fn found_ring(
        store: Arc<dyn Store>,
        clock: &dyn Clock,
        mut rng: StdRng,
    ) -> Result<NodeId, OpenError> {
        Membership::found_ring(store, rng.random(), clock.now())
    }

    /// Does the background work, until the node has left the ring for good or finds that it has none.
    pub async fn run(&self) -> Result<(), NoRing> {
        // No peer may hear of an identity that a crash could still take away.
        self.store.flush().await;
        tokio::select! {
            biased;
            _ = self.detect_failures() => {}
            _ = self.probe_links() => {}
            no_ring = self.seek_ring() => return Err(no_ring),
            _ = self.rewatch_when_ring_changes() => {}
            _ = self.expire_leases() => {}
            () = self.hand_off() => {}
            _ = self.repair_periodically() => {}
            _ = self.sweep_periodically() => {}
            _ = self.maintain() => {}
        }
        self.store.flush().await;
        Ok(())
    }

    /// The node's place on the circle.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The settings it was opened with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The time by which values expire.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// The node's account of itself.
    pub fn status(&self) -> StatusReply {
        StatusReply {
            id: self.id,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            members: self.serving_members().len(),
            leader: self.leader(),
            records: self.table.records(self.now()),
            stored_bytes: self.table.stored_bytes(),
            capacity_bytes: self.config.capacity_bytes,
            max_ttl: self.config.max_ttl.as_secs(),
            max_value_bytes: Value::MAX_BYTES,
        }
    }

    /// Whether the node should be sent requests.
    pub fn readiness(&self) -> Result<(), NotReady> {
        if self.clock.trusted().is_err() {
            return Err(NotReady::ClockAstray { offset_ms: self.clock.offset_ms() });
        }
        let view = self.membership.view();
        let (members, up) = self.links.attendance(&view);
        match view.me.stage {
            Stage::Seeking | Stage::Founding => Err(NotReady::Seeking),
            _ if self.membership.awaits_fellow() => Err(NotReady::NoFellow),
            _ if 2 * up <= members => Err(NotReady::NoMajority { up, members }),
            Stage::Joining | Stage::Claiming => Err(NotReady::Joining),
            Stage::Leaving | Stage::Gone => Err(NotReady::Leaving),
            Stage::Serving if self.probe_rounds.count() == 0 => Err(NotReady::Starting),
            Stage::Serving => Ok(()),
        }
    }

    /// How clients reach the members that are up and ready, and have said.
    pub fn public_urls(&self) -> Vec<String> {
        let urls = self.serving_members().into_iter().map(|member| member.public_url.clone());
        urls.filter(|url| !url.is_empty()).collect()
    }

    /// A length of time within a quarter of `mean`, so that nodes do not act in step.
    pub(crate) fn jitter(&self, mean: Duration) -> Duration {
        mean.mul_f64(self.rng.lock().random_range(0.75..1.25))
    }

    /// Waits, for under a second after a start, until the clock has been compared with the peers'.
    /// Until then, to judge what has expired could lose rows.
    pub(crate) async fn peers_met(&self) {
        if self.probe_rounds.count() == 0 {
            self.probe_rounds.after(0).await;
        }
    }

    /// Whether the clock agrees with the peers', having been compared with any that can be reached.
    pub(crate) fn has_checked_clock(&self) -> bool {
        let view = self.membership.view();
        let mut up =
            view.others().map(|member| self.links.to(member.id)).filter(|link| link.is_up());
        let compared = up.next().is_none_or(|first| {
            first.round_trip.is_some() || up.any(|link| link.round_trip.is_some())
        });
        compared && self.probe_rounds.count() > 0 && self.clock.trusted().is_ok()
    }

    fn serving_members(&self) -> Members {
        let view = self.membership.view();
        let serving = view.ring.iter().filter(|member| member.stage == Stage::Serving);
        serving.filter(|member| self.links.to(member.id).is_up()).cloned().collect()
    }

    async fn sweep_periodically(&self) -> ! {
        let mut was_astray = false;
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.reservations.expire();
            let is_astray = self.clock.trusted().is_err();
            if is_astray && !was_astray {
                let offset_ms = self.clock.offset_ms();
                tracing::error!(
                    offset_ms,
                    "this node's clock is far from its peers'; it will not stamp or sweep"
                );
            }
            was_astray = is_astray;
            if self.has_checked_clock() {
                while self.clock.trusted().is_ok_and(|now| self.table.sweep(now)) {
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}
