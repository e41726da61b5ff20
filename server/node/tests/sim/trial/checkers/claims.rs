//! Checks of claims, and of records that compete for one `seq`.

use std::time::Duration;

use super::linearizable::{Answer, Exchange, Request, is_linearizable};
use super::{Promise, SKEW, Verdict};
use crate::trial::history::{History, Interval, Outcome, Reading, Record, Setting};
use crate::world::EPOCH;

/// How long a claim stays held after its expiry.
const GRACE: Duration = Duration::from_secs(4);

impl Verdict {
    pub(super) fn judge_claims(&mut self, history: &History) {
        for (key, exchanges) in &history.claims {
            let during = |it: &Exchange| Interval { start: EPOCH + it.start, end: EPOCH + it.end };
            if exchanges.iter().any(|it| history.wrong_clocks_at(during(it)).is_some()) {
                continue;
            }
            self.demand(Promise::ClaimsAreLinearizable, is_linearizable(exchanges), || {
                exchanges.iter().map(|it| format!("\n  key {key}: {it:?}")).collect()
            });
            for sighting in exchanges {
                let holds = held_until(sighting, exchanges).is_none_or(|end| sighting.start < end);
                self.demand(Promise::ClaimsLapse, holds, || format!("key {key}: {sighting:?}"));
            }
        }
    }

    pub(super) fn judge_ties(&mut self, history: &History) {
        let acknowledged =
            || history.records.iter().filter(|it| it.outcome == Outcome::Acknowledged);
        for put in acknowledged().filter(|it| it.state.value.is_some()) {
            let is_rival = |other: &&Setting<Record>| {
                (other.state.slot, other.state.seq) == (put.state.slot, put.state.seq)
                    && other.state.value.is_some_and(|value| Some(value) != put.state.value)
            };
            let rival = acknowledged().find(is_rival);
            self.demand(Promise::OneRecordForEachSeq, rival.is_none(), || {
                format!("{put:?}, {rival:?}")
            });
        }

        let is_sure = |get: &&Reading<Record>| history.wrong_clocks_at(get.during).is_none();
        for get in history.records_met.iter().filter(is_sure) {
            let sent = history.records.iter().filter(|it| {
                it.state.slot == get.state.slot
                    && it.outcome != Outcome::Refused
                    && !get.during.precedes(it.during)
            });
            let found = match get.state.value {
                Some(_) => sent.clone().map(|it| it.state).find(|it| *it == get.state),
                None => sent.clone().map(|it| it.state).filter(|it| it.value.is_none()).max(),
            };
            let holds = found.is_some() || get.state.value.is_none();
            self.demand(Promise::RefusedWritesNeverAppear, holds, || format!("{get:?}"));

            let done = sent
                .filter(|it| it.outcome == Outcome::Acknowledged && it.during.precedes(get.during));
            for put in done {
                let holds = found.is_some_and(|it| it == put.state || it.rank() > put.state.rank());
                self.demand(Promise::OneRecordForEachSeq, holds, || {
                    format!("{get:?} after {put:?}")
                });
            }
        }

        for (believed, listed) in history.group_belief.iter().zip(&history.last_group) {
            self.demand(Promise::WatchersMissNothing, believed == listed, || {
                format!("{believed:?} against {listed:?}")
            });
        }
    }
}

/// When the holding that `sighting` shows must be over, going by all its holder's claims.
fn held_until(sighting: &Exchange, all: &[Exchange]) -> Option<Duration> {
    let Answer::Held { value: seen, .. } = sighting.answer else { return None };
    let claims = all.iter().filter_map(|it| match it.request {
        Request::Claim { secret, value, ttl, .. } => Some((secret, value, it.end + ttl)),
        _ => None,
    });
    let (holder, ..) = claims.clone().find(|(_, value, _)| *value == seen)?;
    let expiry = claims.filter(|(secret, ..)| *secret == holder).map(|(.., end)| end).max()?;
    Some(expiry + GRACE + SKEW)
}
