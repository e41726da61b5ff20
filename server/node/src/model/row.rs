//! Rows: what a replica holds of one entry, and the rule by which two accounts of it merge.
//!
//! The merge is commutative, associative and idempotent, so replicas agree whatever order writes
//! reach them in, and however often. The encoding of these types is the storage format: their
//! fields and variants keep their order. A kind of row never gains a field; a release adds a kind.

use std::cmp::{max, max_by};
use std::ops::Bound::{self, Excluded, Included};
use std::time::Duration;

use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{ContentHash, Digest, Key, PublicKey, SignedRecord, Value};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Ban, CLAIM_GRACE, Content, MAX_SKEW, Plain, Prefix, Register, Subject, Timestamp};

/// What a row is charged besides its value, so that empty values and tombstones are not free.
pub const ROW_OVERHEAD_BYTES: u64 = 128;

pub(crate) const LARGEST_ROW_BYTES: u64 = Value::MAX_BYTES as u64 + ROW_OVERHEAD_BYTES;

/// Tells apart the rows under one key. Plain entries with one secret sort together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum EntryId {
    #[n(0)]
    Block,
    #[n(1)]
    Plain {
        #[n(0)]
        secret_hash: Digest,
        #[n(1)]
        value_hash: Digest,
    },
    #[n(2)]
    Immutable(#[n(0)] ContentHash),
    #[n(3)]
    Signed(#[n(0)] PublicKey),
    #[n(4)]
    Claim,
    /// The entry of this writer.
    #[n(5)]
    Group(#[n(0)] PublicKey),
    #[n(6)]
    Pkarr(#[n(0)] PublicKey),
    #[n(7)]
    Ban(#[n(0)] Prefix),
}

impl EntryId {
    /// The operator's rows need no room, are charged to nobody, and are written under a block.
    pub(crate) fn is_operators(self) -> bool {
        matches!(self, Self::Block | Self::Ban(_))
    }

    pub(crate) fn writer(self) -> Option<PublicKey> {
        if let Self::Group(writer) = self { Some(writer) } else { None }
    }

    /// The ids of a group's entries that come after those of `writer`, or all.
    pub(crate) fn in_group_after(writer: Option<PublicKey>) -> (Bound<Self>, Self) {
        let with = |byte| Self::Group(PublicKey::from_bytes([byte; 32]));
        (writer.map_or(Included(with(0)), |writer| Excluded(Self::Group(writer))), with(255))
    }

    /// The ids of the plain entries with one secret that come after `id`, or all.
    pub(crate) fn with_secret_after(secret_hash: Digest, id: Option<Self>) -> (Bound<Self>, Self) {
        let with = |byte| Self::Plain { secret_hash, value_hash: Digest::from_bytes([byte; 20]) };
        (id.map_or(Included(with(0)), Excluded), with(255))
    }
}

/// Names a row on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct RowId {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub entry: EntryId,
}

impl RowId {
    /// The row that says whether `key` is blocked, which sorts before the key's other rows.
    pub(crate) fn first_of(key: Key) -> Self {
        Self { key, entry: EntryId::Block }
    }

    pub(crate) fn immutable(hash: ContentHash) -> Self {
        Self { key: Key::of_immutable(hash), entry: EntryId::Immutable(hash) }
    }

    pub(crate) fn signed(public_key: PublicKey, key: Key) -> Self {
        Self { key: Key::of_signed(public_key, key), entry: EntryId::Signed(public_key) }
    }

    pub(crate) fn pkarr(public_key: PublicKey) -> Self {
        Self { key: Packet::key_of(public_key), entry: EntryId::Pkarr(public_key) }
    }
}

/// Everything known of one entry, live or not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub body: Body,
    pub key: Key,
    /// The latest stamp of any write to it.
    pub stamp: Timestamp,
    /// The latest expiry or block it has had. It stays until then even if removed or replaced, so
    /// that a replica that slept through the change cannot bring the old value back.
    pub keep_until: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Body {
    Plain(Plain),
    /// Lives until the row's `keep_until`, since nothing removes it.
    Immutable(Value),
    /// A signed record that had no vote. It merges into the register with its id.
    Signed(Box<SignedRecord>),
    Block(Block),
    Register(Box<Register>),
    /// Lives until the row's `keep_until`, so that no older packet can outlast it.
    Pkarr(Packet),
    Ban(Ban),
}

/// An operator's latest word on a key. The greater wins.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
pub(crate) struct Block {
    #[n(0)]
    pub stamp: Timestamp,
    #[n(1)]
    pub blocked: bool,
}

impl Row {
    pub(crate) fn plain(key: Key, plain: Plain) -> Self {
        let (stamp, keep_until) = (plain.stamp(), plain.horizon());
        Self { body: Body::Plain(plain), key, stamp, keep_until }
    }

    pub(crate) fn immutable(value: Value, stamp: Timestamp, expires_at: Timestamp) -> Self {
        let key = Key::of_immutable(ContentHash::of(&value));
        Self { body: Body::Immutable(value), key, stamp, keep_until: expires_at }
    }

    pub(crate) fn signed(record: SignedRecord, stamp: Timestamp) -> Self {
        let key = Key::of_signed(record.public_key, record.key);
        let keep_until = Timestamp::from_secs(record.expires_at);
        Self { body: Body::Signed(Box::new(record)), key, stamp, keep_until }
    }

    pub(crate) fn pkarr(packet: Packet, stamp: Timestamp, expires_at: Timestamp) -> Self {
        let key = Packet::key_of(packet.public_key());
        Self { body: Body::Pkarr(packet), key, stamp, keep_until: expires_at }
    }

    pub(crate) fn block(key: Key, block: Block) -> Self {
        Self { body: Body::Block(block), key, stamp: block.stamp, keep_until: Timestamp::NEVER }
    }

    pub(crate) fn id(&self) -> RowId {
        let entry = match &self.body {
            Body::Plain(plain) => plain.id(),
            Body::Immutable(value) => EntryId::Immutable(ContentHash::of(value)),
            Body::Signed(record) => EntryId::Signed(record.public_key),
            Body::Block(_) => EntryId::Block,
            Body::Pkarr(packet) => EntryId::Pkarr(packet.public_key()),
            Body::Ban(ban) => EntryId::Ban(ban.network),
            Body::Register(register) => return register.subject.at(self.key),
        };
        RowId { key: self.key, entry }
    }

    /// The value it holds, which may have expired.
    pub(crate) fn value(&self) -> Option<&Value> {
        match &self.body {
            Body::Plain(plain) => plain.value.as_ref(),
            Body::Immutable(value) => Some(value),
            Body::Signed(record) => record.value.as_ref(),
            Body::Block(_) | Body::Ban(_) => None,
            Body::Pkarr(packet) => Some(packet.payload()),
            Body::Register(register) => register.content()?.value(),
        }
    }

    /// When its value ends; the beginning of time if it has none.
    pub(crate) fn expires_at(&self) -> Timestamp {
        match &self.body {
            Body::Plain(plain) => plain.expires_at(),
            Body::Immutable(_) | Body::Pkarr(_) => self.keep_until,
            Body::Signed(record) if record.value.is_some() => {
                Timestamp::from_secs(record.expires_at)
            }
            Body::Signed(_) | Body::Block(_) | Body::Ban(_) => Timestamp::ZERO,
            Body::Register(register) => {
                register.content().map(Content::shown_until).unwrap_or_default()
            }
        }
    }

    /// When its value ends at the latest: sooner than it says, if it was put by a fast clock.
    pub(crate) fn expires_by(&self, now: Timestamp) -> Timestamp {
        self.as_plain().map_or(self.expires_at(), |plain| plain.expires_by(now))
    }

    pub(crate) fn as_plain(&self) -> Option<&Plain> {
        if let Body::Plain(plain) = &self.body { Some(plain) } else { None }
    }

    pub(crate) fn as_packet(&self) -> Option<&Packet> {
        if let Body::Pkarr(packet) = &self.body { Some(packet) } else { None }
    }

    /// Whether it has a life from a plain put that is stamped before `stamp`.
    pub(crate) fn was_put_before(&self, stamp: Timestamp) -> bool {
        self.as_plain().and_then(|it| it.lives.last()).is_some_and(|life| life.stored_at < stamp)
    }

    /// This plain row without the puts stamped up to `stamp`.
    pub(crate) fn removed_up_to(&self, stamp: Timestamp) -> Option<Self> {
        let Plain { secret_hash, value_hash, .. } = *self.as_plain()?;
        let remove = Plain::remove((secret_hash, value_hash), stamp, Timestamp::ZERO);
        Some(Self::plain(self.key, remove).merge(self.clone()))
    }

    /// This row without the puts that must be over once it has been `held` for so long, if any are.
    pub(crate) fn after_being_held(&self, held: Duration) -> Option<Self> {
        self.removed_up_to(self.as_plain()?.latest_over_after(held)?)
    }

    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        self.expires_at() > now
    }

    /// Whether a 2005 `rm` still turns away puts of this entry.
    pub(crate) fn turns_away_puts(&self, now: Timestamp) -> bool {
        self.as_plain().is_some_and(|plain| plain.turns_away_puts(now))
    }

    /// What the stamp of a new write must be above: the row's own, and a block that no longer holds.
    pub(crate) fn stamp_to_beat(&self, now: Timestamp) -> Timestamp {
        let lapsed = self.as_plain().filter(|plain| !plain.turns_away_puts(now));
        lapsed.map_or(self.stamp, |plain| self.stamp.max(plain.blocked_until))
    }

    /// When a replica may drop it. A row that suppresses others waits for the slowest clock in the
    /// ring, by which what it suppresses may still be live.
    pub(crate) fn forget_at(&self) -> Timestamp {
        match &self.body {
            Body::Plain(plain) if !plain.was_removed() => self.keep_until,
            Body::Immutable(_) | Body::Block(_) => self.keep_until,
            Body::Register(register) if register.subject == Subject::Claim => {
                self.keep_until + CLAIM_GRACE + 2 * MAX_SKEW
            }
            Body::Plain(_)
            | Body::Signed(_)
            | Body::Register(_)
            | Body::Pkarr(_)
            | Body::Ban(_) => self.keep_until + 2 * MAX_SKEW,
        }
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value().map_or(0, |value| value.len())
    }

    /// Combines two accounts of the same entry.
    pub(crate) fn merge(self, other: Self) -> Self {
        debug_assert_eq!(self.id(), other.id());
        let body = match (self.body, other.body) {
            (Body::Plain(ours), Body::Plain(theirs)) => Body::Plain(ours.merge(theirs)),
            (Body::Signed(ours), Body::Signed(theirs)) => {
                Body::Signed(if rank(&theirs) > rank(&ours) { theirs } else { ours })
            }
            (Body::Block(ours), Body::Block(theirs)) => Body::Block(max(ours, theirs)),
            (Body::Ban(ours), Body::Ban(theirs)) => Body::Ban(max(ours, theirs)),
            (Body::Register(ours), Body::Register(theirs)) => {
                Body::Register(Box::new(ours.merge(*theirs)))
            }
            (Body::Register(register), Body::Signed(record))
            | (Body::Signed(record), Body::Register(register)) => {
                Body::Register(Box::new(register.merge(Register::from(*record))))
            }
            // One message can have two signatures.
            (Body::Pkarr(ours), Body::Pkarr(theirs)) => {
                Body::Pkarr(max_by(ours, theirs, |a, b| {
                    (a.rank(), a.payload()).cmp(&(b.rank(), b.payload()))
                }))
            }
            (same, _) => same,
        };
        Self {
            body,
            key: self.key,
            stamp: max(self.stamp, other.stamp),
            keep_until: max(self.keep_until, other.keep_until),
        }
    }

    /// Merges with an earlier account, if there is one.
    pub(crate) fn over(self, earlier: Option<Self>) -> Self {
        earlier.into_iter().fold(self, Self::merge)
    }

    /// Checks a row that comes from outside the ring, and says what is wrong with it.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let rebuilt = match self.body.clone() {
            Body::Plain(plain) => Self::plain(self.key, plain.checked()?),
            Body::Immutable(value) => Self::immutable(value, self.stamp, self.keep_until),
            Body::Signed(record) if record.is_authentic() => Self::signed(*record, self.stamp),
            Body::Signed(_) => return Err("signed as its record says"),
            Body::Block(block) => Self::block(self.key, block),
            Body::Pkarr(packet) => Self::pkarr(packet, self.stamp, self.keep_until),
            Body::Ban(ban) if ban.network.is_well_formed() => Self::ban(ban),
            Body::Ban(_) => return Err("a network with no more bits than its address has"),
            Body::Register(_) => match self.as_group_record() {
                Some(record) if record.is_authentic() && record.check_limits().is_ok() => {
                    Self::in_group(record.clone(), self.stamp)
                }
                _ => return Err("signed and granted as its record says"),
            },
        };
        let fits = rebuilt.key == self.key
            && rebuilt.keep_until <= self.keep_until
            && (rebuilt.stamp == self.stamp || self.value().is_none());
        if fits { Ok(()) } else { Err("filed under the key and times that its body implies") }
    }
}

/// The higher `seq` wins; at equal `seq` a remove, and then any order that all replicas share.
fn rank(record: &SignedRecord) -> impl Ord {
    let SignedRecord { seq, expires_at, value, signature, key, .. } = record;
    (seq, value.is_none(), expires_at, value, signature, key)
}
