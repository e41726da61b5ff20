//! Running one read or write on a key's replicas. The gateway's node does this.
//!
//! A write is first [admitted](admit) and stamped by the key's root, and the finished row is then
//! [written](write) to a [`quorum`]. A stamped row can be sent any number of times, and a root that
//! has not answered has written nothing, so either step can move to another node without a write
//! happening twice. A [`register`] is changed by two such writes.

mod admit;
mod quorum;
mod read;
mod register;
mod renew;
mod steps;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use admit::Grant;
pub(crate) use read::Read;
use register::LastRead;
pub(crate) use register::{Decision, Moment, Target};
pub(crate) use renew::Watched;
pub(crate) use write::Written;

use crate::cluster::{Gossip, Peers, RingClock};
use crate::host::{Queues, SharedRng};
use crate::model::RowKinds;
use crate::replica::{Replica, Root};

pub(crate) struct Coordinator {
    peers: Arc<Peers>,
    gossip: Arc<Gossip>,
    clock: Arc<RingClock>,
    /// This node's own, which are asked without the wire.
    root: Arc<Root>,
    replica: Arc<Replica>,
    kinds: RowKinds,
    rng: Arc<SharedRng>,
    last_reads: Arc<Queues<LastRead>>,
    degraded_operations: AtomicU64,
}

impl Coordinator {
    pub(crate) fn new(
        peers: Arc<Peers>,
        gossip: Arc<Gossip>,
        replica: Arc<Replica>,
        rng: Arc<SharedRng>,
    ) -> Self {
        let (clock, root, kinds) =
            (Arc::clone(&replica.clock), Arc::clone(&replica.root), replica.kinds);
        Self {
            peers,
            gossip,
            clock,
            root,
            replica,
            kinds,
            rng,
            last_reads: Arc::default(),
            degraded_operations: AtomicU64::new(0),
        }
    }

    /// How many reads and writes have been finished without a majority.
    pub(crate) fn degraded_operations(&self) -> u64 {
        self.degraded_operations.load(Ordering::Relaxed)
    }

    fn count_if_degraded(&self, degraded: bool) {
        if degraded {
            self.degraded_operations.fetch_add(1, Ordering::Relaxed);
        }
    }
}
