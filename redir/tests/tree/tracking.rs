//! A tracker that hears of each key late, and in an order that a seed draws.

use std::collections::{BTreeMap, BTreeSet};

use keyquay_redir::{Digest, Key, Step, TooLarge, Tracker, Value};
use rand::RngExt as _;
use rand::seq::{IteratorRandom as _, SliceRandom as _};

use crate::checks::REFRESH_INTERVAL;
use crate::model::{Model, entry, numbered};
use crate::node_key;
use crate::plain::plain_tree;

type Entries = BTreeSet<(Value, Option<Digest>)>;

struct Watcher {
    tracker: Tracker,
    /// What the tracker has been told of each key.
    told: BTreeMap<Key, Entries>,
    loading: BTreeSet<Key>,
    members: BTreeSet<Key>,
    events: usize,
}

impl Watcher {
    fn new(model: &Model) -> Self {
        let (told, loading, members, events) = Default::default();
        let mut watcher =
            Self { tracker: Tracker::new(model.tree()), told, loading, members, events };
        watcher.take_steps(model);
        watcher
    }

    fn take_steps(&mut self, model: &Model) {
        while let Some(step) = self.tracker.next_step().expect("it is small enough") {
            self.events += usize::from(matches!(step, Step::Join(_) | Step::Leave(_)));
            match step {
                Step::Watch(key) => {
                    self.told.entry(key).or_default();
                    assert!(self.loading.insert(key));
                }
                Step::Unwatch(key) => assert!(self.told.remove(&key).is_some()),
                Step::Join(member) => assert!(self.members.insert(member.id())),
                Step::Leave(member) => {
                    assert!(!model.members.contains_key(&member.id()), "{member:?} has not left");
                    assert!(self.members.remove(&member.id()));
                }
            }
        }
    }

    /// Tells the tracker what has become of `key`, and says whether that was news.
    fn hear(&mut self, model: &Model, key: Key) -> bool {
        let Some(told) = self.told.get_mut(&key) else { return false };
        let state = model.table.state();
        let live = state.keys.get(&key).into_iter().flatten().filter(|(_, at)| **at > state.now);
        let entries: Entries = live.map(|(entry, _)| entry.clone()).collect();
        let old = std::mem::replace(told, entries.clone());
        let was_loading = self.loading.remove(&key);
        entries.difference(&old).for_each(|(value, hash)| self.tracker.put(key, value, *hash));
        old.difference(&entries).for_each(|(value, hash)| self.tracker.remove(key, value, *hash));
        if was_loading {
            self.tracker.loaded(key);
        }
        self.take_steps(model);
        was_loading || old != entries
    }

    #[track_caller]
    fn catch_up(&mut self, model: &mut Model) {
        loop {
            let mut keys = Vec::from_iter(self.told.keys().copied());
            keys.shuffle(&mut model.rng);
            if keys.into_iter().filter(|key| self.hear(model, *key)).count() == 0 {
                assert!(self.tracker.is_complete());
                return assert!(self.members.iter().eq(model.members.keys()));
            }
        }
    }
}

#[test]
fn no_live_member_is_said_to_leave_and_each_change_is_told_in_the_end() {
    for seed in 0..4 {
        println!("seed {seed}");
        let model = &mut Model::new(seed, [10, 4][seed as usize % 2]);
        let mut watcher = Watcher::new(model);
        for round in 0..9 {
            for number in 0..40 {
                match model.rng.random_range(0..if round < 5 { 6 } else { 2 }) {
                    0 | 1 if !model.members.is_empty() => {
                        let id = model.random_member();
                        if model.rng.random() {
                            model.leave(id)
                        } else {
                            drop(model.members.remove(&id))
                        }
                    }
                    _ if seed >= 2 => model.join(numbered(40 * round + number)),
                    _ => model.churn_up_to(model.members.len() + 1),
                }
                let key = *watcher.told.keys().choose(&mut model.rng).unwrap();
                watcher.hear(model, key);
            }
            // Entries expire as their members move down, while some keys have not been heard from.
            for _ in 0..3 {
                model.pass(REFRESH_INTERVAL);
                model.refresh_each();
                let keys = Vec::from_iter(watcher.told.keys().copied());
                for key in keys.into_iter().filter(|key| key.as_bytes()[round] < 128) {
                    watcher.hear(model, key);
                }
            }
            watcher.catch_up(model);
        }
        model.members.clear();
        model.pass(3 * REFRESH_INTERVAL);
        watcher.catch_up(model);
        assert_eq!(watcher.told.len(), 1, "only the root should still be watched");
    }
}

#[test]
fn a_refresh_makes_no_event_and_fewer_keys_are_watched_than_there_are_members() {
    let model = &mut Model::new(0, 10);
    model.churn_up_to(300);
    let mut watcher = Watcher::new(model);
    for _ in 0..4 {
        watcher.catch_up(model);
        model.pass(REFRESH_INTERVAL);
        model.refresh_each();
    }
    assert_eq!(watcher.events, 300);
    assert!(watcher.told.len() < 200, "{}", watcher.told.len());
}

#[test]
fn members_that_plain_redir_put_are_followed() {
    let model = &mut plain_tree(0, 40);
    let mut watcher = Watcher::new(model);
    while !model.members.is_empty() {
        watcher.catch_up(model);
        let id = model.random_member();
        model.leave(id);
    }
    watcher.catch_up(model);
}

#[test]
fn one_member_past_the_limit_is_too_many() {
    let mut tracker = Tracker::new(Model::new(0, 10).tree());
    for number in 0..=Tracker::MAX_MEMBERS {
        assert!(tracker.next_step().is_ok());
        tracker.put(node_key(0, 0), &entry(numbered(number), "a"), None);
    }
    assert_eq!(tracker.next_step(), Err(TooLarge));
}
