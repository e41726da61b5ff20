//! Who owns and who holds each key, and whether a set of answers is a quorum. No I/O.
//!
//! The [`roster`] is the member list, which changes only when a node joins, leaves or is retired.
//! From it each node derives the [`layout`] of the keys, and its [`view`].
//! Who answers just now is not this layer's business.

mod cells;
mod costs;
mod coverage;
mod layout;
mod overlay;
mod replicas;
mod roster;
mod shares;
#[cfg(test)]
pub(crate) mod tests;
mod view;
mod votes;

pub(crate) use cells::fingerprint;
pub use coverage::Coverage;
pub(crate) use overlay::Overlay;
pub(crate) use replicas::{Replicas, Seat};
pub(crate) use roster::{Member, Members, Roster, RosterDigest, Site, Stage};
pub(crate) use view::View;
pub(crate) use votes::{Goal, Vote, Votes};
