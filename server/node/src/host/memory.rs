//! A store in memory that can crash: the model of a disk for tests and simulations.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Flush, Slot, Store};

/// A [`Store`] that keeps what has been flushed apart from what has only been written.
#[derive(Default)]
pub struct MemoryStore(Arc<Mutex<Disk>>);

#[derive(Default)]
struct Disk {
    visible: Contents,
    durable: Contents,
    unflushed: VecDeque<Change>,
    /// How many changes have ever been made durable.
    flushed: usize,
    flush_time: Duration,
    full: bool,
    dishonest: bool,
    /// While syncs hang, what they wait on.
    hang: Option<Arc<Notify>>,
}

#[derive(Clone, Default)]
struct Contents {
    rows: BTreeMap<Slot, Bytes>,
    state: Option<Bytes>,
}

#[derive(Clone)]
enum Change {
    Write(Slot, Bytes),
    Erase(Slot),
    State(Bytes),
}

impl Contents {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Write(slot, row) => drop(self.rows.insert(slot, row)),
            Change::Erase(slot) => drop(self.rows.remove(&slot)),
            Change::State(state) => self.state = Some(state),
        }
    }
}

impl MemoryStore {
    /// The store as found after a power cut that spared the first `spared` unflushed changes.
    pub fn after_crash(&self, spared: usize) -> Self {
        let disk = self.0.lock();
        let mut durable = disk.durable.clone();
        disk.unflushed.iter().take(spared).for_each(|change| durable.apply(change.clone()));
        let found = Disk { visible: durable.clone(), durable, ..Disk::default() };
        Self(Arc::new(Mutex::new(Disk { flush_time: disk.flush_time, ..found })))
    }

    /// Makes all that has been written durable, in no time.
    pub fn flush_now(&self) {
        let disk = &mut *self.0.lock();
        disk.flushed += disk.unflushed.len();
        disk.unflushed.drain(..).for_each(|change| disk.durable.apply(change));
    }

    /// Makes each flush take `time`.
    pub fn set_flush_time(&self, time: Duration) {
        self.0.lock().flush_time = time;
    }

    /// Makes the disk report that it is full, or no longer so.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    /// Makes flushes that have something to write wait, or lets them finish.
    pub fn set_hung(&self, hung: bool) {
        let hang = &mut self.0.lock().hang;
        if hung {
            hang.get_or_insert_default();
        } else if let Some(hang) = hang.take() {
            hang.notify_waiters();
        }
    }

    /// Makes flushes report success without doing anything, as a dishonest disk's do.
    pub fn ignore_flushes(&self) {
        self.0.lock().dishonest = true;
    }

    fn change(&self, change: Change) {
        let mut disk = self.0.lock();
        disk.visible.apply(change.clone());
        disk.unflushed.push_back(change);
    }
}

impl Store for MemoryStore {
    fn read(&self, slot: Slot) -> Option<Bytes> {
        self.0.lock().visible.rows.get(&slot).cloned()
    }

    fn write(&self, slot: Slot, row: &[u8]) {
        self.change(Change::Write(slot, Bytes::copy_from_slice(row)));
    }

    fn erase(&self, slot: Slot) {
        self.change(Change::Erase(slot));
    }

    fn scan(&self, start: Slot) -> Box<dyn Iterator<Item = (Slot, Bytes)> + '_> {
        let first_from = |start: Slot| {
            let disk = self.0.lock();
            disk.visible.rows.range(start..).next().map(|(slot, row)| (*slot, row.clone()))
        };
        Box::new(std::iter::successors(first_from(start), move |(slot, _)| {
            first_from(Slot { serial: slot.serial + 1, ..*slot })
        }))
    }

    /// Lazier than the contract asks: nothing is made durable unless someone waits for it.
    fn flush(&self) -> Flush {
        let shared = Arc::clone(&self.0);
        let disk = self.0.lock();
        let goal = if disk.dishonest { 0 } else { disk.flushed + disk.unflushed.len() };
        let time = if disk.unflushed.is_empty() { Duration::ZERO } else { disk.flush_time };
        let hang = disk.hang.clone().filter(|_| !disk.unflushed.is_empty());
        let hang = hang.map(Notify::notified_owned);
        Box::pin(async move {
            if let Some(hang) = hang {
                hang.await;
            }
            if !time.is_zero() {
                tokio::time::sleep(time).await;
            }
            let mut disk = shared.lock();
            while disk.flushed < goal
                && let Some(change) = disk.unflushed.pop_front()
            {
                disk.durable.apply(change);
                disk.flushed += 1;
            }
        })
    }

    fn has_room(&self) -> bool {
        !self.0.lock().full
    }

    fn load_state(&self) -> Option<Bytes> {
        self.0.lock().visible.state.clone()
    }

    fn save_state(&self, state: &[u8]) {
        self.change(Change::State(Bytes::copy_from_slice(state)));
    }
}
