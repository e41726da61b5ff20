//! The canary's values. Time is cut into slots of one interval, and a slot's number settles its
//! key, its bytes and its TTL.

use std::time::Duration;

use keyquay_protocol::{Digest, Invalid, Key, Ttl, Value};
use rand::RngExt as _;
use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};

use crate::host::Config;
use crate::model::{MAX_SKEW, ROW_OVERHEAD_BYTES, Timestamp};
use crate::service::Put;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

const SMALLEST_BYTES: usize = 32;
const LARGEST_BYTES: usize = 1024;

/// The canary's values together take at most this part of one node's capacity.
const CAPACITY_DIVISOR: u64 = 100;

/// All that the values follow from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Series {
    /// Keeps strangers from guessing a key and burying the value under their own.
    salt: u64,
    interval_us: u64,
    /// From the shortest TTL to the longest.
    tiers: [Tier; 3],
}

/// Every slot that is a multiple of `stride` lives for at least `ttl`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Tier {
    ttl: Duration,
    stride: u64,
}

impl Series {
    /// To keep within its share at a short interval, it gives the long TTLs to fewer values, and
    /// cuts the shortest.
    pub(super) fn new(salt: u64, interval: Duration, config: &Config) -> Self {
        let interval_us = u64::try_from(interval.as_micros()).unwrap_or(u64::MAX).max(1);
        let share_bytes = config.capacity_bytes / CAPACITY_DIVISOR;
        let values_per_tier =
            (share_bytes / (LARGEST_BYTES as u64 + ROW_OVERHEAD_BYTES) / 3).max(1);
        let affordable_us = interval_us.saturating_mul(values_per_tier);
        let tier = |ttl: Duration, least_stride: u64| {
            let ttl = ttl.min(config.max_ttl.as_duration());
            Tier { ttl, stride: (ttl.as_micros() as u64).div_ceil(affordable_us).max(least_stride) }
        };
        let shortest = HOUR.min(Duration::from_secs((affordable_us / 1_000_000).max(1)));
        let tiers = [Tier { stride: 1, ..tier(shortest, 1) }, tier(DAY, 2), tier(WEEK, 3)];
        Self { salt, interval_us, tiers }
    }

    /// Whether both come from the same settings.
    pub(super) fn keeps_pace_with(self, other: Self) -> bool {
        (self.interval_us, self.tiers) == (other.interval_us, other.tiers)
    }

    pub(super) fn slot_at(self, time: Timestamp) -> u64 {
        time.as_micros() / self.interval_us
    }

    pub(super) fn until_next_slot(self, now: Timestamp) -> Duration {
        Duration::from_micros(self.interval_us - now.as_micros() % self.interval_us)
    }

    /// No slot before this one can still be alive.
    pub(super) fn oldest_slot(self, now: Timestamp) -> u64 {
        self.slot_at(now - self.tiers[2].ttl)
    }

    pub(super) fn put(self, slot: u64) -> Result<Put, Invalid> {
        let key = Key::hash([self.salt.to_be_bytes(), slot.to_be_bytes()].as_flattened());
        let pattern = *Digest::of(key.as_bytes()).as_bytes();
        let extra = usize::from(u16::from_be_bytes([pattern[0], pattern[1]]));
        let length = SMALLEST_BYTES + extra % (LARGEST_BYTES - SMALLEST_BYTES + 1);
        let value = Value::new(Vec::from_iter(pattern.into_iter().cycle().take(length)))?;
        Ok(Put { key, value, ttl: Ttl::from_secs(self.ttl(slot).as_secs())?, secret_hash: None })
    }

    /// Until when the slot's value must be there, allowing for replicas whose clocks are ahead.
    pub(super) fn due_until(self, slot: u64) -> Timestamp {
        let ttl = self.ttl(slot);
        Timestamp::from_micros(slot.saturating_mul(self.interval_us)) + ttl - MAX_SKEW.min(ttl / 2)
    }

    /// A slot from `first` on that is likely to be alive, with each tier as likely as the others.
    pub(super) fn random_slot(self, first: u64, now: Timestamp, rng: &mut StdRng) -> Option<u64> {
        let Tier { ttl, stride } = self.tiers[rng.random_range(0..self.tiers.len())];
        let multiples =
            first.max(self.slot_at(now - ttl)).div_ceil(stride)..=self.slot_at(now) / stride;
        (!multiples.is_empty()).then(|| rng.random_range(multiples) * stride)
    }

    fn ttl(self, slot: u64) -> Duration {
        let tiers = self.tiers.into_iter().filter(|tier| slot.is_multiple_of(tier.stride));
        tiers.map(|tier| tier.ttl).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn values_are_of_32_to_1024_bytes_and_live_an_hour_a_day_or_a_week() {
        let series = Series::new(7, Duration::from_secs(60), &Config::default());
        let puts = Vec::from_iter((0..6000).map(|slot| series.put(slot).unwrap()));
        let sizes = BTreeSet::from_iter(puts.iter().map(|put| put.value.len()));
        assert_eq!((sizes.first(), sizes.last()), (Some(&32), Some(&1024)));
        let ttls = BTreeSet::from_iter(puts.iter().map(|put| put.ttl.as_duration()));
        assert_eq!(ttls, [HOUR, DAY, WEEK].into());
    }

    #[test]
    fn however_short_the_interval_the_values_alive_take_a_hundredth_of_a_node_at_most() {
        let config = Config { capacity_bytes: 16 << 20, ..Config::default() };
        for interval in [1, 10, 600].map(Duration::from_secs) {
            let series = Series::new(7, interval, &config);
            let now = Timestamp::from_secs(1_800_000_000);
            let slots = series.oldest_slot(now)..=series.slot_at(now);
            let alive = slots.filter(|slot| series.due_until(*slot) > now).count() as u64;
            let most_bytes = alive * (LARGEST_BYTES as u64 + ROW_OVERHEAD_BYTES);
            assert!(
                alive > 50 && most_bytes <= config.capacity_bytes / 100,
                "{alive} at {interval:?}"
            );
        }
    }
}
