//! A public, shared hash table in which programs behind NAT find each other.
//!
//! This crate is the `keyquay` command. As a library it offers one thing: a [`Server`] to run in
//! your own tests. To talk to a node, see the `keyquay-client` crate.

// To follow a put from socket to disk: `listen/http.rs` takes the request, `gateway/session.rs`
// names its client, and `gateway/json/keys.rs` hands it to `Node::put`, where the node crate's own
// map begins. It comes back out through `peer/` to the other replicas, and through `storage/`.
mod access;
mod admin;
mod cli;
mod consistency;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod listen;
mod log_queue;
mod pages;
mod peer;
mod resolve;
mod scheduler;
mod server;
mod storage;

#[doc(hidden)]
pub use cli::main;
pub use server::Server;
#[doc(hidden)]
pub use storage::sync_for_sled;
