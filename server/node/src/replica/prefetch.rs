//! A newcomer's head start on its hand-off.
//!
//! A hand-off goes by key, but disks file rows by time, so each row costs both sides a page read at
//! random. A newcomer therefore first takes its rows in the order of the holders' disks. Nothing
//! rests on that: the hand-off still compares every range, and fetches what is missing.

use futures_util::future::{OptionFuture, join};

use super::transfer::TransferError;
use super::{Replica, Transfer};
use crate::host::Slot;
use crate::model::{Edge, RowKinds, Spans, Timestamp, share, without};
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
            if share(&spans) > LEAST_SHARE * share(&holder.holds)
                && self.copy_in_order(holder, &spans).await.is_ok()
            {
                wanted = without(&wanted, &spans);
            }
        }
    }

    /// Stops at half the capacity: if not all fits, the rest is better spent on whole ranges.
    async fn copy_in_order(&self, holder: &Member, spans: &Spans) -> Result<(), TransferError> {
        let (table, kinds) = (&self.replica.table, self.replica.kinds);
        let spans = Vec::from_iter(spans.iter().cloned());
        let ask = async |from| self.call(holder, &Scan { kinds, spans: spans.clone(), from }).await;
        let mut scanned = ask(None).await?;
        while table.stored_bytes() < table.capacity_bytes() / 2 {
            let asking = OptionFuture::from(scanned.next.map(|from| ask(Some(from))));
            let (next, stored) = join(asking, self.store(holder.id, &scanned.rows)).await;
            stored?;
            let Some(next) = next else { break };
            scanned = next?;
        }
        Ok(())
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
