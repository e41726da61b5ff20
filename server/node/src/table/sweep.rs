//! Ending what has had its time.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use keyquay_protocol::Key;

use super::index::IndexEntry;
use super::{Table, decode};
use crate::host::Slot;
use crate::model::{EncodedRow, EntryId, RowId, Timestamp, WHOLE};

/// Rows dealt with in one step: about a millisecond's work.
const STEP_ROWS: usize = 128;

/// So that an operator can see that a value which has just gone was there, and expired.
const SWEPT_REMEMBERED: usize = 4096;

/// A value that is stamped far ahead of the clock.
pub(crate) struct Ahead {
    pub id: RowId,
    /// Rows are numbered in the order in which they were written here.
    pub serial: u64,
    pub stamp: Timestamp,
    pub expires_at: Timestamp,
}

impl Table {
    /// Drops a few rows whose time had come by `horizon`, and says whether more are due.
    pub(crate) fn sweep(&self, horizon: Timestamp) -> bool {
        let swept = &mut *self.swept.lock();
        self.unlist_lapsed(horizon) | self.erase_forgotten(horizon, swept)
    }

    /// The values of `key` that are among the latest to have been swept.
    pub(crate) fn lately_swept(&self, key: Key) -> Vec<(EntryId, Timestamp)> {
        let swept = self.swept.lock();
        swept.iter().filter(|(id, _)| id.key == key).map(|(id, at)| (id.entry, *at)).collect()
    }

    /// The number that the next row to be written will get.
    pub(crate) fn next_serial(&self) -> u64 {
        self.next_serial.load(SeqCst)
    }

    /// The latest stamp on any row that has been here since the start.
    pub(crate) fn latest_stamp(&self) -> Timestamp {
        Timestamp::from_micros(self.latest_stamp_micros.load(SeqCst))
    }

    /// The values in one partition that are stamped after `time`.
    pub(crate) fn stamped_after(&self, partition: usize, time: Timestamp) -> Vec<Ahead> {
        let partition = &mut *self.partitions[partition].write();
        if partition.latest_stamp <= time {
            return Vec::new();
        }
        let rows = partition.index.range((&WHOLE).into());
        let ahead: Vec<Ahead> = (rows.filter(|(_, entry)| entry.has_value() && entry.stamp > time))
            .map(|(id, IndexEntry { slot, stamp, expires_at, .. })| Ahead {
                id: *id,
                serial: slot.serial,
                stamp: *stamp,
                expires_at: *expires_at,
            })
            .collect();
        partition.latest_stamp = ahead.iter().map(|it| it.stamp).max().unwrap_or(time);
        ahead
    }

    /// The row that was written with `serial`, unless it has been written again since.
    pub(crate) fn get_version(&self, id: &RowId, serial: u64) -> Option<EncodedRow> {
        let partition = self.partition(id.key).read();
        self.read_indexed(partition.index.get(id).filter(|it| it.slot.serial == serial)?.slot)
    }

    /// Takes expired values whose rows must stay out of the pages and the count.
    fn unlist_lapsed(&self, horizon: Timestamp) -> bool {
        let lapsed: Vec<_> = self
            .lapsing
            .lock()
            .extract_if(..=(horizon, u64::MAX), |_, _| true)
            .take(STEP_ROWS)
            .collect();
        for ((_, serial), id) in &lapsed {
            let partition = &mut *self.partition(id.key).write();
            if let Some(entry) = partition.index.get(id).filter(|it| it.slot.serial == *serial) {
                partition.index.remove(id);
                partition.index.insert(*id, IndexEntry { expires_at: Timestamp::ZERO, ..entry });
                self.values.fetch_sub(1, SeqCst);
            }
        }
        lapsed.len() == STEP_ROWS
    }

    fn erase_forgotten(
        &self,
        horizon: Timestamp,
        swept: &mut VecDeque<(RowId, Timestamp)>,
    ) -> bool {
        let is_due = || self.earliest_micros.load(SeqCst) <= horizon.as_micros();
        if !is_due() {
            return false;
        }
        // A row that is written during the scan lowers this again by itself.
        let forget_at = Timestamp::from_micros(self.earliest_micros.swap(u64::MAX, SeqCst));
        let mut due = Vec::new();
        for (slot, encoded) in self.disk.scan(Slot { forget_at, serial: 0 }) {
            if slot.forget_at > horizon || due.len() == STEP_ROWS {
                self.earliest_micros.fetch_min(slot.forget_at.as_micros(), SeqCst);
                break;
            }
            let row = decode(&encoded);
            let id = row.id();
            due.push((slot, id));
            swept.extend(row.value().map(|_| (id, row.expires_at())));
        }
        swept.drain(..swept.len().saturating_sub(SWEPT_REMEMBERED));
        due.iter().for_each(|(slot, id)| self.erase_if(id, |entry| entry.slot == *slot));
        is_due()
    }
}
