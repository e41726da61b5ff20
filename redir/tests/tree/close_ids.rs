//! Ids that no level down to the bottom can tell apart, such as 1, 2, 3 and so on.

use std::time::Duration;

use keyquay_redir::{Error, Key, Table as _, Value};
use rand::RngExt as _;
use rand::seq::SliceRandom as _;

use crate::checks::REFRESH_INTERVAL;
use crate::model::{Model, WEEK, entry, numbered, registration, secret_of, ttl};
use crate::table::run;
use crate::{id, node_key};

impl Model {
    #[track_caller]
    fn assert_numbers_are_exact(&mut self, highest: usize, when: &str) {
        assert!(self.list(1000).iter().map(|member| &member.id).eq(self.members.keys()), "{when}");
        for _ in 0..12 {
            let (tree, number) =
                (self.tree_from_any_level(), self.rng.random_range(0..highest + 9));
            assert!(self.finds(&tree, numbered(number)), "{number} {when}");
        }
    }

    fn plant_for_a_week(&self, key: Key, value: Value) {
        run(self.table.put(key, value, None, WEEK.try_into().expect("it is not zero")))
            .expect("there is room");
    }
}

/// The key of the tree node at `level` that covers the id 0.
fn first_node(level: u8) -> Key {
    node_key(level, 0)
}

#[test]
fn what_a_member_costs_does_not_grow_with_their_number() {
    let entries_each = |count: usize| {
        let mut model = Model::new(0, 10);
        model.join_find_and_leave(&Vec::from_iter((1..=count).map(numbered)));
        assert!(model.holds_no_member());
        model.table.state().entries_read / count
    };
    let (few, many) = (entries_each(300), entries_each(1200));
    assert!(many < 2 * few, "{few} entries read for each of 300, and {many} for each of 1,200");
}

#[test]
fn they_are_found_in_whatever_order_they_join_refresh_crash_and_leave() {
    for (seed, branching, step) in [(0, 10, 1), (1, 10, 1), (2, 2, 7), (3, 16, 1000)] {
        let (mut model, highest) = (Model::new(seed, branching), 160 * step);
        let mut ids: Vec<_> = (1..=160).map(|number| numbered(number * step)).collect();
        match seed {
            0 => {}
            1 => ids.reverse(),
            _ => ids.shuffle(&mut model.rng),
        }
        ids.iter().for_each(|id| model.join(*id));
        model.assert_numbers_are_exact(highest, &format!("with seed {seed}"));

        // The crowd itself crashes, so those that overflowed move up.
        ids.drain(..40).for_each(|id| drop(model.members.remove(&id)));
        for _ in 0..3 {
            model.pass(REFRESH_INTERVAL);
            model.refresh_each();
        }
        for leavers in ids.chunks(30) {
            model.assert_numbers_are_exact(highest, &format!("with seed {seed}, as they leave"));
            leavers.iter().for_each(|id| model.leave(*id));
        }
        assert_eq!(model.list(10), [], "with seed {seed}");
    }
}

#[test]
fn one_that_overflowed_outlasts_the_crowd() {
    let mut model = Model::new(0, 10);
    (1..=40).for_each(|number| model.join(numbered(number)));
    model.pass(Duration::from_secs(30));
    model.members.clear();
    model.join(numbered(41));
    assert!(model.table.state().keys[&first_node(4)].keys().all(|(value, _)| value[20] != 41));
    model.pass(Duration::from_secs(59));
    model.assert_exact("in its last second");
}

#[test]
fn one_that_left_after_any_part_of_a_join_is_not_revealed_by_the_next_overflow() {
    for writes in 0..4 {
        let mut model = Model::new(0, 10);
        (1..=32).for_each(|number| model.join(numbered(number)));
        let (member, secret) = (registration(numbered(33)), secret_of(numbered(33)));
        model.table.state().writes_left = writes;
        run(model.tree().join(&model.table, &member, Some(secret.digest()), ttl())).unwrap_err();
        model.table.state().writes_left = usize::MAX;
        run(model.tree().leave(&model.table, &member, &secret)).unwrap();
        model.join(numbered(34));
        model.assert_numbers_are_exact(34, &format!("after {writes} writes"));
    }
}

#[test]
fn invented_crowds_at_every_level_cost_a_joiner_little() {
    let [mut usual, mut attacked] = [(); 2].map(|()| Model::new(0, 10));
    for level in 0..40 {
        // Each crowd fills its interval, so that an overflow gains only one level.
        let width = 2_f64.powi(160) / 10_f64.powi(i32::from(level) + 1);
        let (byte, top) = (19 - width.log(256.0) as usize, 256_f64.powf(width.log(256.0).fract()));
        for number in 0..32 {
            let mut bytes = [0; 20];
            (bytes[byte], bytes[19]) = (top as u8, 1 + number);
            attacked.plant_for_a_week(first_node(level), entry(Key::from_bytes(bytes), "false"));
        }
    }
    let (usual, stored) = (usual.measured_join(id(&[])), attacked.measured_join(id(&[])));
    assert_eq!(stored.entries, 4 + 6 + 1, "pointers down, overflows, and itself");
    assert!(stored.bytes <= 3 * usual.bytes && stored.longest_life == ttl().as_duration());
    assert!(attacked.finds(&attacked.tree(), id(&[])));
    attacked.leave(id(&[]));
    assert!(attacked.list(1)[0].id != id(&[]));
}

#[test]
fn overflows_from_every_level_to_every_other_are_each_followed_once() {
    let model = Model::new(0, 10);
    let overflow = |level, id: Key| Value::new([&[4, level][..], id.as_bytes()].concat()).unwrap();
    (0..4).for_each(|level| {
        model.plant_for_a_week(
            first_node(level),
            Value::new([&[2][..], &[0; 40]].concat()).unwrap(),
        );
    });
    for (from, to) in (4..=48).flat_map(|from| (0..60).map(move |to| (from, to))) {
        model.plant_for_a_week(first_node(from), overflow(to, id(&[])));
    }
    assert_eq!(run(model.tree().lookup(&model.table, id(&[]), 0)), Ok(None));
    assert_eq!(model.table.state().gets, 49);

    (0..2100)
        .for_each(|number| model.plant_for_a_week(first_node(4), overflow(5, numbered(number))));
    assert_eq!(run(model.tree().lookup(&model.table, id(&[]), 0)), Err(Error::Flooded));
}
