//! What one tree node holds, once the junk is dropped: members, and pointers to more.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::Key;

use crate::geometry::{Geometry, Level, Span};
use crate::pointer::Pointer;
use crate::roster::{Claim, Roster};
use crate::{Entry, member};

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
}

impl TreeNode {
    /// The tree node at `level` that covers `id`, with nothing in it.
    pub(crate) fn new(geometry: Geometry, level: Level, id: Key) -> Self {
        let span = geometry.node(level, id);
        let (members, points_up, pointers, merged_pointers) = Default::default();
        Self { geometry, level, span, members, points_up, pointers, merged_pointers }
    }

    pub(crate) fn add(&mut self, Entry { value, secret_hash, ttl }: Entry) {
        if let Some((id, address)) = member::decode(&value) {
            if self.span.contains(&id) {
                self.members.insert(id, Claim { address, secret_hash }, ttl);
            }
            return;
        }
        // Whoever has its secret could remove a pointer from under a member.
        match Pointer::decode(&value).filter(|_| secret_hash.is_none()) {
            Some(Pointer::Down(ids)) => self.add_pointer_down(ids, ttl),
            Some(Pointer::Up) => self.points_up = true,
            None => {}
        }
    }

    fn add_pointer_down(&mut self, ids: Span, ttl: Duration) {
        let (first, last) = (*ids.start(), *ids.end());
        let interval = self.geometry.interval(self.level, first);
        // An interval of one id has no level below it.
        if self.span.contains(&first)
            && interval.contains(&last)
            && interval.start() != interval.end()
        {
            let merged = self.merged_pointers.entry(*interval.end()).or_insert(first..=last);
            *merged = first.min(*merged.start())..=last.max(*merged.end());
            self.pointers.push((ids, ttl));
        }
    }

    /// The pointers down that will last for `time`.
    pub(crate) fn pointers_lasting(&self, time: Duration) -> impl Iterator<Item = &Span> {
        self.pointers.iter().filter(move |(_, ttl)| *ttl >= time).map(|(ids, _)| ids)
    }

    /// Where the next level may hold members at or above `from` that this one lacks: in order, the
    /// lowest such id of each interval.
    pub(crate) fn ways_down(&self, from: Key) -> Vec<Key> {
        let interval = self.geometry.interval(self.level, from);
        // Plain ReDiR has no pointers. There, two members imply one to the ids between them.
        let is_between = self.members.at_or_above(from) != Some(from)
            && self.members.surrounds(from, interval.clone());
        let pointed_to = (self.merged_pointers.range(from..))
            .filter(|(end, ids)| *ids.end() >= from && !(is_between && *end == interval.end()))
            .map(|(_, ids)| from.max(*ids.start()));
        is_between.then_some(from).into_iter().chain(pointed_to).collect()
    }
}
