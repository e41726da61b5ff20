//! The state of a plain entry: the puts that no remove has overtaken.

use std::cmp::{Reverse, max};
use std::time::Duration;

use keyquay_protocol::{Digest, Value};
use serde::{Deserialize, Serialize};

use super::{EntryId, FAR_AHEAD, Timestamp};

/// The secret hash of a value that nobody can remove.
pub(crate) const NO_SECRET: Digest = Digest::from_bytes([0; 20]);

/// A row may hold this many lives and still fit its 7 KiB. Only puts that are in flight together can
/// make more, and then those dropped matter only to a remove that was in flight with them.
const MAX_LIVES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Plain {
    pub secret_hash: Digest,
    pub value_hash: Digest,
    /// Puts stamped up to here are removed. On a tie the remove wins.
    pub(super) removed_at: Timestamp,
    /// Puts stamped up to here are turned away: the TTL of a 2005 `rm`.
    pub(super) blocked_until: Timestamp,
    /// The surviving puts that no other beats in both stamp and expiry, the latest stamp first.
    /// Nearly always one; the others matter if a late remove falls between their stamps.
    pub(super) lives: Vec<Life>,
    /// The bytes of the latest put, present while `lives` is not empty.
    pub(super) value: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Life {
    pub stored_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Life {
    /// How far a stamp may be ahead of the clock, and still say when its put was made.
    const STAMP_ERROR: Duration = Duration::from_secs(1);

    /// The life of a put made at `now`, and stamped `stored_at`.
    ///
    /// If that clock proves to have been fast, the life's length is all that is left to go by. But a
    /// stamp may have been pushed ahead to outrank another, and then the length means nothing. So a
    /// true length is made a whole number of milliseconds, and any other is not.
    pub(crate) fn new(now: Timestamp, stored_at: Timestamp, ttl: Duration) -> Self {
        let expires_at = now + ttl;
        let odd_micros = u64::from(expires_at.since(stored_at).subsec_micros() % 1000);
        let added_micros = match (stored_at.since(now) <= Self::STAMP_ERROR, odd_micros) {
            (true, _) => (1000 - odd_micros) % 1000,
            (false, 0) => 1,
            (false, _) => 0,
        };
        Self { stored_at, expires_at: expires_at + Duration::from_micros(added_micros) }
    }

    /// The TTL that it was put with, less at most [`Self::STAMP_ERROR`], if that can be told.
    fn length(self) -> Option<Duration> {
        let length = self.expires_at.since(self.stored_at);
        (self.expires_at >= self.stored_at && length.subsec_micros().is_multiple_of(1000))
            .then_some(length)
    }
}

impl Plain {
    pub(crate) fn put(hashes: (Digest, Digest), value: Value, life: Life) -> Self {
        let never_removed = Self::remove(hashes, Timestamp::ZERO, Timestamp::ZERO);
        Self { lives: vec![life], value: Some(value), ..never_removed }
    }

    /// The same put, with the entry's earlier lives ended by a remove just below its stamp.
    pub(crate) fn replacing(self) -> Self {
        Self { removed_at: self.stamp().previous(), ..self }
    }

    /// Whether the latest put was [`Self::replacing`].
    pub(crate) fn is_replacing(&self) -> bool {
        self.removed_at.next() == self.stamp()
    }

    pub(crate) fn remove(
        (secret_hash, value_hash): (Digest, Digest),
        removed_at: Timestamp,
        blocked_until: Timestamp,
    ) -> Self {
        Self { secret_hash, value_hash, removed_at, blocked_until, lives: Vec::new(), value: None }
    }

    pub(crate) fn id(&self) -> EntryId {
        EntryId::Plain { secret_hash: self.secret_hash, value_hash: self.value_hash }
    }

    /// A block that a fast clock set ends far ahead, near the stamp of its remove. It is void, or it
    /// would last for as long as that clock was wrong.
    pub(super) fn turns_away_puts(&self, now: Timestamp) -> bool {
        let is_void = self.removed_at > now + FAR_AHEAD
            && self.blocked_until.since(now) > self.removed_at.since(self.blocked_until);
        self.blocked_until > now && !is_void
    }

    pub(super) fn was_removed(&self) -> bool {
        self.removed_at > Timestamp::ZERO
    }

    pub(super) fn expires_at(&self) -> Timestamp {
        self.lives.last().map_or(Timestamp::ZERO, |life| life.expires_at)
    }

    pub(super) fn expires_by(&self, now: Timestamp) -> Timestamp {
        let ends = self.lives.iter().map(|life| match life.length() {
            Some(length) if life.stored_at > now + FAR_AHEAD => now + length,
            _ => life.expires_at,
        });
        ends.max().unwrap_or_default()
    }

    /// The latest stamp up to which every life is over once it has been `held` for so long.
    pub(super) fn latest_over_after(&self, held: Duration) -> Option<Timestamp> {
        let is_over = |life: &&Life| life.length().is_some_and(|it| it + Life::STAMP_ERROR <= held);
        self.lives.iter().rev().take_while(is_over).last().map(|life| life.stored_at)
    }

    pub(super) fn stamp(&self) -> Timestamp {
        self.lives.first().map_or(self.removed_at, |life| life.stored_at)
    }

    /// The latest moment that this state says anything about.
    pub(super) fn horizon(&self) -> Timestamp {
        self.expires_at().max(self.removed_at).max(self.blocked_until)
    }

    pub(super) fn merge(self, other: Self) -> Self {
        let removed_at = max(self.removed_at, other.removed_at);
        let blocked_until = max(self.blocked_until, other.blocked_until);
        // The bytes differ only if SHA-1 collides, and even then replicas must agree.
        let latest = |lives: &[Life]| lives.first().map(|life| life.stored_at);
        let (_, value) =
            max((latest(&self.lives), self.value), (latest(&other.lives), other.value));

        let mut lives = self.lives;
        lives.extend(other.lives);
        lives.retain(|life| life.stored_at > max(removed_at, blocked_until));
        lives.sort_unstable_by_key(|life| Reverse(*life));
        lives.dedup_by(|earlier, later| earlier.expires_at <= later.expires_at);
        if lives.len() > MAX_LIVES {
            // The latest stamp and the latest expiry stay, so no reader sees a difference.
            lives.drain(MAX_LIVES - 1..lives.len() - 1);
        }

        let value = value.filter(|_| !lives.is_empty());
        Self { removed_at, blocked_until, lives, value, ..self }
    }

    /// Passes only a state that puts and removes could have made.
    pub(super) fn checked(self) -> Result<Self, &'static str> {
        if self.value.as_ref().is_some_and(|value| value.digest() != self.value_hash) {
            return Err("the value that its value_hash names");
        }
        let settled = self.value.is_some() != self.lives.is_empty()
            && self.clone().merge(self.clone()) == self;
        if settled { Ok(self) } else { Err("a value with its lives, latest first, or neither") }
    }
}
