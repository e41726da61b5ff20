//! Bodies of the routes for claims.

use super::records::optional_whole_number;
use super::{reply, request};
use crate::{Key, Ttl, Value};

request! {
    /// A request to take a key, or to keep it.
    pub struct ClaimRequest {
        /// The secret that identifies the holder, as text.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
        /// What others are shown of the holder, as text. A renewal without one keeps the last.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// How long to hold the key; one minute if absent.
        pub ttl: Option<Ttl>,
        /// Only renew the holding that has this fence.
        #[serde(default, deserialize_with = "optional_whole_number")]
        pub fence: Option<u64>,
    }
}

reply! {
    /// A claim that a majority has on its disks.
    pub struct ClaimReply {
        /// The key's 160 bits.
        pub key: Key,
        /// The number of this holding, which is higher than that of any before it.
        pub fence: u64,
        /// Whole seconds left, counted from when the request was sent.
        pub ttl: u32,
    }
}

reply! {
    /// Who has a claim.
    #[derive(Eq)]
    pub struct Holder {
        /// The holder's value as text, or null if it is not UTF-8.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub value_base64: Value,
        /// The number of this holding.
        pub fence: u64,
        /// Whole seconds left. A claim stays held for 4 more, with 0 here.
        pub ttl: u32,
    }
}

/// A [`Holder`]'s fields as a problem has them: only with `claimed`.
#[cfg(feature = "openapi")]
#[derive(utoipa::ToSchema)]
#[allow(dead_code, reason = "it is only described")]
pub(crate) struct HolderIfClaimed {
    /// With `claimed`, the holder's value as text, or null if it is not UTF-8.
    value: Option<String>,
    /// With `claimed`, the holder's value as base64.
    value_base64: Option<String>,
    /// With `claimed`, the number of the holding.
    fence: Option<u64>,
    /// With `claimed`, the whole seconds that it has left.
    ttl: Option<u32>,
}

request! {
    /// A request to give a key up.
    pub struct ReleaseRequest {
        /// The secret that it was claimed with, as text.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
    }
}

reply! {
    /// The outcome of a release.
    pub struct ReleaseReply {
        /// False if this secret did not hold the key.
        pub released: bool,
    }
}
