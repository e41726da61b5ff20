//! What clients get from a ring in which only some members are up.

use super::{Member, View};
use crate::model::{Spans, WHOLE, first_key, share};

/// Shares of all keys, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Coverage {
    /// Those that have no majority.
    pub unavailable: f64,
    /// Those that have one, and would not if one more member went down.
    pub at_risk: f64,
    /// Those with fewer copies in reach than the ring is set to keep.
    pub under_replicated: f64,
}

impl View {
    pub(crate) fn coverage(&self, is_up: impl Fn(&Member) -> bool) -> Coverage {
        // Nothing is served without a majority of the ring, whoever holds the key.
        let voters_up = self.voters.iter().filter(|voter| is_up(voter)).count();
        let has_majority_without = |lost: usize| 2 * voters_up > self.voters.len() + 2 * lost;

        let [mut unavailable, mut at_risk, mut under_replicated] = [(); 3].map(|()| Spans::new());
        for span in self.segments(&Spans::from_iter([WHOLE])) {
            let replicas = self.replicas(first_key(&span));
            let up: Vec<_> = replicas.seats.iter().filter(|seat| is_up(&seat.member)).collect();
            let survives = |lost: &Member| {
                replicas.is_quorum(up.iter().copied().filter(|seat| seat.member.id != lost.id))
            };
            if up.iter().filter(|seat| seat.holds).count() < self.wanted_copies() {
                under_replicated.insert(span.clone());
            }
            if !has_majority_without(0) || !replicas.is_quorum(up.iter().copied()) {
                unavailable.insert(span);
            } else if !has_majority_without(1) || !up.iter().all(|seat| survives(&seat.member)) {
                at_risk.insert(span);
            }
        }
        Coverage {
            unavailable: share(&unavailable),
            at_risk: share(&at_risk),
            under_replicated: share(&under_replicated),
        }
    }
}
