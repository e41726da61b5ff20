//! Retiring members that stay down, so that their copies are made elsewhere.
//!
//! Retiring a member by mistake costs a lot of copying, so the leader acts only on a wave that
//! reached most of the ring, and on one member at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::census::Count;
use crate::Node;
use crate::circle::{Spans, WHOLE, first_key};
use crate::ring::{Member, Replicas};

/// How long a newcomer may be down before it is dropped. A small ring takes no writes meanwhile.
const NEWCOMER_GRACE: Duration = Duration::from_secs(1);

impl Node {
    /// Drops members that went down before they held anything. This needs no leader, which a ring
    /// of one and its dead newcomer could not elect.
    pub(super) async fn drop_lost_newcomers(&self) -> ! {
        loop {
            let change = self.next_change();
            let view = self.membership.view();
            let newcomers = view.others().filter(|member| member.is_newcomer());
            let down: Vec<_> =
                newcomers.filter_map(|it| Some((it, self.links.to(it.id).down_since?))).collect();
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
        let view = self.membership.view();
        let ranges = view.segments(&Spans::from_iter([WHOLE]));
        let mut ranges: Vec<_> = ranges.iter().map(|span| view.replicas(first_key(span))).collect();
        ranges.retain(|range| range.owners().any(|owner| owner.id == newcomer.id));
        let holds =
            |range: &Replicas| range.seats.iter().any(|s| s.holds && s.member.id == self.id());
        if ranges.iter().any(holds)
            && self.sync_with_holders(&ranges).await
            && self.membership.view().member(newcomer.id).is_some_and(|now| **now == *newcomer)
        {
            tracing::warn!(member = %newcomer.id, "dropping a member that went down as it joined");
            self.retire(newcomer);
        }
    }

    /// Looks for a member to retire after each wave that this node leads.
    pub(super) async fn retire_lost_members(&self) -> ! {
        // Every node keeps this, so that a new leader need not start the wait again.
        let mut majority_since = None;
        let mut judged: Option<Arc<Count>> = None;
        loop {
            let change = self.next_change();
            let sees_majority = self.links.see_majority(&self.membership.view());
            majority_since = sees_majority.then(|| majority_since.unwrap_or_else(Instant::now));

            if let Some(count) = self.own_count()
                && judged.replace(Arc::clone(&count)).is_none_or(|last| !Arc::ptr_eq(&last, &count))
                && let Some(majority_since) = majority_since
                && let Some(member) = self.next_to_retire(&count, majority_since)
            {
                tracing::warn!(member = %member.id, "retiring a member that has stayed down");
                self.retire(member);
            }
            change.await;
        }
    }

    /// Time without a majority does not count: a node that was cut off saw everyone as down, and
    /// members coming back from an outage should not retire those a moment behind them.
    fn next_to_retire<'a>(&self, count: &'a Count, majority_since: Instant) -> Option<&'a Member> {
        let missed = count.view.ring.iter().filter(|member| !count.reached(member));
        let is_safe = |member: &&Arc<Member>| {
            count.view.at_risk_without(member, |other| count.reached(other), |_| false).is_empty()
        };
        let (down_since, member) = missed
            .filter(is_safe)
            .filter_map(|member| Some((self.links.to(member.id).down_since?, member)))
            .min_by_key(|(down_since, _)| *down_since)?;
        let is_due = down_since.max(majority_since).elapsed() >= self.config.replace_after;
        (is_due
            && count.is_majority()
            && !count.ranges().any(|range| is_being_copied(count, &range)))
        .then_some(member)
    }
}

/// A copy that cannot be made is not waited for: what blocks it may be the next lost member.
fn is_being_copied(count: &Count, range: &Replicas) -> bool {
    let reached = || range.seats.iter().filter(|seat| count.reached(&seat.member));
    reached().any(|seat| seat.owns && !seat.holds) && range.is_quorum_of_holders(reached())
}
