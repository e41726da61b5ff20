//! Reading from a majority, and making one answer out of several.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use keyquay_protocol::Key;

use super::quorum::{Counting, Heard};
use super::{Consistency, Errand};
use crate::paging::{Cursor, Order};
use crate::record::{Block, EntryId, Row, RowId};
use crate::table::{Listing, Selection};
use crate::{Error, Node, Timestamp};

/// What a majority knows of a selection.
pub(crate) struct Read {
    /// In the selection's order. There may be more than its limit.
    pub rows: Vec<Row>,
    /// If the selection goes on, the place up to which `rows` is complete.
    pub complete_to: Option<Place>,
    pub block: Block,
    pub degraded: bool,
}

/// Where a row stands, in either order that a selection can have.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub id: RowId,
    stamp: Timestamp,
}

impl Place {
    pub(crate) fn of(row: &Row) -> Self {
        Self { id: row.id(), stamp: row.stamp }
    }

    pub(crate) fn cursor(self) -> Option<Cursor> {
        Cursor::of(self.stamp, self.id.entry)
    }
}

impl Read {
    pub(crate) fn unless_blocked(self) -> Result<Self, Error> {
        if self.block.blocked { Err(Error::Blocked) } else { Ok(self) }
    }
}

impl Node {
    /// Reads `selection`. If `watching`, the replicas go on to tell this node of changes to `key`.
    pub(crate) async fn read(
        &self,
        key: Key,
        selection: Selection,
        consistency: Consistency,
        watching: bool,
    ) -> Result<Read, Error> {
        self.peers_met().await;
        let now = self.now();
        let errand = Errand::Read { selection, now, watcher: watching.then(|| self.id()) };
        let count = if consistency == Consistency::One { Counting::First } else { Counting::Every };
        let mut heard = self.consult(key, &errand, count).await;
        if !heard.has_holder {
            return Err(Error::Unavailable);
        }

        let first = &heard.answers[0].listing;
        let read = if heard.answers[1..].iter().all(|answer| answer.listing == *first) {
            let Listing { rows, truncated } = std::mem::take(&mut heard.answers[0].listing);
            let complete_to = rows.last().filter(|_| truncated).map(Place::of);
            Read { rows, complete_to, block: heard.block(), degraded: heard.degraded }
        } else {
            Box::pin(self.reconcile(key, selection, now, heard)).await?
        };
        if read.degraded && consistency == Consistency::Quorum {
            Err(Error::Unavailable)
        } else {
            self.count_if_degraded(read.degraded);
            Ok(read)
        }
    }

    /// One row, live or not, and whether the read was degraded.
    pub(crate) async fn read_row(
        &self,
        id: RowId,
        consistency: Consistency,
        watching: bool,
    ) -> Result<(Option<Row>, bool), Error> {
        let read = self.read(id.key, Selection::Row(id.entry), consistency, watching).await?;
        let mut read = read.unless_blocked()?;
        Ok((read.rows.pop(), read.degraded))
    }

    pub(crate) async fn read_block(
        &self,
        key: Key,
        consistency: Consistency,
    ) -> Result<Block, Error> {
        let read = self.read(key, Selection::Row(EntryId::Block), consistency.for_writing(), false);
        Ok(Box::pin(read).await?.block)
    }

    /// Merges listings that differ.
    ///
    /// A replica that does not list a row may lack it, or may hold its tombstone. Writing the row
    /// to the replicas settles both: they take it or answer with what beats it, and either way a
    /// majority has the result before any reader sees it.
    async fn reconcile(
        &self,
        key: Key,
        selection: Selection,
        now: Timestamp,
        heard: Heard,
    ) -> Result<Read, Error> {
        let listings = || heard.answers.iter().map(|answer| &answer.listing);
        // Past the end of the shortest page, we have not heard from a majority.
        let ends = listings()
            .filter(|listing| listing.truncated)
            .filter_map(|listing| listing.rows.last());
        let complete_to = ends.map(Place::of).min_by(|a, b| selection.compare(*a, *b));
        let is_within = |row: &Row| {
            complete_to.is_none_or(|end| selection.compare(Place::of(row), end).is_le())
        };

        let listed = || listings().flat_map(|listing| &listing.rows).filter(|row| is_within(row));
        let merged = merge_by_id(listed().cloned());
        let mut agreeing = BTreeMap::<RowId, usize>::new();
        for row in listed().filter(|row| merged[&row.id()] == **row) {
            *agreeing.entry(row.id()).or_default() += 1;
        }
        let (mut rows, disputed): (Vec<Row>, Vec<Row>) = merged
            .into_values()
            .partition(|row| agreeing.get(&row.id()) == Some(&heard.answers.len()));

        let mut degraded = heard.degraded;
        if !disputed.is_empty() {
            let (settled, repaired) = self.spread(key, disputed.into(), Counting::Every).await;
            if !repaired.has_holder {
                return Err(Error::Unavailable);
            }
            degraded |= repaired.degraded;
            rows.extend(
                settled
                    .iter()
                    .filter(|row| selection.includes(row, now) && is_within(row))
                    .cloned(),
            );
        }
        rows.sort_by(|a, b| selection.compare(Place::of(a), Place::of(b)));
        Ok(Read { rows, complete_to, block: heard.block(), degraded })
    }
}

impl Consistency {
    /// A read on which a write depends is never from a single replica.
    pub(crate) fn for_writing(self) -> Self {
        if self == Self::One { Self::Quorum } else { self }
    }
}

impl Selection {
    fn compare(&self, a: Place, b: Place) -> Ordering {
        match self {
            Self::Page { order: Order::Oldest, .. } => a.cursor().cmp(&b.cursor()),
            Self::Page { order: Order::Newest, .. } => b.cursor().cmp(&a.cursor()),
            Self::Row(_) | Self::Range { .. } => a.id.cmp(&b.id),
        }
    }

    /// Whether a listed row still belongs after a merge, which may have removed or refreshed it.
    fn includes(&self, row: &Row, now: Timestamp) -> bool {
        match self {
            Self::Page { after: Some(after), order: Order::Newest, .. } => {
                row.is_live(now) && Place::of(row).cursor() < Some(*after)
            }
            Self::Page { .. } | Self::Range { live_only: true, .. } => row.is_live(now),
            Self::Row(_) | Self::Range { live_only: false, .. } => true,
        }
    }
}

pub(super) fn merge_by_id(rows: impl Iterator<Item = Row>) -> BTreeMap<RowId, Row> {
    let mut merged = BTreeMap::new();
    for row in rows {
        let id = row.id();
        let row = row.over(merged.remove(&id));
        merged.insert(id, row);
    }
    merged
}
