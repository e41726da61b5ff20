//! Hand-off: making what this node holds match what it owns, after the ring has changed.
//!
//! 1. A new owner pulls the range from a majority of its holders, and then says that it holds it.
//! 2. Once all the owners hold it, a former owner pushes what it has to them, and says that it no
//!    longer does.
//! 3. It drops each row that every owner has acknowledged.
//!
//! Each step starts from the member list and the table alone, so a crash anywhere loses only time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::repair::{BATCH_ROWS, Incomplete};
use crate::Node;
use crate::circle::{RowRange, Span, Spans, WHOLE, first_key};
use crate::message::{Ask, Said};
use crate::record::{Row, RowId};
use crate::ring::{Member, Members, Replicas, Stage, View};
use crate::table::Fingerprints;

/// How soon a step that could not be finished is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Changes come in bursts; this lets one pass before work begins.
const SETTLING: Duration = Duration::from_millis(20);

impl Node {
    /// Returns once this node has left the ring.
    pub(crate) async fn hand_off(&self) {
        self.peers_met().await;
        loop {
            let seen = self.membership.changed.count();
            let view = self.membership.view();
            self.table.assign(&view.duties, self.config.budget(view.copies()), self.now());
            if self.clock.trusted().is_ok() {
                self.acquire(&view).await;
                self.release(&view).await;
                let all_dropped = self.drop_strays().await;
                if all_dropped && self.finish_leaving().await {
                    return;
                }
            }
            self.membership.changed.after_or(seen, RETRY_INTERVAL).await;
            sleep(SETTLING).await;
        }
    }

    async fn acquire(&self, view: &View) {
        let mut pulled = Vec::new();
        for span in view.segments(&without(&view.owned, &view.me.holds)) {
            let replicas = view.replicas(first_key(&span));
            if self.pull_from_holders(&span, &replicas).await.is_ok() {
                pulled.push((span, replicas));
            }
        }
        if !pulled.is_empty() && view.me.stage.is_joining() && view.me.holds.is_empty() {
            self.amend_in_life(view, |me| me.stage = Stage::Claiming);
            let ranges: Vec<Replicas> = pulled.iter().map(|(_, it)| it.clone()).collect();
            if !self.sync_with_holders(&ranges).await {
                return;
            }
        }
        let pulled = self.still_current(pulled, Replicas::has_same_owners);
        if !pulled.is_empty() {
            self.store.flush().await;
            self.amend_in_life(view, |me| me.holds.extend(pulled));
            self.store.flush().await;
        }

        let view = self.membership.view();
        if view.me.stage.is_joining()
            && without(&view.owned, &view.me.holds).is_empty()
            && self.has_checked_clock()
        {
            self.amend_in_life(&view, |me| me.stage = Stage::Serving);
        }
    }

    async fn pull_from_holders(&self, span: &Span, replicas: &Replicas) -> Result<(), Incomplete> {
        let up = || replicas.seats.iter().filter(|s| s.holds && self.links.to(s.member.id).is_up());
        if !replicas.is_quorum_of_holders(up()) {
            return Err(Incomplete);
        }
        // All who are up, not just a majority: one of them may be running on an old disk.
        let mut sources = Vec::new();
        for seat in up() {
            if self.sync_roster(&seat.member).await.is_ok()
                && self.is_holder(&seat.member, span)
                && self.pull(&seat.member, span.into(), None).await.is_ok()
            {
                sources.push(seat);
            }
        }
        replicas.is_quorum_of_holders(sources.into_iter()).then_some(()).ok_or(Incomplete)
    }

    /// Whether member lists could be exchanged with a majority of the holders of each of `ranges`.
    pub(crate) async fn sync_with_holders(&self, ranges: &[Replicas]) -> bool {
        let seats = ranges.iter().flat_map(|range| &range.seats).filter(|seat| seat.holds);
        let holders: BTreeMap<_, _> = seats.map(|seat| (seat.member.id, &seat.member)).collect();
        let syncs = holders.into_iter().map(async |(id, holder)| {
            let is_synced = id == self.id()
                || (self.links.to(id).is_up() && self.sync_roster(holder).await.is_ok());
            is_synced.then_some(id)
        });
        let synced = join_all(syncs.collect::<Vec<_>>()).await;
        ranges.iter().all(|range| {
            let seats = range.seats.iter();
            range.is_quorum_of_holders(seats.filter(|seat| synced.contains(&Some(seat.member.id))))
        })
    }

    fn is_holder(&self, member: &Member, span: &Span) -> bool {
        let view = self.membership.view();
        view.member(member.id).is_some_and(|member| member.holds.gaps(span).next().is_none())
    }

    async fn release(&self, view: &View) {
        let mut pushed = Vec::new();
        for span in view.segments(&without(&view.me.holds, &view.owned)) {
            let replicas = view.replicas(first_key(&span));
            if replicas.seats.iter().all(|seat| seat.holds)
                && self.push((&span).into(), &replicas, |_| {}).await.is_ok()
            {
                pushed.push((span, replicas));
            }
        }
        let pushed = self.still_current(pushed, Replicas::has_same_owners);
        if !pushed.is_empty() {
            self.amend_in_life(view, |me| {
                pushed.into_iter().for_each(|span| me.holds.remove(span))
            });
            // Otherwise a crash could keep the claim and lose the rows.
            self.store.flush().await;
        }
    }

    /// Hands over the rows that this node neither owns nor holds. Says whether none are left.
    async fn drop_strays(&self) -> bool {
        let view = self.membership.view();
        let has_rows = |span: &Span| !self.table.fingerprints(span.into(), None, 1).is_empty();
        let kept: Spans = view.owned.union(&view.me.holds).collect();
        let foreign: Spans = kept.gaps(&WHOLE).filter(has_rows).collect();

        let mut all_dropped = true;
        for span in view.segments(&foreign).iter().filter(|span| has_rows(span)) {
            let replicas = view.replicas(first_key(span));
            let discard = |batch: &Fingerprints| {
                if !self.membership.view().owned.overlaps(span) {
                    batch.iter().for_each(|(id, fingerprint)| self.table.discard(id, *fingerprint));
                }
            };
            all_dropped &= self.push(span.into(), &replicas, discard).await.is_ok();
        }
        all_dropped
    }

    async fn finish_leaving(&self) -> bool {
        let view = self.membership.view();
        if view.me.stage != Stage::Leaving || !view.me.holds.is_empty() {
            return false;
        }
        self.amend(|me| *me = me.gone(self.now()));
        join_all(view.others().map(|member| self.sync_roster(member))).await;
        true
    }

    /// Sends the owners what they lack of `range`, and shows `delivered` each batch that all have.
    async fn push(
        &self,
        mut range: RowRange,
        replicas: &Replicas,
        delivered: impl Fn(&Fingerprints),
    ) -> Result<(), Incomplete> {
        let owners: Members = replicas.owners().map(Arc::clone).collect();
        if owners.is_empty() || owners.iter().any(|owner| !self.links.to(owner.id).is_up()) {
            return Err(Incomplete);
        }
        loop {
            let batch = self.table.fingerprints(range, None, BATCH_ROWS);
            let Some((last, _)) = batch.last() else { return Ok(()) };
            let sent = join_all(owners.iter().map(|owner| self.offer(owner, &batch))).await;
            sent.into_iter().collect::<Result<(), _>>()?;
            delivered(&batch);
            range = range.after(*last);
        }
    }

    async fn offer(&self, owner: &Member, batch: &Fingerprints) -> Result<(), Incomplete> {
        match self.call(owner, Ask::Offer(batch.clone())).await {
            Ok(Said::Lacking(ids)) if ids.is_empty() => Ok(()),
            Ok(Said::Lacking(ids)) => match self.call(owner, Ask::Deliver(self.rows(&ids))).await {
                Ok(Said::Done) => Ok(()),
                _ => Err(Incomplete),
            },
            _ => Err(Incomplete),
        }
    }

    /// The spans whose replicas, as they were when the work began, `agree` with what they are now.
    fn still_current(
        &self,
        done: Vec<(Span, Replicas)>,
        agree: impl Fn(&Replicas, &Replicas) -> bool,
    ) -> Vec<Span> {
        let view = self.membership.view();
        let mut current = Vec::new();
        for (span, then) in done {
            let pieces = view.segments(&Spans::from_iter([span]));
            current.extend(
                pieces.into_iter().filter(|piece| agree(&then, &view.replicas(first_key(piece)))),
            );
        }
        current
    }

    /// Amends this node's record, unless it has been retired since `view`.
    fn amend_in_life(&self, view: &View, change: impl FnOnce(&mut Member)) {
        self.amend(|me| {
            if me.life == view.me.life && (me.stage == view.me.stage || me.stage == Stage::Claiming)
            {
                change(me);
            }
        });
    }

    pub(crate) fn rows(&self, ids: &[RowId]) -> Vec<Row> {
        let now = self.now();
        ids.iter().filter_map(|id| self.table.get(id, now)).collect()
    }

    /// Merges and flushes copies from another member. They do not queue, but they do need room.
    pub(crate) async fn store_rows(&self, rows: &[Row]) -> Result<(), Incomplete> {
        let refused = rows.iter().filter(|row| self.accept(row).full).count();
        self.store.flush().await;
        if refused == 0 { Ok(()) } else { Err(Incomplete) }
    }
}

fn without(spans: &Spans, others: &Spans) -> Spans {
    spans.iter().flat_map(|span| others.gaps(span)).collect()
}
