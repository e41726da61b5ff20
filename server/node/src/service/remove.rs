//! Removing a plain value.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, OptionFuture, maybe_done, select};
use keyquay_protocol::{Digest, Key, Ttl};

use super::{Caller, Service};
use crate::coordinator::Read;
use crate::model::{EntryId, Error, Plain, Row, RowId, Selection, Timestamp};
use crate::wire::Retention;

/// A value to remove. The gateway has hashed the secret that the caller showed.
#[derive(Debug, Clone)]
pub struct Remove {
    /// Where the value is.
    pub key: Key,
    /// The value's SHA-1.
    pub value_hash: Digest,
    /// The secret's SHA-1.
    pub secret_hash: Digest,
    /// How long to turn away puts of the same entry, as the 2005 `rm` does.
    pub block_for: Option<Ttl>,
}

/// The outcome of a remove.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Removed {
    /// Whether the value was there.
    pub removed: bool,
    /// No majority could be reached.
    pub degraded: bool,
}

impl Service {
    /// Removes a value, with a stamp later than that of every put of it that a majority knows.
    /// It is admitted first and written once, so a refusal changes nothing.
    pub async fn remove(&self, caller: &Caller, remove: Remove) -> Result<Removed, Error> {
        let Remove { key, value_hash, secret_hash, block_for } = remove;
        let id = RowId { key, entry: EntryId::Plain { secret_hash, value_hash } };
        // The root is asked for a stamp during the read, which saves a round trip if it will do.
        // It seldom does for an `rm`, whose block must be paid for if it outlasts the value.
        let selection = Selection::row(id.entry);
        let read = pin!(self.coordinator.read_to_remove(key, &selection, caller.consistency));
        let ask_early = || self.admit(caller, id, 0, Retention::Unchanged, Timestamp::ZERO);
        let mut early = pin!(maybe_done(OptionFuture::from(block_for.is_none().then(ask_early))));
        let Read { mut rows, degraded, .. } = match select(read, &mut early).await {
            Either::Left((read, _)) => read?,
            Either::Right(((), read)) => read.await?,
        };
        let seen = rows.pop();
        let is_live_at = |time: Timestamp| seen.as_ref().is_some_and(|row| row.is_live(time));
        let now = self.now();
        let removed = is_live_at(now);
        let (above, kept_until) =
            seen.as_ref().map(|row| (row.stamp, row.keep_until)).unwrap_or_default();
        let block_for = block_for.map(|ttl| ttl.min(self.max_ttl).as_duration());

        // Time that the row gains is paid for like a put. Without a majority we cannot know how
        // long the value was to live, so its tombstone stays for the longest TTL.
        let keep_for = if degraded { Some(self.max_ttl.as_duration()) } else { block_for };
        let mut keep_for = keep_for.filter(|ttl| !removed || now + *ttl > kept_until);
        if !is_live_at(self.clock.horizon()) && keep_for.is_none() {
            // A read shows only what a majority has flushed, so what is dead stays dead.
            return Ok(Removed { removed, degraded });
        }
        let admit = |keep_for: Option<Duration>| {
            self.admit(caller, id, 0, keep_for.map_or(Retention::Unchanged, Retention::For), above)
        };
        let grant = if keep_for.is_none() {
            early.as_mut().await;
            match early.take_output().flatten().transpose()? {
                Some(grant) if grant.stamp > above => grant,
                _ => admit(None).await?,
            }
        } else {
            match admit(keep_for).await {
                Err(Error::OverCapacity { .. }) if removed && block_for.is_none() => {
                    keep_for = None;
                    admit(None).await?
                }
                grant => grant?,
            }
        };

        let paid_until = keep_for.map_or(kept_until, |ttl| kept_until.max(grant.now + ttl));
        // A block runs by the clock that judged it to be paid for.
        let from = if keep_for.is_some() { grant.now } else { now };
        let blocked_until = block_for.map_or(Timestamp::ZERO, |ttl| from + ttl);
        // A root that misses this remove may give the same stamp to a later put, which must win.
        let removed_at = grant.stamp.previous();
        let tombstone = Plain::remove((secret_hash, value_hash), removed_at, blocked_until);
        let mut row = Row::plain(key, tombstone).over(seen);
        row.keep_until = row.keep_until.max(paid_until);
        let written = self.coordinator.write(key, vec![row], caller.consistency).await?;
        Ok(Removed { removed, degraded: degraded || written.degraded })
    }
}
