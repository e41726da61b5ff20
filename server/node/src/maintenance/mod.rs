//! The ring's leader, and the chores that are best done by one node.
//!
//! The leader sends an echo [`wave`] over the overlay every so often. Each wave renews its
//! [`lease`] and takes a [`census`], by which it decides on the [`retirement`] of lost members. It
//! also runs the [`canary`]. A node with no lease to honour turns to [`candidacy`].
//!
//! No request waits for any of this. With no leader, or two, data is as safe as with one.

mod canary;
mod candidacy;
mod census;
mod forecast;
mod lease;
mod retirement;
mod wave;

use std::sync::Arc;

pub(crate) use canary::Canary;
pub(crate) use census::Vitals;
use parking_lot::Mutex;
pub(crate) use retirement::Retirement;

use crate::cluster::{Peers, RingClock};
use crate::host::{SharedRng, Signal};

/// This node's part in electing a leader and in that leader's waves.
pub(crate) struct Election {
    peers: Arc<Peers>,
    clock: Arc<RingClock>,
    rng: Arc<SharedRng>,
    vitals: Arc<Vitals>,
    leadership: Mutex<wave::Leadership>,
    /// Raised when this node has joined a wave, or seen one win.
    changed: Signal,
    count: Mutex<Option<Arc<census::Count>>>,
    handoff: Mutex<forecast::Forecast>,
    /// It travels with the census, so that the next leader can go on from it.
    canary: Mutex<Option<canary::Ledger>>,
}

impl Election {
    pub(crate) fn new(
        peers: Arc<Peers>,
        clock: Arc<RingClock>,
        rng: Arc<SharedRng>,
        vitals: Arc<Vitals>,
    ) -> Self {
        let (leadership, changed, count, handoff, canary) = Default::default();
        Self { peers, clock, rng, vitals, leadership, changed, count, handoff, canary }
    }

    /// Resolves at the next change of wave, link or member list after this call.
    fn next_change(&self) -> impl Future<Output = ()> {
        let (waves, ring) = (self.changed.after(self.changed.count()), self.peers.next_change());
        async {
            tokio::select! {
                biased;
                () = waves => {}
                () = ring => {}
            }
        }
    }
}
