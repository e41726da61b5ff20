//! The one thread that changes the disk. Each of its syncs serves all who wrote before it began.
//!
//! A sync costs as much CPU as several puts. So after one that served a crowd, the thread waits
//! briefly for the crowd to come back. A lone writer never waits for company.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use keyquay_node::Flush;
use tokio::sync::watch;

use super::compaction::Compactor;
use super::database::{BATCH_CHANGES, Change, Database};
use super::directory::Directory;
use super::queue::Queue;
use super::space::{Outlook, Space, Usage};
use super::{StorageConfig, fellows, or_exit, slice};

/// How long a change that nobody waits for stays unflushed, and a change in free space unnoticed.
const IDLE_ROUND: Duration = Duration::from_secs(1);

/// This many changes, in a sync and waiting behind it, are a crowd.
const CROWD: u64 = 8;

/// A sync of this many changes is cheap enough. A larger one leaves the CPU idle while it lasts.
const FULL_SYNC: u64 = 32;

const LONGEST_GATHERING: Duration = Duration::from_millis(4);

pub(super) struct Writer {
    shared: Arc<Shared>,
    /// How many of the changes pushed are on the disk.
    durable: watch::Receiver<u64>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// While the thread gathers a crowd, the count of changes that is worth waking it for.
    wake_at: AtomicU64,
    has_room: AtomicBool,
    closing: AtomicBool,
}

impl Writer {
    pub(super) fn start(
        queue: Arc<Queue>,
        database: Database,
        directory: Directory,
        config: &StorageConfig,
    ) -> anyhow::Result<Self> {
        let space = Space::new(directory.path(), config, database.log_bytes()?)?;
        let (shared, (announce, durable)) = (Arc::default(), watch::channel(0));
        let mut work = Work {
            shared: Arc::clone(&shared),
            durable: announce,
            compactor: Compactor::new(config.cache_bytes),
            queue,
            database,
            space,
            directory,
        };
        work.review()?;
        let thread = thread::Builder::new().name("writer".into());
        let thread = thread.spawn(move || or_exit(work.run()))?;
        Ok(Self { shared, durable, thread: Some(thread) })
    }

    /// To be called after each change, with the length of the queue.
    pub(super) fn notice(&self, queued: usize) {
        if queued == BATCH_CHANGES {
            self.wake();
        }
    }

    /// Resolves when the first `goal` changes are on the disk.
    pub(super) fn flush(&self, goal: u64) -> Flush {
        if *self.durable.borrow() >= goal {
            return Box::pin(async {});
        }
        if goal >= self.shared.wake_at.load(SeqCst) {
            self.wake();
        }
        let mut durable = self.durable.clone();
        Box::pin(async move {
            or_exit(durable.wait_for(|durable| *durable >= goal).await.map(drop));
        })
    }

    pub(super) fn has_room(&self) -> bool {
        self.shared.has_room.load(Relaxed)
    }

    fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

/// Flushes what is left.
impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.wake();
        if let Some(thread) = self.thread.take() {
            or_exit(thread.join().map_err(|_| "the writer panicked"));
        }
    }
}

struct Work {
    shared: Arc<Shared>,
    durable: watch::Sender<u64>,
    queue: Arc<Queue>,
    database: Database,
    compactor: Compactor,
    space: Space,
    /// Last, so that the lock outlasts everything that writes.
    directory: Directory,
}

impl Work {
    fn run(&mut self) -> anyhow::Result<()> {
        slice::shorten();
        let mut crowd = 0;
        loop {
            let (closing, synced) = (self.shared.closing.load(SeqCst), *self.durable.borrow());
            // Before the write, so that the ballast goes in time if another program filled the disk.
            let outlook = self.review()?;
            let most = outlook.changes_that_fit.min(BATCH_CHANGES);
            let batch = self.apply(most, synced + mem::take(&mut crowd))?;
            if !batch.is_empty() {
                self.sync(&batch)?;
            } else if closing {
                return Ok(());
            }
            let writers = self.queue.pushed() - synced;

            if !closing {
                self.compactor.advance(&batch, &outlook, &self.database, &self.directory);
                self.compactor.finish(&mut self.database, &self.queue, &self.directory)?;
            }
            let durable = synced + batch.len() as u64;
            // Read again, since gathering may have used up the wake-up that came with it.
            if self.shared.closing.load(SeqCst) || self.compactor.is_busy() {
                continue;
            } else if outlook.changes_that_fit == 0 {
                thread::park_timeout(IDLE_ROUND);
            } else if writers >= CROWD {
                crowd = writers.min(FULL_SYNC);
            } else if self.queue.pushed() == durable {
                thread::park_timeout(IDLE_ROUND);
            }
        }
    }

    fn review(&mut self) -> anyhow::Result<Outlook> {
        let outlook = self.space.review(Usage {
            row_bytes: self.database.row_bytes(),
            log_bytes: self.database.log_bytes()?,
            draft_bytes: self.compactor.draft_bytes()?,
        })?;
        self.shared.has_room.store(outlook.has_room, Relaxed);
        Ok(outlook)
    }

    /// Gives sled at `most` so many changes, having waited a little for their count to reach `goal`.
    /// Those that have come go first, so that less is left to do when the last one comes.
    fn apply(&mut self, most: usize, goal: u64) -> anyhow::Result<Vec<Change>> {
        let mut batch = self.queue.peek(0..most);
        self.database.apply(&batch)?;
        self.gather(goal);
        let rest = self.queue.peek(batch.len()..most);
        self.database.apply(&rest)?;
        batch.extend(rest);
        Ok(batch)
    }

    fn sync(&mut self, batch: &[Change]) -> anyhow::Result<()> {
        self.database.sync()?;
        for change in batch {
            if let Change::State(state) = change {
                fellows::note(self.directory.path(), state);
            }
        }
        self.durable.send_modify(|durable| *durable += batch.len() as u64);
        self.queue.pop(batch.len());
        Ok(())
    }

    /// Waits a little for the count of changes to reach `goal`. The caller must then sync whatever
    /// there is, since those who asked meanwhile have not woken the thread.
    fn gather(&self, goal: u64) {
        let deadline = Instant::now() + LONGEST_GATHERING;
        self.shared.wake_at.store(goal, SeqCst);
        while self.queue.pushed() < goal
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            thread::park_timeout(left);
        }
        self.shared.wake_at.store(0, SeqCst);
    }
}
