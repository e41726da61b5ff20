use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};
use proptest::prelude::*;

use super::*;
use crate::model::tests::seeded;
use crate::model::{Edge, Spans, WHOLE, first_key};

pub(crate) fn member(id: [u8; 20], stage: Stage, holds: bool) -> Arc<Member> {
    let extension = Site { capacity_bytes: 1, zone: String::new() }.encode();
    let holds = holds.then_some(WHOLE).into_iter().collect();
    Arc::new(Member { stage, holds, extension, ..Member::new(NodeId::from_bytes(id), "") })
}

pub(super) fn view(members: &[Arc<Member>]) -> View {
    let mut roster = Roster::default();
    members.iter().for_each(|member| roster.set(Arc::clone(member)));
    View::new(roster, Arc::clone(&members[0]), 3, None)
}

fn named(replicas: &Replicas, names: &[u8]) -> Vec<Seat> {
    let seats = replicas.seats.iter().filter(|seat| names.contains(&seat.member.id.as_bytes()[0]));
    seats.cloned().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, ..seeded() })]

    #[test]
    fn each_range_has_one_root_and_its_owners_know_that_they_own_it(
        ids in prop::collection::btree_set(any::<[u8; 20]>(), 1..8),
    ) {
        let mut members: Members = ids.iter().map(|id| member(*id, Stage::Serving, false)).collect();
        let first = view(&members);
        for _ in 0..members.len() {
            members.rotate_left(1);
            let own = view(&members);
            for span in first.segments(&Spans::from_iter([WHOLE])) {
                let seats = first.replicas(first_key(&span)).seats;
                let rank = seats.iter().position(|seat| seat.member.id == own.me.id);
                prop_assert_eq!(seats.len(), members.len().min(3));
                prop_assert_eq!(own.owned.overlaps(&span), rank.is_some());
                prop_assert_eq!(own.root_of.overlaps(&span), rank == Some(0));
            }
        }
    }
}

#[test]
fn until_every_member_has_said_where_it_is_the_owners_are_the_holders() {
    let middle = Edge::At(Key::from_bytes([128; 20]));
    let holds = Spans::from_iter([WHOLE.start..middle]);
    let unheard =
        Member { stage: Stage::Serving, holds, ..Member::new(NodeId::from_bytes([9; 20]), "") };
    let view = view(&[member([1; 20], Stage::Serving, false), Arc::new(unheard)]);
    let owners =
        |byte| Vec::from_iter(view.replicas(Key::from_bytes([byte; 20])).owners().map(|it| it.id));
    assert_eq!((owners(0), owners(200)), (vec![NodeId::from_bytes([9; 20])], vec![]));
    assert!(!view.replicas(Key::from_bytes([200; 20])).is_quorum([].iter()));
}

/// The shares that are unavailable, at risk and short of copies, in a ring whose members hold just
/// what they own, and of which the first few are `down`.
fn coverage(members: u8, replicas: usize, down: u8) -> [f64; 3] {
    let id = |index: u8| NodeId::from_bytes([index * (255 / members); 20]);
    let view_of = |holds: &dyn Fn(NodeId) -> Spans, me| {
        let mut roster = Roster::default();
        for id in (0..members).map(id) {
            let serving = member(*id.as_bytes(), Stage::Serving, false);
            roster.set(Member { holds: holds(id), ..Member::clone(&serving) });
        }
        View::new(roster.clone(), Arc::clone(roster.get(me).unwrap()), replicas, None)
    };
    let view = view_of(&|me| view_of(&|_| Spans::new(), me).owned, id(0));
    let Coverage { unavailable, at_risk, under_replicated } =
        view.coverage(|member| member.id >= id(down));
    [unavailable, at_risk, under_replicated]
}

#[test]
fn coverage_says_what_is_lost_and_what_one_more_loss_would_take() {
    assert_eq!(coverage(3, 3, 0), [0.0, 0.0, 0.0]);
    assert_eq!(coverage(3, 3, 1), [0.0, 1.0, 1.0]);
    assert_eq!(coverage(3, 3, 2), [1.0, 0.0, 1.0]);
    assert_eq!(coverage(2, 3, 0), [0.0, 1.0, 1.0]);
    // Five members' shares are only nearly equal.
    let [unavailable, at_risk, short] = coverage(5, 3, 1);
    assert!(unavailable == 0.0 && at_risk == short && (0.4..0.7).contains(&short), "{short}");
    let [unavailable, at_risk, short] = coverage(5, 3, 2);
    assert!(0.0 < unavailable && unavailable < short, "{unavailable} {short}");
    assert!(
        (unavailable + at_risk - 1.0).abs() < 1e-9,
        "one more would cost the ring its majority"
    );
    let [unavailable, _, short] = coverage(5, 1, 1);
    assert!(unavailable == short && (0.1..0.25).contains(&short), "{short}");
}

#[test]
fn with_more_replicas_than_members_the_majority_is_still_counted_from_the_replicas() {
    assert_eq!(coverage(3, 5, 0), [0.0, 1.0, 1.0]);
    assert_eq!(coverage(3, 5, 1), [1.0, 0.0, 1.0]);
    assert_eq!(coverage(4, 5, 0), [0.0, 0.0, 1.0]);
}

#[test]
fn newcomers_cannot_outvote_the_only_holder() {
    let members = [1, 2, 3].map(|byte| member([byte; 20], Stage::Serving, byte == 1));
    let replicas = view(&members).replicas("k".into());
    assert!(!replicas.is_quorum(named(&replicas, &[2, 3]).iter()));
    assert!(!replicas.is_quorum(named(&replicas, &[1]).iter()));
    assert!(replicas.is_quorum(named(&replicas, &[1, 3]).iter()));
}

#[test]
fn after_a_retirement_both_remaining_holders_are_needed() {
    let members = [1, 2, 3].map(|byte| member([byte; 20], Stage::Serving, byte != 3));
    let replicas = view(&members).replicas("k".into());
    assert!(!replicas.is_quorum(named(&replicas, &[1, 3]).iter()));
    assert!(replicas.is_quorum(named(&replicas, &[1, 2]).iter()));
}
