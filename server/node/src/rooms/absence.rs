//! Hubs that had rooms, and have stopped calling the roll.
//!
//! The failure detector probes members in random order, and so may be slow to notice one death.
//! But such a hub has lost its lease, and every node sees that at about the same time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::time::Instant;

use super::lease::PROMISE;

/// How long after its last call a hub is passed over. By then the failure detector has spoken.
const REMEMBERED: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(super) struct Absence {
    last_calls: BTreeMap<NodeId, Instant>,
}

impl Absence {
    /// A hub without rooms may stop calling whenever it likes.
    pub(super) fn note_call(&mut self, hub: NodeId, has_rooms: bool, now: Instant) {
        match has_rooms {
            true => self.last_calls.insert(hub, now),
            false => self.last_calls.remove(&hub),
        };
    }

    pub(super) fn absent(&mut self, now: Instant) -> BTreeSet<NodeId> {
        self.last_calls.retain(|_, called| now < *called + REMEMBERED);
        let silent = self.last_calls.iter().filter(|(_, called)| **called + PROMISE <= now);
        silent.map(|(hub, _)| *hub).collect()
    }
}
