//! The memory that all the links' queues share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A queue may always grow to this, so members that read slowly cannot silence the others.
const ASSURED_BYTES: usize = 64 << 10;

pub(super) struct Backlog {
    bytes: AtomicUsize,
    limit_bytes: usize,
}

impl Backlog {
    pub(super) fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes: AtomicUsize::new(0), limit_bytes })
    }

    /// A queue has gone from `before` bytes to `after`.
    pub(super) fn resize(&self, before: usize, after: usize) {
        self.bytes.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    /// Whether a queue of `bytes` may take another frame. The longer it is, the sooner it is
    /// stopped: it must be shorter than the room that is left.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        bytes < ASSURED_BYTES || bytes + self.bytes.load(Relaxed) < self.limit_bytes
    }
}
