//! Whether a namespace lists those who have joined, and none who has left.

use super::{Promise, Verdict};
use crate::trial::history::{History, Visit};
use crate::trial::workload::MEMBER_TTL;

impl Verdict {
    pub(super) fn judge_namespace(&mut self, history: &History) {
        // Members count on each other's TTLs, which wrong clocks put out for a while.
        let by_right_clocks = history.listings.iter().filter(|listing| {
            history.wrong_clocks.iter().all(|wrong| listing.during.precedes(wrong.during))
        });
        for listing in by_right_clocks {
            let begun = || history.visits.iter().filter(|it| !listing.during.precedes(it.during));
            for visit in begun().filter(|it| it.succeeded && it.during.precedes(listing.during)) {
                let mut own = begun().filter(|it| it.member == visit.member);
                let is_listed = listing.state.contains(&visit.member);
                let holds = if visit.leaves {
                    // The puts of a join that failed may land at any time.
                    !is_listed || own.any(|join| !join.succeeded)
                } else {
                    is_listed
                        || listing.during.end > visit.during.start + MEMBER_TTL * 9 / 10
                        || own.any(|later| later.leaves)
                };
                self.demand(Promise::MembersAreFound, holds, || {
                    let is_recent = |it: &&Visit| it.during.end + MEMBER_TTL > listing.during.start;
                    let recent: Vec<_> = begun().filter(is_recent).collect();
                    format!("{listing:?} after {visit:?}, given {recent:?}")
                });
            }
        }
    }
}
