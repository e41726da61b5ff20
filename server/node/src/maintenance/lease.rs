//! Who leads, and for how long a node believes it without hearing more.

use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::time::Instant;

use super::Election;
use crate::wire::Term;

/// Every candidate stands in this epoch, and takes the next real one only when a wave of its own has
/// reached most of the ring. So a node that was cut off cannot unseat the majority's leader.
pub(super) const CARETAKER_EPOCH: u64 = 0;

/// How long a leader waits for its wave to come back.
pub(super) const WAVE_DEADLINE: Duration = Duration::from_secs(3);

/// The pause between waves grows with the ring, as the census does, so that the bytes a node
/// spends on it each second stay level. It is longer while all is well and nothing changes.
const WAVE_PAUSE: Duration = Duration::from_secs(1);
const WAVE_PAUSE_PER_MEMBER: Duration = Duration::from_millis(50);
const QUIET_PAUSE: Duration = Duration::from_millis(1500);
const QUIET_PAUSE_PER_MEMBER: Duration = Duration::from_millis(200);

/// This node's undertaking to follow a term, and to raise no rival to it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lease {
    pub term: Term,
    /// Until one of its waves has come back, the term's leader is only a candidate.
    pub won: bool,
    pub until: Instant,
}

impl Election {
    /// The leader, as far as this node knows.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.lease().filter(|lease| lease.won).map(|lease| lease.term.leader)
    }

    /// The lease that binds this node now.
    pub(super) fn lease(&self) -> Option<Lease> {
        self.binding(self.leadership.lock().lease)
    }

    /// A lease ends early if its leader is down, or either node is out of the ring.
    pub(super) fn binding(&self, lease: Option<Lease>) -> Option<Lease> {
        lease.filter(|lease| Instant::now() < lease.until && self.may_follow(lease.term))
    }

    pub(super) fn may_follow(&self, term: Term) -> bool {
        let view = self.peers.view();
        view.me.stage.is_in_ring()
            && view.member(term.leader).is_some_and(|leader| leader.stage.is_in_ring())
            && self.peers.links.to(term.leader).is_up()
    }

    pub(super) fn wave_pause(&self) -> Duration {
        WAVE_PAUSE + WAVE_PAUSE_PER_MEMBER * self.peers.view().ring.len() as u32
    }

    pub(super) fn quiet_pause(&self) -> Duration {
        QUIET_PAUSE + QUIET_PAUSE_PER_MEMBER * self.peers.view().ring.len() as u32
    }

    /// A lease from now, long enough to miss one slow wave and still hear the next.
    pub(super) fn new_lease(&self, term: Term, won: bool) -> Lease {
        Lease { term, won, until: Instant::now() + 2 * (self.quiet_pause() + WAVE_DEADLINE) }
    }
}
