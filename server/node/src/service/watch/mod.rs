//! Watches and waiting gets.
//!
//! All who watch or wait on a key at one gateway share a [topic](topics), which has one [`mirror`]
//! of the key. The [`reader`] keeps that true. Its reads take a lease at each replica, which then
//! names each row that changes, and only that row is read again. Such a notice is only a hint: when
//! the leases are renewed, and whenever the ring changes, the replicas also check the mirror's
//! digest. So a lost hint delays a change but cannot hide it.

mod group;
mod mirror;
mod reader;
mod set;
mod stream;
mod topics;
mod wait;

use keyquay_protocol::Key;
pub use mirror::Event;
pub(crate) use reader::Reader;
pub use set::WatchSet;
pub use stream::Watch;
pub use topics::Permit;
pub(crate) use topics::Topics;
pub use wait::Until;

use super::Service;

impl Service {
    /// Watches and waiting gets open at this gateway.
    pub fn watchers(&self) -> usize {
        self.topics.watchers()
    }

    /// The memory that the watchers of `key` share.
    pub fn watched_bytes(&self, key: Key) -> usize {
        self.topics.bytes_of(key)
    }

    /// For shutting down: waiting gets answer with what they have, and watches end.
    pub fn end_watches(&self) {
        self.topics.end();
    }
}
