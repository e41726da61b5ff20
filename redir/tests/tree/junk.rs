//! Whatever strangers put under a tree node's key, an operation ends, and does not guess.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};

use keyquay_redir::{Digest, Error, Key, Page, Secret, Table, Ttl, Value};

use crate::model::{Model, WEEK, entry, registration, secret_of, ttl};
use crate::table::run;
use crate::{id, node_key};

impl Model {
    fn plant(&self, key: Key, bytes: impl AsRef<[u8]>) {
        let value = Value::new(bytes).expect("it is short enough");
        run(self.table.put(key, value, None, ttl())).expect("there is room");
    }
}

fn pointer_down(first: Key, last: Key) -> Vec<u8> {
    [&[2], &first.as_bytes()[..], last.as_bytes()].concat()
}

#[test]
fn values_that_do_not_parse_or_do_not_belong_are_skipped() {
    let mut model = Model::new(0, 2);
    model.churn_up_to(20);
    for level in 1..5 {
        for index in 0..1 << level {
            let opposite = id(&[(index << (8 - level)) as u8 ^ 0x80]);
            for junk in [
                vec![],
                b"hello".to_vec(),
                entry(opposite, "misplaced").to_vec(),
                pointer_down(opposite, opposite),
                pointer_down(id(&[]), id(&[0xff])),
            ] {
                model.plant(node_key(level, index), junk);
            }
        }
    }
    model.churn_up_to(40);
    assert_eq!(model.wrong_of(300), 0);
}

#[test]
fn members_are_found_behind_pages_of_junk() {
    let mut model = Model::new(0, 10);
    model.join(id(&[0x80]));
    for number in 0..2500_u32 {
        model.plant(node_key(0, 0), number.to_be_bytes());
    }
    let found = run(model.tree().starting_at(0).lookup(&model.table, id(&[1]), 0));
    assert_eq!(found.unwrap().map(|found| (found.member.id, found.gets)), Some((id(&[0x80]), 3)));
}

#[test]
fn a_tree_that_sends_a_lookup_down_and_then_up_again_does_not_make_it_loop() {
    let model = Model::new(0, 2);
    model.plant(node_key(0, 0), entry(id(&[0x10]), "low"));
    model.plant(node_key(0, 0), entry(id(&[0x30]), "high"));
    for start in [0, 1] {
        let tree = model.tree().starting_at(start);
        let found = run(tree.lookup(&model.table, id(&[0x20]), 0)).unwrap().unwrap();
        assert_eq!((found.member.address.as_str(), found.gets), ("high", 2));
    }
}

#[test]
fn a_flood_is_an_error_rather_than_a_guess() {
    let model = Model::new(0, 10);
    for number in 0..2100_u32 {
        model.plant(node_key(0, 0), number.to_be_bytes().repeat(1536));
    }
    assert_eq!(run(model.tree().lookup(&model.table, id(&[1]), 0)), Err(Error::Flooded));
    assert_eq!(model.table.state().gets, 4);
}

#[test]
fn invented_neighbours_cost_a_joiner_a_bounded_number_of_puts() {
    let mut model = Model::new(0, 2);
    for number in 0..900 {
        model.plant(node_key(0, 0), entry(id(&[0x20]), &format!("twin {number}")));
    }
    model.table.state().puts = 0;
    model.join(id(&[0x30]));
    // Itself at each of 13 levels, and twice a pointer up at the three whose tree nodes the twins belong in.
    assert_eq!(model.table.state().puts, 13 + 2 * 3);
}

#[test]
fn false_members_just_above_a_joiner_cost_it_little_and_hide_nobody() {
    for (seed, size) in [(0, 0), (1, 20), (2, 300)] {
        let [mut usual, mut attacked] = [(); 2].map(|()| Model::new(seed, 10));
        let victim = id(&[0x77; 19]);
        usual.churn_up_to(size);
        attacked.churn_up_to(size);
        attacked.plant_false_members_above(victim);

        let (usual, stored) = (usual.measured_join(victim), attacked.measured_join(victim));
        assert!(
            stored.entries <= 2 * usual.entries && stored.bytes <= 2 * usual.bytes,
            "{size} members"
        );
        assert_eq!(stored.longest_life, ttl().as_duration());
        attacked.assert_all_found("after the join");

        attacked.leave(victim);
        attacked.pass(ttl().as_duration());
        let state = attacked.table.state();
        let lasting =
            state.keys.values().flatten().filter(|(_, expires_at)| **expires_at > state.now);
        assert_eq!(lasting.count(), 6, "the leave stored something for longer");
    }
}

#[test]
fn false_members_that_surround_a_member_and_then_vanish_do_not_hide_it() {
    let (mut model, victim) = (Model::new(0, 10), id(&[0x77, 0x77, 0x77]));
    let (secret, week) = (secret_of(id(&[])), Ttl::try_from(WEEK).unwrap());
    let mut planted = Vec::new();
    for level in 0..=4 {
        let key = node_key(level, 4666 / 10_u32.pow(4 - u32::from(level)));
        let member = |third| entry(id(&[0x77, 0x77, third]), "false");
        planted.extend(
            [0x71, 0x72, 0x73, 0x74, 0x78, 0x79, 0x7a, 0x7b].map(|third| (key, member(third))),
        );
        planted.push((key, Value::new(pointer_down(victim, victim)).unwrap()));
    }
    for (key, value) in &planted {
        run(model.table.put(*key, value.clone(), Some(secret.digest()), week)).unwrap();
    }
    model.join(victim);
    for (key, value) in planted {
        run(model.table.remove(key, value, &secret)).unwrap();
    }
    assert_eq!(model.table.state().keys[&node_key(0, 0)].len(), 1);
    model.assert_exact("after they have gone");
    let found = run(model.tree().starting_at(0).lookup(&model.table, id(&[]), 0));
    assert_eq!(found.unwrap().unwrap().gets, 5, "it should be at the bottom alone");
}

#[test]
fn many_pointers_into_one_interval_send_a_lookup_down_once() {
    let model = Model::new(0, 10);
    for second in 0..=255 {
        model.plant(node_key(0, 0), pointer_down(id(&[1, second]), id(&[2, second])));
    }
    assert_eq!(run(model.tree().starting_at(0).lookup(&model.table, id(&[]), 0)), Ok(None));
    assert_eq!(model.table.state().gets, 2);
}

#[test]
fn pointers_that_lead_everywhere_and_to_nobody_are_a_flood() {
    let model = Model::new(0, 256);
    for first in 0..=255 {
        model.plant(node_key(0, 0), pointer_down(id(&[first]), id(&[first])));
        for second in 0..8 {
            let ids = id(&[first, second]);
            model.plant(node_key(1, first.into()), pointer_down(ids, ids));
        }
    }
    assert_eq!(run(model.tree().lookup(&model.table, id(&[]), 0)), Err(Error::Flooded));
    assert_eq!(model.table.state().gets, 1280);
}

/// Every page is empty and promises another.
struct Endless(AtomicUsize);

impl Table for Endless {
    type Error = Infallible;
    type Cursor = ();

    async fn get(&self, _: Key, _: Option<()>) -> Result<Page<()>, Infallible> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Page::new(Vec::new(), Some(()), false))
    }

    async fn put(
        &self,
        _: Key,
        _: Value,
        _: Option<Digest>,
        _: Ttl,
    ) -> Result<Option<Ttl>, Infallible> {
        panic!("a tree that could not be read must not be written")
    }

    async fn remove(&self, _: Key, _: Value, _: &Secret) -> Result<(), Infallible> {
        panic!("a tree that could not be read must not be written")
    }
}

#[test]
fn every_operation_gives_up_on_a_key_that_never_ends() {
    let (tree, table, me) = (Model::new(0, 10).tree(), Endless(AtomicUsize::new(0)), id(&[1]));
    assert_eq!(run(tree.lookup(&table, me, 0)), Err(Error::Flooded));
    assert_eq!(run(tree.members(&table, None, 10)), Err(Error::Flooded));
    assert_eq!(run(tree.join(&table, &registration(me), None, ttl())), Err(Error::Flooded));
    assert_eq!(run(tree.leave(&table, &registration(me), &secret_of(me))), Err(Error::Flooded));
    assert_eq!(table.0.into_inner(), 4 * 256);
}
