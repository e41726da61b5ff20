//! A newcomer's head start on its hand-off.
//!
//! A hand-off goes by key, but disks file rows by time, so each row costs both sides a page read at
//! random. A newcomer therefore first takes its rows in the order of the holders' disks. Nothing
//! rests on that: the hand-off still compares every range, and fetches what is missing.

use futures_util::future::{OptionFuture, join};

use super::transfer::TransferError;
use super::{Replica, Transfer};
use crate::host::Slot;
use crate::model::{Edge, EncodedRow, RowKinds, Spans, Timestamp, share, without};
use crate::placement::{Member, View};
use crate::wire::{Refusal, Scan, ScanCursor, Scanned};

/// What one request has a holder read.
const SCANNED_ROWS: u64 = 512;
const SCANNED_BYTES: usize = 512 << 10;

/// To read a row in order is about ten times cheaper, so a holder is asked only if this much of
/// what it has is wanted.
const LEAST_SHARE: f64 = 0.125;

impl Transfer {
    pub(super) async fn prefetch(&self, view: &View) {
        let mut wanted = view.owned.clone();
        for holder in view.others().filter(|it| self.peers.is_up(it)) {
            let spans: Spans = wanted.intersection(&holder.holds).collect();
            if share(&spans) <= LEAST_SHARE * share(&holder.holds) {
                continue;
            }
            match self.read_through(holder, &spans, |rows| self.keep(holder, rows)).await {
                Ok(()) => wanted = without(&wanted, &spans),
                // Parts of ranges are of no use, and take the room that whole ones need.
                Err(TransferError::NoRoom(_)) => {
                    self.read_through(holder, &spans, |rows| self.give_back(rows)).await.ok();
                    return;
                }
                Err(_) => {}
            }
        }
    }

    /// Has `take` deal with one batch while the next is on its way. Ends early if told to leave.
    async fn read_through<F: Future<Output = Result<(), TransferError>>>(
        &self,
        holder: &Member,
        spans: &Spans,
        take: impl Fn(Vec<EncodedRow>) -> F,
    ) -> Result<(), TransferError> {
        let ask = async |from| {
            let spans = spans.intersection(&self.peers.view().owned).collect();
            self.call(holder, &Scan { kinds: self.replica.kinds, spans, from }).await
        };
        let mut scanned = ask(None).await?;
        while self.peers.view().me.is_newcomer() {
            let asking = OptionFuture::from(scanned.next.map(|from| ask(Some(from))));
            let (next, taken) = join(asking, take(scanned.rows)).await;
            taken?;
            let Some(next) = next else { break };
            scanned = next?;
        }
        Ok(())
    }

    async fn keep(&self, holder: &Member, rows: Vec<EncodedRow>) -> Result<(), TransferError> {
        self.store(holder.id, &rows).await
    }

    /// Drops those that are the same here. No range is held yet, so each is still to be pulled.
    async fn give_back(&self, rows: Vec<EncodedRow>) -> Result<(), TransferError> {
        for encoded in rows {
            if let Ok(row) = self.replica.kinds.decode(&encoded) {
                self.replica.table.discard(&row.id(), encoded.fingerprint());
            }
        }
        Ok(self.replica.disk.flush().await?)
    }

    pub(crate) fn scan(&self, scan: &Scan) -> Result<Scanned, Refusal> {
        self.check(scan.kinds)?;
        let spans: Spans = scan.spans.iter().filter(|span| !span.is_empty()).cloned().collect();
        let Replica { table, disk, .. } = &*self.replica;
        let start =
            ScanCursor { forget_at: Timestamp::ZERO, serial: 0, rows_left: 2 * table.records() };
        let ScanCursor { forget_at, serial, rows_left } = scan.from.unwrap_or(start);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for (count, (slot, row)) in (0..rows_left).zip(disk.scan(Slot { forget_at, serial })) {
            if count == SCANNED_ROWS || bytes >= SCANNED_BYTES {
                let Slot { forget_at, serial } = slot;
                let next = ScanCursor { forget_at, serial, rows_left: rows_left - count };
                return Ok(Scanned { rows, next: Some(next) });
            }
            bytes += row.as_bytes().len();
            if RowKinds::ALL.decode(&row).is_ok_and(|row| spans.contains(&Edge::At(row.key))) {
                rows.push(row);
            }
        }
        Ok(Scanned { rows, next: None })
    }
}
