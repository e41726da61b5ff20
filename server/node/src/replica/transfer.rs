//! Copying rows between two members, for repair and hand-off.
//!
//! To pull, the two compare a digest of the range. If it differs, the range is cut in parts and each
//! is compared in turn, down to pieces small enough to list. To push, one lists and the other says
//! what it lacks.

use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};

use super::Replica;
use crate::cluster::{CallError, Peers};
use crate::host::Stalled;
use crate::model::{Cutoff, EncodedRow, RowId, RowKinds, RowRange, Spans};
use crate::placement::{Member, fingerprint};
use crate::wire::{
    Batch, Call, Compare, CompareShared, Comparison, Delivered, Fetch, Fingerprints, Offer, Refusal,
};

/// Rows in one message: under 1 MiB even with the longest values.
pub(super) const BATCH_ROWS: usize = 128;

/// A hand-off lacks most rows, so it has many listed at once. A repair lacks few.
const HANDOFF_LISTING_ROWS: usize = 16 * BATCH_ROWS;

const PARTS: usize = 16;

/// Why rows were not copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum TransferError {
    #[error("member {0:.8} did not take part: {1}")]
    Call(NodeId, CallError),
    #[error("member {0:.8} refused: {1}")]
    Refused(NodeId, Refusal),
    /// The rows before this key did fit.
    #[error(
        "the ring is short of room, and copies that belong on this node do not fit; raise --capacity, free its disk or add a node"
    )]
    NoRoom(Key),
    #[error("this node's disk is not keeping up")]
    Stalled,
    #[error("too few of the members that hold a range are up")]
    HoldersDown,
    #[error("member {0:.8} is down")]
    Down(NodeId),
}

impl TransferError {
    pub(super) fn is_want_of_room(&self) -> bool {
        matches!(self, Self::NoRoom(_))
    }
}

impl From<Stalled> for TransferError {
    fn from(_: Stalled) -> Self {
        Self::Stalled
    }
}

pub(crate) struct Transfer {
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
}

/// The side that asks.
impl Transfer {
    /// Copies from `peer` what differs in the ranges that the two share. If nothing does, that takes
    /// one message, however many ranges there are.
    pub(super) async fn pull_shared(
        &self,
        peer: &Member,
        shared: &Spans,
        cutoff: Cutoff,
    ) -> Result<(), TransferError> {
        let (kinds, digest) = (self.replica.kinds, self.digest_of(shared, cutoff));
        let compare = CompareShared { kinds, with: self.peers.id(), cutoff, digest };
        if self.call(peer, &compare).await? {
            return Ok(());
        }
        let mut outcome = Ok(());
        for span in shared.iter() {
            match self.pull(peer, span.into(), Some(cutoff)).await {
                Err(full @ TransferError::NoRoom(_)) => outcome = Err(full),
                pulled => pulled?,
            }
        }
        outcome
    }

    fn digest_of(&self, spans: &Spans, cutoff: Cutoff) -> u64 {
        let digests = spans.iter().map(|span| self.replica.table.digest(span.into(), Some(cutoff)));
        digests.fold(fingerprint(spans), |sum, digest| sum ^ digest)
    }

    /// Copies from `peer`, in order, the rows in `range` that differ here: those that count at
    /// `cutoff`, or all. Once a row has not fitted, only removes, refreshes and blocks are fetched.
    pub(super) async fn pull(
        &self,
        peer: &Member,
        range: RowRange,
        cutoff: Option<Cutoff>,
    ) -> Result<(), TransferError> {
        let Replica { table, kinds, .. } = &*self.replica;
        let (mut ranges, mut outcome) = (vec![range], Ok(()));
        while let Some(range) = ranges.pop() {
            let compare =
                Compare { kinds: *kinds, range, cutoff, digest: table.digest(range, cutoff) };
            match self.call(peer, &compare).await? {
                Comparison::Same => {}
                Comparison::Parts(parts) => ranges.extend(parts.into_iter().rev()),
                Comparison::Listed(theirs) => {
                    for ids in table.lacking(&theirs).chunks(BATCH_ROWS) {
                        let mut ids = ids.to_vec();
                        ids.retain(|it| {
                            outcome.is_ok() || it.entry.is_operators() || table.has(it)
                        });
                        if ids.is_empty() {
                            continue;
                        }
                        let batch = self.call(peer, &Fetch { kinds: *kinds, ids }).await?;
                        // Waiting for the disk after each batch gives clients' writes their turn.
                        match self.store(peer.id, &batch.rows).await {
                            // A hand-off holds nothing further on that could be out of date.
                            Err(full @ TransferError::NoRoom(_)) if cutoff.is_some() => {
                                outcome = outcome.and(Err(full));
                            }
                            stored => stored?,
                        }
                    }
                }
            }
        }
        outcome
    }

    /// Makes sure that `peer` has these rows on its disk.
    pub(super) async fn offer(
        &self,
        peer: &Member,
        rows: &Fingerprints,
    ) -> Result<(), TransferError> {
        let kinds = self.replica.kinds;
        let lacking = self.call(peer, &Offer { kinds, rows: rows.clone() }).await?;
        if !lacking.ids.is_empty() {
            self.call(peer, &self.batch(&lacking.ids)).await?;
        }
        Ok(())
    }

    pub(super) async fn call<C, R>(&self, peer: &Member, call: &C) -> Result<R, TransferError>
    where
        C: Call<Reply = Result<R, Refusal>>,
    {
        let reply = self.peers.call(peer, call).await;
        reply
            .map_err(|error| TransferError::Call(peer.id, error))?
            .map_err(|refusal| TransferError::Refused(peer.id, refusal))
    }

    fn batch(&self, ids: &[RowId]) -> Batch {
        let Replica { table, clock, kinds, .. } = &*self.replica;
        let horizon = clock.horizon();
        Batch { kinds: *kinds, rows: ids.iter().filter_map(|id| table.get(id, horizon)).collect() }
    }

    /// Merges and flushes copies. They do not queue, but they do need room.
    pub(super) async fn store(
        &self,
        from: NodeId,
        rows: &[EncodedRow],
    ) -> Result<(), TransferError> {
        let Replica { disk, kinds, .. } = &*self.replica;
        disk.check()?;
        let decoded = kinds.decode_all(rows);
        let decoded = decoded.map_err(|_| TransferError::Refused(from, Refusal::RowKinds))?;
        let offered = decoded.iter().zip(rows);
        let refused = offered.filter(|(row, encoded)| self.replica.accept(row, encoded).full);
        let first_refused = refused.map(|(row, _)| row.key).min();
        disk.flush().await?;
        first_refused.map_or(Ok(()), |key| Err(TransferError::NoRoom(key)))
    }
}

/// The side that answers.
impl Transfer {
    pub(crate) fn compare(&self, compare: &Compare) -> Result<Comparison, Refusal> {
        let (&Compare { kinds, range, cutoff, digest }, table) = (compare, &self.replica.table);
        self.check(kinds)?;
        if table.digest(range, cutoff) == digest {
            return Ok(Comparison::Same);
        }
        let most = if cutoff.is_some() { BATCH_ROWS } else { HANDOFF_LISTING_ROWS };
        let listed = table.fingerprints(range, cutoff, most + 1);
        Ok(if listed.len() <= most {
            Comparison::Listed(listed)
        } else {
            Comparison::Parts(table.split(range, PARTS))
        })
    }

    pub(crate) fn compare_shared(&self, compare: &CompareShared) -> Result<bool, Refusal> {
        self.check(compare.kinds)?;
        let shared = self.peers.view().shared_with(compare.with);
        Ok(self.digest_of(&shared, compare.cutoff) == compare.digest)
    }

    pub(crate) fn fetch(&self, fetch: &Fetch) -> Result<Batch, Refusal> {
        self.check(fetch.kinds)?;
        let batch = self.batch(&fetch.ids);
        // A row that the store has lost must not pass for one that has expired.
        self.replica.disk.check().map_err(|_| Refusal::Stalled)?;
        Ok(batch)
    }

    pub(crate) async fn take_offer(&self, offer: &Offer) -> Result<Fetch, Refusal> {
        self.check(offer.kinds)?;
        let ids = self.replica.table.lacking(&offer.rows);
        // The asker may drop the rest, so they must be on our disk.
        self.replica.disk.flush().await.map_err(|_| Refusal::Stalled)?;
        Ok(Fetch { kinds: offer.kinds, ids })
    }

    pub(crate) async fn take_batch(&self, batch: &Batch) -> Result<Delivered, Refusal> {
        self.check(batch.kinds)?;
        match self.store(self.peers.id(), &batch.rows).await {
            Ok(()) => Ok(Delivered {}),
            Err(TransferError::NoRoom(_)) => Err(Refusal::NoRoom),
            Err(TransferError::Refused(_, refusal)) => Err(refusal),
            Err(_) => Err(Refusal::Stalled),
        }
    }

    /// A member that skipped rows of a kind that it does not know would later say "empty" for them.
    pub(super) fn check(&self, theirs: RowKinds) -> Result<(), Refusal> {
        if theirs == self.replica.kinds { Ok(()) } else { Err(Refusal::RowKinds) }
    }
}
