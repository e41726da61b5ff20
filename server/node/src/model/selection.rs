//! Which rows a reader wants, and the order in which it gets them.

use std::cmp::Ordering;

use keyquay_protocol::{Digest, PublicKey};
use minicbor::{Decode, Encode};

use super::{Cursor, EntryId, Order, PageShape, Row, RowId, RowRange, Timestamp};

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum Selection {
    /// These rows of the key, live or not, given in id order. Few enough to fit a page.
    #[n(0)]
    Rows(#[n(0)] Vec<EntryId>),
    /// A page of the key's live plain values, in put order.
    #[n(1)]
    Page {
        #[n(0)]
        after: Option<Cursor>,
        #[n(1)]
        order: Order,
        #[n(2)]
        limit: usize,
        #[n(3)]
        shape: PageShape,
    },
    /// A page of the key's live plain values that have one secret, in id order.
    #[n(2)]
    WithSecret {
        #[n(0)]
        secret_hash: Digest,
        #[n(1)]
        after: Option<EntryId>,
    },
    /// A page of the rows in a range, live or not, in id order.
    #[n(3)]
    Range(#[n(0)] RowRange),
    /// A page of the live entries of the key's group, in order of writer.
    #[n(4)]
    Group {
        #[n(0)]
        after: Option<PublicKey>,
        #[n(1)]
        limit: usize,
    },
}

/// Where a row stands, in either order that a selection can have.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    pub id: RowId,
    stamp: Timestamp,
}

impl Position {
    pub(crate) fn of(row: &Row) -> Self {
        Self { id: row.id(), stamp: row.stamp }
    }

    pub(crate) fn cursor(self) -> Option<Cursor> {
        Cursor::of(self.stamp, self.id.entry)
    }
}

impl Selection {
    pub(crate) fn row(entry: EntryId) -> Self {
        Self::Rows(vec![entry])
    }

    pub(crate) fn compare(&self, a: Position, b: Position) -> Ordering {
        match self {
            Self::Page { order: Order::Oldest, .. } => a.cursor().cmp(&b.cursor()),
            Self::Page { order: Order::Newest, .. } => b.cursor().cmp(&a.cursor()),
            Self::Rows(_) | Self::WithSecret { .. } | Self::Range(_) | Self::Group { .. } => {
                a.id.cmp(&b.id)
            }
        }
    }

    /// Whether a listed row still belongs after a merge, which may have removed or refreshed it.
    pub(crate) fn includes(&self, row: &Row, now: Timestamp) -> bool {
        match self {
            Self::Page { after: Some(after), order: Order::Newest, .. } => {
                row.is_live(now) && Position::of(row).cursor() < Some(*after)
            }
            Self::Page { .. } | Self::WithSecret { .. } | Self::Group { .. } => row.is_live(now),
            Self::Rows(_) | Self::Range(_) => true,
        }
    }
}
