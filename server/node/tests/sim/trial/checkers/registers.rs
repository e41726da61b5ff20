//! Checks of what has one state at a time: the signed record, and an operator's block.

use super::{Promise, SKEW, Verdict};
use crate::trial::history::{History, Outcome, Reading, Setting};
use crate::trial::workload::is_remove;

impl Verdict {
    pub(super) fn judge_signed_record(&mut self, history: &History) {
        let is_sure = |get: &&Reading<Option<u64>>| history.wrong_clocks_at(get.during).is_none();
        let gets = || history.signed_gets.iter().filter(is_sure);
        for get in gets() {
            let begun =
                || history.signed_puts.iter().filter(|put| !get.during.precedes(put.during));
            let sent =
                || begun().filter(|put| put.outcome != Outcome::Refused).map(|put| put.state);
            let done = begun().filter(|put| {
                put.outcome == Outcome::Acknowledged && put.during.precedes(get.during)
            });
            let shown =
                gets().filter(|it| it.during.precedes(get.during) && history.had_room(it.during));
            let newest = done.map(|put| put.state).chain(shown.filter_map(|it| it.state)).max();

            let found = get.state.or_else(|| sent().filter(|seq| is_remove(*seq)).max());
            self.demand(Promise::SignedNeverGoesBack, found >= newest, || {
                format!("{get:?} after {newest:?}")
            });
            let holds = get.state.is_none_or(|found| sent().any(|seq| seq == found));
            self.demand(Promise::RefusedWritesNeverAppear, holds, || format!("signed: {get:?}"));
        }
    }

    pub(super) fn judge_blocks(&mut self, history: &History) {
        let has_fast_stamps = history.blocks.iter().any(|it| history.was_fast(it.during));
        for met in &history.blocks_met {
            let done = || {
                let blocks = history.blocks.iter();
                blocks.filter(|it| {
                    it.outcome == Outcome::Acknowledged && it.during.precedes(met.during)
                })
            };
            let is_outranked = |block: &Setting<bool>| {
                done().any(|later| match block.outcome {
                    Outcome::Acknowledged => block.during.precedes(later.during),
                    // It may land late, and then only the stamps tell which came first.
                    _ => {
                        block.during.end + SKEW < later.during.start
                            && history.wrong_clocks_at(later.during).is_none()
                            && !has_fast_stamps
                    }
                })
            };
            let explains = |block: &Setting<bool>| {
                block.state == met.state
                    && block.outcome != Outcome::Refused
                    && !met.during.precedes(block.during)
                    && !is_outranked(block)
            };
            let holds = history.blocks.iter().any(explains) || (!met.state && done().count() == 0);
            self.demand(Promise::BlocksHold, holds, || {
                format!("{met:?}, given {:?}", history.blocks)
            });
        }
    }
}
