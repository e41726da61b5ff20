//! A fixed slice of the key space, with its own index and digest. A ring change moves no edge here,
//! so it recounts nothing but the rows that change root.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use keyquay_protocol::Key;

use super::Listener;
use super::digest::RunningDigest;
use super::index::{Index, IndexEntry};
use crate::model::{Edge, EntryId, RowId, RowRange, Span, Spans, Timestamp, without};

/// One for each first byte of a key.
pub(crate) const PARTITIONS: usize = 256;

pub(super) fn of(key: Key) -> usize {
    key.as_bytes()[0].into()
}

pub(super) fn span(partition: usize) -> Span {
    let edge = |partition: usize| match u8::try_from(partition) {
        Ok(first) => {
            Edge::At(Key::from_bytes(std::array::from_fn(|i| if i == 0 { first } else { 0 })))
        }
        Err(_) => Edge::End,
    };
    edge(partition)..edge(partition + 1)
}

/// The partitions in which `range` may have rows. All but the first and last lie wholly within it.
pub(super) fn overlapping(range: RowRange) -> RangeInclusive<usize> {
    let place = |bound: Bound<RowId>, unbounded: usize| match bound {
        Bound::Included(id) | Bound::Excluded(id) => of(id.key),
        Bound::Unbounded => unbounded,
    };
    let first = place(range.start, 0);
    first..=place(range.end, PARTITIONS - 1).max(first)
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
        id.entry != EntryId::Block && self.root_of.contains(&Edge::At(id.key))
    }

    pub(super) fn reassign(&mut self, place: usize, root_of: &Arc<Spans>, listener: &dyn Listener) {
        let old = std::mem::replace(&mut self.root_of, Arc::clone(root_of));
        if self.index.is_empty() {
            return;
        }
        let rows = |spans: Spans| {
            let spans: Vec<Span> = spans.overlapping(span(place)).cloned().collect();
            let rows = spans.into_iter().flat_map(|span| self.index.range((&span).into()));
            rows.filter(|(id, _)| id.entry != EntryId::Block).map(|(_, entry)| entry)
        };
        rows(without(root_of, &old)).for_each(|it| listener.hold(it.bytes(), it.slot.forget_at));
        rows(without(&old, root_of)).for_each(|it| listener.release(it.bytes(), it.slot.forget_at));
    }
}
