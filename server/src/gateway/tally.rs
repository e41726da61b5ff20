//! Totals of all calls since they were last taken, for the dashboard's charts.
//!
//! Prometheus's histograms cannot be read back, and their buckets are too coarse to draw from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use keyquay_protocol::ErrorCode;

/// So a quantile is within a twentieth of the truth.
const BUCKETS_PER_DOUBLING: usize = 8;

/// From a microsecond to about a minute.
const BUCKETS: usize = 26 * BUCKETS_PER_DOUBLING;

pub(crate) struct Tally {
    answered: AtomicU64,
    refused: AtomicU64,
    failed: AtomicU64,
    stored: AtomicU64,
    no_room: AtomicU64,
    latencies: [AtomicU64; BUCKETS],
}

/// The calls of one stretch of time.
pub(crate) struct Calls {
    /// These include callers' own mistakes, which say nothing of the node's health.
    pub(crate) answered: u64,
    /// Turned away for want of room, or by the rate limit.
    pub(crate) refused: u64,
    /// Failed for want of replicas.
    pub(crate) failed: u64,
    /// Of the puts, those that were stored, and those turned away for want of room.
    pub(crate) stored: u64,
    pub(crate) no_room: u64,
    latencies: [u64; BUCKETS],
}

impl Tally {
    pub(super) fn new() -> Self {
        let (answered, refused, failed, stored, no_room) = Default::default();
        Self {
            answered,
            refused,
            failed,
            stored,
            no_room,
            latencies: [const { AtomicU64::new(0) }; BUCKETS],
        }
    }

    pub(super) fn add(&self, operation: &str, error: Option<ErrorCode>, elapsed: Duration) {
        // Watching a node must not make it look busy.
        if matches!(operation, "healthz" | "readyz" | "page") {
            return;
        }
        let count = match error.map(ErrorCode::status) {
            Some(429) => &self.refused,
            Some(500..) => &self.failed,
            _ => &self.answered,
        };
        count.fetch_add(1, Relaxed);
        let is_put =
            operation.starts_with("put") || matches!(operation, "replace" | "join" | "claim");
        match error {
            None if is_put => _ = self.stored.fetch_add(1, Relaxed),
            Some(ErrorCode::OverCapacity) => _ = self.no_room.fetch_add(1, Relaxed),
            _ => {}
        }
        if operation != "wait" {
            let doublings = (elapsed.as_secs_f32() * 1e6).log2();
            let bucket = (doublings * BUCKETS_PER_DOUBLING as f32) as usize;
            self.latencies[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        }
    }

    /// Starts again from zero.
    pub(crate) fn take(&self) -> Calls {
        let take = |count: &AtomicU64| count.swap(0, Relaxed);
        Calls {
            answered: take(&self.answered),
            refused: take(&self.refused),
            failed: take(&self.failed),
            stored: take(&self.stored),
            no_room: take(&self.no_room),
            latencies: self.latencies.each_ref().map(take),
        }
    }
}

impl Calls {
    /// The latency that this `fraction` of the calls came within, if any were timed.
    pub(crate) fn quantile_ms(&self, fraction: f64) -> Option<f32> {
        let rank = (fraction * self.latencies.iter().sum::<u64>() as f64).max(1.0);
        let mut seen = 0;
        let bucket = self.latencies.iter().position(|count| {
            seen += count;
            seen as f64 >= rank
        })?;
        Some(((bucket as f32 + 0.5) / BUCKETS_PER_DOUBLING as f32).exp2() / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_a_twentieth_and_leave_out_deliberate_waits() {
        let tally = Tally::new();
        for millis in 1..=1000 {
            tally.add("get", None, Duration::from_millis(millis));
            tally.add("wait", None, Duration::from_secs(55));
        }
        let calls = tally.take();
        for (fraction, truth_ms) in [(0.5, 500.0), (0.99, 990.0)] {
            let found_ms = calls.quantile_ms(fraction).unwrap();
            assert!((found_ms / truth_ms - 1.0).abs() < 0.05, "{found_ms} for {truth_ms}");
        }
        assert_eq!(tally.take().quantile_ms(0.5), None);
    }

    #[test]
    fn only_the_rings_own_faults_count_as_failures() {
        let tally = Tally::new();
        tally.add("get", Some(ErrorCode::NotFound), Duration::ZERO);
        tally.add("put", Some(ErrorCode::OverCapacity), Duration::MAX);
        tally.add("put", Some(ErrorCode::OutcomeUnknown), Duration::ZERO);
        tally.add("readyz", Some(ErrorCode::Unavailable), Duration::ZERO);
        let calls = tally.take();
        assert_eq!((calls.answered, calls.refused, calls.failed), (1, 1, 1));
    }
}
