//! Placement: what one version of the member list says about who has each key.
//!
//! A key's *owners* are the members that the [layout](super::layout) gives it to, and the first is
//! its *root*. Its *holders* are the members that say they have all of it. At rest the two are the
//! same nodes. While they differ, every read and write needs a majority of both, so that any two
//! requests meet on some node whichever way the change goes on.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use keyquay_protocol::{Key, NodeId};

use super::cells::Cells;
use super::{Member, Members, Replicas, Roster, RosterDigest, Seat, Stage};
use crate::model::{Edge, Span, Spans, WHOLE, first_key};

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
    /// Changes when any key's owners do.
    pub ownership: u64,
    /// The members with a place, in id order.
    placed: Members,
    cells: Arc<Cells>,
    /// Wherever the owners or the holders change, in order.
    edges: OnceLock<Vec<Edge<Key>>>,
    replicas: usize,
}

impl View {
    /// What has not changed since the `previous` view is not worked out again.
    pub(crate) fn new(
        roster: Roster,
        me: Arc<Member>,
        replicas: usize,
        previous: Option<&Self>,
    ) -> Self {
        let ring: Members = roster.iter().filter(|m| m.stage.is_in_ring()).cloned().collect();
        let staying: Members = ring.iter().filter(|m| m.stage != Stage::Leaving).cloned().collect();
        // If all are leaving at once, there is nobody to hand over to.
        let placed = if staying.is_empty() { ring.clone() } else { staying };
        let (cells, placed) = match placed.iter().map(|it| Some((it.id, it.site()?))).collect() {
            Some(sites) => (Cells::laid_out(sites, replicas, previous.map(|it| &it.cells)), placed),
            None => (Cells::as_held(&ring), ring.clone()),
        };
        let own = placed.iter().position(|member| member.id == me.id);
        let roots =
            cells.cells.iter().filter(|(_, it)| own.is_some() && it.first() == own.as_ref());
        Self {
            digest: roster.digest(),
            voters: ring.iter().filter(|member| !member.is_newcomer()).cloned().collect(),
            root_of: Arc::new(roots.map(|(span, _)| span.clone()).collect()),
            owned: own.map(|own| cells.owned[own].clone()).unwrap_or_default(),
            ownership: placed.iter().fold(cells.fingerprint, |sum, member| sum ^ member.tag()),
            edges: OnceLock::new(),
            roster,
            me,
            ring,
            placed,
            cells,
            replicas,
        }
    }

    /// Each member with a place, and the keys that it owns.
    pub(crate) fn owners(&self) -> impl Iterator<Item = (&Arc<Member>, &Spans)> {
        self.placed.iter().zip(&self.cells.owned)
    }

    /// Each range of keys in order, with its owners, the root first.
    pub(crate) fn cells(
        &self,
    ) -> impl Iterator<Item = (&Span, impl Iterator<Item = &Arc<Member>>)> {
        let cells = self.cells.cells.iter();
        cells.map(|(span, owners)| (span, owners.iter().map(|owner| &self.placed[*owner])))
    }

    /// The keys that both this node and `member` own and hold.
    pub(crate) fn shared_with(&self, member: NodeId) -> Spans {
        let Some((member, owned)) = self.owners().find(|(it, _)| it.id == member) else {
            return Spans::new();
        };
        let common = |all: Spans, next: &Spans| all.intersection(next).collect();
        [&self.me.holds, owned, &member.holds].into_iter().fold(self.owned.clone(), common)
    }

    /// How many copies each row has.
    pub(crate) fn copies(&self) -> usize {
        self.replicas.min(self.placed.len())
    }

    /// How many copies each row should have: one, on a node that has never had company.
    pub(crate) fn wanted_copies(&self) -> usize {
        if self.roster.is_solitary() { 1 } else { self.replicas }
    }

    /// Every other node that is not gone.
    pub(crate) fn others(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.roster.iter().filter(|member| member.stage != Stage::Gone && member.id != self.me.id)
    }

    pub(crate) fn member(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.roster.get(id)
    }

    pub(crate) fn replicas(&self, key: Key) -> Replicas {
        let (owners, key) = (self.cells.owners(key), Edge::At(key));
        let seat = |member: &Arc<Member>, owns| Seat {
            member: Arc::clone(member),
            owns,
            holds: member.holds.contains(&key),
        };
        let mut seats = Vec::with_capacity(self.replicas + 1);
        seats.extend(owners.iter().map(|owner| seat(&self.placed[*owner], true)));
        for member in &self.ring {
            if !seats.iter().any(|s| s.member.id == member.id) && member.holds.contains(&key) {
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
        let mut segments = Vec::new();
        for span in spans.iter() {
            let edges = self.edges.get_or_init(|| self.find_edges());
            let within = &edges[edges.partition_point(|edge| *edge <= span.start)..];
            let cuts = within.iter().take_while(|edge| **edge < span.end).chain([&span.end]);
            let mut start = span.start;
            segments.extend(cuts.map(|end| std::mem::replace(&mut start, *end)..*end));
        }
        segments
    }

    fn find_edges(&self) -> Vec<Edge<Key>> {
        let held = self.ring.iter().flat_map(|member| member.holds.iter());
        let all = self.cells.cells.iter().map(|(span, _)| span).chain(held);
        Vec::from_iter(all.flat_map(|span| [span.start, span.end]).collect::<BTreeSet<_>>())
    }
}
