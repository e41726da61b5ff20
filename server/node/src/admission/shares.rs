//! What each client has lately been given and refused. It informs the operator and decides nothing.

use std::time::Duration;

use super::terms::{Commitment, byte_seconds};
use crate::model::{Name, Ranking, Timestamp, User};

/// A put counts half as much once it is this old.
const HALF_LIFE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Usage {
    byte_seconds: f64,
    as_of: Timestamp,
    pub(super) refused: u64,
}

impl Usage {
    pub(super) fn add(&mut self, commitment: Commitment, now: Timestamp) {
        self.byte_seconds = self.recent_byte_seconds(now) + byte_seconds(commitment);
        self.as_of = now;
    }

    fn recent_byte_seconds(&self, now: Timestamp) -> f64 {
        self.byte_seconds * (-now.since(self.as_of).div_duration_f64(HALF_LIFE)).exp2()
    }
}

/// The `most` clients with the largest recent commitment, largest first.
pub(super) fn heaviest<'a>(
    usages: impl Iterator<Item = (&'a Name, &'a Usage)>,
    most: usize,
    now: Timestamp,
) -> Ranking {
    let mut ranked: Vec<_> =
        usages.map(|(name, usage)| (usage.recent_byte_seconds(now), name, usage.refused)).collect();
    ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(b.1)));
    let total = ranked.iter().map(|&(recent, ..)| recent).sum::<f64>().max(f64::MIN_POSITIVE);
    let share = |(byte_seconds, name, refused): (f64, &Name, u64)| User {
        client: name.to_string(),
        share: byte_seconds / total,
        refused,
    };
    Ranking { total, users: ranked.into_iter().take(most).map(share).collect() }
}
