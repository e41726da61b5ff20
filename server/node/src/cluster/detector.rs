//! Failure detection: foca's SWIM, run over the transport's notices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foca::{AccumulatingRuntime, Foca, OwnedNotification, PostcardCodec, Timer};
use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Peers;
use crate::host::Signal;
use crate::model::{Blob, Timestamp};
use crate::wire::{Notice, SwimPacket};

type Swim = Foca<Identity, PostcardCodec, StdRng, foca::NoCustomBroadcast>;
type Alarm = Reverse<(Instant, Timer<Identity>)>;
type Effects = AccumulatingRuntime<Identity>;

/// SWIM never lets an identity come back once it is declared down, so ours has a part that rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    node: NodeId,
    since: Timestamp,
    /// Each renewal rises twice as far as the last, so that a node whose clock was set back passes
    /// its former self in a few rounds, however far that is.
    renewals: u8,
}

impl foca::Identity for Identity {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        // From a second up to about a year.
        let rise = Duration::from_secs(1 << self.renewals.min(25));
        Some(Self { since: self.since + rise, renewals: self.renewals.saturating_add(1), ..*self })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        (self.since, self.renewals) > (other.since, other.renewals)
    }
}

pub(crate) struct Detector {
    peers: Arc<Peers>,
    swim: Mutex<Swim>,
    timers: Mutex<BinaryHeap<Alarm>>,
    timer_added: Signal,
    has_said_goodbye: AtomicBool,
}

impl Detector {
    pub(crate) fn new(peers: Arc<Peers>, now: Timestamp, rng: StdRng) -> Self {
        let identity = Identity { node: peers.id(), since: now, renewals: 0 };
        let swim = Foca::new(identity, config(1), rng, PostcardCodec);
        Self {
            peers,
            swim: Mutex::new(swim),
            timers: Mutex::default(),
            timer_added: Signal::default(),
            has_said_goodbye: AtomicBool::new(false),
        }
    }
}

fn config(members: usize) -> foca::Config {
    let size = NonZeroU32::try_from(members as u32).unwrap_or(NonZeroU32::MIN);
    let lan = foca::Config::new_lan(size);
    foca::Config {
        // A wrong verdict moves no data and must agree with our own calls, so it may be quick.
        suspect_to_down_after: lan.suspect_to_down_after / 2,
        remove_down_after: Some(Duration::from_secs(30)),
        // The probe loop finds those who come back. Announcing to the living stays on, since it is
        // how SWIM learns of a member behind a broken link once the gossip has passed.
        periodic_announce_to_down_members: None,
        ..lan
    }
}

impl Detector {
    /// Runs SWIM's timers.
    pub(crate) async fn run(&self) -> ! {
        let Self { timers, timer_added, .. } = self;
        loop {
            let seen = timer_added.count();
            let due = timers.lock().peek().map(|Reverse((due, _))| *due);
            match due.map(|due| due.saturating_duration_since(Instant::now())) {
                None => timer_added.after(seen).await,
                Some(Duration::ZERO) => {
                    let Some(Reverse((_, timer))) = timers.lock().pop() else { continue };
                    self.drive(|swim, effects| swim.handle_timer(timer, effects));
                }
                Some(wait) => timer_added.after_or(seen, wait).await,
            }
        }
    }

    pub(crate) fn hear(&self, SwimPacket { packet }: &SwimPacket) {
        // SWIM would answer the echo of its own goodbye by joining again.
        if !self.has_said_goodbye.load(Ordering::Relaxed) {
            self.drive(|swim, effects| {
                swim.handle_data(&packet.0, &mut *effects)?;
                // Once told to renew its identity, foca probes nobody until it next applies news. If
                // none came, it would vouch for the dead for ever.
                swim.apply_many(std::iter::empty(), false, effects)
            });
        }
    }

    /// SWIM gives a verdict only once, and may have done before the member list had this node.
    pub(super) fn recall_verdict(&self, node: NodeId) {
        let swim = self.swim.lock();
        if swim.iter_members().any(|member| member.id().node == node) {
            self.peers.links.update(node, |link| link.vouched_for = true);
        }
    }

    /// Asks a member that SWIM does not list to make itself known.
    pub(super) fn introduce(&self, node: NodeId, members: usize) {
        self.drive(|swim, effects| {
            swim.set_config(config(members))?;
            // An announcement is accepted by any identity at the address.
            swim.announce(Identity { node, since: Timestamp::ZERO, renewals: 0 }, effects)
        });
    }

    /// Tells the peers that this node is going down for a while, so that they need not find out.
    pub(crate) fn say_goodbye(&self) {
        self.has_said_goodbye.store(true, Ordering::Relaxed);
        self.drive(|swim, effects| swim.leave_cluster(effects));
    }

    fn drive(&self, step: impl FnOnce(&mut Swim, &mut Effects) -> Result<(), foca::Error>) {
        let mut effects = Effects::new();
        let mut swim = self.swim.lock();
        if let Err(error) = step(&mut swim, &mut effects) {
            tracing::debug!(%error, "the failure detector skipped a step");
        }
        // Still under the lock, so that verdicts take effect in the order they were reached.
        while let Some(notification) = effects.to_notify() {
            let (member, up) = match notification {
                OwnedNotification::MemberUp(member) => (member, true),
                OwnedNotification::MemberDown(member) => (member, false),
                _ => continue,
            };
            self.peers.links.update(member.node, |link| link.vouched_for = up);
        }
        drop(swim);

        while let Some((wait, timer)) = effects.to_schedule() {
            self.timers.lock().push(Reverse((Instant::now() + wait, timer)));
            self.timer_added.raise();
        }
        let view = self.peers.view();
        while let Some((to, packet)) = effects.to_send() {
            if let Some(member) = view.member(to.node) {
                let notice = Notice::new(&SwimPacket { packet: Blob(packet) });
                self.peers.transport.send(member.as_ref().into(), notice);
            }
        }
    }
}
