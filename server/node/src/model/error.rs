//! The ways in which a node says no.

use std::time::Duration;

use keyquay_protocol::{ErrorCode, Invalid, Problem, Value, json};

use super::{MAX_WATCHED_BYTES, MAX_WATCHED_VALUES};

/// Why a request failed. Only after [`Error::OutcomeUnknown`] may anything have changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request breaks a rule.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A signed record is not authentic.
    #[error(
        "the signature does not match the record; it must cover the public key, key, seq, \
         expires_at and value"
    )]
    BadSignature,
    /// An entry of a group, or its grant, is not authentic.
    #[error("the signature or the grant does not match the entry; check the owner, key and writer")]
    BadGroupSignature,
    /// Someone else holds the key.
    #[error("someone else holds this key")]
    Claimed(Holder),
    /// The holding that was to be renewed is over.
    #[error(
        "the claim with this fence and secret is over; to take the key again, leave out the fence"
    )]
    ClaimLost,
    /// A pkarr packet is outranked by the one stored.
    #[error("a newer packet is stored under this key")]
    StalePacket,
    /// A signed record is outranked by the one stored.
    #[error("the stored record has seq {current_seq}, so a new one's seq must be above that")]
    StaleSequence {
        /// The stored record's.
        current_seq: u64,
    },
    /// A remove outranks the put.
    #[error("{}", if *.blocked {
        "this value was removed with OpenDHT's rm, and cannot be put until that rm's ttl ends"
    } else {
        "the value was removed while this put was on its way; send it again to store it"
    })]
    Removed {
        /// A 2005 `rm` turns the put away for a while. Otherwise it lost a race, and a retry wins.
        blocked: bool,
    },
    /// There is no room now.
    #[error("there is no space for this now; try later, or with a smaller value or a shorter ttl")]
    OverCapacity {
        /// When there may be.
        retry_after: Duration,
    },
    /// The client has all the watches it may.
    #[error("too many watches and waits are open; this client may have {0}")]
    TooManyWatchers(usize),
    /// A watched key holds more than a gateway will keep in memory.
    #[error(
        "the key holds too much to watch; the limits are {MAX_WATCHED_VALUES} values and {} MiB",
        MAX_WATCHED_BYTES >> 20
    )]
    TooLargeToWatch,
    /// A watcher has not read its events, and the gateway no longer has them.
    #[error(
        "this watch's events were not read fast enough; watch again to get the key as it is now"
    )]
    FellBehind,
    /// What a get waits for might happen beyond its page.
    #[error(
        "the key holds more than this page, so the wait could miss a change; raise limit, watch \
         it, or for a plain key use order=newest with after"
    )]
    TooLargeToWait,
    /// The operator has blocked the key.
    #[error("the operator has blocked this key")]
    Blocked,
    /// The replicas could not be asked.
    #[error("too few of the nodes that keep this key can be reached; nothing was written")]
    Unavailable,
    /// The write was sent, and too few replicas answered.
    #[error("too few of the nodes that keep this key answered; the write may or may not be stored")]
    OutcomeUnknown,
}

impl Error {
    /// The code under which the JSON API reports it.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid(invalid) => invalid.code(),
            Self::BadSignature | Self::BadGroupSignature => ErrorCode::BadSignature,
            Self::Claimed(_) => ErrorCode::Claimed,
            Self::ClaimLost => ErrorCode::ClaimLost,
            Self::StaleSequence { .. } | Self::StalePacket => ErrorCode::StaleSequence,
            Self::Removed { .. } => ErrorCode::Removed,
            Self::OverCapacity { .. } => ErrorCode::OverCapacity,
            Self::TooManyWatchers(_) => ErrorCode::RateLimited,
            Self::TooLargeToWatch | Self::TooLargeToWait => ErrorCode::TooLarge,
            Self::Blocked => ErrorCode::Blocked,
            Self::Unavailable | Self::FellBehind => ErrorCode::Unavailable,
            Self::OutcomeUnknown => ErrorCode::OutcomeUnknown,
        }
    }

    /// How long to wait before trying again, where waiting helps.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::OverCapacity { retry_after } => Some(*retry_after),
            Self::TooManyWatchers(_) => Some(Duration::from_secs(5)),
            Self::Unavailable => Some(Duration::from_secs(1)),
            _ => None,
        }
    }

    /// For when the disk or the capacity is full, and the node cannot tell until when.
    pub(crate) const RETRY_WHEN_FULL: Duration = Duration::from_secs(10);
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let mut problem = Self::new(error.code(), error.to_string());
        match error {
            Error::StaleSequence { current_seq } => problem.current_seq = Some(current_seq),
            Error::Claimed(holder) => problem.holder = Some(Box::new(holder.into())),
            _ => {}
        }
        problem
    }
}

/// What anyone may know of a claim's holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// What the holder shows to others.
    pub value: Value,
    /// The number of this holding.
    pub fence: u64,
    /// The whole seconds left.
    pub ttl: u32,
}

impl From<Holder> for json::Holder {
    fn from(Holder { value, fence, ttl }: Holder) -> Self {
        Self { value: value.as_text().map(str::to_owned), value_base64: value, fence, ttl }
    }
}

/// Why a store could not be opened as a node's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// A row does not decode.
    #[error("a stored row is not in this release's format")]
    UnreadableRow,
    /// The identity and member list do not decode.
    #[error("the stored identity and member list are not in this release's format")]
    UnreadableState,
    /// An empty node has a peer port and nobody to join.
    #[error(transparent)]
    NoRing(#[from] NoRing),
    /// A supervisor or a reboot must not undo what the operator asked for.
    #[error("this node has left its ring. To have it join again, start it once with --rejoin")]
    HasLeft,
    /// A ring is founded once.
    #[error("it already belongs to a ring; start its node with `keyquay serve`")]
    AlreadyFounded,
}

/// An empty node names no other. Were it to found a ring, it would say "empty" for every key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "this node is empty, and --join names no other node. To join a ring, give --join with the \
     address of a member. To found a new one, first run `keyquay init` with this --data-dir"
)]
pub struct NoRing;
