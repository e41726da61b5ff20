//! The promises, as checks of a history and of the ring that it leaves behind.
//!
//! Whatever a check excuses is a limit that docs/promises.md states.

mod claims;
pub(crate) mod linearizable;
mod namespace;
mod registers;
mod ring;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keyquay_node::Error;

use super::history::{History, Interval, Name, Reading, Scope};

/// How far a clock that counts as right may be from the true time.
const CLOCK_ERROR: Duration = Duration::from_millis(600);

/// How far apart two such clocks may be.
const SKEW: Duration = CLOCK_ERROR.saturating_mul(2);

pub(crate) use values::FAST_LIFE_MARGIN;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    /// A put that was acknowledged or shown is in every get until it expires or is removed.
    PutsSurvive,
    NothingInvented,
    RefusedWritesNeverAppear,
    /// A value ends by the TTL of one of the puts that came after its last remove.
    NothingOutlivesItsTtl,
    RemovedStaysRemoved,
    /// Of replaces that have all been acknowledged, exactly one stays.
    OneReplaceStays,
    /// A write's reply tells how long the value has to live, or whether it was there.
    RepliesAreTrue,
    SignedNeverGoesBack,
    /// Of different records with one `seq` at most one is acknowledged, and that one stays.
    OneRecordForEachSeq,
    ClaimsAreLinearizable,
    ClaimsLapse,
    BlocksHold,
    MembersAreFound,
    WatchersMissNothing,
    ExportsRestore,
    /// Every request ends, and a ready node fails none unless a fault is the cause.
    RequestsAreServed,
    ReplicasConverge,
    /// A member that stays down is retired, and its copies are made, or the census says why not.
    LossesAreAccountedFor,
    OneLeader,
}

/// The first evidence against each promise that was broken.
#[derive(Debug, Default)]
pub(crate) struct Verdict(pub BTreeMap<Promise, String>);

impl Verdict {
    pub(crate) fn demand(
        &mut self,
        promise: Promise,
        holds: bool,
        evidence: impl FnOnce() -> String,
    ) {
        if !holds {
            self.0.entry(promise).or_insert_with(evidence);
        }
    }

    /// For a history that ends with the ring at rest, and a get of every key.
    pub(crate) fn judge(&mut self, history: &History) {
        self.judge_values(history);
        self.judge_signed_record(history);
        self.judge_ties(history);
        self.judge_claims(history);
        self.judge_blocks(history);
        self.judge_namespace(history);
        self.judge_watchers(history);
        self.judge_errors(history);
    }

    fn judge_watchers(&mut self, history: &History) {
        for belief in &history.beliefs {
            let mut gets = history.gets.iter();
            let truth = gets.rfind(|get| get.key == belief.key && get.scope == Scope::Whole);
            let values: Option<BTreeSet<Name>> =
                truth.map(|get| get.values.iter().map(|(name, _)| *name).collect());
            let holds = Some(&belief.values) == values.as_ref() && !belief.contradicted;
            self.demand(Promise::WatchersMissNothing, holds, || {
                format!("{belief:?} against {truth:?}")
            });
        }
    }

    fn judge_errors(&mut self, history: &History) {
        for error @ Reading { state, during } in &history.errors {
            // A watch may have begun long before the fault, but ends because of it or not at all.
            let end = Interval { start: during.end, ..*during };
            let holds = match state {
                // A write may learn of its key's block only after it has been sent.
                Error::OutcomeUnknown if history.may_be_blocked(*during) => true,
                Error::Unavailable | Error::OutcomeUnknown | Error::OverCapacity { .. } => {
                    history.troubles.iter().any(|trouble| trouble.overlaps(end))
                }
                // By a wrong clock, an expiry may be past or too far ahead.
                Error::Invalid(_) => history.wrong_clocks_at(*during).is_some(),
                // These tell what is stored, and are judged with it.
                Error::Removed { .. } | Error::Blocked | Error::StaleSequence { .. } => true,
                _ => false,
            };
            self.demand(Promise::RequestsAreServed, holds, || format!("{error:?}"));
        }
        for error in &history.restore_errors {
            let holds = history.wrong_clocks_at(error.during).is_some();
            self.demand(Promise::ExportsRestore, holds, || format!("{error:?}"));
        }
    }
}
