//! Who is in the ring, who holds which keys, and how to reach them.
//!
//! Two questions are kept apart. *Who has a place* is the [`roster`], which changes only when a
//! node joins, leaves or is retired, and from which each node derives its [`view`]. *Who answers
//! just now* is the business of [`links`] and the [`detector`], and moves no data.

mod calls;
mod clock;
mod detector;
mod gossip;
mod links;
mod membership;
mod overlay;
mod roster;
mod route;
mod view;

pub(crate) use clock::{MAX_SKEW, RingClock};
pub(crate) use detector::Detector;
pub(crate) use links::{Links, Reach};
pub(crate) use membership::Membership;
pub use membership::fellow_addresses;
pub(crate) use roster::{Member, Members, RosterDigest, Stage};
pub use route::RouteMode;
pub(crate) use view::{Replicas, Seat, View};
