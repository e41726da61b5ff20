//! Watches and waiting gets.
//!
//! A watcher's read also takes a [lease](leases) at each replica, which then tells the gateway when
//! the key changes. Such a notice is only a hint to read again. The gateway also reads again when
//! the lease is due and when the ring changes, so a lost hint delays a change but cannot hide it.

mod leases;
mod stream;
mod topics;
mod wait;

use std::time::Duration;

pub(crate) use leases::Leases;
pub use stream::{Event, Watch};
pub(crate) use topics::Topics;
pub use wait::Until;

/// The most watches and waiting gets at one gateway.
pub(crate) const MAX_WATCHERS: usize = 16_384;

/// The most that one client may have of them.
pub(crate) const MAX_WATCHERS_PER_CLIENT: usize = 128;

/// How long a watcher goes without reading again.
const RENEWAL: Duration = Duration::from_secs(10);

/// The least time between a watcher's reads, so that a busy key cannot multiply the node's work.
fn pause_after_reading(entries: usize) -> Duration {
    Duration::from_millis(5) + Duration::from_micros(100) * entries as u32
}
