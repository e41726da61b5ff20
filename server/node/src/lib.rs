//! A Keyquay node without its sockets and disk. This crate is internal: its API may change.
//!
//! A [`Node`] is async code over three traits, [`Store`], [`Transport`] and [`Clock`], with its
//! random generator passed in, so whole rings can run in one process and replay from a seed.
//!
//! The modules below are its layers, the lowest first. Each may import only from those before it,
//! which `tests/layers.rs` enforces. CONTRIBUTING.md follows one put through them.

mod model;

mod placement;

mod wire;

mod host;

mod table;

mod admission;

mod cluster;

mod rooms;

mod replica;

mod coordinator;

mod service;

mod survey;

mod maintenance;

mod node;

pub use cluster::{NotReady, RouteMode, fellow_addresses};
pub use host::{
    Clock, Config, Flush, MemoryStore, Peer, Slot, Store, SystemClock, Transport, Unreachable,
};
pub use model::{
    Ban, CLASSIC_VALUE_BYTES, Client, Consistency, Cursor, Error, ExportRow, Holder, NoRing,
    OpenError, Order, PageShape, Prefix, ROW_OVERHEAD_BYTES, Ranking, RowKinds, Timestamp, Usage,
    User,
};
pub use model::{Message, Presence, ROOM_SEATS, RoomError, RoomEvent, RoomId, RoomProtocol};
pub use node::{MemberState, Node, Outlook, Stopped};
pub use placement::Coverage;
pub use rooms::{Delivery, Entrant, RoomFigures, RoomStream, Rooms};
pub use service::{
    Caller, Claim, Entry, Event, Export, Found, GroupPage, GroupQuery, OperatorError, Page, Permit,
    Put, Query, Remove, Removed, Service, Stored, Until, Watch, WatchSet,
};
pub use survey::{Inspection, ReplicaReport, RowReport};
pub use wire::{Notice, Reply, Request};
