//! The time up to which rows may be erased. It follows the clock, but believes a step only once
//! that has lasted, so a clock that is wrong for a moment destroys nothing.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{MAX_SKEW, Timestamp};

/// A step is believed once it has lasted as long as it is large, or this long.
const LONGEST_DOUBT: Duration = Duration::from_secs(600);

/// No tick counts for more. A machine that was suspended, or whose every clock has stepped, has
/// not watched the time in between.
const LONGEST_TICK: Duration = Duration::from_secs(1);

pub(super) struct Horizon {
    /// What the clock would have read at the last tick, had it not stepped.
    steady: Timestamp,
    ticked_at: Instant,
    uptime: Duration,
    /// The step that is in doubt, in microseconds.
    step: i128,
    /// The uptime at the last step.
    stepped_at: Duration,
}

impl Horizon {
    pub(super) fn new(last_known: Timestamp) -> Self {
        let (uptime, stepped_at) = Default::default();
        Self { steady: last_known, ticked_at: Instant::now(), uptime, step: 0, stepped_at }
    }

    pub(super) fn at(&self, now: Timestamp) -> Timestamp {
        now.min(self.steady + LONGEST_TICK)
    }

    pub(super) fn uptime(&self) -> Duration {
        self.uptime
    }

    pub(super) fn is_steady(&self) -> bool {
        self.uptime - self.stepped_at >= LONGEST_DOUBT
    }

    /// Returns the size of a step in seconds, when one is first seen.
    pub(super) fn tick(&mut self, now: Timestamp) -> Option<i64> {
        let tick =
            std::mem::replace(&mut self.ticked_at, Instant::now()).elapsed().min(LONGEST_TICK);
        (self.steady, self.uptime) = (self.steady + tick, self.uptime + tick);

        let step = i128::from(now.as_micros()) - i128::from(self.steady.as_micros());
        let is_new = step.abs_diff(self.step) > MAX_SKEW.as_micros();
        if is_new {
            (self.step, self.stepped_at) = (step, self.uptime);
        }
        let size = now.since(self.steady).max(self.steady.since(now));
        if size <= MAX_SKEW || self.uptime - self.stepped_at >= size.min(LONGEST_DOUBT) {
            self.believe(now);
            return None;
        }
        is_new.then_some((step / 1_000_000) as i64)
    }

    pub(super) fn believe(&mut self, now: Timestamp) {
        (self.steady, self.step) = (now, 0);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::model::tests::at;

    const DAY: u64 = 86_400;

    /// Ticks for `seconds`, with the clock `ahead` of the uptime, and returns the horizon.
    async fn run(horizon: &mut Horizon, ahead: u64, seconds: u64) -> u64 {
        let mut now = Timestamp::ZERO;
        for _ in 0..seconds {
            sleep(Duration::from_secs(1)).await;
            now = at(ahead + horizon.uptime().as_secs() + 1);
            horizon.tick(now);
        }
        horizon.at(now).as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_is_believed_only_once_it_has_lasted_and_a_second_starts_the_wait_again() {
        let horizon = &mut Horizon::new(at(0));
        assert_eq!(run(horizon, 8 * DAY, 4).await, 5);
        assert_eq!(run(horizon, 0, 6).await, 10);
        assert_eq!(run(horizon, DAY, 590).await, 601);
        assert_eq!(run(horizon, 8 * DAY, 600).await, 1201);
        assert_eq!(run(horizon, 8 * DAY, 1).await, 8 * DAY + 1201);
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_was_briefly_slow_delays_nothing_once_it_is_right() {
        let horizon = &mut Horizon::new(at(DAY));
        assert_eq!(run(horizon, 0, 30).await, 30);
        assert_eq!(run(horizon, DAY, 1).await, DAY + 31);
    }
}
