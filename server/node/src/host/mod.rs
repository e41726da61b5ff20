//! What a node is given by whoever runs it: settings, a disk, a network, a clock and chance.

mod clock;
mod config;
mod disk;
mod memory;
mod queues;
mod rng;
mod signal;
mod store;
mod transport;

pub use clock::{Clock, SystemClock};
pub use config::Config;
pub(crate) use disk::{Disk, Stalled};
pub use memory::MemoryStore;
pub(crate) use queues::{Head, Queues};
pub(crate) use rng::SharedRng;
pub(crate) use signal::Signal;
pub use store::{Flush, Slot, Store};
pub use transport::{Peer, Transport, Unreachable};
