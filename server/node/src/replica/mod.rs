//! What a node does with its own rows, when asked and unasked.
//!
//! As a key's [`root`] it admits and stamps writes. As one of its [replicas](serve) it merges and
//! flushes them, and answers reads. In the background, [`handoff`] moves ranges when the ring
//! changes, [`repair`] closes the gaps that lost messages leave, and [`expiry`] ends what has had
//! its time.

mod expiry;
mod handoff;
mod leases;
mod prefetch;
mod progress;
mod repair;
mod root;
mod serve;
#[cfg(test)]
mod tests;
mod transfer;
mod turns;

pub(crate) use expiry::Expiry;
pub(crate) use handoff::Handoff;
pub(crate) use leases::{Leases, RENEWAL};
pub(crate) use progress::Progress;
pub(crate) use repair::Repair;
pub(crate) use root::{Root, root_budget};
pub(crate) use serve::Replica;
pub(crate) use transfer::Transfer;
