//! A real node in memory, on a clock that skips every wait.

use std::sync::Arc;

use keyquay_node::{Clock, Config, MemoryStore, Node, Timestamp};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

/// When every node starts. The times in the seeds are near it.
const START: Timestamp = Timestamp::from_secs(1_800_000_000);

struct VirtualClock(Instant);

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        START + self.0.elapsed()
    }
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Must be called within a [`runtime`], with which its background work ends.
pub fn open() -> Node {
    let (store, clock) = (Arc::new(MemoryStore::default()), Arc::new(VirtualClock(Instant::now())));
    let transport = keyquay::fuzzing::alone();
    let config = Config { canary_interval: None, ..Config::default() };
    let node = Node::open(config, store, transport, clock, StdRng::seed_from_u64(0)).unwrap();
    node.tasks().into_iter().for_each(|task| _ = tokio::spawn(task));
    node
}
