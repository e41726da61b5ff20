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

use futures_util::StreamExt as _;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::transfer::{BATCH_ROWS, TransferError};
use super::{Replica, Transfer};
use crate::cluster::{CallError, Gossip};
use crate::host::Clock as _;
use crate::model::{
    Edge, LARGEST_ROW_BYTES, RowRange, Span, Spans, WHOLE, first_key, slice_of, without,
};
use crate::placement::{Member, Replicas, Stage, View};
use crate::wire::Fingerprints;

/// How soon a step that could not be finished is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The same for want of room, unless room appears sooner.
const RETRY_WHEN_FULL: Duration = Duration::from_secs(10);

/// Changes come in bursts; this lets one pass before work begins.
const SETTLING: Duration = Duration::from_millis(20);

/// What has been pulled is claimed this often, and whenever it is this small a part of the capacity.
const CLAIM_INTERVAL: Duration = Duration::from_secs(2);
const CLAIMS_TO_FILL: u64 = 32;

/// Enough to keep both disks busy, and few enough to leave clients their turn.
const RANGES_AT_ONCE: usize = 4;

/// The holders that have been given this node's member list in one round, and how that went.
type Told = Mutex<BTreeMap<NodeId, Result<(), CallError>>>;

pub(crate) struct Handoff {
    pub transfer: Arc<Transfer>,
    pub gossip: Arc<Gossip>,
}

impl Handoff {
    /// Returns once this node has left the ring.
    pub(crate) async fn run(self) {
        let Replica { membership, clock, table, progress, .. } = &*self.transfer.replica;
        // A node that comes back with its rows has little to fetch.
        let mut may_prefetch = table.stored_bytes() == 0;
        loop {
            let (seen, view) = (membership.changed.count(), self.view());
            if clock.trusted().is_ok() {
                let is_new_to_a_ring =
                    view.me.is_newcomer() && view.others().any(|it| self.transfer.peers.is_up(it));
                if is_new_to_a_ring && !view.owned.is_empty() && std::mem::take(&mut may_prefetch) {
                    self.transfer.prefetch(&view).await;
                }
                progress.handoff.report("hand-off", self.round().await);
                if self.finish_leaving().await {
                    return;
                }
            }
            let retry_at = Instant::now() + RETRY_WHEN_FULL;
            membership.changed.after_or(seen, RETRY_INTERVAL).await;
            while progress.handoff.is_want_of_room()
                && u64::from(table.free_bytes()) < LARGEST_ROW_BYTES
                && membership.changed.count() == seen
                && Instant::now() < retry_at
            {
                membership.changed.after_or(seen, RETRY_INTERVAL).await;
            }
            sleep(SETTLING).await;
        }
    }

    /// Takes each step as far as it will go, and says what stood in the way.
    pub(super) async fn round(&self) -> Vec<TransferError> {
        let (view, mut failures) = (self.view(), Vec::new());
        let acquired = self.acquire(&view, &mut failures).await;
        let released = self.release(&view, &mut failures).await;
        failures.extend([acquired, released].into_iter().filter_map(Result::err));
        self.drop_strays(&mut failures).await;
        failures
    }

    async fn acquire(
        &self,
        view: &View,
        failures: &mut Vec<TransferError>,
    ) -> Result<(), TransferError> {
        let disk = &self.transfer.replica.disk;
        let pulled = self.pull_some(view, failures).await;
        // Until the holders know that a newcomer is about to hold something, they may drop it.
        if !pulled.is_empty() && view.me.stage.is_joining() && view.me.holds.is_empty() {
            self.amend_in_life(view, |me| me.stage = Stage::Claiming);
            let ranges: Vec<Replicas> = pulled.iter().map(|(_, it)| it.clone()).collect();
            if !self.gossip.sync_with_holders(&ranges).await {
                return Err(TransferError::HoldersDown);
            }
        }
        if !pulled.is_empty() {
            disk.flush().await?;
            let pulled = self.still_current(pulled);
            self.amend_in_life(view, |me| me.holds.extend(pulled));
            disk.flush().await?;
        }

        let view = self.view();
        if view.me.stage.is_joining()
            && without(&view.owned, &view.me.holds).is_empty()
            && self.gossip.has_checked_clock()
        {
            self.amend_in_life(&view, |me| me.stage = Stage::Serving);
        }
        Ok(())
    }

    /// Pulls some of the ranges that this node owns and does not hold, and returns them.
    ///
    /// All members take the ranges in one scattered order, and claim them a few at a time. So each
    /// is soon with all its new owners, and the room that it took on the old ones is free again.
    async fn pull_some(
        &self,
        view: &View,
        failures: &mut Vec<TransferError>,
    ) -> Vec<(Span, Replicas)> {
        let table = &self.transfer.replica.table;
        let mut wanted = view.segments(&without(&view.owned, &view.me.holds));
        wanted.sort_by_key(|span| slice_of(first_key(span)).reverse_bits());
        let enough_bytes = table.stored_bytes() + table.capacity_bytes() / CLAIMS_TO_FILL;
        let (started, told) = (Instant::now(), Told::default());

        let (mut wanted, mut under_way) = (wanted.into_iter(), FuturesUnordered::new());
        let mut pulled = Vec::new();
        loop {
            let is_claim_due = !pulled.is_empty()
                && (started.elapsed() >= CLAIM_INTERVAL || table.stored_bytes() >= enough_bytes);
            let is_full = u64::from(table.free_bytes()) < LARGEST_ROW_BYTES
                && failures.iter().any(TransferError::is_want_of_room);
            if !is_claim_due && !is_full {
                let next = wanted.by_ref().take(RANGES_AT_ONCE - under_way.len());
                under_way.extend(next.map(|span| self.pull_what_fits(view, span, &told)));
            }
            let Some((range, failure)) = under_way.next().await else { return pulled };
            pulled.extend(range);
            failures.extend(failure);
        }
    }

    async fn pull_what_fits(
        &self,
        view: &View,
        mut span: Span,
        told: &Told,
    ) -> (Option<(Span, Replicas)>, Option<TransferError>) {
        let (replicas, mut failure) = (view.replicas(first_key(&span)), None);
        while !span.is_empty() {
            match self.pull_from_holders(&span, &replicas, told).await {
                Ok(()) => return (Some((span, replicas)), failure),
                Err(full @ TransferError::NoRoom(key)) => {
                    (span.end, failure) = (Edge::At(key), Some(full));
                }
                Err(error) => return (None, failure.or(Some(error))),
            }
        }
        (None, failure)
    }

    async fn pull_from_holders(
        &self,
        span: &Span,
        replicas: &Replicas,
        told: &Told,
    ) -> Result<(), TransferError> {
        let up = || replicas.holders().filter(|seat| self.transfer.peers.is_up(&seat.member));
        if !replicas.is_quorum_of_holders(up()) {
            return Err(TransferError::HoldersDown);
        }
        // All who are up, not just a majority: one of them may be running on an old disk.
        let (mut sources, mut failure) = (Vec::new(), TransferError::HoldersDown);
        for seat in up() {
            match self.pull_from(&seat.member, span, told).await {
                Ok(()) => sources.push(seat),
                Err(error) if error.is_want_of_room() => return Err(error),
                Err(error) => failure = error,
            }
        }
        replicas.is_quorum_of_holders(sources.into_iter()).then_some(()).ok_or(failure)
    }

    async fn pull_from(
        &self,
        holder: &Member,
        span: &Span,
        told: &Told,
    ) -> Result<(), TransferError> {
        let known = told.lock().get(&holder.id).copied();
        let synced = match known {
            Some(synced) => synced,
            None => self.gossip.sync(holder).await,
        };
        told.lock().insert(holder.id, synced);
        synced.map_err(|error| TransferError::Call(holder.id, error))?;
        if self.view().member(holder.id).is_none_or(|now| now.holds.gaps(span).next().is_some()) {
            return Err(TransferError::HoldersDown);
        }
        self.transfer.pull(holder, span.into(), None).await
    }

    async fn release(
        &self,
        view: &View,
        failures: &mut Vec<TransferError>,
    ) -> Result<(), TransferError> {
        let mut pushed = Vec::new();
        for span in view.segments(&without(&view.me.holds, &view.owned)) {
            let replicas = view.replicas(first_key(&span));
            if replicas.seats.iter().all(|seat| seat.holds) {
                match self.push((&span).into(), &replicas, |_| {}).await {
                    Ok(()) => pushed.push((span, replicas)),
                    Err(failure) => failures.push(failure),
                }
            }
        }
        let pushed = self.still_current(pushed);
        if !pushed.is_empty() {
            self.amend_in_life(view, |me| {
                pushed.into_iter().for_each(|span| me.holds.remove(span))
            });
            // Otherwise a crash could keep the claim and lose the rows.
            self.transfer.replica.disk.flush().await?;
        }
        Ok(())
    }

    /// Hands over the rows that this node neither owns nor holds.
    async fn drop_strays(&self, failures: &mut Vec<TransferError>) {
        let (view, table) = (self.view(), &self.transfer.replica.table);
        for span in self.strays(&view) {
            let discard = |batch: &Fingerprints| {
                if !self.view().owned.overlaps(&span) {
                    batch.iter().for_each(|(id, fingerprint)| table.discard(id, *fingerprint));
                }
            };
            let replicas = view.replicas(first_key(&span));
            failures.extend(self.push((&span).into(), &replicas, discard).await.err());
        }
    }

    /// The spans that have rows here, and that this node neither owns nor holds.
    fn strays(&self, view: &View) -> Vec<Span> {
        let table = &self.transfer.replica.table;
        let has_rows = |span: &Span| !table.fingerprints(span.into(), None, 1).is_empty();
        let kept: Spans = view.owned.union(&view.me.holds).collect();
        let mut strays = view.segments(&kept.gaps(&WHOLE).filter(has_rows).collect());
        strays.retain(has_rows);
        strays
    }

    async fn finish_leaving(&self) -> bool {
        let view = self.view();
        if view.me.stage != Stage::Leaving
            || !view.me.holds.is_empty()
            || !self.strays(&view).is_empty()
        {
            return false;
        }
        self.gossip.amend(|me| *me = me.gone(self.transfer.replica.clock.now()));
        join_all(view.others().map(|member| self.gossip.sync(member))).await;
        true
    }

    /// Sends the owners what they lack of `range`, and shows `delivered` each batch that all have.
    async fn push(
        &self,
        mut range: RowRange,
        replicas: &Replicas,
        delivered: impl Fn(&Fingerprints),
    ) -> Result<(), TransferError> {
        let Transfer { replica, peers } = &*self.transfer;
        replicas.owners().next().ok_or(TransferError::HoldersDown)?;
        if let Some(down) = replicas.owners().find(|owner| !peers.is_up(owner)) {
            return Err(TransferError::Down(down.id));
        }
        loop {
            let batch = replica.table.fingerprints(range, None, BATCH_ROWS);
            let Some((last, _)) = batch.last() else { return Ok(()) };
            let offers: Vec<_> =
                replicas.owners().map(|it| self.transfer.offer(it, &batch)).collect();
            join_all(offers).await.into_iter().collect::<Result<(), _>>()?;
            // This also fails if the store has lost a row, and keeps erasures from piling up.
            replica.disk.flush().await?;
            delivered(&batch);
            range = range.after(*last);
        }
    }

    /// The spans whose owners are still those that they had when the work began.
    fn still_current(&self, done: Vec<(Span, Replicas)>) -> Vec<Span> {
        let view = self.view();
        let mut current = Vec::new();
        for (span, then) in done {
            let pieces = view.segments(&Spans::from_iter([span])).into_iter();
            current.extend(
                pieces.filter(|piece| then.has_same_owners(&view.replicas(first_key(piece)))),
            );
        }
        current
    }

    /// Amends this node's record, unless it has been retired or told to leave since `view`.
    fn amend_in_life(&self, view: &View, change: impl FnOnce(&mut Member)) {
        self.gossip.amend(|me| {
            if me.life == view.me.life && (me.stage == view.me.stage || me.stage == Stage::Claiming)
            {
                change(me);
            }
        });
    }

    fn view(&self) -> Arc<View> {
        self.transfer.peers.view()
    }
}
