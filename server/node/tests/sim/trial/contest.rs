//! Trials that press on the register: many rivals, and links so broken that they have different
//! roots. The clocks are equal, so those roots often give out the same stamp. Meanwhile the key
//! moves to other replicas.

use std::time::Duration;

use rand::SeedableRng as _;
use rand::rngs::StdRng;

use super::checkers::Promise::{self, *};
use super::checkers::Verdict;
use super::checkers::linearizable::Answer::{self, *};
use super::checkers::linearizable::{Exchange, Request};
use super::faults::Fault::{self, *};
use super::history::{History, Interval, Outcome, Reading, Record, Setting};
use super::{assert_passes, config, trial};
use crate::world::EPOCH;

/// The faults that change who holds a key.
const MOVES: [Fault; 7] = [Join, Leave, ZoneOutage, Death, LongOutage, Resize, NewPlacement];

#[test]
fn claims_are_linearizable_when_rivals_have_different_roots() {
    assert_passes(0..1, |seed| {
        trial(seed, config(), async |trial| {
            for host in &trial.world.hosts {
                host.clock.set_offset(0);
                host.clock.set_drift(0);
            }
            let rng = StdRng::from_rng(&mut trial.world.rng);
            tokio::spawn(trial.workload.clone().hold_contests(Duration::from_millis(150), rng));
            let [first, second] =
                [seed as usize, seed as usize / MOVES.len()].map(|it| MOVES[it % MOVES.len()]);
            trial.suffer(&[BrokenLinks, Lossy, first]).await;
            trial.suffer(&[BrokenLinks, Flapping, SlowReplica, Pause, second]).await;
        })
    });
}

fn broken(history: History) -> Vec<Promise> {
    let mut verdict = Verdict::default();
    verdict.judge(&history);
    verdict.0.into_keys().collect()
}

/// Each request takes a moment, at the second given.
fn broken_by(exchanges: &[(u64, Request, Answer)]) -> Vec<Promise> {
    let exchanges = exchanges.iter().map(|&(second, request, answer)| {
        let start = Duration::from_secs(second);
        Exchange { start, end: start + Duration::from_millis(10), request, answer }
    });
    broken(History { claims: [(0, exchanges.collect())].into(), ..History::default() })
}

/// For ten seconds, with the secret as its value.
fn claim(secret: u64) -> Request {
    Request::Claim { secret, value: secret, ttl: Duration::from_secs(10), fence: None }
}

#[test]
fn a_second_holder_must_wait_for_a_release_or_the_ttl_and_have_a_higher_fence() {
    let first = (0, claim(1), Granted { fence: 5 });
    let second = |at, fence| (at, claim(2), Granted { fence });
    let release = |answer| (1, Request::Release { secret: 1 }, answer);
    for good in [&[first, second(10, 6)][..], &[first, release(Unknown), second(2, 6)]] {
        assert_eq!(broken_by(good), []);
    }
    for bad in [
        &[first, second(9, 6)][..],
        &[first, second(0, 6)],
        &[first, second(10, 5)],
        &[first, release(Released(false))],
    ] {
        assert_eq!(broken_by(bad), [ClaimsAreLinearizable], "{bad:?}");
    }
}

#[test]
fn a_claim_whose_outcome_was_unknown_must_stay_once_it_has_been_seen_and_then_lapse() {
    let unknown = (0, claim(1), Unknown);
    let seen = |at| (at, Request::Read, Held { value: 1, fence: 5 });
    let free = |at| (at, Request::Read, Free);
    assert_eq!(broken_by(&[unknown, free(1), seen(2), free(10)]), []);
    assert_eq!(broken_by(&[unknown, seen(1), free(2)]), [ClaimsAreLinearizable]);
    assert_eq!(broken_by(&[unknown, seen(1), free(10), seen(11)]), [ClaimsAreLinearizable]);
    assert_eq!(broken_by(&[seen(1)]), [ClaimsAreLinearizable]);
    assert_eq!(broken_by(&[unknown, seen(16)]), [ClaimsLapse]);
}

#[test]
fn a_record_that_was_acknowledged_may_have_no_rival_that_is_acknowledged_or_stays() {
    let at = |second| Interval {
        start: EPOCH + Duration::from_secs(second),
        end: EPOCH + Duration::from_secs(second),
    };
    let record = |value| Record { slot: 0, seq: 1, value: Some(value) };
    for (rival, shown, expected) in [
        (Outcome::Unknown, 1, &[][..]),
        (Outcome::Unknown, 2, &[OneRecordForEachSeq]),
        (Outcome::Acknowledged, 1, &[OneRecordForEachSeq]),
    ] {
        let put = |value, outcome| Setting { state: record(value), during: at(1), outcome };
        let records = vec![put(1, Outcome::Acknowledged), put(2, rival)];
        let records_met = vec![Reading { state: record(shown), during: at(2) }];
        assert_eq!(broken(History { records, records_met, ..History::default() }), expected);
    }
}
