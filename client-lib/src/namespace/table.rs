//! The client's puts and gets, in the form that ReDiR asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keyquay_protocol::{Digest, ErrorCode, Key, MAX_PAGE_ENTRIES, Problem, Secret, Ttl, Value};
use keyquay_redir::{self as redir, Table};

use crate::{Client, Cursor, Error, Query};

/// Keyquay as ReDiR's table.
pub(super) struct Remote<'a> {
    client: &'a Client,
    /// A read has lacked a majority, which only a client with a weaker consistency allows.
    degraded: AtomicBool,
}

impl<'a> Remote<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, degraded: AtomicBool::new(false) }
    }

    /// "No members" has no place to say that it is only a guess, so then it is an error.
    pub(super) fn confirm_empty(&self) -> Result<(), Error> {
        if !self.degraded.load(Ordering::Relaxed) {
            return Ok(());
        }
        let detail = "no member was found, but no majority of the nodes could be asked";
        Err(refusal(ErrorCode::Unavailable, detail.into(), None))
    }
}

impl Table for Remote<'_> {
    type Error = Error;
    type Cursor = Cursor;

    const OPERATIONS_AT_ONCE: usize = 16;

    async fn get(&self, key: Key, cursor: Option<Cursor>) -> Result<redir::Page<Cursor>, Error> {
        let query = Query::new(key).limit(MAX_PAGE_ENTRIES);
        let page = self.client.get(cursor.into_iter().fold(query, Query::starting_at)).await?;
        self.degraded.fetch_or(page.degraded, Ordering::Relaxed);
        let entries = page.entries.into_iter();
        let entries =
            entries.map(|entry| redir::Entry::new(entry.value, entry.secret_hash, entry.ttl));
        Ok(redir::Page::new(entries.collect(), page.cursor, page.degraded))
    }

    async fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Option<Ttl>, Error> {
        match self.client.put_entry(key, &value, secret_hash, ttl).await {
            // A grant of no time at all is not worth failing the join over: it is renewed at once.
            Ok(stored) => Ok(Some(stored.ttl.max(Duration::from_secs(1)).try_into()?)),
            Err(error) if error.code() == Some(ErrorCode::Removed) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn remove(&self, key: Key, value: Value, secret: &Secret) -> Result<(), Error> {
        self.client.remove(key, value, secret).await.map(drop)
    }
}

pub(super) fn flatten(error: redir::Error<Error>) -> Error {
    let detail = error.to_string();
    match error {
        redir::Error::Table(error) => error,
        redir::Error::Removed => refusal(ErrorCode::Removed, detail, None),
        redir::Error::Unfinished(cause) => {
            refusal(ErrorCode::OutcomeUnknown, detail, flatten(*cause).retry_after())
        }
        _ => Error::Flooded,
    }
}

fn refusal(code: ErrorCode, detail: String, retry_after: Option<Duration>) -> Error {
    Error::Refused { problem: Problem::new(code, detail), retry_after }
}
