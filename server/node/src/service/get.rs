//! Getting a page of a key's values.

use keyquay_protocol::{DEFAULT_PAGE_ENTRIES, Digest, Key, Value};

use super::{Caller, Service};
use crate::model::{
    Cursor, Error, NO_SECRET, Order, PageRoom, PageShape, Position, Row, Selection, Timestamp,
};

/// Which page of a key to get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    /// The key.
    pub key: Key,
    /// Which end to start from.
    pub order: Order,
    /// Where the previous page ended.
    pub cursor: Option<Cursor>,
    /// The most entries wanted, 1 to 1000.
    pub limit: usize,
    /// What else ends the page.
    pub shape: PageShape,
}

impl Query {
    /// The first page, oldest first.
    pub fn new(key: Key) -> Self {
        Self {
            key,
            order: Order::Oldest,
            cursor: None,
            limit: DEFAULT_PAGE_ENTRIES,
            shape: PageShape::Modern,
        }
    }
}

/// Some of a key's values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// The values, in the order asked for.
    pub entries: Vec<Entry>,
    /// Where the next page starts, unless this is the last.
    pub cursor: Option<Cursor>,
    /// No majority could be reached.
    pub degraded: bool,
}

impl Page {
    /// A digest of which entries the page holds, whatever their order or TTL.
    pub fn version(&self) -> Digest {
        let mut ids: Vec<[[u8; 20]; 2]> = self.entries.iter().map(Entry::id).collect();
        ids.sort_unstable();
        Digest::of(ids.as_flattened().as_flattened())
    }
}

/// A live value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The value.
    pub value: Value,
    /// Its SHA-1.
    pub value_hash: Digest,
    /// The SHA-1 of the secret that removes it.
    pub secret_hash: Option<Digest>,
    /// The end of its life.
    pub expires_at: Timestamp,
}

impl Entry {
    /// The whole seconds left.
    pub fn ttl(&self, now: Timestamp) -> u32 {
        self.expires_at.since(now).as_secs().try_into().unwrap_or(u32::MAX)
    }

    fn id(&self) -> [[u8; 20]; 2] {
        [*self.value_hash.as_bytes(), *self.secret_hash.unwrap_or(NO_SECRET).as_bytes()]
    }

    pub(super) fn of(row: &Row, now: Timestamp) -> Option<Self> {
        let value = row.value()?.clone();
        let (value_hash, secret_hash) = match row.as_plain() {
            Some(plain) => (plain.value_hash, plain.secret_hash),
            None => (value.digest(), NO_SECRET),
        };
        let secret_hash = (secret_hash != NO_SECRET).then_some(secret_hash);
        Some(Self { value, value_hash, secret_hash, expires_at: row.expires_by(now) })
    }
}

impl Service {
    /// Gets a page of values.
    pub async fn get(&self, caller: &Caller, query: &Query) -> Result<Page, Error> {
        let Query { key, order, cursor, limit, shape } = *query;
        let mut page = Page { entries: Vec::new(), cursor, degraded: false };
        // A stale replica may fill its page with values that the others know to be removed.
        loop {
            let selection = Selection::Page { after: page.cursor, order, limit, shape };
            let read = self
                .coordinator
                .read(key, &selection, caller.consistency)
                .await?
                .unless_blocked()?;
            let (mut room, now) = (PageRoom::new(limit, shape), self.now());
            let fitting = read.rows.iter().take_while(|row| room.take(row.value_bytes()));
            page.entries.extend(fitting.filter_map(|row| Entry::of(row, now)));
            page.degraded |= read.degraded;

            let end = match page.entries.len() {
                taken if taken < read.rows.len() => Some(Position::of(&read.rows[taken - 1])),
                _ => read.complete_to,
            };
            page.cursor = end.and_then(Position::cursor);
            if !page.entries.is_empty() || page.cursor.is_none() {
                return Ok(page);
            }
        }
    }
}
