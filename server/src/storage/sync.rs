//! Syncs for sled, in such a way that one that hangs holds up only the writer.
//!
//! sled makes the reader of an evicted page wait until that page's last write has been synced, and
//! readers run on the runtime's threads. So sled is told that a sync has ended when it is merely
//! overdue. That is safe because the writer is not deceived: until the sync has really ended, it
//! acknowledges nothing, and gives sled no change for which it might reuse a part of its log.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};

use super::or_exit;

const PATIENCE: Duration = Duration::from_millis(250);

type Sync = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// Syncs are numbered, and run in order.
struct Syncs {
    waiting: VecDeque<Sync>,
    last_asked: u64,
    last_ended: u64,
    last_overdue: u64,
}

static SYNCS: Mutex<Syncs> =
    Mutex::new(Syncs { waiting: VecDeque::new(), last_asked: 0, last_ended: 0, last_overdue: 0 });
static ASKED: Condvar = Condvar::new();
static ENDED: Condvar = Condvar::new();

/// Runs `sync` on another thread, and returns when it has ended or is overdue. If it fails, the
/// process ends. This is public only so that the binary can call it.
pub fn sync_for_sled(sync: impl FnOnce() -> io::Result<()> + Send + 'static) {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| drop(or_exit(thread::Builder::new().name("sync".into()).spawn(run))));

    let mut syncs = SYNCS.lock();
    syncs.waiting.push_back(Box::new(sync));
    syncs.last_asked += 1;
    let number = syncs.last_asked;
    ASKED.notify_one();
    if syncs.last_ended >= syncs.last_overdue {
        ENDED.wait_while_for(&mut syncs, |syncs| syncs.last_ended < number, PATIENCE);
    }
    if syncs.last_ended < number {
        syncs.last_overdue = syncs.last_overdue.max(number);
    }
}

/// Waits until every sync that sled believes to have ended really has.
pub(super) fn settle() {
    ENDED.wait_while(&mut SYNCS.lock(), |syncs| syncs.last_ended < syncs.last_overdue);
}

fn run() {
    let mut syncs = SYNCS.lock();
    loop {
        while let Some(sync) = syncs.waiting.pop_front() {
            parking_lot::MutexGuard::unlocked(&mut syncs, || or_exit(sync()));
            syncs.last_ended += 1;
            ENDED.notify_all();
        }
        ASKED.wait(&mut syncs);
    }
}
