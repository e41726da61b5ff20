//! What a node does when it knows of no leader: it asks around, and only then stands itself.
//!
//! Asking first is why a node that joins, restarts or loses one link does not unseat a live leader.

use std::time::Duration;

use futures_util::future::join_all;
use rand::seq::IndexedRandom as _;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Election;
use super::canary::Ledger;
use super::lease::{CARETAKER_EPOCH, Lease};
use crate::placement::Member;
use crate::wire::{LeaderInfo, Sublease, WhoLeads};

const NEIGHBOURS_ASKED: usize = 4;
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ASK_INTERVAL: Duration = Duration::from_millis(300);

/// A node waits this much longer to stand for each doubling of the number of higher ids. Any number
/// of candidates would do, but one costs the fewest messages.
const DEFERENCE: Duration = Duration::from_millis(400);

impl Election {
    /// Answers a neighbour that knows of no leader.
    pub(crate) fn leader_info(&self) -> LeaderInfo {
        let lease = self.lease().map(|Lease { term, won, until }| Sublease {
            term,
            won,
            left: until.saturating_duration_since(Instant::now()),
        });
        let epoch = self.leadership.lock().epoch;
        LeaderInfo { epoch, lease, canary: self.canary.lock().as_ref().map(Ledger::encode) }
    }

    /// Finds a leader, or becomes one, whenever there is none.
    pub(crate) async fn seek_leader(&self) -> ! {
        let mut leaderless_since = None;
        loop {
            let change = self.next_change();
            if let Some(lease) = self.lease() {
                leaderless_since = None;
                timeout_at(lease.until, change).await.ok();
            } else if self.peers.view().me.stage.is_in_ring() {
                let since = *leaderless_since.get_or_insert_with(Instant::now);
                if self.canvass().await && since.elapsed() >= self.wait_before_standing() {
                    self.stand();
                }
                if self.lease().is_none() {
                    sleep(ASK_INTERVAL).await;
                }
            } else {
                change.await;
            }
        }
    }

    /// Asks some neighbours whom they follow, and follows suit. Says whether the post seems vacant.
    async fn canvass(&self) -> bool {
        let neighbours = self.peers.overlay().neighbours();
        let asked: Vec<_> = neighbours.sample(&mut *self.rng.lock(), NEIGHBOURS_ASKED).collect();
        let answers = join_all(asked.iter().map(|member| self.ask_who_leads(member))).await;

        let mut is_vacant = asked.is_empty() || answers.iter().any(Option::is_some);
        let mut leadership = self.leadership.lock();
        for LeaderInfo { epoch, lease, canary } in answers.into_iter().flatten() {
            leadership.epoch = leadership.epoch.max(epoch);
            self.inherit_canary(canary.as_ref().and_then(Ledger::decode));
            let Some(Sublease { term, won, left }) = lease else { continue };
            if term.leader == self.peers.id() {
                // A leader that restarted before anyone noticed goes on in its epoch.
                if self.binding(leadership.lease).is_none() {
                    self.begin_term(&mut leadership, term.epoch);
                }
                continue;
            }
            is_vacant = false;
            if self.may_follow(term)
                && self.binding(leadership.lease).is_none_or(|own| own.term < term)
            {
                leadership.follow(Lease { term, won, until: Instant::now() + left });
            }
        }
        is_vacant
    }

    async fn ask_who_leads(&self, member: &Member) -> Option<LeaderInfo> {
        let limit = self.peers.links.to(member.id).round_trips(4, ASK_TIMEOUT);
        timeout(limit, self.peers.call(member, &WhoLeads {})).await.ok()?.ok()
    }

    /// Takes a neighbour's ledger if it goes further than this node's.
    fn inherit_canary(&self, theirs: Option<Ledger>) {
        let mut ours = self.canary.lock();
        if theirs.as_ref().map(Ledger::puts) > ours.as_ref().map(Ledger::puts) {
            *ours = theirs;
        }
    }

    fn wait_before_standing(&self) -> Duration {
        let view = self.peers.view();
        let higher = view
            .ring
            .iter()
            .filter(|m| m.id > self.peers.id() && self.peers.links.to(m.id).is_up());
        let deference = DEFERENCE * (higher.count() + 1).ilog2();
        // Those whom a newcomer asked may be as new as it is, so it also waits for a wave to pass.
        let is_newcomer = self.leadership.lock().lease.is_none() && view.ring.len() > 1;
        if is_newcomer { deference + self.wave_pause() } else { deference }
    }

    fn stand(&self) {
        let mut leadership = self.leadership.lock();
        if self.binding(leadership.lease).is_none() {
            self.begin_term(&mut leadership, CARETAKER_EPOCH);
        }
    }
}
