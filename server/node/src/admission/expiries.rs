//! How many bytes expire in each tick of a sliding window, in a tree that finds the fullest moment.
//!
//! The curve of interest is the bytes still stored at the start of a tick, plus a reserve that
//! grows by the same amount every tick. The tree keeps that curve's steps, not its heights: adding
//! to a range of heights is then a change to one leaf, and the highest point of a range is a fold
//! over a logarithmic number of nodes. The leaves form a ring, so sliding the window moves nothing.

use std::collections::BTreeMap;
use std::ops::Range;

/// A count of ticks since the epoch.
pub(super) type Tick = u64;

/// The width of the window.
pub(super) const WINDOW_TICKS: u64 = 1 << 14;

const LEAVES: usize = WINDOW_TICKS as usize;

/// A run of consecutive ticks, summed up.
#[derive(Clone, Copy)]
struct Run {
    ticks: u64,
    expiring_bytes: i64,
    /// How far the run's highest point lies below where it would be if nothing expired in it.
    relief_bytes: f64,
}

impl Run {
    const EMPTY: Self = Self { ticks: 0, expiring_bytes: 0, relief_bytes: f64::INFINITY };
}

pub(super) struct Expiries {
    reserve_bytes_per_tick: f64,
    /// The tick that the window begins with.
    current: Tick,
    /// The tree, in heap order. An empty one is all zeros, and so takes no memory until it is used.
    expiring_bytes: Vec<i64>,
    relief_bytes: Vec<f64>,
    /// What expires past the window, as after a restart with a shorter maximum TTL.
    beyond: BTreeMap<Tick, i64>,
    stored_bytes: i64,
}

impl Expiries {
    pub(super) fn new(current: Tick, reserve_bytes_per_tick: f64) -> Self {
        Self {
            reserve_bytes_per_tick,
            current,
            expiring_bytes: vec![0; 2 * LEAVES],
            relief_bytes: vec![0.0; 2 * LEAVES],
            beyond: BTreeMap::new(),
            stored_bytes: 0,
        }
    }

    pub(super) fn set_reserve(&mut self, bytes_per_tick: f64) {
        self.reserve_bytes_per_tick = bytes_per_tick;
        for index in (1..LEAVES).rev() {
            // Where nothing expires, the tree stays untouched zeros.
            if self.expiring_bytes[index] != 0 {
                self.rejoin(index);
            }
        }
    }

    pub(super) fn window(&self) -> Range<Tick> {
        self.current..self.current + WINDOW_TICKS
    }

    /// Adds `bytes`, which may be negative, to every tick up to and including `last`.
    pub(super) fn add(&mut self, bytes: i64, last: Tick) {
        if last < self.current {
            return;
        }
        self.stored_bytes += bytes;
        if self.window().contains(&last) {
            self.add_to_leaf(bytes, last);
        } else {
            let total = self.beyond.entry(last).or_default();
            *total += bytes;
            if *total == 0 {
                self.beyond.remove(&last);
            }
        }
    }

    /// Moves the window to begin at `current`, which is earlier if the clock has stepped back.
    pub(super) fn slide_to(&mut self, current: Tick) {
        if current == self.current {
            return;
        }
        let old = self.window();
        let leaving = if current > old.start {
            old.start..current.min(old.end)
        } else {
            (current + WINDOW_TICKS).max(old.start)..old.end
        };
        self.current = current;
        for tick in leaving {
            let bytes = self.expiring_bytes[leaf(tick)];
            if bytes != 0 {
                self.add_to_leaf(-bytes, tick);
                self.refile(bytes, tick);
            }
        }
        let end = self.window().end;
        while let Some(entering) = self.beyond.first_entry().filter(|entry| *entry.key() < end) {
            let (tick, bytes) = entering.remove_entry();
            self.refile(bytes, tick);
        }
    }

    /// The bytes stored at the start of `tick`, which is in the window.
    pub(super) fn stored_at(&self, tick: Tick) -> i64 {
        self.stored_bytes - self.run(self.current..tick).expiring_bytes
    }

    /// The highest point of the curve at the starts of `ticks`, which are in the window, with the
    /// reserve counted from the first of them.
    pub(super) fn peak_bytes(&self, ticks: Range<Tick>) -> f64 {
        let stored_bytes = self.stored_at(ticks.start) as f64;
        let run = self.run(ticks);
        stored_bytes + (run.ticks as f64 - 1.0) * self.reserve_bytes_per_tick - run.relief_bytes
    }

    /// Puts bytes that were taken from their place where they now belong, if anywhere.
    fn refile(&mut self, bytes: i64, last: Tick) {
        self.stored_bytes -= bytes;
        self.add(bytes, last);
    }

    fn add_to_leaf(&mut self, bytes: i64, tick: Tick) {
        let mut index = leaf(tick);
        self.expiring_bytes[index] += bytes;
        while index > 1 {
            index /= 2;
            self.rejoin(index);
        }
    }

    fn rejoin(&mut self, index: usize) {
        let run = self.join(self.node(2 * index), self.node(2 * index + 1));
        self.expiring_bytes[index] = run.expiring_bytes;
        self.relief_bytes[index] = run.relief_bytes;
    }

    fn run(&self, ticks: Range<Tick>) -> Run {
        let start = leaf(ticks.start);
        let end = start + (ticks.end - ticks.start) as usize;
        if end <= 2 * LEAVES {
            self.fold(start..end)
        } else {
            self.join(self.fold(start..2 * LEAVES), self.fold(LEAVES..end - LEAVES))
        }
    }

    fn fold(&self, Range { mut start, mut end }: Range<usize>) -> Run {
        let (mut front, mut back) = (Run::EMPTY, Run::EMPTY);
        while start < end {
            if start % 2 == 1 {
                front = self.join(front, self.node(start));
            }
            if end % 2 == 1 {
                back = self.join(self.node(end - 1), back);
            }
            (start, end) = (start.div_ceil(2), end / 2);
        }
        self.join(front, back)
    }

    fn node(&self, index: usize) -> Run {
        Run {
            ticks: WINDOW_TICKS >> index.ilog2(),
            expiring_bytes: self.expiring_bytes[index],
            relief_bytes: self.relief_bytes[index],
        }
    }

    fn join(&self, early: Run, late: Run) -> Run {
        let if_peak_is_early = early.relief_bytes + late.ticks as f64 * self.reserve_bytes_per_tick;
        let if_peak_is_late = early.expiring_bytes as f64 + late.relief_bytes;
        Run {
            ticks: early.ticks + late.ticks,
            expiring_bytes: early.expiring_bytes + late.expiring_bytes,
            relief_bytes: if_peak_is_early.min(if_peak_is_late),
        }
    }
}

fn leaf(tick: Tick) -> usize {
    LEAVES + (tick % WINDOW_TICKS) as usize
}
