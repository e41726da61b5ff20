//! What the calls of 2005 mean, whether they came over XML-RPC or Sun RPC.
//!
//! They differ from the JSON API in having smaller values and pages, a remove that keeps its entry
//! out for a while, and writes that answer with a status even when they store nothing.

use std::time::Duration;

use keyquay_node::{
    CLASSIC_VALUE_BYTES, Caller, Consistency, Cursor, PageShape, Put, Query, Remove,
};
use keyquay_protocol::{Digest, ErrorCode, Invalid, Key, MAX_PAGE_ENTRIES, Secret, Ttl, Value};

use super::failure::Failure;
use super::session::Session;

/// The name of the one hash function.
pub(super) const HASH_TYPE: &str = "SHA";

/// One client answers "try again" by doing so at once, for ever.
const TRY_AGAIN_PAUSE: Duration = Duration::from_millis(500);

/// How often a put is sent when a concurrent remove keeps outranking it.
const PUT_ATTEMPTS: usize = 3;

/// The answer to a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Stored = 0,
    OverCapacity = 1,
    TryAgain = 2,
}

impl Status {
    /// The status that tells of a failed write; or, if none does, the failure itself.
    pub(super) async fn after(failure: Failure) -> Result<Self, Failure> {
        match failure.code() {
            ErrorCode::OverCapacity | ErrorCode::RateLimited => Ok(Self::OverCapacity),
            ErrorCode::Unavailable | ErrorCode::OutcomeUnknown | ErrorCode::Removed => {
                tokio::time::sleep(TRY_AGAIN_PAUSE).await;
                Ok(Self::TryAgain)
            }
            _ => Err(failure),
        }
    }
}

/// A value, with what `get_details` tells of it.
pub(super) struct Entry {
    pub(super) value: Value,
    pub(super) ttl: i32,
    /// All zeros after a plain put.
    pub(super) secret_hash: Digest,
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) entries: Vec<Entry>,
    /// Empty exactly when nothing remains.
    pub(super) placemark: Vec<u8>,
}

/// A node as one old client sees it.
pub(crate) struct Classic<'a> {
    pub(crate) session: &'a Session,
    pub(crate) caller: Caller,
}

impl<'a> Classic<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        Self { session, caller: session.caller(Consistency::Quorum) }
    }

    pub(super) async fn put(
        &self,
        key: Key,
        value: &[u8],
        secret_hash: Option<Digest>,
        ttl_secs: i64,
    ) -> Result<(), Failure> {
        let value = small_value(value)?;
        let Some(ttl) = ttl(ttl_secs) else { return Ok(()) };
        let put = || Put { key, value: value.clone(), ttl, secret_hash };
        outlast_removes(
            || self.session.node().put(&self.caller, put()),
            || self.session.note_write(),
        )
        .await
    }

    /// Puts `value`, then removes the key's other values that have this secret.
    pub(super) async fn update(
        &self,
        key: Key,
        value: &[u8],
        secret: &[u8],
        ttl_secs: i64,
    ) -> Result<(), Failure> {
        let (value, secret_hash) = (small_value(value)?, Some(self::secret(secret)?.digest()));
        let Some(ttl) = ttl(ttl_secs) else { return Ok(()) };
        let put = || Put { key, value: value.clone(), ttl, secret_hash };
        outlast_removes(
            || self.session.node().replace(&self.caller, put()),
            || self.session.note_write(),
        )
        .await
    }

    /// Removes an entry if it is there, and drops puts of it for `ttl_secs` either way.
    pub(super) async fn remove(
        &self,
        key: Key,
        value_hash: Digest,
        secret: &[u8],
        ttl_secs: i64,
    ) -> Result<(), Failure> {
        let secret_hash = self::secret(secret)?.digest();
        let remove = Remove { key, value_hash, secret_hash, block_for: ttl(ttl_secs) };
        self.session.node().remove(&self.caller, remove).await?;
        Ok(())
    }

    /// A negative `maxvals` sets no limit.
    pub(super) async fn get(
        &self,
        key: Key,
        maxvals: i64,
        placemark: &[u8],
    ) -> Result<Page, Failure> {
        let cursor = cursor(placemark)?;
        let limit = usize::try_from(maxvals).unwrap_or(usize::MAX).min(MAX_PAGE_ENTRIES);
        if limit == 0 {
            return Ok(Page::default());
        }
        let query = Query { cursor, limit, shape: PageShape::Classic, ..Query::new(key) };
        let page = self.session.node().get(&self.caller, &query).await?;
        let now = self.session.node().now();
        let entries = page.entries.into_iter().map(|entry| Entry {
            ttl: entry.ttl(now).try_into().unwrap_or(i32::MAX),
            secret_hash: entry.secret_hash.unwrap_or(Digest::from_bytes([0; 20])),
            value: entry.value,
        });
        let placemark = page.cursor.map_or_else(Vec::new, |cursor| cursor.to_bytes().into());
        Ok(Page { entries: entries.collect(), placemark })
    }
}

/// Old clients have no way to hear that a remove outranked their put. If it was an `rm` whose TTL
/// still runs, the put is dropped in silence; if it merely won a race, a later put wins.
async fn outlast_removes<T, F>(put: impl Fn() -> F, note_write: impl Fn()) -> Result<(), Failure>
where
    F: Future<Output = Result<T, keyquay_node::Error>>,
{
    let mut attempts = 1..PUT_ATTEMPTS;
    loop {
        match put().await {
            Ok(_) | Err(keyquay_node::Error::Removed { blocked: true }) => return Ok(()),
            Err(keyquay_node::Error::Removed { .. }) if attempts.next().is_some() => note_write(),
            Err(error) => return Err(error.into()),
        }
    }
}

/// Reads 1 to 20 bytes as a number, so that a short key is padded on the left.
pub(crate) fn key(field: &'static str, bytes: &[u8]) -> Result<Key, Invalid> {
    let mut key = [0; 20];
    if !(1..=key.len()).contains(&bytes.len()) {
        return Err(Invalid::Malformed { field, expected: "1 to 20 bytes" });
    }
    key[20 - bytes.len()..].copy_from_slice(bytes);
    Ok(Key::from_bytes(key))
}

pub(crate) fn digest(field: &'static str, bytes: &[u8]) -> Result<Digest, Invalid> {
    let malformed = Invalid::Malformed { field, expected: "a SHA-1 of exactly 20 bytes" };
    bytes.try_into().map(Digest::from_bytes).map_err(|_| malformed)
}

/// `None` for zero or less, which is no error and stores nothing.
pub(crate) fn ttl(seconds: i64) -> Option<Ttl> {
    Ttl::from_secs(seconds.try_into().ok()?).ok()
}

/// The longest secret that the 2005 protocols take.
pub(super) const MAX_SECRET_BYTES: usize = 40;

pub(super) fn secret(bytes: &[u8]) -> Result<Secret, Invalid> {
    if bytes.len() > MAX_SECRET_BYTES {
        return Err(Invalid::TooLarge {
            field: "secret",
            bytes: bytes.len(),
            limit: MAX_SECRET_BYTES,
        });
    }
    Secret::new(bytes)
}

fn small_value(bytes: &[u8]) -> Result<Value, Invalid> {
    if bytes.len() > CLASSIC_VALUE_BYTES {
        let (bytes, limit) = (bytes.len(), CLASSIC_VALUE_BYTES);
        return Err(Invalid::TooLarge { field: "value", bytes, limit });
    }
    Value::new(bytes)
}

fn cursor(placemark: &[u8]) -> Result<Option<Cursor>, Invalid> {
    if placemark.is_empty() {
        return Ok(None);
    }
    let expected = "empty, or what the previous get returned";
    Cursor::from_bytes(placemark)
        .map(Some)
        .ok_or(Invalid::Malformed { field: "placemark", expected })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use keyquay_node::Error;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_ring_that_cannot_answer_says_try_again_and_not_at_once() {
        let status = |code| Status::after(Failure::new(code, ""));
        let started = Instant::now();
        assert_eq!(status(ErrorCode::OverCapacity).await.unwrap(), Status::OverCapacity);
        assert_eq!(status(ErrorCode::RateLimited).await.unwrap(), Status::OverCapacity);
        assert_eq!(status(ErrorCode::Blocked).await.unwrap_err().code(), ErrorCode::Blocked);
        assert_eq!(started.elapsed(), Duration::ZERO);
        assert_eq!(status(ErrorCode::Unavailable).await.unwrap(), Status::TryAgain);
        assert_eq!(started.elapsed(), TRY_AGAIN_PAUSE);
    }

    #[tokio::test]
    async fn a_put_that_lost_a_race_is_sent_again_but_not_for_ever() {
        for (losses, stored) in [(PUT_ATTEMPTS - 1, true), (PUT_ATTEMPTS, false)] {
            let sent = Cell::new(0);
            let put = || {
                let lost = sent.replace(sent.get() + 1) < losses;
                ready(if lost { Err(Error::Removed { blocked: false }) } else { Ok(()) })
            };
            assert_eq!(outlast_removes(put, || ()).await.is_ok(), stored);
            assert_eq!(sent.get(), PUT_ATTEMPTS);
        }
    }
}
