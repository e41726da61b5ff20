//! The circle cut into ranges that each have one list of owners.
//!
//! This changes only with the members, their capacities and their zones, so views share it.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyquay_protocol::{Digest, Key, NodeId};

use super::layout::lay_out;
use super::{Members, Site};
use crate::model::{Edge, Span, Spans, WHOLE, leading_u64, slice_span};

pub(super) struct Cells {
    /// What they were laid out for, unless they follow the holders.
    basis: Option<Vec<(NodeId, Site)>>,
    /// In order. Owners are indexes into the members given, the root first.
    pub cells: Vec<(Span, Vec<usize>)>,
    /// For each of those members, the keys that it owns.
    pub owned: Vec<Spans>,
    pub fingerprint: u64,
}

impl Cells {
    /// For `placed`, the members that are to stay, each of which has said where it is.
    pub(super) fn laid_out(
        placed: Vec<(NodeId, Site)>,
        replicas: usize,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        if let Some(same) = previous.filter(|it| it.basis.as_ref() == Some(&placed)) {
            return Arc::clone(same);
        }
        let slices = lay_out(&placed, replicas).into_iter().enumerate();
        let cells = slices.map(|(slice, owners)| (slice_span(slice), owners));
        Arc::new(Self { basis: Some(placed.clone()), ..Self::new(cells, placed.len()) })
    }

    /// While some member has yet to say where it is, every key stays with those who hold it.
    pub(super) fn as_held(members: &Members) -> Arc<Self> {
        let held = members.iter().flat_map(|member| member.holds.iter()).chain([&WHOLE]);
        let edges: BTreeSet<Edge<Key>> = held.flat_map(|span| [span.start, span.end]).collect();
        let cells =
            edges.iter().zip(edges.iter().skip(1)).enumerate().map(|(turn, (start, end))| {
                let mut holders: Vec<usize> =
                    (0..members.len()).filter(|it| members[*it].holds.contains(start)).collect();
                let root = turn.checked_rem(holders.len()).unwrap_or(0);
                holders.rotate_left(root);
                (*start..*end, holders)
            });
        Arc::new(Self::new(cells, members.len()))
    }

    fn new(pieces: impl Iterator<Item = (Span, Vec<usize>)>, members: usize) -> Self {
        let mut cells: Vec<(Span, Vec<usize>)> = Vec::new();
        for (span, owners) in pieces {
            match cells.last_mut() {
                Some((last, same)) if *same == owners => last.end = span.end,
                _ => cells.push((span, owners)),
            }
        }
        let mut owned = vec![Spans::new(); members];
        for (span, owners) in &cells {
            owners.iter().for_each(|owner| owned[*owner].insert(span.clone()));
        }
        Self { basis: None, fingerprint: fingerprint(&cells), cells, owned }
    }

    pub(super) fn owners(&self, key: Key) -> &[usize] {
        &self.cells[self.cells.partition_point(|(span, _)| span.end <= Edge::At(key))].1
    }
}

pub(crate) fn fingerprint(ranges: &impl serde::Serialize) -> u64 {
    leading_u64(Digest::of(postcard::to_stdvec(ranges).expect("ranges encode")).as_bytes())
}
