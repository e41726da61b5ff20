//! The state of a plain entry: the puts that no remove has overtaken.

use std::cmp::{Reverse, max};

use keyquay_protocol::{Digest, Value};
use serde::{Deserialize, Serialize};

use super::EntryId;
use crate::Timestamp;

/// The secret hash of a value that nobody can remove.
pub(crate) const NO_SECRET: Digest = Digest::from_bytes([0; 20]);

/// A row may hold this many lives and still fit its 7 KiB. Only puts that are in flight together can
/// make more, and then those dropped matter only to a remove that was in flight with them.
const MAX_LIVES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plain {
    pub secret_hash: Digest,
    pub value_hash: Digest,
    /// Puts stamped up to here are removed. On a tie the remove wins.
    removed_at: Timestamp,
    /// Puts stamped up to here are turned away: the TTL of a 2005 `rm`.
    blocked_until: Timestamp,
    /// The surviving puts that no other beats in both stamp and expiry, the latest stamp first.
    /// Nearly always one; the others matter if a late remove falls between their stamps.
    lives: Vec<Life>,
    /// The bytes of the latest put, present while `lives` is not empty.
    value: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Life {
    stored_at: Timestamp,
    expires_at: Timestamp,
}

impl Plain {
    pub(crate) fn put(
        (secret_hash, value_hash): (Digest, Digest),
        value: Value,
        stored_at: Timestamp,
        expires_at: Timestamp,
    ) -> Self {
        let never_removed =
            Self::remove((secret_hash, value_hash), Timestamp::ZERO, Timestamp::ZERO);
        Self { lives: vec![Life { stored_at, expires_at }], value: Some(value), ..never_removed }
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

    pub(super) fn value(&self) -> Option<&Value> {
        self.value.as_ref()
    }

    pub(super) fn blocked_until(&self) -> Timestamp {
        self.blocked_until
    }

    pub(super) fn was_removed(&self) -> bool {
        self.removed_at > Timestamp::ZERO
    }

    pub(super) fn expires_at(&self) -> Timestamp {
        self.lives.last().map_or(Timestamp::ZERO, |life| life.expires_at)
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
