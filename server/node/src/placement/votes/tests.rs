use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::model::tests::seeded;
use crate::placement::Stage;
use crate::placement::tests::{member, view};

const VOTES: [Vote; 4] = [Vote::Confirmed, Vote::Tentative, Vote::Refused, Vote::Missing];

/// A key's replicas in a ring of up to seven, any of whom may hold it.
fn replicas() -> impl Strategy<Value = Replicas> {
    prop::collection::vec(any::<bool>(), 1..8).prop_map(|holds| {
        let seat = |(n, holds): (u8, bool)| Seat {
            member: member([n * 30; 20], Stage::Serving, holds),
            owns: n < 3,
            holds,
        };
        Replicas::new((0..).zip(holds).map(seat).filter(|it| it.owns || it.holds).collect(), 3)
    })
}

fn answers() -> impl Strategy<Value = Vec<Vote>> {
    let vote = prop_oneof![3 => Just(Vote::Confirmed), 2 => prop::sample::select(&VOTES[..])];
    prop::collection::vec(vote, 7)
}

/// Asks only as many as are needed, and returns who was counted.
fn run<'a>(replicas: &'a Replicas, answers: &[Vote]) -> (Votes<'a>, BTreeSet<NodeId>) {
    let (mut votes, mut counted) = (Votes::new(replicas, Goal::Quorum), BTreeSet::new());
    let mut answers = answers.iter();
    while !votes.is_settled() {
        while votes.ask_if_needed().is_some() {}
        let Some(id) = votes.pending().last().map(|seat| seat.member.id) else { break };
        let vote = *answers.next().unwrap();
        votes.record(id, replicas.placement, vote);
        counted.extend(matches!(vote, Vote::Confirmed | Vote::Tentative).then_some(id));
    }
    (votes, counted)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 1000, ..seeded() })]

    #[test]
    fn a_quorum_is_most_owners_and_most_holders(replicas in replicas(), answers in answers()) {
        let (votes, counted) = run(&replicas, &answers);
        let among = |is: fn(&Seat) -> bool| {
            let seats = replicas.seats.iter().filter(|seat| is(seat));
            (seats.clone().filter(|seat| counted.contains(&seat.member.id)).count(), seats.count())
        };
        let ((owners, all_owners), (holders, all_holders)) = (among(|s| s.owns), among(|s| s.holds));
        prop_assert_eq!(votes.is_met(), 2 * owners > all_owners && 2 * holders > all_holders);
        prop_assert!(votes.is_met() || !votes.has_unasked(), "it gave up early");
    }

    #[test]
    fn two_quorums_share_a_holder(replicas in replicas(), write in answers(), read in answers()) {
        let ((write, wrote), (read, told)) = (run(&replicas, &write), run(&replicas, &read));
        let meet = replicas.holders().any(|seat| {
            wrote.contains(&seat.member.id) && told.contains(&seat.member.id)
        });
        prop_assert!(meet || !write.is_met() || !read.is_met());
    }

    #[test]
    fn late_repeated_and_unasked_answers_change_nothing(replicas in replicas(), answers in answers()) {
        let (mut votes, _) = run(&replicas, &answers);
        let before = votes.states.clone();
        for (seat, state) in replicas.seats.iter().zip(&before) {
            votes.record(seat.member.id, replicas.placement ^ 1, Vote::Confirmed);
            if *state != State::Pending {
                votes.record(seat.member.id, replicas.placement, Vote::Confirmed);
            }
        }
        votes.record(NodeId::from_bytes([1; 20]), replicas.placement, Vote::Confirmed);
        prop_assert_eq!(votes.states, before);
    }

    #[test]
    fn one_word_of_a_new_placement_voids_every_vote(replicas in replicas(), stale in 0..7usize) {
        let mut votes = Votes::new(&replicas, Goal::Quorum);
        for place in 0..replicas.seats.len() {
            let id = votes.ask(|_| true).unwrap().member.id;
            let is_stale = place == stale % replicas.seats.len();
            votes.record(id, replicas.placement, if is_stale { Vote::Outdated } else { Vote::Confirmed });
        }
        prop_assert!(votes.is_settled() && votes.is_outdated() && !votes.is_met());
    }

    #[test]
    fn nothing_has_changed_only_if_all_who_were_asked_refused(
        replicas in replicas(),
        answers in prop::collection::vec(prop::sample::select(&VOTES[2..]), 7),
    ) {
        let (votes, _) = run(&replicas, &answers);
        let was_missed = answers[..replicas.seats.len()].contains(&Vote::Missing);
        prop_assert_eq!(votes.may_have_changed_anything(), was_missed);
    }
}

#[test]
fn a_replica_that_is_catching_up_counts_but_the_third_is_heard_too() {
    let replicas =
        view(&[1, 2, 3].map(|n| member([n; 20], Stage::Serving, true))).replicas("k".into());
    let (sound, _) = run(&replicas, &[Vote::Confirmed; 2]);
    assert!(sound.is_met() && sound.has_unasked());
    let (unsure, _) = run(&replicas, &[Vote::Tentative, Vote::Missing, Vote::Confirmed]);
    assert!(unsure.is_met() && !unsure.has_unasked());
}
