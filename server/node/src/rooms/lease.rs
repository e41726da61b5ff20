//! The keys whose rooms this node may serve, and the support that it has promised to other hubs.
//!
//! A hub calls the roll twice a second. Each node answers with the keys of which it takes the
//! caller to be the hub, and then supports nobody else for those until the lease has run out. So
//! while a hub has the support of a majority, no message to its rooms can pass through another.
//!
//! Before it takes on more keys, a hub also waits for every node that is up to have brought its
//! members. Otherwise it would show rooms as emptier than they are.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::{Key, NodeId};
use tokio::time::Instant;

use super::TICK;
use super::map::Map;
use crate::model::{Edge, Spans, without};
use crate::wire::Support;

/// About what it takes to learn that a node is down, so that its successor need not wait longer.
const LEASE: Duration = Duration::from_millis(2500);

/// Longer, since two clocks never tick quite alike.
pub(super) const PROMISE: Duration = Duration::from_millis(2750);

const BETWEEN_CALLS: Duration = Duration::from_millis(500);

/// How long a hub that has a majority waits for the rest.
const PATIENCE: Duration = Duration::from_secs(4);

/// A node without rooms keeps its lease this long, and then costs the ring nothing.
const KEPT_UNUSED: Duration = Duration::from_secs(30);

pub(super) struct Lease {
    me: NodeId,
    held: Spans,
    /// `None` for a node that is a majority by itself.
    ends: Option<Instant>,
    /// The keys that the map gives this node, if they are more than it holds.
    lacks_keys: bool,
    last_use: Option<Instant>,
    /// Since when a majority has supported it for more than it holds.
    supported_since: Option<Instant>,
    roll: BTreeMap<NodeId, Voice>,
    promises: Vec<(NodeId, Spans, Instant)>,
    /// Until then, a promise from before the node's restart may be in force.
    silent_until: Instant,
}

/// What one other node has said.
#[derive(Default)]
struct Voice {
    /// With the time at which it was asked for.
    support: Option<(Support, Instant)>,
    last_call: Option<Instant>,
    is_being_called: bool,
}

impl Lease {
    pub(super) fn new(me: NodeId, knows_others: bool, now: Instant) -> Self {
        Self {
            me,
            held: Spans::new(),
            ends: None,
            lacks_keys: true,
            last_use: None,
            supported_since: None,
            roll: BTreeMap::new(),
            promises: Vec::new(),
            silent_until: if knows_others { now + PROMISE } else { now },
        }
    }

    pub(super) fn covers(&self, key: Key) -> bool {
        self.held.contains(&Edge::At(key))
    }

    pub(super) fn lacks_keys(&self) -> bool {
        self.lacks_keys
    }

    pub(super) fn has_lapsed(&self, now: Instant) -> bool {
        self.ends.is_some_and(|ends| ends <= now)
    }

    pub(super) fn note_use(&mut self, now: Instant) {
        self.last_use = Some(now);
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        self.last_use.is_some_and(|used| now < used + KEPT_UNUSED)
    }

    /// Gives up what the map or the clock has taken away. Says whether there was any.
    pub(super) fn shrink(&mut self, map: &Map, now: Instant) -> bool {
        let wanted = map.keys_of(self.me);
        let is_alone = map.voters == [self.me];
        let has_lapsed = self.has_lapsed(now);
        let kept = match has_lapsed {
            true => Spans::new(),
            false => self.held.intersection(&wanted).collect(),
        };
        // Nobody can have replaced a lone node, so its lease only begins once it has company.
        let first_end = (!is_alone && !kept.is_empty()).then_some(now + LEASE);
        self.ends = self.ends.filter(|_| !has_lapsed).or(first_end);
        self.lacks_keys = kept != wanted;
        self.roll.retain(|id, _| map.others.contains(id));
        std::mem::replace(&mut self.held, kept) != self.held
    }

    /// Renews the lease, and takes on more keys if it may. Says whether it has done that.
    pub(super) fn extend(&mut self, map: &Map, now: Instant) -> bool {
        if !self.held.is_empty()
            && let Some(ends) = self.backing(&self.held, map, now)
        {
            self.ends = ends.map(|ends| self.ends.map_or(ends, |old| old.max(ends)));
        }
        let wanted = map.keys_of(self.me);
        let Some(ends) = self.lacks_keys.then(|| self.backing(&wanted, map, now)).flatten() else {
            self.supported_since = None;
            return false;
        };
        let has_reported =
            |id| self.support_of(id, &wanted, now).is_some_and(|(it, _)| it.has_reported);
        let have_all_reported =
            map.others.iter().filter(|id| !map.absent.contains(id)).all(has_reported);
        if !have_all_reported && now < *self.supported_since.get_or_insert(now) + PATIENCE {
            return false;
        }
        (self.held, self.ends, self.lacks_keys) = (wanted, ends, false);
        true
    }

    /// Answers another hub's roll call.
    pub(super) fn promise(&mut self, hub: NodeId, map: &Map, now: Instant) -> Spans {
        let keys = self.free_for(hub, map, now);
        self.promises.retain(|(to, old, ends)| now < *ends && (*to, old) != (hub, &keys));
        self.promises.push((hub, keys.clone(), now + PROMISE));
        keys
    }

    /// The nodes that should be called now.
    pub(super) fn due<'a>(&'a self, map: &'a Map, now: Instant) -> impl Iterator<Item = NodeId> {
        let pause = if self.lacks_keys { TICK } else { BETWEEN_CALLS };
        let is_due = move |voice: &Voice| {
            !voice.is_being_called && voice.last_call.is_none_or(|last| last + pause <= now)
        };
        let called = if self.is_in_use(now) { &map.others[..] } else { &[] };
        called.iter().copied().filter(move |id| self.roll.get(id).is_none_or(is_due))
    }

    pub(super) fn note_call(&mut self, id: NodeId, now: Instant) {
        let voice = self.roll.entry(id).or_default();
        (voice.last_call, voice.is_being_called) = (Some(now), true);
    }

    pub(super) fn note_answer(&mut self, id: NodeId, support: Option<Support>, asked: Instant) {
        if let Some(voice) = self.roll.get_mut(&id).filter(|it| it.last_call == Some(asked)) {
            voice.is_being_called = false;
            voice.support = support.map(|support| (support, asked)).or(voice.support.take());
        }
    }

    /// If a majority supports this node for `keys`, until when.
    fn backing(&self, keys: &Spans, map: &Map, now: Instant) -> Option<Option<Instant>> {
        let votes_for_itself = map.voters.contains(&self.me)
            && without(keys, &self.free_for(self.me, map, now)).is_empty();
        let needed = map.voters.len() / 2 + 1 - usize::from(votes_for_itself);
        let supporters = map.voters.iter().filter_map(|id| self.support_of(id, keys, now));
        let mut ends: Vec<Instant> = supporters.map(|(_, asked)| *asked + LEASE).collect();
        ends.sort_unstable();
        Some(ends.get(ends.len().checked_sub(needed)?).copied())
    }

    fn support_of(&self, id: &NodeId, keys: &Spans, now: Instant) -> Option<&(Support, Instant)> {
        let said @ (support, asked) = self.roll.get(id)?.support.as_ref()?;
        (now < *asked + LEASE && without(keys, &support.keys).is_empty()).then_some(said)
    }

    /// The keys that the map gives to `hub`, less those promised to another.
    fn free_for(&self, hub: NodeId, map: &Map, now: Instant) -> Spans {
        let keys = if now < self.silent_until { Spans::new() } else { map.keys_of(hub) };
        let binding = self.promises.iter().filter(|(to, _, ends)| *to != hub && now < *ends);
        binding.fold(keys, |keys, (_, promised, _)| without(&keys, promised))
    }
}
