//! Whether a put fits, and if not, when it might.
//!
//! A put of `x` bytes fits if, at every moment `t` of its life, the bytes then still stored, plus
//! the reserved rate times `t`, plus `x`, are within the budget. So whatever is accepted, the node
//! can go on accepting at the reserved rate.
//!
//! The rule is tested now and at the start of each later tick. Bytes count until the end of the
//! tick they expire in, so the budget itself is never passed; the reserve may fall short by one
//! tick's worth. Rounding the reserve up instead would add a tick to the wait of every put.

use std::collections::BTreeMap;
use std::time::Duration;

use super::expiries::{Expiries, Tick, WINDOW_TICKS};
use super::terms::{Budget, Demand};
use crate::model::Timestamp;

/// The longest TTL spans this many ticks, which leaves the window some to spare.
const TICKS_IN_MAX_TTL: u64 = WINDOW_TICKS - WINDOW_TICKS / 32;

/// Timers are no finer than this.
const SHORTEST_TICK_MICROS: u64 = 1000;

/// Sizes are whole bytes, so an excess below this is rounding in the reserve.
const ROUNDING_BYTES: f64 = 0.5;

pub(super) struct Occupancy {
    budget: Budget,
    /// In bytes a second.
    reserved_rate: f64,
    tick_micros: u64,
    expiries: Expiries,
    /// The part of `expiries` that was admitted while standing in for other roots.
    borrowed: BTreeMap<Tick, i64>,
}

impl Occupancy {
    pub(super) fn new(budget: Budget, now: Timestamp) -> Self {
        let max_ttl_micros = (Timestamp::ZERO + budget.max_ttl).as_micros();
        let tick_micros = max_ttl_micros.div_ceil(TICKS_IN_MAX_TTL).max(SHORTEST_TICK_MICROS);
        let reserved_rate = budget.reserved_rate();
        let reserve_bytes_per_tick = reserved_rate * tick_micros as f64 / 1e6;
        let expiries = Expiries::new(now.as_micros() / tick_micros, reserve_bytes_per_tick);
        Self { budget, reserved_rate, tick_micros, expiries, borrowed: BTreeMap::new() }
    }

    /// Notes that `bytes`, already added, belong to another root.
    pub(super) fn note_borrowed(&mut self, bytes: i64, until: Timestamp, now: Timestamp) {
        self.borrowed.extract_if(..self.tick(now), |_, _| true).for_each(drop);
        *self.borrowed.entry(self.tick(until)).or_default() += bytes;
    }

    /// Frees what belongs to other roots, and changes to a `budget` with the same longest TTL.
    pub(super) fn reassign(&mut self, budget: Budget, now: Timestamp) {
        self.expiries.slide_to(self.tick(now));
        for (tick, bytes) in std::mem::take(&mut self.borrowed) {
            self.expiries.add(-bytes, tick);
        }
        if std::mem::replace(&mut self.budget, budget) != budget {
            self.reserved_rate = budget.reserved_rate();
            self.expiries.set_reserve(self.reserved_rate * self.tick_micros as f64 / 1e6);
        }
    }

    /// Counts `bytes` as stored up to `until`, or if they are negative, no longer so.
    pub(super) fn add(&mut self, bytes: i64, until: Timestamp, now: Timestamp) {
        self.expiries.slide_to(self.tick(now));
        self.expiries.add(bytes, self.tick(until));
    }

    /// Zero if `demand` fits now. Otherwise, a time before which it will not, unless something is
    /// released; it must be tested again then, since its life will have moved on too.
    pub(super) fn wait(&mut self, demand: &Demand, now: Timestamp) -> Duration {
        self.expiries.slide_to(self.tick(now));
        let window = self.expiries.window();
        let ttl = demand.ttl.min(self.budget.max_ttl);
        let room_bytes = self.budget.bytes as f64 - demand.bytes as f64 + ROUNDING_BYTES;
        if self.reserved_rate * ttl.as_secs_f64() > room_bytes {
            // Not even on an empty disk.
            return Duration::MAX;
        }

        let is_refresh = demand.covered_until > now;
        let mut first = if is_refresh { self.tick(demand.covered_until) + 1 } else { window.start };
        if first > self.tick(now + ttl) {
            return Duration::ZERO;
        }

        let mut begin = now;
        if self.expiries.stored_at(first) as f64 > room_bytes {
            first = self.next_tick_with_room(first, room_bytes);
            begin = self.start_of(first);
        }

        let end = (self.tick(begin + ttl) + 1).min(window.end);
        let lead_secs = (self.start_of(first).as_micros() as f64 - begin.as_micros() as f64) / 1e6;
        let peak_bytes = self.expiries.peak_bytes(first..end) + self.reserved_rate * lead_secs;
        if peak_bytes <= room_bytes {
            return begin.since(now);
        }
        // The peak draws nearer as time passes, and the reserve below it shrinks.
        let shrink_micros = (peak_bytes - room_bytes + ROUNDING_BYTES) / self.reserved_rate * 1e6;
        let shrink = Duration::from_micros(shrink_micros.ceil() as u64);
        begin.since(now) + shrink.min(self.budget.max_ttl)
    }

    /// The first tick after `full` that starts with at most `room_bytes` stored, or failing that,
    /// the end of the window.
    fn next_tick_with_room(&self, mut full: Tick, room_bytes: f64) -> Tick {
        let mut roomy = self.expiries.window().end;
        while roomy - full > 1 {
            let middle = full.midpoint(roomy);
            if self.expiries.stored_at(middle) as f64 > room_bytes {
                full = middle;
            } else {
                roomy = middle;
            }
        }
        roomy
    }

    fn tick(&self, moment: Timestamp) -> Tick {
        moment.as_micros() / self.tick_micros
    }

    fn start_of(&self, tick: Tick) -> Timestamp {
        Timestamp::from_micros(tick.saturating_mul(self.tick_micros))
    }
}
