//! The client for Keyquay, a public, shared hash table in which programs find each other.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use keyquay_client::{Client, Error};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Error> {
//!     let client = Client::new("http://127.0.0.1:5851")?;
//!     client.put("game/alice", "203.0.113.7:4000", Duration::from_secs(600)).await?;
//!
//!     for entry in client.wait_for("game/bob", 1, Duration::from_secs(30)).await?.entries {
//!         println!("Bob is at {:?}", entry.value);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | set up gateways, tokens, time-outs and certificates | [`Client::builder`] |
//! | write | [`Client::put`], [`Client::put_removable`], [`Client::replace`], [`Client::remove`] |
//! | keep a value there while the program runs | [`Client::keep_alive`] |
//! | read all of a key's values, or one page | [`Client::entries`], [`Client::get`] |
//! | hear of changes | [`Client::wait_for`], [`Client::wait_for_change`], [`Client::watch`] |
//! | see who is here now, and talk with them | [`Client::enter_room`] |
//! | store what cannot be forged | [`Client::put_immutable`], [`Client::put_signed`] |
//! | have a key to yourself: a lock, a leader, a unique name | [`Client::claim`] |
//! | keep a set that only chosen writers can add to | [`Client::group`] |
//! | share keys out among hosts | [`Client::namespace`] |
//! | hide keys and values from the gateway | [`Client::encrypted`] |
//! | do any of these without `async` | [`blocking`] |
//!
//! A key is anything that converts into a [`Key`], such as text. A value is any bytes, up to
//! [`Value::MAX_BYTES`]. A TTL is rounded down to whole seconds and must be at least one. The async
//! client needs a tokio runtime.

pub mod blocking;
mod builder;
mod claim;
mod client;
mod clock;
mod encryption;
mod error;
mod events;
mod feed;
mod gateways;
mod group;
mod immutable;
mod lease;
mod namespace;
mod node;
mod read;
mod reconnect;
mod request;
mod room;
mod signed;
mod socket;
mod stopwatch;
mod tls;
mod watch;
mod write;

pub use builder::{Builder, Consistency};
pub use claim::{Claim, Holder};
pub use client::Client;
pub use error::Error;
pub use feed::Feed;
pub use group::{Evicted, Group, GroupEntry};
pub use immutable::Immutable;
pub use keyquay_protocol::json::Concern;
pub use keyquay_protocol::{
    Address, AnyJson, ContentHash, Digest, ErrorCode, Grant, Invalid, Key, MemberId, NodeId,
    Problem, PublicKey, Secret, Signature, SignedRecord, SigningKey, Value,
};
pub use keyquay_redir::{Lookup, Member, Members, MembersCursor, Registration, Share};
pub use lease::Lease;
pub use namespace::{Follower, Handover, Join, MemberEvent, Membership, Namespace};
pub use node::{Route, RouteMode, Status};
pub use read::{Cursor, Entry, Page, Query};
pub use room::{Room, RoomEvent, RoomMember};
pub use signed::{Signed, generate_signing_key};
pub use watch::Event;
pub use write::{Removed, Stored, random_secret};

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-client.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
