//! Following a whole namespace by watching the keys of its tree. No I/O.
//!
//! By the invariant, every member is in the root or in a tree node that pointers lead to from there.
//! So the tracker watches those, and goes on watching any that holds a member.
//!
//! Keys are watched one by one, and news of one may overtake news of another. A member that is no
//! longer seen anywhere is therefore only doubted, until the bottom has been read afresh.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;

use keyquay_protocol::{Digest, Key, Value};

use crate::content::Content;
use crate::geometry::{self, FIRST_KEY, Level, Span};
use crate::pointer::Pointer;
use crate::{Registration, Tree};

/// Enough for [`Tracker::MAX_MEMBERS`] however their ids lie.
const MAX_NODES: usize = 2 * Tracker::MAX_MEMBERS;

const MAX_BYTES: usize = 64 << 20;

/// Counted for each value besides its bytes, so that tiny ones are not free.
const VALUE_OVERHEAD_BYTES: usize = 128;

/// Bounds what can be on its way here before the limits are checked.
const LOADING_AT_ONCE: usize = 16;

/// A tree node's level and its first id.
type Place = (Level, Key);

/// What a [`Tracker`] asks for, or has learnt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Tell it of each value under this key, then that the key is loaded, and then of each change.
    /// If the key is watched already, tell it of every change up to now, and again that it is loaded.
    Watch(Key),
    /// Tell it no more of this key.
    Unwatch(Key),
    /// The namespace has a member that it did not have.
    Join(Registration),
    /// A member has left, or its time has run out.
    Leave(Registration),
}

/// The namespace holds more than a [`Tracker`] will follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the namespace is too large to follow; the limits are {} ids, and {MAX_NODES} keys or {} MiB \
     in its tree",
    Tracker::MAX_MEMBERS,
    MAX_BYTES >> 20
)]
pub struct TooLarge;

/// Turns the changes to a tree's keys into the joins and leaves of its members.
pub struct Tracker {
    tree: Tree,
    nodes: BTreeMap<Place, Node>,
    places: HashMap<Key, Place>,
    /// For each member that has been announced, how many entries of it are seen.
    members: BTreeMap<Registration, usize>,
    to_load: VecDeque<Place>,
    loading: usize,
    /// Members to look at again. Each keeps its tree node at the bottom wanted.
    doubted: Vec<Registration>,
    /// Tree nodes that may no longer be needed.
    idle: Vec<Place>,
    news: VecDeque<Step>,
    bytes: usize,
}

struct Node {
    key: Key,
    span: Span,
    is_loaded: bool,
    /// How many pointers, pairs of members and doubts lead here.
    wanted: usize,
    /// How many entries it has of each id.
    ids: BTreeMap<Key, usize>,
    pointers: BTreeSet<Value>,
    /// Doubted members that wait for it to be loaded.
    waiting: Vec<Registration>,
    bytes: usize,
}

impl Tracker {
    /// The most members that it follows.
    pub const MAX_MEMBERS: usize = 16_384;

    /// A tracker whose first step is to watch the root.
    pub fn new(tree: Tree) -> Self {
        let (nodes, places, members, to_load, loading, doubted, idle, news, bytes) =
            Default::default();
        let mut tracker =
            Self { tree, nodes, places, members, to_load, loading, doubted, idle, news, bytes };
        tracker.want(0, FIRST_KEY, 1);
        tracker
    }

    /// Notes an entry that `key` did not have.
    pub fn put(&mut self, key: Key, value: &Value, secret_hash: Option<Digest>) {
        self.count(key, value, secret_hash, 1);
    }

    /// Notes that an entry has been removed or has expired.
    pub fn remove(&mut self, key: Key, value: &Value, secret_hash: Option<Digest>) {
        self.count(key, value, secret_hash, -1);
    }

    /// Notes that all has been told that `key` had when it was last asked for.
    pub fn loaded(&mut self, key: Key) {
        if let Some(node) = self.places.get(&key).and_then(|place| self.nodes.get_mut(place)) {
            node.is_loaded = true;
            self.loading -= 1;
            self.doubted.append(&mut node.waiting);
            self.idle.push(self.places[&key]);
        }
    }

    /// Once there is no next step, whether the joins so far are the whole namespace.
    pub fn is_complete(&self) -> bool {
        self.loading == 0
    }

    /// The next thing to do. Ask until there is none, whenever the tracker has been told something.
    pub fn next_step(&mut self) -> Result<Option<Step>, TooLarge> {
        if self.members.len() > Self::MAX_MEMBERS
            || self.nodes.len() > MAX_NODES
            || self.bytes > MAX_BYTES
        {
            return Err(TooLarge);
        }
        while self.news.is_empty() {
            if let Some(member) = self.doubted.pop() {
                self.examine(member);
            } else if let Some(place) = self.idle.pop() {
                self.close_if_needless(place);
            } else if self.loading < LOADING_AT_ONCE
                && let Some(place) = self.to_load.pop_front()
            {
                self.loading += 1;
                return Ok(Some(Step::Watch(self.nodes[&place].key)));
            } else {
                break;
            }
        }
        Ok(self.news.pop_front())
    }

    fn count(&mut self, key: Key, value: &Value, secret_hash: Option<Digest>, change: isize) {
        let Some(&place) = self.places.get(&key) else { return };
        let Some(node) = self.nodes.get_mut(&place) else { return };
        let bytes = change * (value.len() + VALUE_OVERHEAD_BYTES).cast_signed();
        node.bytes = node.bytes.saturating_add_signed(bytes);
        self.bytes = self.bytes.saturating_add_signed(bytes);

        let (level, geometry) = (place.0, self.tree.geometry);
        match Content::read(geometry, (level, &node.span), value, secret_hash) {
            Some(Content::Member(id, address)) => {
                // Plain ReDiR has no pointers. There, two members imply one to the ids between them.
                let interval = geometry.interval(level, id);
                let had_gap = node.has_gap(interval.clone());
                let entries = node.ids.entry(id).or_default();
                *entries = entries.saturating_add_signed(change);
                if *entries == 0 {
                    node.ids.remove(&id);
                    self.idle.push(place);
                }
                if node.has_gap(interval) != had_gap {
                    self.want(level + 1, id, if had_gap { -1 } else { 1 });
                }
                self.count_member(Registration::new(address, Some(id)), change);
            }
            Some(Content::Pointer(pointer)) => {
                let is_news = match change {
                    1 => node.pointers.insert(value.clone()),
                    _ => node.pointers.remove(value),
                };
                if is_news {
                    self.follow(level, pointer, change);
                }
            }
            None => {}
        }
    }

    fn count_member(&mut self, member: Registration, change: isize) {
        let entries = self.members.entry(member.clone()).or_insert_with(|| {
            self.news.push_back(Step::Join(member.clone()));
            0
        });
        *entries = entries.saturating_add_signed(change);
        if *entries == 0 {
            self.want(self.tree.geometry.bottom(), member.id(), 1);
            for place in self.path(self.tree.geometry.bottom(), member.id()) {
                if self.nodes.get_mut(&place).is_some_and(|node| mem::take(&mut node.is_loaded)) {
                    self.to_load.push_back(place);
                }
            }
            self.doubted.push(member);
        }
    }

    fn follow(&mut self, level: Level, pointer: Pointer, change: isize) {
        match pointer {
            Pointer::Down(ids) => self.want(level + 1, *ids.start(), change),
            Pointer::Overflow(deeper, id) => self.want(deeper, id, change),
            Pointer::Up => {}
        }
    }

    /// Adds or takes away a reason to watch the tree node at `level` that covers `id`.
    fn want(&mut self, level: Level, id: Key, change: isize) {
        let span = self.tree.geometry.node(level, id);
        let place = (level, *span.start());
        let node = self.nodes.entry(place).or_insert_with(|| {
            let key = self.tree.node_key(level, id);
            self.places.insert(key, place);
            self.to_load.push_back(place);
            let (is_loaded, wanted, ids, pointers, waiting, bytes) = Default::default();
            Node { key, span, is_loaded, wanted, ids, pointers, waiting, bytes }
        });
        node.wanted = node.wanted.saturating_add_signed(change);
        if node.wanted == 0 {
            self.idle.push(place);
        }
    }

    /// Settles a doubt, unless a tree node that could hold the member is still to be loaded.
    fn examine(&mut self, member: Registration) {
        let id = member.id();
        if self.members.get(&member) == Some(&0) {
            let unloaded = self.path(0, id).into_iter().find(|place| !self.nodes[place].is_loaded);
            if let Some(node) = unloaded.and_then(|place| self.nodes.get_mut(&place)) {
                return node.waiting.push(member);
            }
            self.members.remove(&member);
            self.news.push_back(Step::Leave(member));
        }
        self.want(self.tree.geometry.bottom(), id, -1);
    }

    /// The tree nodes that are known and cover `id`, from level `first` down.
    fn path(&self, first: Level, id: Key) -> Vec<Place> {
        let nearest = |level| self.nodes.range((level, FIRST_KEY)..=(level, id)).next_back();
        let nodes = (first..=self.tree.geometry.deepest()).filter_map(nearest);
        nodes.filter(|(_, node)| node.span.contains(&id)).map(|(place, _)| *place).collect()
    }

    fn close_if_needless(&mut self, place: Place) {
        let is_needless = |node: &Node| node.is_loaded && node.wanted == 0 && node.ids.is_empty();
        if self.nodes.get(&place).is_some_and(is_needless)
            && let Some(node) = self.nodes.remove(&place)
        {
            self.places.remove(&node.key);
            self.bytes -= node.bytes;
            for pointer in node.pointers.iter().filter_map(|value| Pointer::decode(value)) {
                self.follow(place.0, pointer, -1);
            }
            self.news.push_back(Step::Unwatch(node.key));
        }
    }
}

impl Node {
    /// Whether there is room for an id between the lowest and the highest in `interval`.
    fn has_gap(&self, interval: Span) -> bool {
        let mut ids = self.ids.range(interval).map(|(id, _)| *id);
        ids.next().and_then(geometry::after).zip(ids.next_back()).is_some_and(|(a, b)| a < b)
    }
}
