//! Messages with which repair and hand-off copy rows. Each names the kinds of row that its sender
//! knows, and is refused by a member that knows others.

use keyquay_protocol::NodeId;
use minicbor::{Decode, Encode};

use crate::model::{Cutoff, EncodedRow, RowId, RowKinds, RowRange, Span, Timestamp};

/// Rows by id, each with its fingerprint.
pub(crate) type Fingerprints = Vec<(RowId, u64)>;

/// Is this your digest of the rows in `range` that count at `cutoff`, or of them all?
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Compare {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub range: RowRange,
    #[n(2)]
    pub cutoff: Option<Cutoff>,
    #[n(3)]
    pub digest: u64,
}

/// Is this your digest of the ranges that you and I both own and hold, and of their rows?
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct CompareShared {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub with: NodeId,
    #[n(2)]
    pub cutoff: Cutoff,
    #[n(3)]
    pub digest: u64,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum Comparison {
    #[n(0)]
    Same,
    /// It differs, and is too much to list: compare these parts.
    #[n(1)]
    Parts(#[n(0)] Vec<RowRange>),
    #[n(2)]
    Listed(#[n(0)] Fingerprints),
}

/// Send these rows.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Fetch {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub ids: Vec<RowId>,
}

/// Read on through your disk `from` there, and send the rows whose keys are in `spans`.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Scan {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub spans: Vec<Span>,
    #[n(2)]
    pub from: Option<ScanCursor>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Scanned {
    #[n(0)]
    pub rows: Vec<EncodedRow>,
    /// Where to go on from, unless that was all.
    #[n(1)]
    pub next: Option<ScanCursor>,
}

#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct ScanCursor {
    #[n(0)]
    pub forget_at: Timestamp,
    #[n(1)]
    pub serial: u64,
    /// So that a scan ends, however fast rows are written ahead of it.
    #[n(2)]
    pub rows_left: u64,
}

/// Which of these do you lack? Have the others on your disk before you say.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Offer {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub rows: Fingerprints,
}

/// Rows to merge and flush.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Batch {
    #[n(0)]
    pub kinds: RowKinds,
    #[n(1)]
    pub rows: Vec<EncodedRow>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Delivered {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it runs a release that knows other kinds of row; finish the upgrade")]
    #[n(0)]
    RowKinds,
    #[error("it has no room")]
    #[n(1)]
    NoRoom,
    #[error("its disk is not keeping up")]
    #[n(2)]
    Stalled,
}
