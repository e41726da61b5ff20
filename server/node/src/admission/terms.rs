//! What a node has to give, what a put asks for, and the answer when it cannot be had.

use std::time::Duration;

use crate::host::Config;
use crate::model::{LARGEST_ROW_BYTES, Timestamp};

/// Bytes times microseconds.
pub(super) type Commitment = u128;

/// The space that a node shares out, and the terms on which it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Budget {
    /// The most bytes held at once.
    pub bytes: u64,
    /// How much may be put at once for the longest TTL. Raised to the largest put, if below it.
    pub burst_bytes: u64,
    /// The size of the largest put, overhead included.
    pub largest_put_bytes: u64,
    /// The longest TTL.
    pub max_ttl: Duration,
    /// The longest that a put waits for its turn.
    pub max_wait: Duration,
}

impl Budget {
    /// What a root may admit if each row has one copy.
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            bytes: config.capacity_bytes,
            burst_bytes: config.burst_bytes.unwrap_or(config.capacity_bytes / 20),
            largest_put_bytes: LARGEST_ROW_BYTES,
            max_ttl: config.max_ttl.as_duration(),
            max_wait: config.max_wait,
        }
    }

    /// What is left for a root that owns so many `slices`, and is the root of `root_slices`. The
    /// rest of its room is for the rows that other roots admit.
    pub(crate) fn shared(self, root_slices: usize, slices: usize) -> Self {
        let part = |bytes: u64| {
            (u128::from(bytes) * root_slices.max(1) as u128 / slices.max(1) as u128) as u64
        };
        let burst_bytes = part(self.burst_bytes).max(self.largest_put_bytes);
        Self { bytes: part(self.bytes), burst_bytes, ..self }
    }

    /// The rate, in bytes a second, at which the node always keeps room to accept puts: `r_min`.
    ///
    /// The burst is left out of it. Were the whole budget reserved, a put of the longest TTL would
    /// not fit even on an empty disk.
    pub(super) fn reserved_rate(&self) -> f64 {
        let burst_bytes = self.burst_bytes.max(self.largest_put_bytes);
        self.bytes.saturating_sub(burst_bytes) as f64 / self.max_ttl.as_secs_f64()
    }

    /// The commitment of the largest put for the longest TTL.
    pub(super) fn largest_commitment(&self) -> Commitment {
        commitment(self.largest_put_bytes, self.max_ttl)
    }
}

/// The room that one write needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Demand {
    /// Its size, overhead included.
    pub bytes: u64,
    /// For how long, counted from the moment it is admitted.
    pub ttl: Duration,
    /// Up to when these bytes are held already: a refresh pays only for the time it adds.
    pub covered_until: Timestamp,
}

impl Demand {
    /// What this adds to the node's promises if it is admitted at `now`.
    pub(super) fn commitment(&self, now: Timestamp) -> Commitment {
        commitment(self.bytes, self.ttl.saturating_sub(self.covered_until.since(now)))
    }
}

/// A put was turned away. Nothing was stored, and its client was charged nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// An estimate of when the same put would be accepted.
    pub retry_after: Duration,
}

fn commitment(bytes: u64, time: Duration) -> Commitment {
    Commitment::from(bytes).saturating_mul(time.as_micros())
}

/// A commitment in the unit that people read.
pub(super) fn byte_seconds(commitment: Commitment) -> f64 {
    commitment as f64 / 1e6
}
