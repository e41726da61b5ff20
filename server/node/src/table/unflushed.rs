//! Which keys have changes that may not be on the disk yet, so that only their readers wait for it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use keyquay_protocol::Key;

/// Keys that share a bucket wait for each other's flushes, which is harmless.
const BUCKETS: usize = 4096;

pub(super) struct Unflushed {
    /// Changes are numbered from 1.
    changes: AtomicU64,
    flushed: AtomicU64,
    /// The number of the last change to a key in each bucket.
    buckets: Box<[AtomicU64]>,
}

impl Unflushed {
    pub(super) fn new() -> Self {
        let buckets = std::iter::repeat_with(AtomicU64::default).take(BUCKETS).collect();
        Self { changes: AtomicU64::new(0), flushed: AtomicU64::new(0), buckets }
    }

    /// To be called after the store has the change, and before any reader can see it.
    pub(super) fn note_change(&self, key: Key) {
        self.bucket(key).fetch_max(self.changes.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub(super) fn note_flushed(&self, changes: u64) {
        self.flushed.fetch_max(changes, SeqCst);
    }

    pub(super) fn includes(&self, key: Key) -> bool {
        self.bucket(key).load(SeqCst) > self.flushed.load(SeqCst)
    }

    fn bucket(&self, key: Key) -> &AtomicU64 {
        let [.., high, low] = *key.as_bytes();
        &self.buckets[usize::from(u16::from_be_bytes([high, low])) % BUCKETS]
    }
}
