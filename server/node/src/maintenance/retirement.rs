//! Retiring members that stay down, so that their copies are made elsewhere.
//!
//! Retiring a member by mistake costs a lot of copying, so the leader acts only on a wave that
//! reached most of the ring, and on one member at a time.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::json::NotRetired;
use tokio::time::{Instant, sleep};

use super::Election;
use super::census::Count;
use crate::cluster::Gossip;
use crate::placement::{Member, Replicas};

/// How long a newcomer may be down before it is dropped. A small ring takes no writes meanwhile.
const NEWCOMER_GRACE: Duration = Duration::from_secs(1);

/// When a whole ring starts again, a member that is slow to load gets this many times the usual wait.
const RESTART_GRACE: u32 = 5;

pub(crate) struct Retirement {
    pub election: Arc<Election>,
    pub gossip: Arc<Gossip>,
    pub replace_after: Duration,
}

impl Retirement {
    /// Looks for a member to retire after each wave that this node leads.
    pub(crate) async fn retire_lost_members(&self) -> ! {
        let peers = &self.election.peers;
        let (remembered, started) = (peers.view(), Instant::now());
        // Every node keeps this, so that a new leader need not start the wait again.
        let mut majority_since = None;
        let (mut judged, mut obstacle): (Option<Arc<Count>>, _) = (None, None);
        loop {
            let change = self.election.next_change();
            let sees_majority = peers.links.see_majority(&peers.view());
            majority_since = sees_majority.then(|| majority_since.unwrap_or_else(Instant::now));

            if let Some(count) = self.election.own_count()
                && judged.replace(Arc::clone(&count)).is_none_or(|last| !Arc::ptr_eq(&last, &count))
                && let Some(majority_since) = majority_since
            {
                let mut due = self.overdue(&count, majority_since);
                due.retain(|member| {
                    peers.link(member).last_reply.is_some()
                        || remembered.member(member.id).is_none()
                        || started.elapsed() >= self.replace_after.saturating_mul(RESTART_GRACE)
                });
                let verdicts: Vec<_> =
                    due.iter().map(|it| (*it, count.why_not_retire(it))).collect();
                if let Some((member, _)) =
                    verdicts.iter().find(|(_, why)| *why == NotRetired::NotDue)
                {
                    tracing::warn!(member = %member.id, "retiring a member that has stayed down");
                    self.gossip.retire(member);
                } else if let Some((member, why)) = verdicts.first()
                    && obstacle.replace((member.id, *why)) != Some((member.id, *why))
                {
                    tracing::warn!(member = %member.id, "not retiring a member that has stayed down: {why}");
                }
            }
            change.await;
        }
    }

    /// The members that have been down for long enough, the longest first.
    ///
    /// Time without a majority does not count: a node that was cut off saw everyone as down, and
    /// members coming back from an outage should not retire those a moment behind them.
    fn overdue<'a>(&self, count: &'a Count, majority_since: Instant) -> Vec<&'a Member> {
        let missed = count.view.ring.iter().filter(|member| !count.reached(member));
        let mut down: Vec<_> =
            missed.filter_map(|it| Some((self.election.peers.link(it).down_since?, it))).collect();
        down.retain(|(since, _)| majority_since.max(*since).elapsed() >= self.replace_after);
        down.sort_by_key(|(since, _)| *since);
        down.into_iter().map(|(_, member)| member.as_ref()).collect()
    }

    /// Drops members that went down before they held anything. This needs no leader, which a ring
    /// of one and its dead newcomer could not elect.
    pub(crate) async fn drop_lost_newcomers(&self) -> ! {
        let peers = &self.election.peers;
        loop {
            let (change, view) = (peers.next_change(), peers.view());
            let newcomers = view.others().filter(|member| member.is_newcomer());
            let down: Vec<_> =
                newcomers.filter_map(|it| Some((it, peers.link(it).down_since?))).collect();
            if down.is_empty() {
                change.await;
                continue;
            }
            for (newcomer, since) in down {
                if since.elapsed() >= NEWCOMER_GRACE {
                    self.drop_newcomer(newcomer).await;
                }
            }
            sleep(NEWCOMER_GRACE / 2).await;
        }
    }

    /// A newcomer tells a majority of a range's holders before it claims the range, so a majority
    /// that has heard nothing shows that it has claimed nothing.
    async fn drop_newcomer(&self, newcomer: &Member) {
        let peers = &self.election.peers;
        let mut ranges: Vec<Replicas> = peers.view().ranges().collect();
        ranges.retain(|range| range.owners().any(|owner| owner.id == newcomer.id));
        if ranges.iter().flat_map(Replicas::holders).any(|seat| seat.member.id == peers.id())
            && self.gossip.sync_with_holders(&ranges).await
            && peers.view().member(newcomer.id).is_some_and(|now| **now == *newcomer)
        {
            tracing::warn!(member = %newcomer.id, "dropping a member that went down as it joined");
            self.gossip.retire(newcomer);
        }
    }
}
