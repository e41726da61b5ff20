//! The changes that are not on the disk yet, and reads that see them over what sled holds.

use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use sled::IVec;

use super::database::Change;
use super::rows::Rows;
use super::{RowKey, in_sled};

/// Its lock is never held during a call to sled.
pub(super) struct Queue(RwLock<Inner>);

struct Inner {
    rows: Arc<Rows>,
    state: Option<Bytes>,
    changes: VecDeque<Change>,
    /// How many changes have been pushed since the start. The count numbers them.
    pushed: u64,
    /// The last of `changes` to each row, with its number.
    latest: BTreeMap<RowKey, (u64, Option<IVec>)>,
}

impl Queue {
    pub(super) fn new(rows: Arc<Rows>, state: Option<Bytes>) -> Self {
        let (changes, latest) = Default::default();
        Self(RwLock::new(Inner { rows, state, changes, pushed: 0, latest }))
    }

    /// Returns the length of the queue.
    pub(super) fn push(&self, change: Change) -> usize {
        let inner = &mut *self.0.write();
        inner.pushed += 1;
        match &change {
            Change::Row(key, row) => drop(inner.latest.insert(*key, (inner.pushed, row.clone()))),
            Change::State(state) => inner.state = Some(state.clone()),
        }
        inner.changes.push_back(change);
        inner.changes.len()
    }

    pub(super) fn pushed(&self) -> u64 {
        self.0.read().pushed
    }

    /// The changes at these `places`, counted from the oldest.
    pub(super) fn peek(&self, places: Range<usize>) -> Vec<Change> {
        self.0.read().changes.iter().take(places.end).skip(places.start).cloned().collect()
    }

    /// Forgets the oldest changes, which sled now has.
    pub(super) fn pop(&self, count: usize) {
        let inner = &mut *self.0.write();
        let first = inner.pushed + 1 - inner.changes.len() as u64;
        for (number, change) in (first..).zip(inner.changes.drain(..count)) {
            if let Change::Row(key, _) = change
                && inner.latest[&key].0 == number
            {
                inner.latest.remove(&key);
            }
        }
    }

    /// Sends later reads to `rows`, which must hold the same as those that it replaces.
    pub(super) fn read_from(&self, rows: Arc<Rows>) {
        self.0.write().rows = rows;
    }

    pub(super) fn state(&self) -> Option<Bytes> {
        self.0.read().state.clone()
    }

    pub(super) fn read(&self, key: &RowKey) -> Option<IVec> {
        let inner = self.0.read();
        if let Some((_, row)) = inner.latest.get(key) {
            return row.clone();
        }
        let rows = Arc::clone(&inner.rows);
        drop(inner);
        in_sled(|| rows.get(key))
    }

    pub(super) fn scan(&self, start: RowKey) -> impl Iterator<Item = (RowKey, IVec)> + use<> {
        let inner = self.0.read();
        // A copy, since a change may leave the queue for a page that sled's iterator has passed.
        let queued: Vec<_> =
            inner.latest.range(start..).map(|(key, (_, row))| (*key, row.clone())).collect();
        let mut stored = Arc::clone(&inner.rows).scan(start);
        drop(inner);

        let mut queued = queued.into_iter().peekable();
        let mut stored = iter::from_fn(move || in_sled(|| stored.next().transpose())).peekable();
        let merged = iter::from_fn(move || {
            let next_stored = stored.peek().map(|(key, _)| *key);
            match queued.next_if(|(key, _)| next_stored.is_none_or(|next| *key <= next)) {
                Some((key, row)) => {
                    stored.next_if(|(same, _)| *same == key);
                    Some((key, row))
                }
                None => stored.next().map(|(key, row)| (key, Some(row))),
            }
        });
        merged.filter_map(|(key, row)| Some((key, row?)))
    }
}
