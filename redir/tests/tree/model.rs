//! A namespace beside the plain truth about it, so that every answer can be checked.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_redir::{Key, Registration, Secret, Table as _, Tree, Ttl, Value};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};

use crate::table::{Memory, run};

pub(crate) const NAMESPACE: &str = "model";

pub(crate) const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// What a node charges for each entry besides its value.
const ROW_OVERHEAD_BYTES: usize = 128;

pub(crate) struct Model {
    pub(crate) table: Memory,
    pub(crate) members: BTreeMap<Key, Registration>,
    pub(crate) rng: StdRng,
    pub(crate) branching: u16,
}

pub(crate) fn ttl() -> Ttl {
    Ttl::from_secs(60).expect("it is not zero")
}

/// Each member has its own, so a copy carried under the wrong one would outlast a leave.
pub(crate) fn secret_of(id: Key) -> Secret {
    Secret::new(id.as_bytes()).expect("an id is short enough")
}

pub(crate) fn registration(id: Key) -> Registration {
    Registration::new(format!("host-{id:.8}").parse().expect("it is short enough"), Some(id))
}

/// The id that is this number.
pub(crate) fn numbered(number: usize) -> Key {
    Key::from(format!("{number:040x}"))
}

/// The value that stands for a member.
pub(crate) fn entry(id: Key, address: &str) -> Value {
    Value::new([&[1], &id.as_bytes()[..], address.as_bytes()].concat()).expect("it is short enough")
}

/// What one join added to the table.
pub(crate) struct Stored {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    pub(crate) longest_life: Duration,
}

impl Model {
    pub(crate) fn new(seed: u64, branching: u16) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        Self { table: Memory::new(), members: BTreeMap::new(), rng, branching }
    }

    pub(crate) fn tree(&self) -> Tree {
        let tree = Tree::new(NAMESPACE.parse().expect("it is short enough"));
        tree.with_branching(self.branching).expect("the branching factor is in range")
    }

    pub(crate) fn tree_from_any_level(&mut self) -> Tree {
        self.tree().starting_at(self.rng.random_range(0..=6))
    }

    pub(crate) fn random_key(&mut self) -> Key {
        Key::from_bytes(self.rng.random())
    }

    pub(crate) fn random_member(&mut self) -> Key {
        let key = self.random_key();
        self.successors(key).next().expect("there is a member")
    }

    /// Every member in order round the circle, from `key`.
    pub(crate) fn successors(&self, key: Key) -> impl Iterator<Item = Key> {
        self.members.range(key..).chain(self.members.range(..key)).map(|(id, _)| *id)
    }

    /// Joins `id`, or refreshes it.
    pub(crate) fn join(&mut self, id: Key) {
        let tree = self.tree();
        let member = self.members.entry(id).or_insert_with(|| registration(id));
        let joined = run(tree.join(&self.table, member, Some(secret_of(id).digest()), ttl()));
        assert_eq!(joined, Ok(ttl()));
    }

    /// The same, for an id that is not a member yet, and tells what that stored.
    pub(crate) fn measured_join(&mut self, id: Key) -> Stored {
        let before = self.table.state().keys.clone();
        self.join(id);
        let state = self.table.state();
        let mut stored = Stored { entries: 0, bytes: 0, longest_life: Duration::ZERO };
        for (key, held) in &state.keys {
            for (entry, expires_at) in held {
                if before.get(key).and_then(|held| held.get(entry)) != Some(expires_at) {
                    stored.entries += 1;
                    stored.bytes += entry.0.len() + ROW_OVERHEAD_BYTES;
                    stored.longest_life = stored.longest_life.max(*expires_at - state.now);
                }
            }
        }
        stored
    }

    /// Puts a stranger's six members, for a week, into the root alone. They have the ids just above
    /// `id`, whose last byte must be zero, and the longest addresses.
    pub(crate) fn plant_false_members_above(&self, id: Key) {
        let (root, week) =
            (Key::hash(format!("{NAMESPACE},0,0")), WEEK.try_into().expect("it is not zero"));
        for last in 1..=6 {
            let mut bytes = *id.as_bytes();
            bytes[19] = last;
            let value = entry(Key::from_bytes(bytes), &"x".repeat(255));
            run(self.table.put(root, value, None, week)).expect("there is room");
        }
    }

    pub(crate) fn leave(&mut self, id: Key) {
        let member = self.members.remove(&id).expect("it is a member");
        assert_eq!(run(self.tree().leave(&self.table, &member, &secret_of(id))), Ok(true));
    }

    /// All of `ids` join, then each is looked up, and then all leave.
    pub(crate) fn join_find_and_leave(&mut self, ids: &[Key]) {
        ids.iter().for_each(|id| self.join(*id));
        let tree = self.tree();
        assert!(ids.iter().all(|id| self.finds(&tree, *id)));
        ids.iter().for_each(|id| self.leave(*id));
    }

    /// One leave for every three joins, until there are `size` members.
    pub(crate) fn churn_up_to(&mut self, size: usize) {
        while self.members.len() < size {
            if !self.members.is_empty() && self.rng.random_ratio(1, 4) {
                let id = self.random_member();
                self.leave(id);
            } else {
                let id = self.random_key();
                self.join(id);
            }
        }
    }

    /// Whether a lookup of `key` agrees with the truth.
    pub(crate) fn finds(&self, tree: &Tree, key: Key) -> bool {
        let found = run(tree.lookup(&self.table, key, 0)).expect("the tree holds no junk");
        found.map(|found| found.member.id) == self.successors(key).next()
    }

    /// How many of `lookups` random lookups, each from any level, are wrong.
    pub(crate) fn wrong_of(&mut self, lookups: usize) -> usize {
        let is_wrong = |_: &usize| {
            let (tree, key) = (self.tree_from_any_level(), self.random_key());
            !self.finds(&tree, key)
        };
        (0..lookups).filter(is_wrong).count()
    }

    /// The mean number of gets in `lookups` random lookups by a host that has made 16 already.
    pub(crate) fn warm_gets(&mut self, lookups: usize) -> f64 {
        let tree = self.tree();
        let mut gets_in = |lookups: usize| {
            let before = self.table.state().gets;
            for _ in 0..lookups {
                let key = self.random_key();
                assert!(self.finds(&tree, key), "the lookup of {key} is wrong");
            }
            self.table.state().gets - before
        };
        gets_in(16);
        gets_in(lookups) as f64 / lookups as f64
    }
}
