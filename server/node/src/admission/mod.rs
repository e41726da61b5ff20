//! Fair space-time admission, after OpenDHT: which put is stored next when strangers share a disk.
//!
//! The resource is *commitment*, bytes times seconds. Nothing accepted is ever evicted, so two
//! questions are settled at the door: whether a put fits ([`occupancy`]), and whose turn it is
//! ([`queue`]). [`allocator`] joins the answers in a state machine that takes time as an argument,
//! and [`shell`] puts a lock and a timer round it.

mod allocator;
mod expiries;
mod occupancy;
mod queue;
mod shares;
mod shell;
mod terms;
#[cfg(test)]
mod tests;
mod turns;

pub(crate) use shell::{Admission, Reservation};
pub(crate) use terms::{Budget, Demand};
