//! Placement: what one version of the member list says about who has each key.
//!
//! A key's *owners* are its root, the numerically closest member, and the root's nearest
//! neighbours. Its *holders* are the members that say they have all of it. At rest the two are the
//! same nodes. While they differ, every read and write needs a majority of both, so that any two
//! requests meet on some node whichever way the change goes on.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};

use super::roster::{Member, Members, Roster, RosterDigest, Stage};
use crate::circle::{Edge, Span, Spans, WHOLE, first_key, watershed};
use crate::table::Duties;

/// One of a key's replicas: an owner, a holder, or both.
#[derive(Debug, Clone)]
pub(crate) struct Seat {
    pub member: Arc<Member>,
    pub owns: bool,
    pub holds: bool,
}

/// All who have a say on a key: the owners, root first, and then any other holders.
#[derive(Debug, Clone)]
pub(crate) struct Replicas {
    pub seats: Vec<Seat>,
    /// Equal on two nodes when they agree on the seats.
    pub placement: u64,
    owners_needed: usize,
    holders_needed: usize,
}

impl Replicas {
    pub(crate) fn owners(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.seats.iter().filter(|seat| seat.owns).map(|seat| &seat.member)
    }

    pub(crate) fn has_same_owners(&self, other: &Self) -> bool {
        self.owners().all(|ours| other.owners().any(|theirs| ours.tag() == theirs.tag()))
            && self.owners().count() == other.owners().count()
    }

    pub(crate) fn is_quorum<'a>(&self, seats: impl Iterator<Item = &'a Seat> + Clone) -> bool {
        seats.clone().filter(|seat| seat.owns).count() >= self.owners_needed
            && self.is_quorum_of_holders(seats)
    }

    /// Whether `seats` between them have every acknowledged write.
    pub(crate) fn is_quorum_of_holders<'a>(&self, seats: impl Iterator<Item = &'a Seat>) -> bool {
        seats.filter(|seat| seat.holds).count() >= self.holders_needed
    }
}

pub(crate) struct View {
    pub roster: Roster,
    pub digest: RosterDigest,
    pub me: Arc<Member>,
    /// The members that are joining, serving or leaving, in id order.
    pub ring: Members,
    /// Those of them that count towards a majority of the ring.
    pub voters: Members,
    pub duties: Duties,
    /// All the keys of which this node is an owner.
    pub owned: Spans,
    /// Changes when this node's cells do, or those with whom it shares them.
    pub neighbourhood: u64,
    /// The members with a place, in id order.
    placed: Members,
    /// The circle cut into spans, each with the index in `placed` of its root.
    cells: Vec<(Span, usize)>,
    replicas: usize,
}

impl View {
    pub(super) fn new(roster: Roster, me: Arc<Member>, replicas: usize) -> Self {
        let ring: Members = roster.iter().filter(|m| m.stage.is_in_ring()).cloned().collect();
        let staying: Members = ring.iter().filter(|m| m.stage != Stage::Leaving).cloned().collect();
        // If all are leaving at once, there is nobody to hand over to.
        let placed = if staying.is_empty() { ring.clone() } else { staying };
        let mut view = Self {
            digest: roster.digest(),
            cells: cells(&placed),
            voters: ring.iter().filter(|member| !member.is_newcomer()).cloned().collect(),
            duties: Duties::default(),
            owned: Spans::new(),
            neighbourhood: 0,
            roster,
            me,
            ring,
            placed,
            replicas,
        };
        view.find_own_cells();
        view
    }

    /// How many copies each row has.
    pub(crate) fn copies(&self) -> usize {
        self.replicas.min(self.placed.len())
    }

    /// Every other node that is not gone.
    pub(crate) fn others(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.roster.iter().filter(|member| member.stage != Stage::Gone && member.id != self.me.id)
    }

    pub(crate) fn member(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.roster.get(id)
    }

    pub(crate) fn replicas(&self, key: Key) -> Replicas {
        let key = Edge::At(key);
        let cell = self.cells.get(self.cells.partition_point(|(span, _)| span.end <= key));
        let seat = |member: &Arc<Member>, owns| Seat {
            member: Arc::clone(member),
            owns,
            holds: member.holds.contains(&key),
        };
        let mut seats = Vec::with_capacity(self.replicas + 1);
        seats.extend(
            cell.into_iter().flat_map(|(_, root)| self.owners(*root)).map(|m| seat(m, true)),
        );
        let owners = seats.len();
        for member in &self.ring {
            if member.holds.contains(&key) && !seats.iter().any(|s| s.member.id == member.id) {
                seats.push(seat(member, false));
            }
        }

        let holders = seats.iter().filter(|seat| seat.holds).count();
        let placement = seats.iter().fold(0, |sum, seat| {
            sum ^ seat.member.tag().rotate_left(u32::from(seat.owns) + 2 * u32::from(seat.holds))
        });
        Replicas {
            seats,
            placement,
            owners_needed: owners / 2 + 1,
            // A retired holder may have been in a write's majority, so it still raises the bar.
            holders_needed: (holders.max(self.replicas) / 2 + 1).min(holders).max(1),
        }
    }

    /// The keys that `member` holds, and of which the other holders that are up might lack an
    /// acknowledged write. `is_repaired` says of a key with few holders that none is missing.
    pub(crate) fn at_risk_without(
        &self,
        member: &Member,
        is_up: impl Fn(&Member) -> bool,
        is_repaired: impl Fn(usize) -> bool,
    ) -> Spans {
        let is_at_risk = |span: &Span| {
            let mut seats = self.replicas(first_key(span)).seats;
            seats.retain(|seat| seat.holds);
            let majority = seats.len().max(self.replicas) / 2 + 1;
            let written_to =
                if is_repaired(seats.len()) { seats.len() } else { seats.len().max(self.replicas) };
            let left = seats.iter().filter(|s| s.member.id != member.id && is_up(&s.member));
            left.count() <= written_to.saturating_sub(majority)
        };
        self.segments(&member.holds).into_iter().filter(is_at_risk).collect()
    }

    /// Cuts `spans` wherever the owners or the holders change.
    pub(crate) fn segments(&self, spans: &Spans) -> Vec<Span> {
        if spans.is_empty() {
            return Vec::new();
        }
        let held = self.ring.iter().flat_map(|member| member.holds.iter());
        let all = self.cells.iter().map(|(span, _)| span).chain(held).chain(spans.iter());
        let edges: BTreeSet<Edge<Key>> = all.flat_map(|span| [span.start, span.end]).collect();
        let pieces = edges.iter().zip(edges.iter().skip(1)).map(|(start, end)| *start..*end);
        pieces.filter(|piece| spans.contains(&piece.start)).collect()
    }

    /// The root at `index`, then its neighbours on alternating sides.
    fn owners(&self, index: usize) -> impl Iterator<Item = &Arc<Member>> {
        let count = self.placed.len();
        (0..self.copies()).map(move |rank| {
            let steps = rank.div_ceil(2);
            &self.placed[if rank % 2 == 1 { index + steps } else { index + count - steps } % count]
        })
    }

    fn find_own_cells(&mut self) {
        let mut duties = Duties::default();
        let mut neighbours = BTreeSet::new();
        for (span, root) in &self.cells {
            if self.owners(*root).any(|owner| owner.id == self.me.id) {
                duties.replica_of.push(span.clone());
                neighbours.extend(self.owners(*root).map(|owner| owner.tag()));
            }
            if self.placed[*root].id == self.me.id {
                duties.root_of.push(span.clone());
            }
        }
        self.owned = duties.replica_of.iter().cloned().collect();
        self.neighbourhood = neighbours.into_iter().fold(0, |sum, tag| sum ^ tag);
        self.duties = duties;
    }
}

/// The spans of keys nearest to each of `placed`. The one that passes zero is cut there.
fn cells(placed: &[Arc<Member>]) -> Vec<(Span, usize)> {
    if let [_] = placed {
        return vec![(WHOLE, 0)];
    }
    let start_of = |index: usize| {
        let before = &placed[(index + placed.len() - 1) % placed.len()];
        (Edge::At(watershed(before.id, placed[index].id)), index)
    };
    let mut starts: Vec<(Edge<Key>, usize)> = (0..placed.len()).map(start_of).collect();
    starts.sort_unstable();
    starts.splice(..0, starts.last().map(|(_, root)| (WHOLE.start, *root)));
    let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([WHOLE.end]);
    let cells = starts.iter().zip(ends).map(|((start, root), end)| (*start..end, *root));
    cells.filter(|(span, _)| !span.is_empty()).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Timestamp;
    use crate::circle::nearness;
    use crate::record::tests::seeded;

    pub(in crate::ring) fn member(id: [u8; 20], stage: Stage, holds: bool) -> Arc<Member> {
        Arc::new(Member {
            id: NodeId::from_bytes(id),
            life: 0,
            version: Timestamp::ZERO,
            stage,
            address: String::new(),
            public_url: String::new(),
            holds: holds.then_some(WHOLE).into_iter().collect(),
        })
    }

    fn view(members: &[Arc<Member>]) -> View {
        let mut roster = Roster::default();
        members.iter().for_each(|member| roster.set(Arc::clone(member)));
        View::new(roster, Arc::clone(&members[0]), 3)
    }

    fn named(replicas: &Replicas, names: &[u8]) -> Vec<Seat> {
        let seats =
            replicas.seats.iter().filter(|seat| names.contains(&seat.member.id.as_bytes()[0]));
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
            let edges = view.cells.iter().map(|(span, _)| crate::circle::first_key(span));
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
}
