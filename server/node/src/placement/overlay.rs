//! Bamboo's overlay: a leaf set of near neighbours, and a table of far ones by shared prefix.
//!
//! Every node knows every member, so requests go straight to the replicas. The overlay is for what
//! a direct link cannot do: relaying, the election's waves, and showing a route.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{Key, NodeId};

use super::{Member, Members};
use crate::model::{clockwise, digit, nearness, shared_digits};

pub(crate) struct Overlay {
    me: NodeId,
    digit_bits: u32,
    /// In clockwise order, from the farthest before this node to the farthest after.
    leaves: Members,
    /// The leaf set is the whole ring.
    knows_all: bool,
    /// By how many digits a member shares with this node, and its next digit.
    table: BTreeMap<(usize, u64), Arc<Member>>,
}

impl Overlay {
    /// `others` have their round trips, by which each cell of the table is chosen.
    pub(crate) fn new(
        me: NodeId,
        mut others: Vec<(Arc<Member>, Duration)>,
        side: usize,
        digit_bits: u32,
    ) -> Self {
        others.sort_by_cached_key(|(member, _)| clockwise(me, member.id));
        let knows_all = others.len() <= 2 * side;
        let (after, rest) = others.split_at(side.min(others.len()));
        let before = &rest[rest.len().saturating_sub(side)..];
        let leaves = before.iter().chain(after).map(|(member, _)| Arc::clone(member)).collect();

        others.sort_by_key(|(_, round_trip)| *round_trip);
        let mut table = BTreeMap::new();
        for (member, _) in others {
            table.entry(cell(me, member.id.into(), digit_bits)).or_insert(member);
        }
        Self { me, digit_bits, leaves, knows_all, table }
    }

    /// The leaf set and the table together, in id order.
    pub(crate) fn neighbours(&self) -> Members {
        let mut all: Members = self.leaves.iter().chain(self.table.values()).cloned().collect();
        all.sort_by_key(|member| member.id);
        all.dedup_by_key(|member| member.id);
        all
    }

    /// Where to go next for `key`; `None` if this node is the closest.
    pub(crate) fn next_hop(&self, key: Key) -> Option<&Arc<Member>> {
        let is_closer = |member: &&Arc<Member>| nearness(member.id, key) < nearness(self.me, key);
        let closest = |member: &&Arc<Member>| nearness(member.id, key);
        if self.leaves_span(key) {
            return self.leaves.iter().filter(is_closer).min_by_key(closest);
        }
        let (shared, next_digit) = cell(self.me, key, self.digit_bits);
        self.table.get(&(shared, next_digit)).or_else(|| {
            // Never giving up a shared digit is what keeps a route from going round in circles.
            let keeps_prefix =
                |m: &&Arc<Member>| shared_digits(m.id, key, self.digit_bits) >= shared;
            let known = self.leaves.iter().chain(self.table.values());
            known.filter(keeps_prefix).filter(is_closer).min_by_key(closest)
        })
    }

    fn leaves_span(&self, key: Key) -> bool {
        let (Some(first), Some(last)) = (self.leaves.first(), self.leaves.last()) else {
            return true;
        };
        self.knows_all || clockwise(first.id, key) <= clockwise(first.id, last.id)
    }
}

fn cell(me: NodeId, key: Key, digit_bits: u32) -> (usize, u64) {
    let shared = shared_digits(me, key, digit_bits);
    (shared, digit(key, shared, digit_bits))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::Config;

    use super::*;
    use crate::model::tests::seeded;
    use crate::placement::Stage;
    use crate::placement::tests::member;

    fn overlay(me: NodeId, members: &Members, side: usize, digit_bits: u32) -> Overlay {
        let others = members.iter().filter(|member| member.id != me);
        let round_trip = |member: &Member| Duration::from_millis(member.id.as_bytes()[19].into());
        Overlay::new(me, others.map(|m| (Arc::clone(m), round_trip(m))).collect(), side, digit_bits)
    }

    proptest! {
        #![proptest_config(Config { cases: 100, ..seeded() })]

        #[test]
        fn every_route_ends_at_the_closest_member(
            ids in prop::collection::btree_set(any::<[u8; 20]>(), 1..60),
            key: [u8; 20],
            side in 1..5usize,
            digit_bits in 1..=8u32,
        ) {
            let members: Members = ids.iter().map(|id| member(*id, Stage::Serving, false)).collect();
            let key = Key::from_bytes(key);
            let next = |at: &NodeId| overlay(*at, &members, side, digit_bits).next_hop(key).map(|m| m.id);
            let path: Vec<_> = std::iter::successors(Some(members[0].id), next).take(60).collect();
            let closest = members.iter().map(|member| member.id).min_by_key(|id| nearness(*id, key));
            prop_assert_eq!(path.last().copied(), closest);
            prop_assert!(path.len() < 60);
        }
    }

    #[test]
    fn of_several_candidates_for_a_cell_the_quickest_is_taken() {
        let far = |second: u8, round_trip: u8| {
            let id = std::array::from_fn(|i| [0x80, second].get(i).copied().unwrap_or(round_trip));
            member(id, Stage::Serving, false)
        };
        let members = vec![far(1, 30), far(2, 10), far(3, 20)];
        let overlay = overlay(NodeId::from_bytes([0; 20]), &members, 1, 4);
        assert_eq!(overlay.table[&(0, 8)], members[1]);
    }
}
