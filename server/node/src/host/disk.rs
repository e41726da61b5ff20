//! The store, and what is known of how far it has got: which keys have changes that a crash could
//! undo, and whether it is keeping up at all.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use keyquay_protocol::Key;
use tokio::time::{sleep, timeout};

use super::{Signal, Slot, Store};
use crate::model::EncodedRow;

/// Keys that share a bucket wait for each other's flushes, which is harmless.
const BUCKETS: usize = 4096;

/// Past this much that is not flushed, clients' writes are refused.
const MAX_BACKLOG_BYTES: u64 = 32 << 20;

/// What a write holds in memory besides its row, while it waits.
const WRITE_OVERHEAD_BYTES: u64 = 2048;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A flush that takes longer than this is taken to hang.
const STALL_TIME: Duration = Duration::from_secs(5);

/// The disk is not keeping up. What was written may reach it later, or never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stalled;

pub(crate) struct Disk {
    store: Arc<dyn Store>,
    /// The weight of all the writes so far, and of those known to be flushed.
    written: AtomicU64,
    flushed: AtomicU64,
    /// What `written` was after the last change to a key in each bucket.
    buckets: Box<[AtomicU64]>,
    is_stalled: AtomicBool,
    has_lost_a_row: AtomicBool,
    stalls: Signal,
}

impl Disk {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            written: AtomicU64::new(0),
            flushed: AtomicU64::new(0),
            buckets: std::iter::repeat_with(AtomicU64::default).take(BUCKETS).collect(),
            is_stalled: AtomicBool::new(false),
            has_lost_a_row: AtomicBool::new(false),
            stalls: Signal::default(),
        }
    }

    pub(crate) fn read(&self, slot: Slot) -> Option<EncodedRow> {
        self.store.read(slot).map(EncodedRow::from_stored)
    }

    pub(crate) fn scan(&self, start: Slot) -> impl Iterator<Item = (Slot, EncodedRow)> {
        self.store.scan(start).map(|(slot, row)| (slot, EncodedRow::from_stored(row)))
    }

    /// Files a row of `key`'s. No reader may be shown it before this returns.
    pub(crate) fn write(&self, key: Key, slot: Slot, row: &EncodedRow) {
        self.store.write(slot, row.as_bytes());
        let weight = row.as_bytes().len() as u64 + WRITE_OVERHEAD_BYTES;
        self.bucket(key).fetch_max(self.written.fetch_add(weight, SeqCst) + weight, SeqCst);
    }

    pub(crate) fn erase(&self, slot: Slot) {
        self.store.erase(slot);
    }

    pub(crate) fn load_state(&self) -> Option<Bytes> {
        self.store.load_state()
    }

    pub(crate) fn save_state(&self, state: &[u8]) {
        self.store.save_state(state);
    }

    pub(crate) fn has_room(&self) -> bool {
        self.store.has_room()
    }

    /// Waits until every change so far is on the disk, unless that hangs.
    pub(crate) async fn flush(&self) -> Result<(), Stalled> {
        let stalls = self.stalls.count();
        self.check()?;
        tokio::select! {
            biased;
            () = self.flush_however_long() => Ok(()),
            () = self.stalls.after(stalls) => Err(Stalled),
        }
    }

    /// Waits until no crash could undo a change to `key`. Usually none could.
    pub(crate) async fn flush_key(&self, key: Key) -> Result<(), Stalled> {
        let is_unflushed = self.bucket(key).load(SeqCst) > self.flushed.load(SeqCst);
        if is_unflushed || self.has_lost_a_row.load(SeqCst) { self.flush().await } else { Ok(()) }
    }

    pub(crate) async fn flush_however_long(&self) {
        let written = self.written.load(SeqCst);
        self.store.flush().await;
        self.flushed.fetch_max(written, SeqCst);
    }

    /// Fails while a flush hangs.
    pub(crate) fn check(&self) -> Result<(), Stalled> {
        let is_faulty = self.is_stalled.load(SeqCst) || self.has_lost_a_row.load(SeqCst);
        if is_faulty { Err(Stalled) } else { Ok(()) }
    }

    /// Fails while a flush hangs, or too much is waiting for one.
    pub(crate) fn check_backlog(&self) -> Result<(), Stalled> {
        let backlog = self.written.load(SeqCst).saturating_sub(self.flushed.load(SeqCst));
        if backlog > MAX_BACKLOG_BYTES { Err(Stalled) } else { self.check() }
    }

    /// A row that was written is not there. From here on nothing is vouched for.
    pub(crate) fn report_lost_row(&self) {
        self.has_lost_a_row.store(true, SeqCst);
    }

    /// Times a flush now and then. Returns only if the store has lost a row.
    pub(crate) async fn watch(&self) {
        while !self.has_lost_a_row.load(SeqCst) {
            sleep(CHECK_INTERVAL).await;
            let mut flush = pin!(self.flush_however_long());
            if timeout(STALL_TIME, &mut flush).await.is_err() {
                tracing::error!(
                    "the disk has not finished a write in {STALL_TIME:?}; refusing more"
                );
                self.is_stalled.store(true, SeqCst);
                self.stalls.raise();
                flush.await;
                self.is_stalled.store(false, SeqCst);
                tracing::info!("the disk has caught up");
            }
        }
    }

    fn bucket(&self, key: Key) -> &AtomicU64 {
        let [.., high, low] = *key.as_bytes();
        &self.buckets[usize::from(u16::from_be_bytes([high, low])) % BUCKETS]
    }
}
