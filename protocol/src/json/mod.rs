//! The bodies of the JSON API, shared by the gateway and the client so that they cannot drift.
//!
//! The JSON is stable; these structs, which grow with it, are not part of the public Rust API.
//! Requests refuse unknown fields and replies ignore them. `null` means absent.

mod census;
mod claims;
mod fields;
mod groups;
mod keys;
mod namespaces;
mod node;
mod records;
mod rooms;

pub use census::*;
pub use claims::*;
pub use fields::{secret_from, value_from};
pub use groups::*;
pub use keys::*;
pub use namespaces::*;
pub use node::*;
pub use records::*;
pub use rooms::*;

/// Declares the body of a request. It has no `Debug`, since it may hold a secret.
macro_rules! request {
    ($item:item) => {
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(deny_unknown_fields)]
        $item
    };
}

/// Declares the body of a reply.
macro_rules! reply {
    ($item:item) => {
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        $item
    };
}

use {reply, request};
