//! Time as a gateway counts it, which goes on while this machine is suspended.
//!
//! The monotonic clock stops during a suspend, and the wall clock can be set back. So both are
//! read, and whichever has gone further is believed.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

/// Timers stop during a suspend too, so a long wait looks at the clocks this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopwatch {
    monotonic: Instant,
    wall: SystemTime,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { monotonic: Instant::now(), wall: wall_time() }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.monotonic.elapsed().max(wall_time().duration_since(self.wall).unwrap_or_default())
    }

    /// Waits until `length` has elapsed.
    pub(crate) async fn reaches(&self, length: Duration) {
        while let Some(left) = length.checked_sub(self.elapsed()).filter(|left| !left.is_zero()) {
            sleep(left.min(CHECK_INTERVAL)).await;
        }
    }
}

#[cfg(not(test))]
fn wall_time() -> SystemTime {
    SystemTime::now()
}

#[cfg(test)]
thread_local! {
    static WALL_TIME: std::cell::Cell<SystemTime> = const { std::cell::Cell::new(SystemTime::UNIX_EPOCH) };
}

#[cfg(test)]
fn wall_time() -> SystemTime {
    WALL_TIME.get()
}

/// Moves the wall clock alone, as a suspend does.
#[cfg(test)]
pub(crate) fn suspend_for(length: Duration) {
    WALL_TIME.set(WALL_TIME.get() + length);
}
