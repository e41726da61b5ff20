//! The ways in which a node says no.

use std::time::Duration;

use keyquay_protocol::{ErrorCode, Invalid, Problem};

use crate::watch::{MAX_WATCHERS, MAX_WATCHERS_PER_CLIENT};

/// Why a request failed. Only after [`Error::OutcomeUnknown`] may a put have been stored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request breaks a rule.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A signed record is not authentic.
    #[error("signature does not match the public key, key, seq, expires_at and value")]
    BadSignature,
    /// A signed record is outranked by the one stored.
    #[error("seq must be above {current_seq}, the stored record's")]
    StaleSequence {
        /// The stored record's.
        current_seq: u64,
    },
    /// A remove outranks the put.
    #[error("{}", if *.blocked {
        "this value was removed with an rm whose ttl has not ended"
    } else {
        "a remove of this value overtook the put; a retry will be stored"
    })]
    Removed {
        /// A 2005 `rm` turns the put away for a while. Otherwise it lost a race, and a retry wins.
        blocked: bool,
    },
    /// There is no room now.
    #[error("there is no room for this write now; a smaller value or a shorter ttl needs less")]
    OverCapacity {
        /// When there may be.
        retry_after: Duration,
    },
    /// The client, or the node, has all the watches it may.
    #[error(
        "too many watches and waiting gets; the limits are {MAX_WATCHERS_PER_CLIENT} a client and \
         {MAX_WATCHERS} a node"
    )]
    TooManyWatchers,
    /// A watched key does not fit on one page.
    #[error("key holds too much to watch; the limits are 1000 values and 256 KiB")]
    TooLargeToWatch,
    /// What a get waits for might happen beyond its page.
    #[error(
        "the key holds more than this page, so the wait could miss a change; raise limit, or use \
         order=newest with after"
    )]
    TooLargeToWait,
    /// The operator has blocked the key.
    #[error("the operator has blocked this key")]
    Blocked,
    /// The replicas could not be asked.
    #[error("too few of the key's replicas can be reached; nothing was written")]
    Unavailable,
    /// The write was sent, and too few replicas answered.
    #[error("too few of the key's replicas answered; the write may or may not be stored")]
    OutcomeUnknown,
}

impl Error {
    /// The code under which the JSON API reports it.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Invalid(invalid) => invalid.code(),
            Self::BadSignature => ErrorCode::BadSignature,
            Self::StaleSequence { .. } => ErrorCode::StaleSequence,
            Self::Removed { .. } => ErrorCode::Removed,
            Self::OverCapacity { .. } => ErrorCode::OverCapacity,
            Self::TooManyWatchers => ErrorCode::RateLimited,
            Self::TooLargeToWatch | Self::TooLargeToWait => ErrorCode::TooLarge,
            Self::Blocked => ErrorCode::Blocked,
            Self::Unavailable => ErrorCode::Unavailable,
            Self::OutcomeUnknown => ErrorCode::OutcomeUnknown,
        }
    }

    /// How long to wait before trying again, where waiting helps.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::OverCapacity { retry_after } => Some(*retry_after),
            Self::TooManyWatchers => Some(Duration::from_secs(5)),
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
        if let Error::StaleSequence { current_seq } = error {
            problem.current_seq = Some(current_seq);
        }
        problem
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

/// Why a node should not be sent requests now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// It has not yet tried the members it remembers.
    #[error("still contacting the ring's members")]
    Starting,
    /// It has found no ring, and may not yet found one.
    #[error("waiting for the nodes named by --join to answer")]
    Seeking,
    /// It may be a copy of another node's directory, or an old one of a member's.
    #[error(
        "this node has never been in a ring with another, and serves nothing until it has met one \
         that --join names"
    )]
    NoFellow,
    /// It is cut off, or most members are down.
    #[error("this node reaches {up} of the ring's {members} members, which is no majority")]
    NoMajority {
        /// The members that it reaches, itself included.
        up: usize,
        /// Those that count towards a majority.
        members: usize,
    },
    /// It does not yet hold its ranges.
    #[error("still copying its ranges from the other members")]
    Joining,
    /// It is handing its ranges over.
    #[error("leaving the ring")]
    Leaving,
    /// Its clock disagrees with the ring's.
    #[error("this node's clock is {offset_ms:+} ms from its peers'")]
    ClockAstray {
        /// How far ahead it is.
        offset_ms: i64,
    },
}
