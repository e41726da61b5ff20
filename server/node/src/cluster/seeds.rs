//! Finding a ring through the seeds, or founding one with them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::membership::found;
use super::{CallError, Gossip, Peers};
use crate::host::{SharedRng, Unreachable};
use crate::model::NoRing;
use crate::placement::{Member, Stage};

/// How often seeds are tried before a ring is found, and how often after.
const SEEK_INTERVAL: Duration = Duration::from_millis(200);
const RESEEK_INTERVAL: Duration = Duration::from_secs(10);

const DISCOVER_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Seeds {
    pub peers: Arc<Peers>,
    pub gossip: Arc<Gossip>,
    pub rng: Arc<SharedRng>,
    pub addresses: Vec<String>,
    pub may_found: bool,
}

impl Seeds {
    /// Once in a ring, it goes on trying the seeds and the addresses of lost members, so that rings
    /// that have split become one again. Returns only if there is no ring to be found.
    pub(crate) async fn seek(self) -> NoRing {
        let membership = &self.peers.membership;
        loop {
            let view = membership.view();
            let lost = view.others().filter(|member| !self.peers.is_up(member));
            let addresses = self.addresses.iter().chain(lost.map(|member| &member.address));
            let answered = join_all(addresses.map(|address| self.meet(address))).await;

            let seeds = &answered[..self.addresses.len()];
            let is_outside = membership.view().me.stage.is_outside();
            if seeds.iter().all(|others| *others == Ok(0)) {
                if is_outside {
                    return NoRing;
                }
                membership.names_only_itself();
            } else if is_outside && self.may_found && seeds.iter().all(Result::is_ok) {
                self.offer_to_found();
            }
            let is_seeking = is_outside || membership.awaits_fellow();
            sleep(if is_seeking { SEEK_INTERVAL } else { self.rng.jitter(RESEEK_INTERVAL) }).await;
        }
    }

    /// A seed that has not answered may be in a ring with data, so a ring is founded only when
    /// every seeker has heard from all of its seeds. The lowest id does it, and the rest join.
    fn offer_to_found(&self) {
        self.gossip.announce(self.peers.membership.edit(|me, roster| {
            if !me.stage.is_outside() {
                return;
            }
            me.stage = Stage::Founding;
            let id = me.id;
            let mut others =
                roster.iter().filter(|other| other.id != id && self.peers.is_up(other));
            if others.all(|other| other.stage == Stage::Founding && other.id > id) {
                found(me);
            }
        }));
    }

    /// Says how many other nodes are at `address`.
    async fn meet(&self, address: &str) -> Result<usize, CallError> {
        let found = timeout(DISCOVER_TIMEOUT, self.peers.transport.discover(address)).await;
        let mut others = found.map_err(|_| Unreachable)??;
        others.retain(|id| *id != self.peers.id());
        let view = self.peers.view();
        for id in &others {
            // Probes already keep us in step with members of our own ring.
            if !view.member(*id).is_some_and(|it| it.stage.is_in_ring() && self.peers.is_up(it)) {
                let stranger = Member::new(*id, address);
                // Clocks are compared before this node can be given any rows.
                self.peers.ping(&stranger).await?;
                self.gossip.sync(&stranger).await?;
            }
        }
        Ok(others.len())
    }
}
