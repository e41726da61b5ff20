//! A register: one value on which a key's replicas agree, as in CASPaxos.
//!
//! A replica holds the highest ballot that it has promised, and the content that was accepted with
//! the highest ballot. Both merge by taking the larger, so a register is copied like any other row.
//! The steps that change one are in `coordinator/register.rs`.

use std::cmp::{Ordering, max_by};
use std::time::Duration;

use keyquay_protocol::{Digest, GroupRecord, Key, PublicKey, SignedRecord, Value};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Body, EntryId, MAX_SKEW, Row, RowId, Timestamp};

/// How long a claim stays held after its expiry: as far as two clocks may be apart.
pub(crate) const CLAIM_GRACE: Duration = MAX_SKEW.saturating_mul(2);

/// How many of its latest changes a claim remembers.
const CHANGES_KEPT: usize = 4;

/// Names one attempt to change a register. Stamps can tie, so each attempt also draws a number.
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
pub(crate) struct Ballot {
    #[n(0)]
    pub stamp: Timestamp,
    #[n(1)]
    pub nonce: u64,
}

/// Which of a key's registers this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Subject {
    Claim,
    /// The record that this key signs.
    Signed(PublicKey),
    /// This writer's entry. The row's key stands for the group's owner and name.
    Group(PublicKey),
}

impl Subject {
    pub(crate) fn at(self, key: Key) -> RowId {
        let entry = match self {
            Self::Claim => EntryId::Claim,
            Self::Signed(public_key) => EntryId::Signed(public_key),
            Self::Group(writer) => EntryId::Group(writer),
        };
        RowId { key, entry }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Claim(Holding),
    Signed(SignedRecord),
    Group(GroupRecord),
}

/// One holder's time with a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub secret_hash: Digest,
    pub fence: u64,
    pub expires_at: Timestamp,
    pub value: Value,
}

impl Content {
    /// `None` in a remove.
    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::Claim(holding) => Some(&holding.value),
            Self::Signed(SignedRecord { value, .. }) | Self::Group(GroupRecord { value, .. }) => {
                value.as_ref()
            }
        }
    }

    pub(crate) fn value_bytes(&self) -> usize {
        self.value().map_or(0, |value| value.len())
    }

    pub(crate) fn expires_at(&self) -> Timestamp {
        match self {
            Self::Claim(holding) => holding.expires_at,
            Self::Signed(SignedRecord { expires_at, .. })
            | Self::Group(GroupRecord { expires_at, .. }) => Timestamp::from_secs(*expires_at),
        }
    }

    /// When readers stop seeing it; the beginning of time for a remove.
    pub(crate) fn shown_until(&self) -> Timestamp {
        match self {
            Self::Claim(holding) => holding.expires_at + CLAIM_GRACE,
            _ if self.value().is_some() => self.expires_at(),
            _ => Timestamp::ZERO,
        }
    }

    /// What counts in a merge before any ballot does: the `seq`, and then in a group a remove,
    /// and its expiry.
    pub(crate) fn precedence(&self) -> (u64, Option<u64>) {
        match self {
            Self::Claim(_) => (0, None),
            Self::Signed(record) => (record.seq, None),
            Self::Group(record) => {
                (record.seq, record.value.is_none().then_some(record.expires_at))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Register {
    pub subject: Subject,
    pub promised: Ballot,
    pub accepted: Accepted,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Accepted {
    /// Zero for a record that was written without a vote, which loses a tie to one that had one.
    pub ballot: Ballot,
    pub content: Option<Content>,
    /// For a claim, the ballots of the latest changes that led here, the latest first. By them an
    /// attempt that was outbid can tell if it took effect all the same.
    pub changes: Vec<Ballot>,
}

impl Accepted {
    /// Whether the change that was proposed with `ballot` led here; `None` if that is forgotten.
    pub(crate) fn comes_from(&self, ballot: Ballot) -> Option<bool> {
        let reaches_back =
            self.changes.len() < CHANGES_KEPT || self.changes.iter().any(|it| *it <= ballot);
        reaches_back.then(|| self.changes.contains(&ballot))
    }

    fn rank(&self) -> impl Ord {
        let content = self.content.as_ref();
        let tie_break = content.map(|it| (it.value().is_none(), it.expires_at(), it.value()));
        (content.map(Content::precedence).unwrap_or_default(), self.ballot, tie_break)
    }
}

impl Register {
    pub(crate) fn empty(subject: Subject) -> Self {
        Self { subject, promised: Ballot::default(), accepted: Accepted::default() }
    }

    /// A record as it is written without a vote.
    pub(crate) fn holding(subject: Subject, content: Content) -> Self {
        let accepted = Accepted { content: Some(content), ..Accepted::default() };
        Self { accepted, ..Self::empty(subject) }
    }

    /// The same content, proposed again with the promised ballot.
    pub(crate) fn confirmed(self) -> Self {
        Self { accepted: Accepted { ballot: self.promised, ..self.accepted }, ..self }
    }

    /// Other content, proposed with the promised ballot.
    pub(crate) fn changed_to(self, content: Option<Content>) -> Self {
        let mut changes = self.accepted.changes;
        // A higher `seq` wins whatever its ballot, so the forerunners of a record prove nothing.
        if self.subject == Subject::Claim {
            changes.insert(0, self.promised);
            changes.truncate(CHANGES_KEPT);
        }
        Self { accepted: Accepted { ballot: self.promised, content, changes }, ..self }
    }

    /// Whether its content is final, once a quorum is known to have just this. Under a higher
    /// promise it is not: it may have arrived after that promise, whose maker never saw it.
    pub(crate) fn is_settled(&self) -> bool {
        let Accepted { ballot, content, .. } = &self.accepted;
        *ballot == self.promised && (*ballot != Ballot::default() || content.is_none())
    }

    pub(crate) fn content(&self) -> Option<&Content> {
        self.accepted.content.as_ref()
    }

    pub(super) fn merge(self, other: Self) -> Self {
        let bytes = |accepted: &Accepted| postcard::to_stdvec(accepted).ok();
        let accepted = max_by(self.accepted, other.accepted, |ours, theirs| {
            let by_bytes =
                || if ours == theirs { Ordering::Equal } else { bytes(ours).cmp(&bytes(theirs)) };
            ours.rank().cmp(&theirs.rank()).then_with(by_bytes)
        });
        Self { subject: self.subject, promised: self.promised.max(other.promised), accepted }
    }
}

impl Row {
    /// A register's row, which is kept until `keep_until` at least.
    pub(crate) fn register(key: Key, register: Register, keep_until: Timestamp) -> Self {
        let (stamp, expiry) =
            (register.promised.stamp, register.content().map(Content::expires_at));
        let keep_until = keep_until.max(stamp).max(expiry.unwrap_or_default());
        Self { body: Body::Register(Box::new(register)), key, stamp, keep_until }
    }

    /// An entry of a group, or its remove, as it is written without a vote.
    pub(crate) fn in_group(record: GroupRecord, stamp: Timestamp) -> Self {
        let (key, subject) =
            (Key::of_signed(record.owner, record.key), Subject::Group(record.writer));
        let register = Register::holding(subject, Content::Group(record));
        Self { stamp, ..Self::register(key, register, Timestamp::ZERO) }
    }

    pub(crate) fn as_register(&self) -> Option<&Register> {
        if let Body::Register(register) = &self.body { Some(register) } else { None }
    }

    pub(crate) fn as_group_record(&self) -> Option<&GroupRecord> {
        if let Content::Group(record) = self.as_register()?.content()? {
            Some(record)
        } else {
            None
        }
    }

    /// Its register. A signed record that had no vote counts as one.
    pub(crate) fn into_register(self) -> Option<Register> {
        match self.body {
            Body::Register(register) => Some(*register),
            Body::Signed(record) => Some(Register::from(*record)),
            _ => None,
        }
    }
}

impl From<SignedRecord> for Register {
    fn from(record: SignedRecord) -> Self {
        Self::holding(Subject::Signed(record.public_key), Content::Signed(record))
    }
}
