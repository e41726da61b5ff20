use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};
use proptest::prelude::*;

use super::*;
use crate::model::tests::seeded;
use crate::model::{Spans, WHOLE, first_key, nearness};

pub(crate) fn member(id: [u8; 20], stage: Stage, holds: bool) -> Arc<Member> {
    let holds = holds.then_some(WHOLE).into_iter().collect();
    Arc::new(Member { stage, holds, ..Member::new(NodeId::from_bytes(id), "") })
}

pub(super) fn view(members: &[Arc<Member>]) -> View {
    let mut roster = Roster::default();
    members.iter().for_each(|member| roster.set(Arc::clone(member)));
    View::new(roster, Arc::clone(&members[0]), 3)
}

fn named(replicas: &Replicas, names: &[u8]) -> Vec<Seat> {
    let seats = replicas.seats.iter().filter(|seat| names.contains(&seat.member.id.as_bytes()[0]));
    seats.cloned().collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_root_is_the_numerically_closest_member(
        ids in prop::collection::btree_set(any::<[u8; 20]>(), 1..12),
        random_key: [u8; 20],
    ) {
        let members: Members = ids.iter().map(|id| member(*id, Stage::Serving, false)).collect();
        let view = view(&members);
        let edges = view.segments(&Spans::from_iter([WHOLE])).into_iter().map(|span| first_key(&span));
        for key in edges.chain([Key::from_bytes(random_key), Key::from_bytes([255; 20])]) {
            let closest = members.iter().min_by_key(|member| nearness(member.id, key)).unwrap();
            let replicas = view.replicas(key);
            prop_assert_eq!(replicas.seats[0].member.id, closest.id);
            prop_assert_eq!(replicas.seats.len(), members.len().min(3));
        }
    }
}

#[test]
fn the_other_owners_lie_on_either_side_of_the_root() {
    let members = [10, 20, 30, 200, 250].map(|byte| member([byte; 20], Stage::Serving, false));
    let replicas = view(&members).replicas(Key::from_bytes([5; 20]));
    let owners: Vec<u8> = replicas.owners().map(|owner| owner.id.as_bytes()[0]).collect();
    assert_eq!(owners, [10, 20, 250]);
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
