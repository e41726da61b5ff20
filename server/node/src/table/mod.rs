//! The rows that this node holds: the store, and an index over it that is rebuilt at start.
//!
//! The index is cut into [partitions](partition) by key, each under a lock of its own.
//!
//! A change writes the new version of a row before it erases the old, so a crash between the two
//! leaves both, and the later is kept. Nothing here waits for the disk: whoever acknowledges a
//! change flushes first.

mod digest;
mod index;
mod load;
mod partition;
mod query;
mod sorted;
mod sweep;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use index::IndexEntry;
use keyquay_protocol::Key;
use parking_lot::{Mutex, RwLock};
pub(crate) use partition::PARTITIONS;
use partition::Partition;

use crate::host::{Disk, Slot};
use crate::model::{EncodedRow, EntryId, OpenError, Row, RowId, RowKinds, Spans, Timestamp};

const FIRST_SLOT: Slot = Slot { forget_at: Timestamp::ZERO, serial: 0 };

/// Is told of the rows that come and go under the keys of which this node is the root.
pub(crate) trait Listener: Send + Sync {
    /// A row's `bytes` are held from now to `until`.
    fn hold(&self, bytes: u64, until: Timestamp);

    /// Undoes a `hold` with the same arguments, whether or not `until` has passed.
    fn release(&self, bytes: u64, until: Timestamp);
}

pub(crate) struct Table {
    disk: Arc<Disk>,
    listener: Arc<dyn Listener>,
    capacity_bytes: u64,
    partitions: Box<[RwLock<Partition>]>,
    stored_bytes: AtomicU64,
    values: AtomicU64,
    /// Rows of the operator's; while there are none, no request need look for one.
    blocks: AtomicU64,
    next_serial: AtomicU64,
    latest_stamp_micros: AtomicU64,
    /// The latest time that the rows found at the start show this node to have believed in. A stamp
    /// that is later than the end of a row still here came from a clock that was in doubt.
    pub last_believed: Option<Timestamp>,
    /// No row may be forgotten before this, so an idle sweep need not touch the store.
    earliest_micros: AtomicU64,
    /// Each value whose row is kept longer than it lives, by its expiry and serial.
    lapsing: Mutex<BTreeMap<(Timestamp, u64), RowId>>,
    /// The latest values to have been swept, and when they expired. Held during a sweep.
    swept: Mutex<VecDeque<(RowId, Timestamp)>>,
}

/// What became of a row that was offered to the table.
#[derive(Debug, Default)]
pub(crate) struct Merged {
    /// The merged row, if the table knew something that the offered one did not.
    pub newer: Option<EncodedRow>,
    /// The row's new fingerprint, if the table is different now.
    pub changed: Option<u64>,
    /// The table would have changed, but has no room.
    pub full: bool,
}

impl Table {
    /// Indexes what is on `disk`. The listener hears of the rows within `root_of`.
    pub(crate) fn open(
        disk: Arc<Disk>,
        capacity_bytes: u64,
        (listener, root_of): (Arc<dyn Listener>, &Arc<Spans>),
        now: Timestamp,
    ) -> Result<Self, OpenError> {
        let partition = |_| RwLock::new(Partition::new(Arc::clone(root_of), now));
        let mut table = Self {
            disk,
            listener,
            capacity_bytes,
            partitions: (0..PARTITIONS).map(partition).collect(),
            stored_bytes: AtomicU64::new(0),
            values: AtomicU64::new(0),
            blocks: AtomicU64::new(0),
            next_serial: AtomicU64::new(0),
            latest_stamp_micros: AtomicU64::new(0),
            last_believed: None,
            earliest_micros: AtomicU64::new(u64::MAX),
            lapsing: Mutex::default(),
            swept: Mutex::default(),
        };
        table.last_believed = table.load()?;
        Ok(table)
    }

    /// Merges `offered`, whose bytes are `encoded`, into what is held. Only a change that adds
    /// bytes can be refused. Rows whose time came by `horizon` are as good as swept.
    pub(crate) fn merge(&self, offered: &Row, encoded: &EncodedRow, horizon: Timestamp) -> Merged {
        let id = offered.id();
        if offered.forget_at() <= horizon {
            // It may still be live by its sender's clock, who must hear if it was removed.
            let merged = offered.clone().over(self.get(&id, horizon).as_ref().map(decode));
            let newer = (merged != *offered).then(|| merged.encode());
            return Merged { newer, ..Merged::default() };
        }
        let mut entry = IndexEntry::new(offered, encoded);
        if self.stored_bytes() + entry.bytes() > self.capacity_bytes {
            // Admission counts on expired rows being gone.
            self.sweep(horizon);
        }

        let partition = &mut *self.partition(id.key).write();
        let old = partition.index.get(&id);
        let mut newer = None;
        if let Some(old) = old.filter(|old| old.slot.forget_at > horizon) {
            let Some(held) = self.read_indexed(old.slot) else { return Merged::default() };
            let merged = offered.clone().merge(decode(&held));
            newer = (merged != *offered).then(|| merged.encode());
            if *newer.as_ref().unwrap_or(encoded) == held {
                return Merged { newer, ..Merged::default() };
            }
            entry = newer.as_ref().map_or(entry, |newer| IndexEntry::new(&merged, newer));
        }
        if !self.take_room(entry.growth_over(old), id.entry.is_operators()) {
            return Merged { newer, changed: None, full: true };
        }

        entry.slot.serial = self.next_serial.fetch_add(1, SeqCst);
        self.disk.write(id.key, entry.slot, newer.as_ref().unwrap_or(encoded));
        if let Some(old) = old {
            self.disk.erase(old.slot);
        }
        partition.digest.age(horizon);
        self.replace(partition, id, old, entry);
        Merged { newer, changed: Some(entry.fingerprint), full: false }
    }

    /// Drops a row that has been handed to its owners, unless it has changed since.
    pub(crate) fn discard(&self, id: &RowId, fingerprint: u64) {
        self.erase_if(id, |entry| entry.fingerprint == fingerprint);
    }

    /// Tells the listener of the rows in one partition that a change to `root_of` brings or takes.
    /// Says whether the partition has any rows.
    pub(crate) fn reassign(&self, place: usize, root_of: &Arc<Spans>) -> bool {
        let mut partition = self.partitions[place].write();
        partition.reassign(place, root_of, &*self.listener);
        !partition.index.is_empty()
    }

    /// Values that are live, give or take those about to be swept.
    pub(crate) fn records(&self) -> u64 {
        self.values.load(SeqCst)
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(SeqCst)
    }

    pub(crate) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Room for more rows, counted up to a mebibyte.
    pub(crate) fn free_bytes(&self) -> u32 {
        let free = self.capacity_bytes.saturating_sub(self.stored_bytes()).min(1 << 20);
        if self.disk.has_room() { free as u32 } else { 0 }
    }

    fn partition(&self, key: Key) -> &RwLock<Partition> {
        &self.partitions[partition::of(key)]
    }

    /// An operator's row is taken even by a node that is full.
    fn take_room(&self, bytes: u64, is_operators: bool) -> bool {
        let grow = |stored: u64| {
            let fits = stored + bytes <= self.capacity_bytes && self.disk.has_room();
            (fits || is_operators).then_some(stored + bytes)
        };
        bytes == 0 || self.stored_bytes.fetch_update(SeqCst, SeqCst, grow).is_ok()
    }

    /// Puts `entry` in the place of `old`. What it adds to the bytes stored is already counted.
    fn replace(
        &self,
        partition: &mut Partition,
        id: RowId,
        old: Option<IndexEntry>,
        entry: IndexEntry,
    ) {
        // The new version is counted first, so that admission never sees room that is not there.
        if partition.is_charged(&id) {
            self.listener.hold(entry.bytes(), entry.slot.forget_at);
        }
        if let Some(old) = old {
            self.remove(partition, &id, &old);
            self.stored_bytes.fetch_sub(old.bytes().saturating_sub(entry.bytes()), SeqCst);
        }
        partition.insert(id, entry);
        if id.entry == EntryId::Block {
            self.blocks.fetch_add(u64::from(old.is_none()), SeqCst);
        }
        self.values.fetch_add(entry.has_value().into(), SeqCst);
        if entry.is_lapsing() {
            self.lapsing.lock().insert((entry.expires_at, entry.slot.serial), id);
        }
        self.latest_stamp_micros.fetch_max(entry.stamp.as_micros(), SeqCst);
        self.earliest_micros.fetch_min(entry.slot.forget_at.as_micros(), SeqCst);
    }

    fn erase_if(&self, id: &RowId, is_meant: impl Fn(&IndexEntry) -> bool) {
        let partition = &mut *self.partition(id.key).write();
        if let Some(entry) = partition.index.get(id).filter(is_meant) {
            self.disk.erase(entry.slot);
            self.remove(partition, id, &entry);
            self.stored_bytes.fetch_sub(entry.bytes(), SeqCst);
            self.blocks.fetch_sub((id.entry == EntryId::Block).into(), SeqCst);
        }
    }

    fn remove(&self, partition: &mut Partition, id: &RowId, entry: &IndexEntry) {
        partition.remove(id, entry);
        self.values.fetch_sub(entry.has_value().into(), SeqCst);
        if entry.is_lapsing() {
            self.lapsing.lock().remove(&(entry.expires_at, entry.slot.serial));
        }
        if partition.is_charged(id) {
            self.listener.release(entry.bytes(), entry.slot.forget_at);
        }
    }

    /// Reads a slot that the index names. The caller holds that partition's lock.
    fn read_indexed(&self, slot: Slot) -> Option<EncodedRow> {
        let row = self.disk.read(slot);
        if row.is_none() {
            self.disk.report_lost_row();
        }
        row
    }
}

/// Reads a row that came from this table.
pub(crate) fn decode(row: &EncodedRow) -> Row {
    RowKinds::ALL
        .decode(row)
        .expect("every stored row was decoded at start or before it was merged")
}
