//! Bodies of the routes for signed groups.

use super::records::{optional_whole_number, whole_number};
use super::{reply, request};
use crate::{Digest, GroupRecord, Key, PublicKey, Signature, Value};

request! {
    /// A writer's entry.
    pub struct PutInGroupRequest {
        /// The writer's public key.
        pub writer: PublicKey,
        /// The owner's signature that admits the writer.
        pub grant: Signature,
        /// The end of the grant, in Unix seconds.
        #[serde(deserialize_with = "whole_number")]
        pub grant_expires_at: u64,
        /// The value, as text.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// Below 2^53, and higher than the stored entry's.
        #[cfg_attr(feature = "openapi", schema(maximum = 9_007_199_254_740_991_u64))]
        #[serde(deserialize_with = "whole_number")]
        pub seq: u64,
        /// The end of its life, in Unix seconds; no later than the grant's.
        #[serde(deserialize_with = "whole_number")]
        pub expires_at: u64,
        /// The writer's signature.
        pub signature: Signature,
    }
}

request! {
    /// The remove of a writer's entry.
    pub struct RemoveFromGroupRequest {
        /// The writer's public key.
        pub writer: PublicKey,
        /// If the writer signs, the owner's signature that admits it.
        pub grant: Option<Signature>,
        /// With `grant`, its end in Unix seconds.
        #[serde(default, deserialize_with = "optional_whole_number")]
        pub grant_expires_at: Option<u64>,
        /// Below 2^53, and no lower than the stored entry's.
        #[cfg_attr(feature = "openapi", schema(maximum = 9_007_199_254_740_991_u64))]
        #[serde(deserialize_with = "whole_number")]
        pub seq: u64,
        /// Until when, in Unix seconds, it must keep entries up to `seq` out.
        #[serde(deserialize_with = "whole_number")]
        pub expires_at: u64,
        /// The owner's signature, or the writer's.
        pub signature: Signature,
    }
}

reply! {
    /// An entry of a group, with all that a reader needs to check it against the owner's key.
    pub struct GroupEntry {
        /// The writer's public key.
        pub writer: PublicKey,
        /// The owner's signature that admits the writer.
        pub grant: Signature,
        /// The end of the grant, in Unix seconds.
        pub grant_expires_at: u64,
        /// The value as text, or null if it is not UTF-8.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub value_base64: Value,
        /// The entry's sequence number.
        pub seq: u64,
        /// The end of its life, in Unix seconds.
        pub expires_at: u64,
        /// The writer's signature.
        pub signature: Signature,
    }
}

impl GroupEntry {
    /// `None` for a remove.
    pub fn of(record: GroupRecord) -> Option<Self> {
        let GroupRecord { writer, seq, expires_at, signature, .. } = record;
        let (value_base64, (grant, grant_expires_at)) = record.value.zip(record.grant)?;
        let value = value_base64.as_text().map(str::to_owned);
        Some(Self {
            writer,
            grant,
            grant_expires_at,
            value,
            value_base64,
            seq,
            expires_at,
            signature,
        })
    }

    /// The record that this is, if it is from the group `key` of `owner`.
    pub fn in_group(self, owner: PublicKey, key: Key) -> GroupRecord {
        let Self { writer, seq, expires_at, signature, .. } = self;
        let (value, grant) = (Some(self.value_base64), Some((self.grant, self.grant_expires_at)));
        GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant }
    }
}

reply! {
    /// A page of a group's entries.
    pub struct GroupReply {
        /// The entries on this page, in order of writer.
        pub entries: Vec<GroupEntry>,
        /// Where the next page starts, or null at the end.
        pub cursor: Option<String>,
        /// A digest of each entry's writer and `seq`, for `after`.
        pub version: Digest,
        /// No majority could be reached.
        pub degraded: bool,
    }
}
