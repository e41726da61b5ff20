//! Wakes the tasks that want to look at something again.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

/// A counter that can be waited on. Unlike tokio's `watch`, it wakes waiters in a fixed order, which
/// a simulation needs in order to replay.
#[derive(Default)]
pub(crate) struct Signal {
    count: AtomicU64,
    raised: Notify,
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.raised.notify_waiters();
    }

    /// Read this before looking, and pass it to [`Self::after`], so that no change slips between.
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    /// Waits until the signal has been raised since its count was `seen`.
    pub(crate) async fn after(&self, seen: u64) {
        let raised = self.raised.notified();
        if self.count() == seen {
            raised.await;
        }
    }

    /// The same, but for no longer than `limit`.
    pub(crate) async fn after_or(&self, seen: u64, limit: std::time::Duration) {
        tokio::time::timeout(limit, self.after(seen)).await.ok();
    }
}
