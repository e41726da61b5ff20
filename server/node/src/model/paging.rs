//! How a key's values are ordered and cut into pages, alike on every replica and gateway.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use keyquay_protocol::{Digest, MAX_PAGE_BYTES, MAX_PAGE_ENTRIES};
use minicbor::{Decode, Encode};

use super::{EntryId, Timestamp};

/// The longest value that the 2005 clients have room for.
pub const CLASSIC_VALUE_BYTES: usize = 1024;

/// What the 2005 gateway reckoned for each entry besides its value.
const CLASSIC_ENTRY_OVERHEAD_BYTES: usize = 39;

/// Which end of a key a get starts from. A refresh makes a value the newest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Order {
    /// The oldest put first.
    #[default]
    #[n(0)]
    Oldest,
    /// The newest put first.
    #[n(1)]
    Newest,
}

impl Order {
    pub(crate) fn compare(self, a: &Cursor, b: &Cursor) -> Ordering {
        if self == Self::Oldest { a.cmp(b) } else { b.cmp(a) }
    }

    /// The `cursors` that come after `after`, in this order.
    pub(crate) fn walk(
        self,
        cursors: &BTreeSet<Cursor>,
        after: Option<Cursor>,
    ) -> impl Iterator<Item = &Cursor> {
        let after = after.map_or(Unbounded, Excluded);
        let mut rest = cursors.range(if self == Self::Oldest {
            (after, Unbounded)
        } else {
            (Unbounded, after)
        });
        std::iter::from_fn(
            move || if self == Self::Oldest { rest.next() } else { rest.next_back() },
        )
    }
}

/// Where a page ends, if not at its limit of entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum PageShape {
    /// Once it holds 256 KiB of values.
    #[default]
    #[n(0)]
    Modern,
    /// Before it outgrows the 2005 clients' buffers. Values too long for them are skipped.
    #[n(1)]
    Classic,
}

impl PageShape {
    pub(crate) fn shows(self, value_bytes: usize) -> bool {
        self == Self::Modern || value_bytes <= CLASSIC_VALUE_BYTES
    }
}

/// The room left on a page.
#[derive(Clone)]
pub(crate) struct PageRoom {
    shape: PageShape,
    entries_left: usize,
    bytes_used: usize,
}

impl PageRoom {
    pub(crate) fn new(limit: usize, shape: PageShape) -> Self {
        Self { shape, entries_left: limit.clamp(1, MAX_PAGE_ENTRIES), bytes_used: 0 }
    }

    pub(crate) fn largest() -> Self {
        Self::new(MAX_PAGE_ENTRIES, PageShape::Modern)
    }

    /// Makes room for one more value, unless the page ends before it. The first always fits.
    pub(crate) fn take(&mut self, value_bytes: usize) -> bool {
        let (cost, fits) = match self.shape {
            PageShape::Modern => (value_bytes, self.bytes_used < MAX_PAGE_BYTES),
            PageShape::Classic => {
                let cost = value_bytes + CLASSIC_ENTRY_OVERHEAD_BYTES;
                (cost, self.bytes_used + cost <= CLASSIC_VALUE_BYTES + CLASSIC_ENTRY_OVERHEAD_BYTES)
            }
        };
        if !fits || self.entries_left == 0 {
            return false;
        }
        self.entries_left -= 1;
        self.bytes_used += cost;
        true
    }
}

/// A value's place in put order. It holds no state, so any gateway can go on from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Cursor {
    #[n(0)]
    stored_at: Timestamp,
    #[n(1)]
    secret_hash: Digest,
    #[n(2)]
    value_hash: Digest,
}

impl Cursor {
    /// Only plain entries have a place in put order.
    pub(crate) fn of(stored_at: Timestamp, entry: EntryId) -> Option<Self> {
        let EntryId::Plain { secret_hash, value_hash } = entry else { return None };
        Some(Self { stored_at, secret_hash, value_hash })
    }

    pub(crate) fn entry(self) -> EntryId {
        EntryId::Plain { secret_hash: self.secret_hash, value_hash: self.value_hash }
    }

    /// The form that clients carry.
    pub fn to_bytes(&self) -> [u8; 48] {
        let mut bytes = [0; 48];
        bytes[..8].copy_from_slice(&self.stored_at.as_micros().to_be_bytes());
        bytes[8..28].copy_from_slice(self.secret_hash.as_bytes());
        bytes[28..].copy_from_slice(self.value_hash.as_bytes());
        bytes
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (stored_at, hashes) = bytes.split_first_chunk()?;
        let (secret_hash, value_hash) = hashes.split_first_chunk()?;
        Some(Self {
            stored_at: Timestamp::from_micros(u64::from_be_bytes(*stored_at)),
            secret_hash: Digest::from_bytes(*secret_hash),
            value_hash: Digest::from_bytes(value_hash.try_into().ok()?),
        })
    }
}
