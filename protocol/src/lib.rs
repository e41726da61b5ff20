//! What Keyquay's server and its clients agree on: keys, values, limits, signed records, the JSON
//! bodies and the error codes. Nothing here does I/O, and no type can hold a value past its limit.
//!
//! ```
//! use keyquay_protocol::{Key, Ttl};
//!
//! assert_eq!(Key::from("colors").to_string(), "f8bd696759805b9098f9e13be67d2b248c7619d0");
//! assert_eq!("10m".parse::<Ttl>()?.as_secs(), 600);
//! # Ok::<(), keyquay_protocol::Invalid>(())
//! ```

mod content;
mod group;
mod identifier;
mod invalid;
#[doc(hidden)]
pub mod json;
mod key;
mod namespace;
#[doc(hidden)]
pub mod pkarr;
mod problem;
mod room;
mod signed;
mod ttl;

pub use content::{Secret, Value};
pub use group::{Grant, GroupRecord};
pub use invalid::Invalid;
pub use key::{ContentHash, Digest, Key, NodeId};
pub use namespace::{Address, Namespace, Weight};
pub use problem::{ErrorCode, Problem};
pub use room::{AnyJson, MemberId};
pub use signed::{PublicKey, Signature, SignedRecord, SigningKey};
pub use ttl::{Ttl, parse_duration};

/// The most bytes in the body of a request.
pub const MAX_BODY_BYTES: usize = 64 * 1024;

/// The most bytes in a frame that is sent to a gateway's socket.
pub const MAX_FRAME_BYTES: usize = 96 * 1024;

/// The entries in a page when the reader names no limit.
pub const DEFAULT_PAGE_ENTRIES: usize = 100;

/// The most entries in a page.
pub const MAX_PAGE_ENTRIES: usize = 1000;

/// A page ends early once it holds this many bytes of values.
pub const MAX_PAGE_BYTES: usize = 256 * 1024;

/// The most members after the responsible one that a lookup may ask a gateway for.
pub const MAX_SUCCESSORS: u8 = 16;

/// The longest that a get may wait for a change.
pub const MAX_WAIT: std::time::Duration = std::time::Duration::from_secs(55);
