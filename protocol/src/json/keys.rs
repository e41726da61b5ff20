//! Bodies of the routes for plain keys.

use super::{reply, request};
use crate::{Digest, Key, Ttl, Value};

request! {
    /// A value to add to a key.
    pub struct PutRequest {
        /// The value, as text.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// How long it should live; one hour if absent.
        pub ttl: Option<Ttl>,
        /// The secret that will remove it, as text.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
        /// The secret's SHA-1, to keep the secret itself off the wire. Not that of no bytes.
        #[cfg_attr(feature = "openapi", schema(
            value_type = Option<String>,
            pattern = "^(?!da39a3ee5e6b4b0d3255bfef95601890afd80709)[0-9a-fA-F]{40}$",
        ))]
        pub secret_hash: Option<Digest>,
    }
}

reply! {
    /// A put that has reached the disk.
    pub struct PutReply {
        /// The key's 160 bits.
        pub key: Key,
        /// The value's SHA-1.
        pub value_hash: Digest,
        /// The seconds that the value now has to live.
        pub ttl: u32,
        /// How many copies had been flushed by the time of the reply.
        pub replicas: usize,
        /// In reply to a `PUT`, how many other values it removed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub replaced: Option<usize>,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

request! {
    /// A value to remove, named by itself or by its hash.
    pub struct RemoveRequest {
        /// The value, as text.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub value_base64: Option<String>,
        /// The value's SHA-1.
        pub value_hash: Option<Digest>,
        /// The secret it was put with, as text.
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte))]
        pub secret_base64: Option<String>,
    }
}

reply! {
    /// The outcome of a remove.
    pub struct RemoveReply {
        /// Whether there was something to remove.
        pub removed: bool,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// One of a key's values, in a page or in a watch event.
    pub struct Entry {
        /// The value as text, or null if it is not UTF-8.
        pub value: Option<String>,
        /// The value, as base64.
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub value_base64: Value,
        /// The value's SHA-1.
        pub value_hash: Digest,
        /// Whole seconds left.
        pub ttl: u32,
        /// The SHA-1 of the secret that removes it, or null.
        pub secret_hash: Option<Digest>,
    }
}

reply! {
    /// A page of a key's values.
    pub struct GetReply {
        /// The key's 160 bits.
        pub key: Key,
        /// The values on this page.
        pub values: Vec<Entry>,
        /// Where the next page starts, or null at the end.
        pub cursor: Option<String>,
        /// A digest of which entries the page holds, for `after`.
        pub version: Digest,
        /// No majority could be reached.
        pub degraded: bool,
    }
}

reply! {
    /// The data of a `ready` event, which `EventSource` would drop if it had none.
    pub struct Ready {}
}
