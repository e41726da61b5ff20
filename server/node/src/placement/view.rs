//! Placement: what one version of the member list says about who has each key.
//!
//! A key's *owners* are its root, the numerically closest member, and the root's nearest
//! neighbours. Its *holders* are the members that say they have all of it. At rest the two are the
//! same nodes. While they differ, every read and write needs a majority of both, so that any two
//! requests meet on some node whichever way the change goes on.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};

use super::{Member, Members, Replicas, Roster, RosterDigest, Seat, Stage};
use crate::model::{Edge, Span, Spans, WHOLE, first_key, watershed};

pub(crate) struct View {
    pub roster: Roster,
    pub digest: RosterDigest,
    pub me: Arc<Member>,
    /// The members that are joining, serving or leaving, in id order.
    pub ring: Members,
    /// Those of them that count towards a majority of the ring.
    pub voters: Members,
    /// The keys of which this node is the root. Their rows count against its admission budget.
    pub root_of: Arc<Spans>,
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
    pub(crate) fn new(roster: Roster, me: Arc<Member>, replicas: usize) -> Self {
        let ring: Members = roster.iter().filter(|m| m.stage.is_in_ring()).cloned().collect();
        let staying: Members = ring.iter().filter(|m| m.stage != Stage::Leaving).cloned().collect();
        // If all are leaving at once, there is nobody to hand over to.
        let placed = if staying.is_empty() { ring.clone() } else { staying };
        let mut view = Self {
            digest: roster.digest(),
            cells: cells(&placed),
            voters: ring.iter().filter(|member| !member.is_newcomer()).cloned().collect(),
            root_of: Arc::default(),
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
        for member in &self.ring {
            if member.holds.contains(&key) && !seats.iter().any(|s| s.member.id == member.id) {
                seats.push(seat(member, false));
            }
        }
        Replicas::new(seats, self.replicas)
    }

    /// The replicas of each range of keys, all the way round the circle.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Replicas> {
        let segments = self.segments(&Spans::from_iter([WHOLE]));
        segments.into_iter().map(|span| self.replicas(first_key(&span)))
    }

    /// The keys that `member` holds, and of which the other holders that are up might lack an
    /// acknowledged write. `is_repaired` is given a key's number of holders, and says whether
    /// no holder has been retired since they last agreed.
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
        let (mut owned, mut root_of) = (Spans::new(), Spans::new());
        let mut neighbours = BTreeSet::new();
        for (span, root) in &self.cells {
            if self.owners(*root).any(|owner| owner.id == self.me.id) {
                owned.insert(span.clone());
                neighbours.extend(self.owners(*root).map(|owner| owner.tag()));
            }
            if self.placed[*root].id == self.me.id {
                root_of.insert(span.clone());
            }
        }
        (self.owned, self.root_of) = (owned, Arc::new(root_of));
        self.neighbourhood = neighbours.into_iter().fold(0, |sum, tag| sum ^ tag);
    }
}

/// The spans of keys nearest to each of `placed`. The one that passes zero is cut there.
pub(crate) fn cells(placed: &[Arc<Member>]) -> Vec<(Span, usize)> {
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
