//! The node's [`Store`] on a real disk, kept by sled.
//!
//! A change joins a queue in memory (`queue.rs`), where reads see it at once. One thread
//! (`writer.rs`) gives the queue to sled (`database.rs`) in order, and syncs. sled appends to one
//! log and recovers up to the first gap in it, so a crash spares a prefix of the changes.
//!
//! The rest makes up for what sled lacks: it notices damage (`recovery.rs`), bounds the disk that
//! is used (`space.rs`) and its cache of pages (`eviction.rs`), caches single rows (`cache.rs`), and
//! outlasts a sync that hangs (`sync.rs`).

mod cache;
mod compaction;
mod database;
mod directory;
mod eviction;
mod fellows;
mod queue;
mod recovery;
mod rows;
mod salvage;
mod sled_log;
mod slice;
mod space;
mod state;
mod sync;
mod tally;
mod writer;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use keyquay_node::{Flush, Slot, Store, Timestamp};
use tokio::time::timeout;

use cache::{CacheShares, RowCache};
use database::Change;
use directory::Directory;
use queue::Queue;
pub(crate) use recovery::RECOVERY_THREAD;
pub(crate) use salvage::salvage;
pub use sync::sync_for_sled;
use writer::Writer;

/// sled puts a page of over a quarter of a segment in a file of its own, which it never syncs. A
/// leaf holds 17 rows, and 20 just after a merge: too many for the default segment, which is half this.
const SEGMENT_BYTES: usize = 1 << 20;

/// How long a node that is stopping waits for its disk.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// A [`Slot`] as sled sees it.
type RowKey = [u8; 16];

/// Where the store lives, and how much it may take.
pub(crate) struct StorageConfig {
    pub(crate) data_dir: PathBuf,
    pub(crate) capacity_bytes: u64,
    pub(crate) cache_bytes: u64,
    /// Whether to set disk space aside, for when another program fills the disk.
    pub(crate) has_ballast: bool,
    /// The addresses in `--join`, or `None` for a node without a peer port.
    pub(crate) seeds: Option<Vec<String>>,
}

pub(crate) struct SledStore {
    cache: RowCache,
    queue: Arc<Queue>,
    writer: Writer,
    former_fellows: Vec<String>,
}

impl SledStore {
    /// Locks the directory, creating or migrating it if need be, and recovers what it holds.
    pub(crate) fn open(config: &StorageConfig) -> anyhow::Result<Self> {
        Self::recover(config)
            .with_context(|| format!("cannot use the data directory {:?}", config.data_dir))
    }

    fn recover(config: &StorageConfig) -> anyhow::Result<Self> {
        let directory = Directory::claim(&config.data_dir)?;
        let database = recovery::open(&directory, config)?;
        let state = database.state()?;
        let former_fellows = fellows::former(directory.path(), state.as_deref())?;
        anyhow::ensure!(
            former_fellows.is_empty() || config.seeds.is_some(),
            "its node lost its data and has yet to rejoin its ring, which needs --peer-listen"
        );
        let queue = Arc::new(Queue::new(database.rows(), state));
        let writer = Writer::start(Arc::clone(&queue), database, directory, config)?;
        Ok(Self {
            cache: RowCache::new(CacheShares::of(config.cache_bytes).rows),
            queue,
            writer,
            former_fellows,
        })
    }

    /// The members of the ring that this node was in until it lost its data, if it has yet to
    /// rejoin them. Such a node must not found a ring.
    pub(crate) fn former_fellows(&self) -> &[String] {
        &self.former_fellows
    }

    /// The last flush. If the disk does not finish it in good time, the process ends.
    pub(crate) async fn close(&self) {
        let flushed = timeout(CLOSING_TIME, self.flush()).await;
        or_exit(flushed.map_err(|_| "the disk has not taken the last writes"));
    }

    fn change(&self, change: Change) {
        self.writer.notice(self.queue.push(change));
    }
}

impl Store for SledStore {
    fn read(&self, slot: Slot) -> Option<Bytes> {
        let key = key_of(slot);
        self.cache.get_or(&key, || self.queue.read(&key))
    }

    fn write(&self, slot: Slot, row: &[u8]) {
        self.change(Change::Row(key_of(slot), Some(row.into())));
    }

    fn erase(&self, slot: Slot) {
        self.change(Change::Row(key_of(slot), None));
        self.cache.forget(&key_of(slot));
    }

    fn scan(&self, start: Slot) -> Box<dyn Iterator<Item = (Slot, Bytes)> + '_> {
        let rows = self.queue.scan(key_of(start));
        Box::new(rows.map(|(key, row)| (slot_of(key), Bytes::from_owner(row))))
    }

    fn flush(&self) -> Flush {
        self.writer.flush(self.queue.pushed())
    }

    fn has_room(&self) -> bool {
        self.writer.has_room()
    }

    fn load_state(&self) -> Option<Bytes> {
        self.queue.state()
    }

    fn save_state(&self, state: &[u8]) {
        self.change(Change::State(Bytes::copy_from_slice(state)));
    }
}

/// Big-endian, so that keys sort as slots do.
fn key_of(slot: Slot) -> RowKey {
    (u128::from(slot.forget_at.as_micros()) << 64 | u128::from(slot.serial)).to_be_bytes()
}

fn slot_of(key: RowKey) -> Slot {
    let key = u128::from_be_bytes(key);
    Slot { forget_at: Timestamp::from_micros((key >> 64) as u64), serial: key as u64 }
}

/// After an error, memory and disk may disagree in any way. Only recovery can tell which is right.
fn or_exit<T>(outcome: Result<T, impl Display>) -> T {
    outcome.unwrap_or_else(|error| {
        tracing::error!(%error, "storage has failed; exiting, to recover at the next start");
        std::process::exit(1)
    })
}

/// A panic in sled, as when memory runs out, leaves its other callers spinning for ever.
fn in_sled<T>(call: impl FnOnce() -> sled::Result<T>) -> T {
    or_exit(or_exit(catch_unwind(AssertUnwindSafe(call)).map_err(|_| "sled panicked")))
}

#[cfg(test)]
mod tests;
