//! Bodies of the routes for immutable and signed records.

use serde::de::Error as _;
use serde::{Deserialize as _, Deserializer};

use super::{reply, request};
use crate::{ContentHash, Signature, Ttl, Value};

request! {
    /// A value to store under its own SHA-256.
    pub struct PutImmutableRequest {
        /// The value, as text.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// How long it should live; one hour if absent.
        pub ttl: Option<Ttl>,
    }
}

reply! {
    /// An immutable record that has reached the disk.
    pub struct PutImmutableReply {
        /// The value's SHA-256, by which to get it.
        pub hash: ContentHash,
        /// The seconds granted.
        pub ttl: u32,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// An immutable record.
    pub struct GetImmutableReply {
        /// The value as text, or null if it is not UTF-8.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub value_base64: Value,
        /// Whole seconds left.
        pub ttl: u32,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

request! {
    /// A signed value.
    pub struct PutSignedRequest {
        /// The value, as text.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// Below 2^53, and higher than the stored record's.
        #[cfg_attr(feature = "openapi", schema(maximum = 9_007_199_254_740_991_u64))]
        #[serde(deserialize_with = "whole_number")]
        pub seq: u64,
        /// The end of its life, in Unix seconds.
        #[serde(deserialize_with = "whole_number")]
        pub expires_at: u64,
        /// The Ed25519 signature.
        pub signature: Signature,
    }
}

reply! {
    /// A signed record that has reached the disk.
    pub struct PutSignedReply {
        /// The record's sequence number.
        pub seq: u64,
        /// Whole seconds left.
        pub ttl: u32,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

request! {
    /// A signed remove.
    pub struct RemoveSignedRequest {
        /// Below 2^53, and higher than the stored record's.
        #[cfg_attr(feature = "openapi", schema(maximum = 9_007_199_254_740_991_u64))]
        #[serde(deserialize_with = "whole_number")]
        pub seq: u64,
        /// Until when, in Unix seconds, it must keep lower records out.
        #[serde(deserialize_with = "whole_number")]
        pub expires_at: u64,
        /// The Ed25519 signature.
        pub signature: Signature,
    }
}

reply! {
    /// A signed record, with all that a reader needs to check it.
    pub struct GetSignedReply {
        /// The value as text, or null if it is not UTF-8.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub value_base64: Value,
        /// The record's sequence number.
        pub seq: u64,
        /// The end of its life, in Unix seconds.
        pub expires_at: u64,
        /// The Ed25519 signature.
        pub signature: Signature,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

/// Also reads `7.0`, as languages with one type of number may write it. Exact up to 2^53.
pub(super) fn whole_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let whole = f64::deserialize(deserializer).ok().filter(|n| *n >= 0.0 && n.fract() == 0.0);
    whole.map(|n| n as u64).ok_or_else(|| D::Error::custom("must be a whole number, 0 or more"))
}

pub(super) fn optional_whole_number<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u64>, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(transparent)]
    struct Whole(#[serde(deserialize_with = "whole_number")] u64);

    Ok(Option::<Whole>::deserialize(deserializer)?.map(|Whole(number)| number))
}
