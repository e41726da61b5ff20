//! What the canary remembers: which slots it put, which are missing, and its totals.
//!
//! The ledger travels in every census, so each part of it is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use keyquay_protocol::json::CanaryReport;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom as _;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::series::Series;
use crate::model::{Blob, Timestamp};

/// How long a value must stay missing to count as lost, if it is not due to expire sooner.
const LOST_AFTER: Duration = Duration::from_secs(3600);

const MOST_RUNS: usize = 256;
const MOST_MISSING: usize = 256;
const LATENCIES_KEPT: usize = 100;

/// How many random slots are tried in search of one that was put and is alive.
const DRAWS: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::maintenance) struct Ledger {
    series: Series,
    /// The slots whose puts were acknowledged, less those written off: a few unbroken runs.
    stored: RangeSet<u64>,
    /// When each was first found missing.
    missing: BTreeMap<u64, Timestamp>,
    latencies_us: VecDeque<u32>,
    puts: u64,
    reads: u64,
    lost: u64,
}

impl Ledger {
    pub(super) fn new(series: Series) -> Self {
        let (stored, missing, latencies_us) = Default::default();
        Self { series, stored, missing, latencies_us, puts: 0, reads: 0, lost: 0 }
    }

    pub(in crate::maintenance) fn encode(&self) -> Blob {
        Blob(postcard::to_stdvec(self).expect("a ledger always encodes").into())
    }

    /// A release that changes the ledger costs the ring its totals, and nothing else.
    pub(in crate::maintenance) fn decode(Blob(bytes): &Blob) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub(super) fn series(&self) -> Series {
        self.series
    }

    pub(in crate::maintenance) fn puts(&self) -> u64 {
        self.puts
    }

    /// The series to go on with: the same, unless `own` comes from other settings. Totals are kept.
    pub(super) fn resume(&mut self, own: Series) -> Series {
        if !self.series.keeps_pace_with(own) {
            self.series = own;
            self.stored.clear();
            self.missing.clear();
        }
        self.series
    }

    pub(super) fn note_put(&mut self, slot: u64) {
        self.puts += u64::from(!self.stored.contains(&slot));
        self.stored.insert(slot..slot + 1);
    }

    /// A value at random, and one of the missing if there are any.
    pub(super) fn choose_reads(&self, now: Timestamp, rng: &mut StdRng) -> Vec<u64> {
        let first = self.stored.first().map_or(u64::MAX, |run| run.start);
        let mut draws = (0..DRAWS).filter_map(|_| self.series.random_slot(first, now, rng));
        let any = draws.find(|slot| self.is_due(*slot, now));
        any.into_iter().chain(self.missing.keys().copied().choose(rng)).collect()
    }

    pub(super) fn note_read(&mut self, slot: u64, found: bool, took: Duration, now: Timestamp) {
        self.reads += 1;
        if self.latencies_us.len() >= LATENCIES_KEPT {
            self.latencies_us.pop_front();
        }
        self.latencies_us.push_back(took.as_micros().try_into().unwrap_or(u32::MAX));

        if found {
            self.missing.remove(&slot);
        } else if self.is_due(slot, now) && self.missing.len() < MOST_MISSING {
            self.missing.entry(slot).or_insert(now);
        }
    }

    /// Counts as lost what has been missing for too long, and forgets what has expired.
    pub(super) fn write_off(&mut self, now: Timestamp) {
        let series = self.series;
        let is_lost = |slot: &u64, since: &mut Timestamp| {
            now >= series.due_until(*slot).min(*since + LOST_AFTER)
        };
        for (slot, since) in self.missing.extract_if(.., is_lost) {
            tracing::error!(missing_for = ?now.since(since), "a canary value has been lost");
            self.lost += 1;
            self.stored.remove(slot..slot + 1);
        }

        let surplus = self.stored.iter().rev().nth(MOST_RUNS).map_or(0, |run| run.end);
        let forgotten = 0..surplus.max(series.oldest_slot(now));
        if !forgotten.is_empty() {
            self.stored.remove(forgotten);
        }
    }

    pub(in crate::maintenance) fn report(&self) -> CanaryReport {
        let mut latencies_ms: Vec<f64> =
            self.latencies_us.iter().map(|micros| f64::from(*micros) / 1000.0).collect();
        latencies_ms.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            let rank = (latencies_ms.len() * percent).div_ceil(100);
            latencies_ms.get(rank.saturating_sub(1)).copied().unwrap_or_default()
        };
        CanaryReport {
            puts: self.puts,
            reads: self.reads,
            missing: self.missing.len() as u64,
            lost: self.lost,
            mean_ms: latencies_ms.iter().fold(0.0, |sum, ms| sum + ms)
                / latencies_ms.len().max(1) as f64,
            median_ms: percentile(50),
            p95_ms: percentile(95),
        }
    }

    fn is_due(&self, slot: u64, now: Timestamp) -> bool {
        self.stored.contains(&slot) && now < self.series.due_until(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Config;

    /// With ten-minute slots from time zero, slot 6 lives for a week and slot 7 for an hour.
    fn ledger() -> Ledger {
        let mut ledger = Ledger::new(Series::new(1, Duration::from_secs(600), &Config::default()));
        (6..8).for_each(|slot| ledger.note_put(slot));
        ledger
    }

    fn minute(minutes: u64) -> Timestamp {
        Timestamp::from_secs(60 * minutes)
    }

    fn missing_and_lost_at(ledger: &mut Ledger, minutes: u64) -> (u64, u64) {
        ledger.write_off(minute(minutes));
        (ledger.report().missing, ledger.report().lost)
    }

    #[test]
    fn a_value_is_lost_once_after_an_hour_missing_or_at_its_expiry() {
        let mut ledger = ledger();
        (6..8).for_each(|slot| ledger.note_read(slot, false, Duration::ZERO, minute(100)));
        assert_eq!(missing_and_lost_at(&mut ledger, 129), (2, 0));
        assert_eq!(missing_and_lost_at(&mut ledger, 159), (1, 1));
        assert_eq!(missing_and_lost_at(&mut ledger, 160), (0, 2));
        ledger.note_read(6, false, Duration::ZERO, minute(161));
        assert_eq!(missing_and_lost_at(&mut ledger, 300), (0, 2));
    }

    #[test]
    fn a_value_that_comes_back_or_had_expired_or_was_never_put_is_not_lost() {
        let mut ledger = ledger();
        for (slot, found, at) in [(6, false, 100), (6, true, 110), (7, false, 130), (8, false, 130)]
        {
            ledger.note_read(slot, found, Duration::ZERO, minute(at));
        }
        assert_eq!(missing_and_lost_at(&mut ledger, 300), (0, 0));
    }

    #[test]
    fn latency_is_that_of_the_last_hundred_reads() {
        let mut ledger = ledger();
        for millis in (1..=150).rev() {
            ledger.note_read(6, true, Duration::from_millis(millis), minute(100));
        }
        let CanaryReport { reads, mean_ms, median_ms, p95_ms, .. } = ledger.report();
        assert_eq!((reads, mean_ms, median_ms, p95_ms), (150, 50.5, 50.0, 95.0));
    }

    #[test]
    fn the_ledger_stays_small_though_every_other_put_fails() {
        let mut ledger = ledger();
        (0..1000).step_by(2).for_each(|slot| ledger.note_put(slot));
        ledger.write_off(minute(10_000));
        assert_eq!(ledger.stored.len(), MOST_RUNS);
        assert!(ledger.stored.contains(&998));
    }
}
