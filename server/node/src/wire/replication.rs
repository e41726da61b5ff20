//! Messages that carry a client's read or write from its gateway to a key's replicas.

use std::time::Duration;

use keyquay_protocol::{Key, NodeId};
use minicbor::{Decode, Encode};

use crate::model::{Ballot, Block, Client, EncodedRow, EntryId, RowId, Selection, Timestamp};

/// Asks a key's root for room and a stamp. It writes nothing.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct AdmitRequest {
    #[n(0)]
    pub client: Client,
    #[n(1)]
    pub id: RowId,
    #[n(2)]
    pub value_bytes: usize,
    #[n(3)]
    pub retention: Retention,
    /// The latest stamp that the gateway has seen and the write must outrank.
    #[n(4)]
    pub above: Timestamp,
    /// The stamp is for a ballot, of which a root gives out one at a time.
    #[n(5)]
    pub ballot: Option<BallotRequest>,
}

#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct BallotRequest {
    /// If you have accepted a higher ballot than this, show that instead.
    #[n(0)]
    pub unless_newer_than: Option<Ballot>,
}

/// How long the row is to be kept.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) enum Retention {
    /// No longer than it would be anyway. This never waits.
    #[n(0)]
    Unchanged,
    /// From the moment it is admitted.
    #[n(1)]
    For(#[n(0)] Duration),
    #[n(2)]
    Until(#[n(0)] Timestamp),
}

impl Retention {
    /// Until when a row that is admitted at `now` is to be kept.
    pub(crate) fn end(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Unchanged => None,
            Self::For(ttl) => Some(now + ttl),
            Self::Until(until) => Some(until),
        }
    }
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum AdmitReply {
    #[n(0)]
    Granted {
        #[n(0)]
        stamp: Timestamp,
        /// The root's time, from which the write's TTL runs.
        #[n(1)]
        now: Timestamp,
        /// The row as the root has it.
        #[n(2)]
        held: Option<EncodedRow>,
    },
    #[n(1)]
    OverCapacity {
        #[n(0)]
        retry_after: Duration,
    },
    /// The key is blocked, as far as this root knows.
    #[n(2)]
    Blocked,
    /// This root's clock or disk is at fault: ask the next.
    #[n(3)]
    Unfit,
    /// In place of a ballot: the register, which has moved on.
    #[n(4)]
    Outdated(#[n(0)] EncodedRow),
}

/// List rows, if you agree on who the key's replicas are.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct ReadRequest {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub placement: u64,
    #[n(2)]
    pub selection: Selection,
    /// The reader's time, so that replicas agree on what has expired.
    #[n(3)]
    pub now: Timestamp,
    /// From here on, tell this gateway of changes to the key.
    #[n(4)]
    pub watcher: Option<NodeId>,
}

/// Merge and flush these rows, and list those of which you know more.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct WriteRequest {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub placement: u64,
    #[n(2)]
    pub rows: Vec<EncodedRow>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum ReplicaReply {
    #[n(0)]
    Answer(#[n(0)] Answer),
    /// One of us has an old member list. A write may have been merged all the same.
    #[n(1)]
    WrongPlacement,
    /// There was no room for a row.
    #[n(2)]
    Full {
        #[n(0)]
        free_bytes: u32,
        #[n(1)]
        answer: Answer,
        /// Another row did fit.
        #[n(2)]
        has_changed: bool,
    },
    /// Nothing was changed, since the disk is not keeping up.
    #[n(3)]
    Stalled,
    /// It could not be finished. A write may yet reach the disk.
    #[n(4)]
    Failed,
}

#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Answer {
    #[n(0)]
    pub rows: Vec<EncodedRow>,
    /// The page ended before the selection did.
    #[n(1)]
    pub truncated: bool,
    #[n(2)]
    pub block: Block,
    /// The replica may have lost writes, so a reader should hear the others too.
    #[n(3)]
    pub catching_up: bool,
}

/// Go on telling `watcher` of changes to these keys, and say of each if you have what it has.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct RenewLeases {
    #[n(0)]
    pub watcher: NodeId,
    #[n(1)]
    pub now: Timestamp,
    #[n(2)]
    pub leases: Vec<Lease>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Lease {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub placement: u64,
    /// What is watched; `None` for all of the key's plain values.
    #[n(2)]
    pub selection: Option<Selection>,
    /// The XOR of the fingerprints of those rows that are live.
    #[n(3)]
    pub digest: u64,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Renewed {
    #[n(0)]
    pub agrees: Vec<bool>,
}

/// A row of a key that you watch has changed. It is only a hint to read it.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct RowChanged {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub entry: EntryId,
    #[n(2)]
    pub fingerprint: u64,
}
