//! Messages by which one member finds out, for its operator, what the others have.

use keyquay_protocol::Key;
use minicbor::{Decode, Encode};

use crate::model::{Block, EncodedRow, EntryId, RowRange, Timestamp};

/// List a page of the rows that you hold of one key, live or not, as they are.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct ListRows {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub range: RowRange,
}

/// Give the digest of the bans that you hold. Every gateway keeps asking, so it is tiny.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct DigestBans {}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct RowList {
    /// Of the whole range.
    #[n(0)]
    pub digest: u64,
    #[n(1)]
    pub rows: Vec<EncodedRow>,
    #[n(2)]
    pub truncated: bool,
    /// The key's values that were lately dropped, each with when it expired.
    #[n(3)]
    pub swept: Vec<(EntryId, Timestamp)>,
}

/// List a page of the blocks that you hold, lifted ones included, in key order.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct ListBlocks {
    #[n(0)]
    pub after: Option<Key>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct BlockList {
    /// Empty after the last page.
    #[n(0)]
    pub blocks: Vec<(Key, Block)>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct WhoUsesMost {}
