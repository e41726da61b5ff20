//! The in-memory index: where each row is filed, and enough about it to list it without reading it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Included, Unbounded};
use std::ops::RangeBounds as _;

use keyquay_protocol::Key;

use super::sorted::SortedMap;
use crate::host::Slot;
use crate::model::{
    Cursor, EncodedRow, EntryId, Order, PageShape, ROW_OVERHEAD_BYTES, Row, RowId, RowRange,
    Timestamp,
};

/// A key with more rows than this keeps its values sorted; a smaller one sorts when asked.
const CROWDED_ROWS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct IndexEntry {
    pub slot: Slot,
    pub stamp: Timestamp,
    pub expires_at: Timestamp,
    pub fingerprint: u64,
    pub value_bytes: u16,
}

impl IndexEntry {
    /// The slot's serial is left to be filled in.
    pub(super) fn new(row: &Row, encoded: &EncodedRow) -> Self {
        Self {
            slot: Slot { forget_at: row.forget_at(), serial: 0 },
            stamp: row.stamp,
            expires_at: row.expires_at(),
            fingerprint: encoded.fingerprint(),
            value_bytes: row.value_bytes() as u16,
        }
    }

    /// What the row counts for against the capacity.
    pub(super) fn bytes(&self) -> u64 {
        ROW_OVERHEAD_BYTES + u64::from(self.value_bytes)
    }

    pub(super) fn growth_over(&self, old: Option<Self>) -> u64 {
        self.bytes().saturating_sub(old.map_or(0, |old| old.bytes()))
    }

    pub(super) fn has_value(&self) -> bool {
        self.expires_at > Timestamp::ZERO
    }

    /// Whether the row is kept for longer than its value lives.
    pub(super) fn is_lapsing(&self) -> bool {
        self.has_value() && self.expires_at < self.slot.forget_at
    }

    /// Its place in put order, if it is a plain value.
    fn cursor(&self, id: &RowId) -> Option<Cursor> {
        Cursor::of(self.stamp, id.entry).filter(|_| self.has_value())
    }

    fn is_classic(&self) -> bool {
        PageShape::Classic.shows(self.value_bytes.into())
    }
}

/// A key's plain values in each order that they are asked for in. It has no tombstones, and the
/// 2005 protocols' order has no long values, so no page pays for rows that it does not show.
/// The entries of the key's group are in id order alone.
#[derive(Default)]
struct Values {
    in_put_order: BTreeSet<Cursor>,
    classic_in_put_order: BTreeSet<Cursor>,
    in_id_order: BTreeSet<EntryId>,
}

impl Values {
    fn insert(&mut self, id: &RowId, entry: &IndexEntry) {
        if let Some(cursor) = entry.cursor(id) {
            self.in_put_order.insert(cursor);
            self.classic_in_put_order.extend(entry.is_classic().then_some(cursor));
        }
        self.in_id_order.extend(entry.has_value().then_some(id.entry));
    }

    fn remove(&mut self, id: &RowId, entry: &IndexEntry) {
        if let Some(cursor) = entry.cursor(id) {
            self.in_put_order.remove(&cursor);
            self.classic_in_put_order.remove(&cursor);
        }
        self.in_id_order.remove(&id.entry);
    }
}

#[derive(Default)]
pub(super) struct Index {
    entries: SortedMap<RowId, IndexEntry>,
    /// The values of each crowded key, and its number of rows.
    crowds: BTreeMap<Key, (Values, usize)>,
}

impl Index {
    pub(super) fn get(&self, id: &RowId) -> Option<IndexEntry> {
        self.entries.get(id).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn range(
        &self,
        range: RowRange,
    ) -> impl Iterator<Item = (&RowId, &IndexEntry)> + use<'_> {
        self.entries
            .from(range.start)
            .take_while(move |(id, _)| (Unbounded, range.end).contains(*id))
    }

    /// Adds a row that is not there.
    pub(super) fn insert(&mut self, id: RowId, entry: IndexEntry) {
        self.entries.insert(id, entry);
        if let Some((values, rows)) = self.crowds.get_mut(&id.key) {
            *rows += 1;
            values.insert(&id, &entry);
        } else if self.rows_of(id.key).nth(CROWDED_ROWS).is_some() {
            let mut values = Values::default();
            self.rows_of(id.key).for_each(|(id, entry)| values.insert(id, entry));
            self.crowds.insert(id.key, (values, CROWDED_ROWS + 1));
        }
    }

    pub(super) fn remove(&mut self, id: &RowId) {
        let Some(entry) = self.entries.remove(id) else { return };
        let Some((values, rows)) = self.crowds.get_mut(&id.key) else { return };
        *rows -= 1;
        values.remove(id, &entry);
        if *rows <= CROWDED_ROWS / 2 {
            self.crowds.remove(&id.key);
        }
    }

    /// Shows `visit` the plain values of `key` that come after `after`, until it returns false.
    pub(super) fn walk(
        &self,
        key: Key,
        (after, order, shape): (Option<Cursor>, Order, PageShape),
        mut visit: impl FnMut(IndexEntry) -> bool,
    ) {
        let Some((values, _)) = self.crowds.get(&key) else {
            let shown = self.rows_of(key).filter(|(_, it)| shape.shows(it.value_bytes.into()));
            let mut values: Vec<_> =
                shown.filter_map(|(id, it)| Some((it.cursor(id)?, *it))).collect();
            values.sort_unstable_by(|(a, _), (b, _)| order.compare(a, b));
            values.retain(|(cursor, _)| after.is_none_or(|it| order.compare(cursor, &it).is_gt()));
            values.into_iter().all(|(_, entry)| visit(entry));
            return;
        };
        let cursors = match shape {
            PageShape::Modern => &values.in_put_order,
            PageShape::Classic => &values.classic_in_put_order,
        };
        order.walk(cursors, after).all(|it| visit(self.listed(key, it.entry())));
    }

    /// The same for the values with ids from `start` to `last`, in id order.
    pub(super) fn walk_ids(
        &self,
        key: Key,
        (start, last): (Bound<EntryId>, EntryId),
        mut visit: impl FnMut(IndexEntry) -> bool,
    ) {
        match self.crowds.get(&key) {
            Some((values, _)) => {
                let ids =
                    values.in_id_order.range((start, Unbounded)).take_while(|id| **id <= last);
                ids.map(|id| self.listed(key, *id)).all(visit)
            }
            None => {
                let rows = self.entries.from(start.map(|entry| RowId { key, entry }));
                rows.take_while(|(id, _)| **id <= RowId { key, entry: last })
                    .all(|(_, it)| visit(*it))
            }
        };
    }

    fn listed(&self, key: Key, entry: EntryId) -> IndexEntry {
        self.get(&RowId { key, entry }).expect("a crowd lists only rows that are there")
    }

    fn rows_of(&self, key: Key) -> impl Iterator<Item = (&RowId, &IndexEntry)> {
        self.entries.from(Included(RowId::first_of(key))).take_while(move |(id, _)| id.key == key)
    }
}
