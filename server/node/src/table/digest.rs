//! Running digests of ranges, so that two replicas can find that they agree without a scan.
//!
//! A digest is the XOR of the fingerprints of the rows that count at a [`Cutoff`]: all but those
//! written around it and those about to be swept. Writes in flight, and rows that one replica has
//! swept and the other not yet, therefore make no difference. A row stamped far ahead does count.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use super::index::IndexEntry;
use crate::model::{Cutoff, FAR_AHEAD, Timestamp};

/// Covers the age of a cutoff and the skew between two clocks.
const SWEEP_MARGIN: Duration = Duration::from_secs(8);

/// How old a cutoff can be answered without a scan.
const MEMORY: Duration = Duration::from_secs(30);

/// The cutoffs at which a row stops counting, starts again, and stops for good.
fn turning_points(entry: &IndexEntry) -> [Cutoff; 3] {
    let end = Cutoff::at(entry.slot.forget_at - SWEEP_MARGIN);
    [Cutoff::at(entry.stamp - FAR_AHEAD).min(end), Cutoff::covering(entry.stamp).min(end), end]
}

/// Every row counts when there is no cutoff.
pub(super) fn counts(entry: &IndexEntry, cutoff: Option<Cutoff>) -> bool {
    cutoff.is_none_or(|cutoff| {
        let [fresh, settled, end] = turning_points(entry);
        cutoff < fresh || (settled..end).contains(&cutoff)
    })
}

/// One partition's digest at every recent and future cutoff.
#[derive(Default)]
pub(super) struct RunningDigest {
    /// The digest of every row.
    all: u64,
    /// The digest at `oldest`.
    base: u64,
    oldest: Cutoff,
    /// How the digest changes at each later cutoff.
    flips: BTreeMap<Cutoff, u64>,
}

impl RunningDigest {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { oldest: Cutoff::at(now - MEMORY), ..Self::default() }
    }

    /// Adds a row, or takes it out again.
    pub(super) fn toggle(&mut self, entry: &IndexEntry) {
        self.all ^= entry.fingerprint;
        self.base ^= entry.fingerprint;
        turning_points(entry).into_iter().for_each(|cutoff| self.flip(cutoff, entry.fingerprint));
    }

    /// `None` for a cutoff that is too old.
    pub(super) fn at(&self, cutoff: Option<Cutoff>) -> Option<u64> {
        let Some(cutoff) = cutoff else { return Some(self.all) };
        let flips = self.flips.range(..=cutoff);
        (cutoff >= self.oldest).then(|| flips.fold(self.base, |digest, (_, flip)| digest ^ flip))
    }

    /// Forgets the cutoffs that nobody will ask for after `now`.
    pub(super) fn age(&mut self, now: Timestamp) {
        self.oldest = self.oldest.max(Cutoff::at(now - MEMORY));
        while let Some(first) = self.flips.first_entry()
            && *first.key() <= self.oldest
        {
            self.base ^= first.remove();
        }
    }

    fn flip(&mut self, cutoff: Cutoff, fingerprint: u64) {
        if cutoff <= self.oldest {
            self.base ^= fingerprint;
            return;
        }
        match self.flips.entry(cutoff) {
            Entry::Vacant(entry) => drop(entry.insert(fingerprint)),
            Entry::Occupied(entry) if *entry.get() == fingerprint => drop(entry.remove()),
            Entry::Occupied(entry) => *entry.into_mut() ^= fingerprint,
        }
    }
}
