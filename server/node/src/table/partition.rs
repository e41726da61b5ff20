//! A fixed slice of the key space, with its own index and digest. A ring change moves no edge here,
//! so it recounts nothing but the rows that change root.

use std::ops::{Bound, Range, RangeInclusive};
use std::sync::Arc;

use super::Listener;
use super::digest::RunningDigest;
use super::index::{Index, IndexEntry};
use crate::model::{Edge, RowId, RowRange, SLICES, Span, Spans, Timestamp, without};
pub(super) use crate::model::{slice_of as of, slice_span as span};

/// One for each slice of the keys.
pub(crate) const PARTITIONS: usize = SLICES;

/// The partitions in which `range` may have rows.
pub(super) fn overlapping(range: RowRange) -> RangeInclusive<usize> {
    let place = |bound: Bound<RowId>, unbounded: usize| match bound {
        Bound::Included(id) | Bound::Excluded(id) => of(id.key),
        Bound::Unbounded => unbounded,
    };
    let first = place(range.start, 0);
    first..=place(range.end, PARTITIONS - 1).max(first)
}

/// The partitions that lie wholly within `range`.
pub(super) fn within(range: RowRange) -> Range<usize> {
    let places = overlapping(range);
    let starts_at_edge = range.start == RowRange::from(&span(*places.start())).start;
    places.start() + usize::from(!starts_at_edge)
        ..places.end() + usize::from(range.end == Bound::Unbounded)
}

pub(super) struct Partition {
    pub index: Index,
    pub digest: RunningDigest,
    /// No value here is stamped later.
    pub latest_stamp: Timestamp,
    /// The keys whose rows the listener has been told of.
    root_of: Arc<Spans>,
}

impl Partition {
    pub(super) fn new(root_of: Arc<Spans>, now: Timestamp) -> Self {
        let (index, digest) = (Index::default(), RunningDigest::new(now));
        Self { index, digest, latest_stamp: Timestamp::ZERO, root_of }
    }

    pub(super) fn insert(&mut self, id: RowId, entry: IndexEntry) {
        self.index.insert(id, entry);
        self.digest.toggle(&entry);
        self.latest_stamp = self.latest_stamp.max(entry.stamp);
    }

    pub(super) fn remove(&mut self, id: &RowId, entry: &IndexEntry) {
        self.index.remove(id);
        self.digest.toggle(entry);
    }

    pub(super) fn is_charged(&self, id: &RowId) -> bool {
        !id.entry.is_operators() && self.root_of.contains(&Edge::At(id.key))
    }

    pub(super) fn reassign(&mut self, place: usize, root_of: &Arc<Spans>, listener: &dyn Listener) {
        let old = std::mem::replace(&mut self.root_of, Arc::clone(root_of));
        if self.index.is_empty() {
            return;
        }
        let here = Spans::from_iter([span(place)]);
        let [old, new]: [Spans; 2] = [&old, root_of].map(|it| it.intersection(&here).collect());
        let rows = |spans: Spans| {
            let spans: Vec<Span> = spans.into_iter().collect();
            let rows = spans.into_iter().flat_map(|span| self.index.range((&span).into()));
            rows.filter(|(id, _)| !id.entry.is_operators()).map(|(_, entry)| entry)
        };
        rows(without(&new, &old)).for_each(|it| listener.hold(it.bytes(), it.slot.forget_at));
        rows(without(&old, &new)).for_each(|it| listener.release(it.bytes(), it.slot.forget_at));
    }
}
