//! A Keyquay node without its sockets and disk. This crate is internal: its API may change.
//!
//! A [`Node`] is async code over three traits, [`Store`], [`Transport`] and [`Clock`], with its
//! random generator passed in, so whole rings can run in one process and replay from a seed.
//!
//! To follow a put, start in `service/put.rs`. It has the key's root admit and stamp the write
//! (`replication/root.rs`, `admission/`), makes a row of it (`record/`), and sends that to a
//! majority (`replication/quorum.rs`), where each replica merges it into its `table/` and flushes
//! (`replication/replica.rs`). Who the replicas are is the business of `ring/`.

mod admission;
mod circle;
mod config;
mod dispatch;
mod error;
mod gauges;
mod maintenance;
mod message;
mod node;
mod paging;
mod record;
mod replication;
mod ring;
mod service;
mod signal;
mod store;
mod table;
mod time;
mod transport;
mod watch;

pub use admission::{Client, ClientShare};
pub use config::Config;
pub use error::{Error, NoRing, NotReady, OpenError};
pub use message::{Notice, Reply, Request};
pub use node::Node;
pub use paging::{CLASSIC_VALUE_BYTES, Cursor, Order, PageShape};
pub use record::{ROW_OVERHEAD_BYTES, Row};
pub use replication::Consistency;
pub use ring::{RouteMode, fellow_addresses};
pub use service::{
    Caller, Entry, Export, Found, OperatorError, Page, Put, Query, Remove, Removed, Stored,
};
pub use store::{Flush, MemoryStore, Slot, Store};
pub use time::{Clock, SystemClock, Timestamp};
pub use transport::{Peer, Transport, Unreachable};
pub use watch::{Event, Until, Watch};
