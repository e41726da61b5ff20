//! Clients that do all that a client can, through whichever nodes are running, and write it down.
//!
//! No request waits for an earlier one, so a node that hangs does not thin the load on the others.

mod claims;
mod namespace;
mod operator;
mod signed;
mod ties;
mod values;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use keyquay_node::{Caller, Clock as _, Error, Timestamp};
pub(crate) use namespace::MEMBER_TTL;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
pub(crate) use signed::is_remove;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::time::{Instant, sleep};
pub(crate) use values::{SHORT_TTLS, is_immutable};

use super::history::{History, Interval, Outcome, Reading};
use crate::world::{Network, Process, WallClock, World, caller, lenient};

const WATCHERS: u64 = 2;

#[derive(Clone)]
pub(crate) struct Workload {
    pub history: Arc<Mutex<History>>,
    network: Arc<Network>,
    clock: Arc<WallClock>,
    /// Each request holds this to read.
    at_work: Arc<RwLock<()>>,
    /// When the last of what was put to fill the ring expires.
    pub room_at: Arc<Mutex<Instant>>,
}

/// One client's requests to one gateway.
#[derive(Clone)]
pub(crate) struct Client {
    workload: Workload,
    gateway: Process,
    caller: Caller,
}

impl Workload {
    pub(crate) fn start(world: &mut World) -> Self {
        let workload = Self {
            history: Arc::default(),
            network: world.network.clone(),
            clock: Arc::new(world.true_clock()),
            at_work: Arc::default(),
            room_at: Arc::new(Mutex::new(Instant::now())),
        };
        let mut rng = || StdRng::from_rng(&mut world.rng);
        tokio::spawn(workload.clone().send_requests(rng()));
        tokio::spawn(workload.clone().keep_backups(rng()));
        for key in 0..WATCHERS {
            tokio::spawn(workload.clone().watch(key, rng()));
        }
        tokio::spawn(workload.clone().watch_group(rng()));
        tokio::spawn(workload.clone().hold_contests(Duration::from_millis(1200), rng()));
        // A namespace doubles the work, so only some trials have one.
        if rng().random_bool(0.4) {
            workload.start_namespace(rng());
        }
        workload
    }

    /// Lets the requests finish, and sends no more while the guard lives. The watchers go on.
    pub(crate) async fn rest(&self) -> OwnedRwLockWriteGuard<()> {
        self.at_work.clone().write_owned().await
    }

    pub(crate) fn client_of(&self, gateway: Process) -> Client {
        Client { workload: self.clone(), gateway, caller: caller() }
    }

    fn any_client(&self, rng: &mut StdRng) -> Option<Client> {
        Some(self.client_of(self.network.any_process(rng)?))
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    async fn send_requests(self, mut rng: StdRng) {
        // In some trials, some callers would rather have a degraded answer than none.
        let lenient_share = if rng.random_bool(0.2) { 0.3 } else { 0.0 };
        loop {
            // Bursts on one secret make races, and lulls let damage last until it is seen.
            sleep(Duration::from_millis(rng.random_range(1..400))).await;
            let at_work = Arc::new(self.at_work.clone().read_owned().await);
            let target = values::any_name(self.now(), &mut rng);
            let tie = (rng.random_bool(0.1) && self.network.knows_all_rows())
                .then(|| rng.random_range(0..6));
            for _ in 0..[1, 1, 2, 4][rng.random_range(0..4)] {
                let Some(mut client) = self.any_client(&mut rng) else { break };
                if rng.random_bool(lenient_share) {
                    client.caller = lenient();
                }
                let (mut rng, at_work) = (StdRng::from_rng(&mut rng), at_work.clone());
                tokio::spawn(async move {
                    sleep(Duration::from_millis(rng.random_range(0..20))).await;
                    match rng.random_range(0..100) {
                        _ if let Some(burst) = tie => client.use_tie(burst, &mut rng).await,
                        0..88 => client.use_value(target, &mut rng).await,
                        88..94 => client.use_immutable(target, &mut rng).await,
                        94..99 if !client.workload.network.knows_all_rows() => {}
                        94..96 => client.put_signed(&mut rng).await,
                        96..99 => client.get_signed().await,
                        _ => client.block_briefly(&mut rng).await,
                    }
                    drop(at_work);
                });
            }
        }
    }
}

impl Client {
    /// Runs a request at the gateway, whose death leaves the outcome unknown.
    fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = (Interval, Result<T, Error>)> {
        let request = self.gateway.run(request);
        async {
            let (start, was_ready) = (self.workload.now(), self.gateway.node.readiness().is_ok());
            let result = request.await;
            let during = Interval { start, end: self.workload.now() };
            if was_ready && let Some(Err(error)) = &result {
                self.note(|history| history.errors.push(Reading { state: error.clone(), during }));
            }
            (during, result.unwrap_or(Err(Error::OutcomeUnknown)))
        }
    }

    fn note(&self, write_down: impl FnOnce(&mut History)) {
        write_down(&mut self.workload.history.lock());
    }
}

/// What a write's answer promises, given whether it was degraded.
fn outcome(degraded: Result<bool, &Error>) -> Outcome {
    match degraded {
        Ok(false) => Outcome::Acknowledged,
        Err(Error::Unavailable | Error::OverCapacity { .. } | Error::Invalid(_)) => {
            Outcome::Refused
        }
        _ => Outcome::Unknown,
    }
}
