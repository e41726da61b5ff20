//! Rooms that wait for the same thing, and take turns.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::RoomId;

/// A room that comes back waits until every other has had its turn.
#[derive(Default)]
pub(super) struct Rota {
    waiting: BTreeSet<RoomId>,
    last: Option<RoomId>,
}

impl Rota {
    pub(super) fn add(&mut self, room: RoomId) {
        self.waiting.insert(room);
    }

    pub(super) fn take_next(&mut self) -> Option<RoomId> {
        let after_last = self.waiting.range((self.last.map_or(Unbounded, Excluded), Unbounded));
        let room = *after_last.chain(self.waiting.first()).next()?;
        self.last = Some(room);
        self.waiting.take(&room)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
