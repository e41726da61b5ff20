//! Wall clocks that run on tokio's paused time, and can be wrong.

use keyquay_node::{Clock, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) const EPOCH: Timestamp = Timestamp::from_secs(1_800_000_000);

pub(crate) struct WallClock {
    pub(super) started: Instant,
    error: Mutex<Error>,
}

#[derive(Default)]
struct Error {
    offset_ms: i64,
    step_ms: i64,
    drift_ppm: i64,
}

impl WallClock {
    pub(crate) fn new(started: Instant) -> Self {
        Self { started, error: Mutex::default() }
    }

    pub(crate) fn set_offset(&self, offset_ms: i64) {
        self.error.lock().offset_ms = offset_ms;
    }

    /// Sets the clock wrong by so much more than its offset.
    pub(crate) fn set_step(&self, step_ms: i64) {
        self.error.lock().step_ms = step_ms;
    }

    pub(crate) fn set_drift(&self, drift_ppm: i64) {
        self.error.lock().drift_ppm = drift_ppm;
    }
}

impl Clock for WallClock {
    fn now(&self) -> Timestamp {
        let (elapsed, error) = (self.started.elapsed(), self.error.lock());
        let drift = error.drift_ppm * elapsed.as_millis() as i64 / 1000;
        let wrong_by = (error.offset_ms + error.step_ms) * 1000 + drift;
        Timestamp::from_micros((EPOCH + elapsed).as_micros().saturating_add_signed(wrong_by))
    }
}
