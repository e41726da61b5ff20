//! What one tree node holds, once the junk is dropped: members, and pointers to more.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::Key;

use crate::Entry;
use crate::content::Content;
use crate::geometry::{Geometry, Level, Span};
use crate::pointer::Pointer;
use crate::roster::{Claim, Roster};

/// So many ids in one interval are a crowd, to which no joiner adds.
const CROWD: usize = 32;

pub(crate) struct TreeNode {
    geometry: Geometry,
    level: Level,
    span: Span,
    pub(crate) members: Roster,
    pub(crate) points_up: bool,
    /// Each pointer down, and the time that it has left.
    pointers: Vec<(Span, Duration)>,
    /// By the last id of an interval, one span that takes in all its pointers down. However many a
    /// stranger puts, a lookup then goes down once for each interval.
    merged_pointers: BTreeMap<Key, Span>,
    /// The level and ids of each tree node that this one overflows into, and the pointer's life.
    pub(crate) overflows: Vec<(Level, Span, Duration)>,
}

impl TreeNode {
    /// The tree node at `level` that covers `id`, with nothing in it.
    pub(crate) fn new(geometry: Geometry, level: Level, id: Key) -> Self {
        let span = geometry.node(level, id);
        let (members, points_up, pointers, merged_pointers, overflows) = Default::default();
        Self { geometry, level, span, members, points_up, pointers, merged_pointers, overflows }
    }

    pub(crate) fn add(&mut self, Entry { value, secret_hash, ttl }: Entry) {
        match Content::read(self.geometry, (self.level, &self.span), &value, secret_hash) {
            Some(Content::Member(id, address)) => {
                self.members.insert(id, Claim { address, secret_hash }, ttl);
            }
            Some(Content::Pointer(Pointer::Down(ids))) => {
                let (first, last) = (*ids.start(), *ids.end());
                let interval = self.geometry.interval(self.level, first);
                let merged = self.merged_pointers.entry(*interval.end()).or_insert(first..=last);
                *merged = first.min(*merged.start())..=last.max(*merged.end());
                self.pointers.push((ids, ttl));
            }
            Some(Content::Pointer(Pointer::Up)) => self.points_up = true,
            Some(Content::Pointer(Pointer::Overflow(level, id))) => {
                self.overflows.push((level, self.geometry.node(level, id), ttl));
            }
            None => {}
        }
    }

    /// The ids of the pointers down and of the overflows that will last for `time`.
    pub(crate) fn pointers_lasting(&self, time: Duration) -> impl Iterator<Item = &Span> {
        let overflows = self.overflows.iter().map(|(_, ids, ttl)| (ids, ttl));
        let pointers = self.pointers.iter().map(|(ids, ttl)| (ids, ttl)).chain(overflows);
        pointers.filter(move |(_, ttl)| **ttl >= time).map(|(ids, _)| ids)
    }

    /// The levels into which `id` may have overflowed, and for how long each is pointed to.
    pub(crate) fn overflows_of(&self, id: Key) -> impl Iterator<Item = (Level, Duration)> {
        let covering = self.overflows.iter().filter(move |(_, ids, _)| ids.contains(&id));
        covering.map(|(level, _, ttl)| (*level, *ttl))
    }

    /// The span of `id` and the others in its interval, if those are a crowd.
    pub(crate) fn crowd(&self, id: Key) -> Option<Span> {
        let interval = self.geometry.interval(self.level, id);
        let others = || self.members.ids(interval.clone()).filter(|other| *other != id);
        others().nth(CROWD - 1)?;
        Some(others().next()?.min(id)..=others().next_back()?.max(id))
    }

    /// Where lower levels may hold members at or above `from` that this one lacks: the
    /// lowest such id of each tree node, and its level.
    pub(crate) fn ways_down(&self, from: Key) -> impl Iterator<Item = (Key, Level)> {
        let interval = self.geometry.interval(self.level, from);
        // Plain ReDiR has no pointers. There, two members imply one to the ids between them.
        let is_between = self.members.at_or_above(from) != Some(from)
            && self.members.surrounds(from, interval.clone());
        let pointed_to = (self.merged_pointers.range(from..))
            .filter(move |(end, ids)| *ids.end() >= from && !(is_between && *end == interval.end()))
            .map(move |(_, ids)| from.max(*ids.start()));
        let overflowed = (self.overflows.iter())
            .filter(move |(_, ids, _)| *ids.end() >= from)
            .map(move |(level, ids, _)| (from.max(*ids.start()), *level));
        let next_level = is_between.then_some(from).into_iter().chain(pointed_to);
        next_level.map(|id| (id, self.level + 1)).chain(overflowed)
    }
}
