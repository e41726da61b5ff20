//! Keeping member lists alike: announcing changes, probing links, and finding a ring to join.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_protocol::NodeId;
use tokio::time::{Instant, sleep, timeout};

use super::membership::found;
use super::{Member, Members, Reach, RosterDigest, Stage};
use crate::circle::{Spans, WHOLE};
use crate::message::{Ask, News, Said};
use crate::{NoRing, Node, Unreachable};

/// How often a link in doubt is probed.
const DOUBT_INTERVAL: Duration = Duration::from_millis(500);

/// How often one sound link is probed, for its round trip, its clock and its member list.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(2);

const PROBES_AT_ONCE: usize = 32;

/// How often seeds are tried before a ring is found, and how often after.
const SEEK_INTERVAL: Duration = Duration::from_millis(200);
const RESEEK_INTERVAL: Duration = Duration::from_secs(10);

const DISCOVER_TIMEOUT: Duration = Duration::from_secs(3);

impl Node {
    /// Changes this node's own record, and tells everyone.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Member)) {
        self.announce(self.membership.edit(self.now(), |me, _| change(me)));
    }

    /// Takes away `member`'s place for good, so that its copies are made elsewhere.
    /// This node adopts, as empty, any range that is left with no holder.
    pub(crate) fn retire_with_loss(&self, member: &Member) {
        if member.stage != Stage::Gone {
            self.retire(member);
        }
        let view = self.membership.view();
        let held: Spans = view.ring.iter().flat_map(|it| it.holds.iter().cloned()).collect();
        self.amend(|me| me.holds.extend(held.gaps(&WHOLE)));
    }

    pub(crate) fn retire(&self, member: &Member) {
        let gone = Arc::new(member.gone(self.now()));
        self.learn(std::slice::from_ref(&gone));
        self.announce(Some(gone));
    }

    pub(crate) fn learn(&self, members: &[Arc<Member>]) {
        self.announce(self.membership.merge(members, self.now()));
    }

    /// Makes our member list and `peer`'s alike. When it succeeds, the peer has all that we knew
    /// on its disk, and so will never again agree to a request made under an older placement.
    pub(crate) async fn sync_roster(&self, peer: &Member) -> Result<(), Unreachable> {
        let theirs = self.swap_members(peer, Members::new()).await?;
        let missing = self.membership.view().roster.differing(theirs);
        if !missing.is_empty() {
            self.swap_members(peer, missing).await?;
        }
        Ok(())
    }

    pub(crate) async fn answer_roster(
        &self,
        members: &[Arc<Member>],
        theirs: RosterDigest,
    ) -> Said {
        self.learn(members);
        let view = self.membership.view();
        self.store.flush().await;
        Said::Members { members: view.roster.differing(theirs), digest: view.digest }
    }

    /// Probes every link that is new, broken or doubted by the detector, and now and then another.
    pub(crate) async fn probe_links(&self) -> ! {
        let mut next_routine = Instant::now();
        loop {
            let seen = self.membership.changed.count();
            let view = self.membership.view();
            let is_gone = |id| view.member(id).is_some_and(|member| member.stage == Stage::Gone);
            self.links.retain(|id| view.member(id).is_some() && !is_gone(id));
            self.clock.set_voters(view.me.stage.is_outside() || view.me.stage.is_joining(), |id| {
                !is_gone(id)
            });

            let mut links: Vec<_> = view.others().map(|m| (m, self.links.to(m.id))).collect();
            links.sort_by_key(|(_, link)| link.last_probe);
            let mut routine = Instant::now() >= next_routine;
            if routine {
                next_routine = Instant::now() + ROUTINE_INTERVAL;
            }
            links.retain(|(_, link)| match link.last_probe {
                None => true,
                Some(_) if link.reach == Reach::Open && link.vouched_for => {
                    std::mem::take(&mut routine)
                }
                Some(probed) => probed.elapsed() >= DOUBT_INTERVAL,
            });
            join_all(links.iter().take(PROBES_AT_ONCE).map(|(member, _)| self.probe(member))).await;
            self.probe_rounds.raise();
            self.membership.changed.after_or(seen, DOUBT_INTERVAL).await;
        }
    }

    /// Finds a ring through the seeds, or founds one with them. Afterwards it goes on trying the
    /// seeds and the addresses of lost members, so that rings that have split become one again.
    pub(crate) async fn seek_ring(&self) -> NoRing {
        loop {
            let view = self.membership.view();
            let lost = view.others().filter(|member| !self.links.to(member.id).is_up());
            let addresses = self.config.seeds.iter().chain(lost.map(|member| &member.address));
            let answered = join_all(addresses.map(|address| self.meet(address))).await;

            let seeds = &answered[..self.config.seeds.len()];
            let is_outside = self.membership.view().me.stage.is_outside();
            if seeds.iter().all(|others| *others == Ok(0)) {
                if is_outside {
                    return NoRing;
                }
                self.membership.names_only_itself();
            } else if is_outside && self.config.may_found && seeds.iter().all(Result::is_ok) {
                self.offer_to_found();
            }
            if is_outside || self.membership.awaits_fellow() {
                sleep(SEEK_INTERVAL).await;
            } else {
                sleep(self.jitter(RESEEK_INTERVAL)).await;
            }
        }
    }

    /// A seed that has not answered may be in a ring with data, so a ring is founded only when
    /// every seeker has heard from all of its seeds. The lowest id does it, and the rest join.
    fn offer_to_found(&self) {
        self.announce(self.membership.edit(self.now(), |me, roster| {
            if !me.stage.is_outside() {
                return;
            }
            me.stage = Stage::Founding;
            let id = me.id;
            let mut others = roster.iter().filter(|m| m.id != id && self.links.to(m.id).is_up());
            if others.all(|other| other.stage == Stage::Founding && other.id > id) {
                found(me);
            }
        }));
    }

    /// Says how many other nodes are at `address`.
    async fn meet(&self, address: &str) -> Result<usize, Unreachable> {
        let found = timeout(DISCOVER_TIMEOUT, self.transport.discover(address)).await;
        let view = self.membership.view();
        let mut others = found.map_err(|_| Unreachable)??;
        others.retain(|id| *id != view.me.id);
        for id in others.iter().copied() {
            // Probes already keep us in step with members of our own ring.
            let known =
                view.member(id).filter(|m| m.stage.is_in_ring() && self.links.to(id).is_up());
            if known.is_none() {
                let stranger = self.stranger(id, address);
                // Clocks are compared before this node can be given any rows.
                self.ping(&stranger).await?;
                self.sync_roster(&stranger).await?;
            }
        }
        Ok(others.len())
    }

    /// Enough of a record to call a node that we know only by its address.
    fn stranger(&self, id: NodeId, address: &str) -> Member {
        Member { id, address: address.to_owned(), ..Member::clone(&self.membership.view().me) }
    }

    async fn probe(&self, member: &Member) {
        self.links.update(member.id, |link| link.last_probe = Some(Instant::now()));
        if !self.links.to(member.id).vouched_for {
            self.recall_verdict(member.id);
        }
        let Ok(their_digest) = self.ping(member).await else { return };
        if their_digest != self.membership.view().digest.short() {
            self.sync_roster(member).await.ok();
        }
        if !self.links.to(member.id).vouched_for {
            self.introduce_to_detector(member.id, self.membership.view().ring.len());
        }
    }

    async fn swap_members(
        &self,
        peer: &Member,
        members: Members,
    ) -> Result<RosterDigest, Unreachable> {
        let ask = Ask::Roster { members, digest: self.membership.view().digest };
        let Said::Members { members, digest } = self.call(peer, ask).await? else {
            return Err(Unreachable);
        };
        self.learn(&members);
        Ok(digest)
    }

    /// News is sent once. Whoever misses it catches up at a probe, or when a request shows it.
    fn announce(&self, changed: Option<Arc<Member>>) {
        let Some(changed) = changed else { return };
        for member in self.membership.view().others() {
            self.tell(member, News::Members(vec![Arc::clone(&changed)]));
        }
    }
}
