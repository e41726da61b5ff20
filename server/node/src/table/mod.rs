//! The rows that this node holds: the store, and an index over it that is rebuilt at start.
//!
//! A change writes the new version of a row before it erases the old, so a crash between the two
//! leaves both, and the later is kept. Nothing here waits for the disk: whoever acknowledges a
//! change flushes first.

mod digest;
mod index;
mod ledger;
mod query;
#[cfg(test)]
mod tests;
mod unflushed;

use std::sync::Arc;

pub(crate) use digest::Cutoff;
use index::{Card, Index};
use keyquay_protocol::Key;
pub(crate) use ledger::Duties;
use ledger::Ledger;
use parking_lot::RwLock;
pub(crate) use query::{Fingerprints, Listing, Selection};
use unflushed::Unflushed;

use crate::admission::{Admission, Budget};
use crate::record::{EntryId, Row, RowId};
use crate::{OpenError, Slot, Store, Timestamp};

const FIRST_SLOT: Slot = Slot { keep_until: Timestamp::ZERO, serial: 0 };
const LAST_SLOT: Slot = Slot { keep_until: Timestamp::NEVER, serial: u64::MAX };

/// Rows swept under one hold of the lock: about a millisecond's work.
const SWEEP_STEP_ROWS: usize = 128;

pub(crate) struct Table {
    store: Arc<dyn Store>,
    capacity_bytes: u64,
    state: RwLock<State>,
    unflushed: Unflushed,
}

struct State {
    index: Index,
    ledger: Ledger,
    next_serial: u64,
    /// No row is filed before this, so an idle sweep need not touch the store.
    earliest: Slot,
    latest_stamp: Timestamp,
}

/// What became of a row that was offered to the table.
#[derive(Debug, Default)]
pub(crate) struct Merged {
    /// The merged row, if the table knew something that the offered one did not.
    pub newer: Option<Row>,
    /// The table is different now.
    pub changed: bool,
    /// The table would have changed, but has no room.
    pub full: bool,
}

impl Table {
    pub(crate) fn open(
        store: Arc<dyn Store>,
        capacity_bytes: u64,
        admission: Arc<Admission>,
    ) -> Result<Self, OpenError> {
        let mut state = State {
            index: Index::default(),
            ledger: Ledger::new(admission),
            next_serial: 0,
            earliest: LAST_SLOT,
            latest_stamp: Timestamp::ZERO,
        };
        let mut superseded = Vec::new();
        for (slot, encoded) in store.scan(FIRST_SLOT) {
            let row = Row::decode(&encoded).map_err(|_| OpenError::UnreadableRow)?;
            let (id, card) = (row.id(), Card { slot, ..Card::new(&row, &encoded, slot.serial) });
            let twin = state.index.get(&id);
            if twin.is_some_and(|twin| twin.slot.serial > slot.serial) {
                superseded.push(slot);
            } else {
                superseded.extend(twin.map(|twin| twin.slot));
                state.replace(id, twin, card);
            }
        }
        superseded.into_iter().for_each(|slot| store.erase(slot));
        Ok(Self { store, capacity_bytes, state: RwLock::new(state), unflushed: Unflushed::new() })
    }

    /// Waits until every change so far is on the disk.
    pub(crate) async fn flush(&self) {
        let changes = self.unflushed.changes();
        self.store.flush().await;
        self.unflushed.note_flushed(changes);
    }

    /// Whether a crash might undo a change to `key`.
    pub(crate) fn is_unflushed(&self, key: Key) -> bool {
        self.unflushed.includes(key)
    }

    /// Merges `offered` into what is held. Only a change that adds bytes can be refused.
    pub(crate) fn merge(&self, offered: &Row, now: Timestamp) -> Merged {
        let id = offered.id();
        if offered.forget_at() <= now {
            // It may still be live by its sender's clock, who must hear if it was removed.
            let merged = offered.clone().over(self.get(&id, now));
            return Merged { newer: (merged != *offered).then_some(merged), ..Merged::default() };
        }
        let mut encoded = offered.encode();
        let mut card = Card::new(offered, &encoded, 0);

        let mut state = self.state.write();
        if state.ledger.stored_bytes + card.bytes() > self.capacity_bytes {
            // Admission counts on expired rows being gone.
            self.sweep_locked(&mut state, now);
        }
        let old = state.index.get(&id);
        let mut newer = None;
        // A row past its time is as good as swept, which it may be on other replicas.
        if let Some(held) = old.filter(|old| old.slot.keep_until > now) {
            let held_row = self.read(held.slot).expect("the index lists only rows that are stored");
            let merged = offered.clone().merge(held_row.clone());
            let unchanged = merged == held_row;
            newer = (merged != *offered).then_some(merged);
            if unchanged {
                return Merged { newer, ..Merged::default() };
            }
            if let Some(merged) = &newer {
                encoded = merged.encode();
                card = Card::new(merged, &encoded, 0);
            }
        }

        let growth = card.bytes().saturating_sub(old.map_or(0, |old| old.bytes()));
        if growth > 0 && id.entry != EntryId::Block && !self.has_room(&state, growth) {
            return Merged { newer, changed: false, full: true };
        }
        card.slot.serial = state.next_serial;
        self.store.write(card.slot, &encoded);
        if let Some(old) = old {
            self.store.erase(old.slot);
        }
        self.unflushed.note_change(id.key);
        state.replace(id, old, card);
        Merged { newer, changed: true, full: false }
    }

    /// Drops a few rows whose time has come, and says whether more are due.
    pub(crate) fn sweep(&self, now: Timestamp) -> bool {
        let mut state = self.state.write();
        state.ledger.age(now);
        self.sweep_locked(&mut state, now);
        state.earliest.keep_until <= now
    }

    /// Drops a row that has been handed to its owners, unless it has changed since.
    pub(crate) fn discard(&self, id: &RowId, fingerprint: u64) {
        let mut state = self.state.write();
        if let Some(card) = state.index.get(id).filter(|card| card.fingerprint == fingerprint) {
            self.store.erase(card.slot);
            state.remove(id, &card);
        }
    }

    /// Moves the digests and the admission budget to the node's present place in the ring.
    pub(crate) fn assign(&self, duties: &Duties, budget: Budget, now: Timestamp) {
        let State { index, ledger, .. } = &mut *self.state.write();
        if ledger.duties() != duties {
            ledger.assign(duties.clone(), budget, index, now);
        }
    }

    pub(crate) fn records(&self, now: Timestamp) -> u64 {
        self.state.read().ledger.records(now)
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.state.read().ledger.stored_bytes
    }

    /// The latest stamp on any row that has been here since the start.
    pub(crate) fn latest_stamp(&self) -> Timestamp {
        self.state.read().latest_stamp
    }

    fn has_room(&self, state: &State, bytes: u64) -> bool {
        state.ledger.stored_bytes + bytes <= self.capacity_bytes && self.store.has_room()
    }

    fn sweep_locked(&self, state: &mut State, now: Timestamp) {
        if state.earliest.keep_until > now {
            return;
        }
        let mut due = Vec::new();
        let start = std::mem::replace(&mut state.earliest, LAST_SLOT);
        for (slot, encoded) in self.store.scan(start) {
            if slot.keep_until > now || due.len() == SWEEP_STEP_ROWS {
                state.earliest = slot;
                break;
            }
            due.push((slot, decode(&encoded).id()));
        }
        for (slot, id) in due {
            self.store.erase(slot);
            if let Some(card) = state.index.get(&id) {
                state.remove(&id, &card);
            }
        }
    }

    fn read(&self, slot: Slot) -> Option<Row> {
        self.store.read(slot).map(|encoded| decode(&encoded))
    }
}

impl State {
    fn replace(&mut self, id: RowId, old: Option<Card>, card: Card) {
        // The new version is counted first, so that admission never sees room that is not there.
        self.ledger.add(&id, &card);
        if let Some(old) = old {
            self.remove(&id, &old);
        }
        self.index.insert(id, card);
        self.next_serial = self.next_serial.max(card.slot.serial + 1);
        self.earliest = self.earliest.min(card.slot);
        self.latest_stamp = self.latest_stamp.max(card.stamp);
    }

    fn remove(&mut self, id: &RowId, card: &Card) {
        self.index.remove(id);
        self.ledger.subtract(id, card);
    }
}

fn decode(encoded: &[u8]) -> Row {
    Row::decode(encoded).expect("every stored row was decoded at start or encoded since")
}
