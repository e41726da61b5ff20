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
mod lease;
mod retirement;
mod wave;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use canary::Sample;
pub(crate) use candidacy::Allegiance;
pub(crate) use wave::WaveMessage;

use crate::Node;
use crate::signal::Signal;

#[derive(Default)]
pub(crate) struct Maintenance {
    leadership: Mutex<wave::Leadership>,
    /// Raised when this node has joined a wave, or seen one win.
    changed: Signal,
    census: Mutex<Option<Arc<census::Count>>>,
    canary: Mutex<Option<canary::Ledger>>,
}

impl Node {
    /// Takes part in elections, and does the leader's work whenever this node is the leader.
    pub(crate) async fn maintain(&self) -> ! {
        tokio::select! {
            biased;
            never = self.seek_leader() => never,
            never = self.tend_waves() => never,
            never = self.retire_lost_members() => never,
            never = self.drop_lost_newcomers() => never,
            never = self.run_canary() => never,
        }
    }

    /// Resolves at the next change of wave, link or member list after this call.
    fn next_change(&self) -> impl Future<Output = ()> {
        let [waves, links, members] =
            [&self.maintenance.changed, &self.links.changed, &self.membership.changed]
                .map(|signal| signal.after(signal.count()));
        async {
            tokio::select! {
                biased;
                () = waves => {}
                () = links => {}
                () = members => {}
            }
        }
    }
}
