//! Keeping member lists alike: announcing changes, exchanging lists, and probing links.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{CallError, Detector, Peers, Reach, RingClock};
use crate::host::{Clock as _, Disk, Signal};
use crate::model::{Spans, WHOLE};
use crate::placement::{Member, Members, Replicas, RosterDigest, Stage};
use crate::wire::{MemberList, MembersChanged, Refusal, SwapMembers};

/// How often a link in doubt is probed.
const DOUBT_INTERVAL: Duration = Duration::from_millis(500);

/// How often one sound link is probed, for its round trip, its clock and its member list.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(2);

const PROBES_AT_ONCE: usize = 32;

pub(crate) struct Gossip {
    peers: Arc<Peers>,
    clock: Arc<RingClock>,
    disk: Arc<Disk>,
    /// Raised after each round of probes. Before the first, the clock is unchecked.
    probe_rounds: Signal,
}

impl Gossip {
    pub(crate) fn new(peers: Arc<Peers>, clock: Arc<RingClock>, disk: Arc<Disk>) -> Self {
        let probe_rounds = Signal::default();
        if peers.view().others().next().is_none() {
            probe_rounds.raise();
        }
        Self { peers, clock, disk, probe_rounds }
    }

    /// Changes this node's own record, and tells everyone.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Member)) {
        self.announce(self.peers.membership.edit(|me, _| change(me)));
    }

    /// Takes away `member`'s place for good, so that its copies are made elsewhere.
    pub(crate) fn retire(&self, member: &Member) {
        let gone = Arc::new(member.gone(self.clock.now()));
        self.learn(std::slice::from_ref(&gone));
        self.announce(Some(gone));
    }

    /// Holds, as they are here, the keys that no member holds. Whatever else they had is lost.
    pub(crate) fn adopt_orphans(&self) {
        let view = self.peers.view();
        let held: Spans = view.ring.iter().flat_map(|it| it.holds.iter().cloned()).collect();
        self.amend(|me| me.holds.extend(held.gaps(&WHOLE)));
    }

    pub(crate) fn learn(&self, members: &[Arc<Member>]) {
        self.announce(self.peers.membership.merge(members));
    }

    /// Makes our member list and `peer`'s alike. When it succeeds, the peer has all that we knew
    /// on its disk, and so will never again agree to a request made under an older placement.
    pub(crate) async fn sync(&self, peer: &Member) -> Result<(), CallError> {
        let theirs = self.swap_members(peer, Members::new()).await?;
        let missing = self.peers.view().roster.differing(theirs);
        if !missing.is_empty() {
            self.swap_members(peer, missing).await?;
        }
        Ok(())
    }

    /// Whether member lists could be made alike with a majority of the holders of each of `ranges`.
    pub(crate) async fn sync_with_holders(&self, ranges: &[Replicas]) -> bool {
        let seats = ranges.iter().flat_map(Replicas::holders);
        let holders: BTreeMap<_, _> = seats.map(|seat| (seat.member.id, &seat.member)).collect();
        let syncs = holders.into_iter().map(async |(id, holder)| {
            let is_synced = id == self.peers.id()
                || (self.peers.is_up(holder) && self.sync(holder).await.is_ok());
            is_synced.then_some(id)
        });
        let synced = join_all(syncs.collect::<Vec<_>>()).await;
        ranges.iter().all(|range| {
            range.is_quorum_of_holders(
                range.holders().filter(|it| synced.contains(&Some(it.member.id))),
            )
        })
    }

    pub(crate) async fn answer(&self, theirs: SwapMembers) -> Result<SwapMembers, Refusal> {
        self.learn(&theirs.members.0);
        let view = self.peers.view();
        self.disk.flush().await.map_err(|_| Refusal::Stalled)?;
        let members = MemberList(view.roster.differing(theirs.digest));
        Ok(SwapMembers { members, digest: view.digest })
    }

    /// Whether the links to the members that this node remembers have been tried since it started.
    pub(crate) fn has_probed(&self) -> bool {
        self.probe_rounds.count() > 0
    }

    /// Waits, for under a second after a start, until the clock has been compared with the peers'.
    /// Until then, to judge what has expired could lose rows.
    pub(crate) async fn probed(&self) {
        if !self.has_probed() {
            self.probe_rounds.after(0).await;
        }
    }

    /// Whether the clock agrees with the peers', having been compared with any that can be reached.
    pub(crate) fn has_checked_clock(&self) -> bool {
        let view = self.peers.view();
        let mut up =
            view.others().map(|member| self.peers.link(member)).filter(|link| link.is_up());
        let compared = up.next().is_none_or(|first| {
            first.round_trip.is_some() || up.any(|link| link.round_trip.is_some())
        });
        compared && self.has_probed() && self.clock.trusted().is_ok()
    }

    /// Probes every link that is new, broken, full or doubted by the detector, and now and then
    /// another.
    pub(crate) async fn probe_links(&self, detector: &Detector) -> ! {
        let changed = &self.peers.membership.changed;
        let mut next_routine = Instant::now();
        loop {
            let (seen, view) = (changed.count(), self.peers.view());
            let is_gone = |id| view.member(id).is_some_and(|member| member.stage == Stage::Gone);
            self.peers.links.retain(|id| view.member(id).is_some() && !is_gone(id));
            let abstain = view.me.stage.is_outside() || view.me.stage.is_joining();
            self.clock.set_voters(abstain, |id| !is_gone(id));

            let mut links: Vec<_> = view.others().map(|it| (it, self.peers.link(it))).collect();
            links.sort_by_key(|(_, link)| link.last_probe);
            let mut routine = Instant::now() >= next_routine;
            if routine {
                next_routine = Instant::now() + ROUTINE_INTERVAL;
            }
            links.retain(|(_, link)| match link.last_probe {
                None => true,
                Some(_)
                    if link.reach == Reach::Open
                        && link.vouched_for
                        && link.free_bytes.is_none() =>
                {
                    std::mem::take(&mut routine)
                }
                Some(probed) => probed.elapsed() >= DOUBT_INTERVAL,
            });
            let due = links.iter().take(PROBES_AT_ONCE);
            join_all(due.map(|(member, _)| self.probe(member, detector))).await;
            self.probe_rounds.raise();
            changed.after_or(seen, DOUBT_INTERVAL).await;
        }
    }

    async fn probe(&self, member: &Member, detector: &Detector) {
        self.peers.links.update(member.id, |link| link.last_probe = Some(Instant::now()));
        if !self.peers.link(member).vouched_for {
            detector.recall_verdict(member.id);
        }
        let Ok(their_digest) = self.peers.ping(member).await else { return };
        if their_digest != self.peers.view().digest.short() {
            self.sync(member).await.ok();
        }
        if !self.peers.link(member).vouched_for {
            detector.introduce(member.id, self.peers.view().ring.len());
        }
    }

    async fn swap_members(
        &self,
        peer: &Member,
        members: Members,
    ) -> Result<RosterDigest, CallError> {
        let ours = SwapMembers { members: MemberList(members), digest: self.peers.view().digest };
        let theirs = self.peers.call(peer, &ours).await?.map_err(|_| CallError::Unreachable)?;
        self.learn(&theirs.members.0);
        Ok(theirs.digest)
    }

    /// News is sent once. Whoever misses it catches up at a probe, or when a request shows it.
    pub(super) fn announce(&self, changed: Option<Arc<Member>>) {
        let Some(changed) = changed else { return };
        let news = MembersChanged { members: MemberList(vec![changed]) };
        self.peers.view().others().for_each(|member| self.peers.notify(member, &news));
    }
}
