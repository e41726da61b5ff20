//! Wall-clock time, which expiry is measured in. Intervals and time-outs use tokio's clock instead.

use std::ops::{Add, Sub};
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// How far a clock may be from most of its peers'.
pub(crate) const MAX_SKEW: Duration = Duration::from_secs(2);

/// A stamp that is further ahead than this was made by a wrong clock, or is seen by one.
pub(crate) const FAR_AHEAD: Duration = Duration::from_secs(16);

/// Microseconds since the Unix epoch. Arithmetic saturates.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
#[cbor(transparent)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Before everything.
    pub const ZERO: Self = Self(0);

    /// After everything.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment `micros` after the epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// The moment `seconds` after the epoch.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// Microseconds since the epoch.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Whole seconds since the epoch.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000
    }

    /// How long after `earlier` this is, or zero.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The last moment before this one.
    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The first moment after this one.
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// A moment, to the tick, at which replicas compare rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Cutoff(u64);

impl Cutoff {
    const TICK_SECS: u64 = 2;

    /// Writes are given at least this long to reach every replica.
    const SETTLING: Duration = Duration::from_secs(1);

    pub(crate) fn at(time: Timestamp) -> Self {
        Self(time.as_secs() / Self::TICK_SECS)
    }

    /// The latest cutoff before which writes have settled.
    pub(crate) fn settled(now: Timestamp) -> Self {
        Self::at(now - Self::SETTLING)
    }

    /// The first cutoff that covers what was stamped at `stamp`.
    pub(crate) fn covering(stamp: Timestamp) -> Self {
        Self(Self::at(stamp).0 + 1)
    }
}
