//! Who owns and who holds each key, and whether a set of answers is a quorum. No I/O.
//!
//! The [`roster`] is the member list, which changes only when a node joins, leaves or is retired.
//! Each node derives its [`view`] from it. Who answers just now is not this layer's business.

mod overlay;
mod replicas;
mod roster;
#[cfg(test)]
pub(crate) mod tests;
mod view;
mod votes;

pub(crate) use overlay::Overlay;
pub(crate) use replicas::{Replicas, Seat};
pub(crate) use roster::{Member, Members, Roster, RosterDigest, Stage};
pub(crate) use view::{View, cells};
pub(crate) use votes::{Goal, Vote, Votes};
