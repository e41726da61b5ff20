//! This node among the others: the member list, calls to members, who is up, and the time.
//!
//! Two questions are kept apart. *Who has a place* is the [`membership`], spread by [`gossip`].
//! *Who answers just now* is the business of [`reachability`] and the [`detector`], and moves no data.

mod clock;
mod detector;
mod gossip;
mod health;
mod horizon;
mod membership;
mod peers;
mod reachability;
mod route;
mod saved;
mod seeds;

pub(crate) use clock::RingClock;
pub(crate) use detector::Detector;
pub(crate) use gossip::Gossip;
pub(crate) use health::Health;
pub use health::NotReady;
pub(crate) use membership::Membership;
pub(crate) use peers::{CallError, Peers};
pub(crate) use reachability::Reach;
pub use route::RouteMode;
pub(crate) use route::Router;
pub use saved::fellow_addresses;
pub(crate) use seeds::Seeds;
