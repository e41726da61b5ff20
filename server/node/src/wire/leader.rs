//! Messages of the election, the census and the canary.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::{Digest, Key, NodeId};
use minicbor::{Decode, Encode};

use crate::model::{Blob, RowKinds, Timestamp};

/// One node's spell as leader, or its bid for one. The greater term prevails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct Term {
    #[n(0)]
    pub epoch: u64,
    #[n(1)]
    pub leader: NodeId,
    /// Epochs are not stored, so this tells a term from one before a restart.
    #[n(2)]
    pub began: Timestamp,
}

/// A wave's strength: its term, then its place among that term's waves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct Wave {
    #[n(0)]
    pub term: Term,
    #[n(1)]
    pub number: u64,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct WaveMessage {
    #[n(0)]
    pub from: NodeId,
    #[n(1)]
    pub wave: Wave,
    #[n(2)]
    pub step: WaveStep,
}

/// The messages of [`keyquay_election::echo`].
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum WaveStep {
    /// With how many milliseconds the receiver may wait for its own neighbours.
    #[n(0)]
    Explorer(#[n(0)] u32),
    #[n(1)]
    Echo(#[n(0)] Tally),
    #[n(2)]
    Decline,
    #[n(3)]
    Announcement(#[n(0)] Tally),
}

/// What the members of one subtree of a wave say of themselves.
#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Tally {
    #[n(0)]
    pub members: BTreeMap<NodeId, Figures>,
    /// The leader alone fills in these two.
    #[n(1)]
    pub taken_at: Timestamp,
    #[n(2)]
    pub canary: Option<Blob>,
}

#[derive(Debug, Clone, Copy, Default, Encode, Decode)]
pub(crate) struct Figures {
    #[n(0)]
    pub ready: bool,
    #[n(1)]
    pub records: u64,
    #[n(2)]
    pub stored_bytes: u64,
    #[n(3)]
    pub capacity_bytes: u64,
    #[n(4)]
    pub clock_offset_ms: i64,
    #[n(5)]
    pub short_of_room: bool,
    #[n(6)]
    pub row_kinds: RowKinds,
}

/// To the leader: I am no longer as your last census has me, so do not wait long with the next.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Unwell {}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct WhoLeads {}

/// Whom a node follows, and what a new leader would need to know.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct LeaderInfo {
    #[n(0)]
    pub epoch: u64,
    #[n(1)]
    pub lease: Option<Sublease>,
    #[n(2)]
    pub canary: Option<Blob>,
}

/// A lease at second hand. It has only the time that is left, so hearsay cannot keep it alive.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct Sublease {
    #[n(0)]
    pub term: Term,
    #[n(1)]
    pub won: bool,
    #[n(2)]
    pub left: Duration,
}

/// Read one of the canary's values, as a gateway.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct LookFor {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub value_hash: Digest,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Sighting {
    /// `None` if it could not be learned.
    #[n(0)]
    pub found: Option<bool>,
}
