//! Where a node gets the time of day.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::model::Timestamp;

/// A source of wall-clock time. It may drift, and step either way.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Timestamp;
}

/// The operating system's clock.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::ZERO + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}
