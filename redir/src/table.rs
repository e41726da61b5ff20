//! All that ReDiR asks of the hash table beneath it, and the ways an operation can fail.

use std::time::Duration;

use keyquay_protocol::{Digest, Key, Secret, Ttl, Value};

/// A hash table in which a key holds a set of values, each for a limited time.
///
/// An entry is identified by its value and its secret hash. Putting it again must keep the later
/// of the two expiries.
pub trait Table: Sync {
    /// Why the table could not do as asked.
    type Error: Send;
    /// Where the next page of a get starts.
    type Cursor: Send;

    /// How many ids of one address may join or leave at the same time. At least 1.
    const OPERATIONS_AT_ONCE: usize = 1;

    /// Tells a table that accounts for memory that no page which it has given is held any longer.
    fn forget_pages(&self) {}

    /// Reads a page of the entries under `key`: the first, or the one at `cursor`.
    fn get(
        &self,
        key: Key,
        cursor: Option<Self::Cursor>,
    ) -> impl Future<Output = Result<Page<Self::Cursor>, Self::Error>> + Send;

    /// Adds an entry. Gives the TTL granted, or `None` if a remove of it outranks this put.
    fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> impl Future<Output = Result<Option<Ttl>, Self::Error>> + Send;

    /// Removes the entry that was put with the hash of `secret`, if there is one.
    fn remove(
        &self,
        key: Key,
        value: Value,
        secret: &Secret,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// Some of the entries under a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page<Cursor> {
    /// The entries, in any order.
    pub entries: Vec<Entry>,
    /// Where the next page starts, or `None` at the end.
    pub cursor: Option<Cursor>,
    /// The table cannot vouch that the page is complete.
    pub degraded: bool,
}

impl<Cursor> Page<Cursor> {
    /// Gathers a page's parts.
    pub fn new(entries: Vec<Entry>, cursor: Option<Cursor>, degraded: bool) -> Self {
        Self { entries, cursor, degraded }
    }
}

/// One of the values under a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// What was put.
    pub value: Value,
    /// The hash of the secret that removes it.
    pub secret_hash: Option<Digest>,
    /// The time it has left, rounded down if at all.
    pub ttl: Duration,
}

impl Entry {
    /// Gathers an entry's parts.
    pub fn new(value: Value, secret_hash: Option<Digest>, ttl: Duration) -> Self {
        Self { value, secret_hash, ttl }
    }
}

/// Why an operation on a tree failed. Every operation is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// The table failed.
    #[error(transparent)]
    Table(E),
    /// The tree holds more than one operation may read, so any answer might be wrong.
    #[error("strangers have filled this namespace with too much junk to read through")]
    Flooded,
    /// A remove of the joining member outranks its put.
    #[error("a remove of this member outranks its join")]
    Removed,
    /// A join or a leave failed in this way after some of its writes, so the member may or may not
    /// be found. After any other error, nothing was written before the request that failed.
    #[error("it was only partly done: {}", .0.as_ref())]
    Unfinished(Box<Error<E>>),
}
