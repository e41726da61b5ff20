//! The nouns that every layer shares: rows and their merge, times, ranges, clients. No I/O.

mod ban;
mod client;
mod consistency;
mod encoded;
mod error;
mod export;
mod paging;
mod plain;
mod range;
mod register;
mod room;
mod row;
mod selection;
#[cfg(test)]
pub(crate) mod tests;
mod time;
mod usage;

pub use ban::{Ban, Prefix};
pub use client::Client;
pub(crate) use client::{Name, Network};
pub use consistency::Consistency;
pub use encoded::RowKinds;
pub(crate) use encoded::{Blob, EncodedRow, UnknownKind};
pub use error::{Error, Holder, NoRing, OpenError};
pub use export::ExportRow;
pub(crate) use paging::PageRoom;
pub use paging::{CLASSIC_VALUE_BYTES, Cursor, Order, PageShape};
pub(crate) use plain::{Life, NO_SECRET, Plain};
pub(crate) use range::*;
pub(crate) use register::{Ballot, CLAIM_GRACE, Content, Holding, Register, Subject};
pub use room::{Message, Presence, ROOM_SEATS, RoomError, RoomEvent, RoomId, RoomProtocol};
pub use row::ROW_OVERHEAD_BYTES;
pub(crate) use row::{Block, Body, EntryId, LARGEST_ROW_BYTES, Row, RowId};
pub(crate) use selection::{Position, Selection};
pub use time::Timestamp;
pub(crate) use time::{Cutoff, FAR_AHEAD, MAX_SKEW};
pub use usage::{Ranking, Usage, User};

/// The most values, and bytes of values, that a watched key may hold.
pub(crate) const MAX_WATCHED_VALUES: usize = 10_000;
pub(crate) const MAX_WATCHED_BYTES: usize = 4 << 20;
