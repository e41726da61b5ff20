//! One operation at a time, every answer is right.

use std::time::Duration;

use keyquay_redir::{Key, Member, Registration, Secret};
use rand::RngExt as _;

use crate::model::{Model, registration, secret_of, ttl};
use crate::table::run;
use crate::{id, node_key};

fn ids<'a>(members: impl IntoIterator<Item = &'a Member>) -> Vec<Key> {
    members.into_iter().map(|member| member.id).collect()
}

#[test]
fn the_example_of_rfc_7374_builds_the_expected_tree() {
    let mut model = Model::new(0, 2);
    for nibble in [2, 3, 7, 4] {
        model.join(id(&[nibble << 4]));
    }
    let held = |level, index| -> Vec<u8> {
        let state = model.table.state();
        state.keys[&node_key(level, index)].keys().map(|(value, _)| value[1] >> 4).collect()
    };
    assert_eq!(held(0, 0), [2, 3, 4, 7]);
    assert_eq!(held(1, 0), [2, 3, 4, 7]);
    assert_eq!(held(2, 0), [2, 3]);
    assert_eq!(held(2, 1), [4, 7]);
    assert_eq!(held(3, 1), [2, 3]);
    assert_eq!(model.table.state().keys.len(), 1 + 1 + 2 + 3 + 9 * 4);

    let found = run(model.tree().lookup(&model.table, id(&[5 << 4]), 0)).unwrap().unwrap();
    assert_eq!((found.member.id, found.gets), (id(&[7 << 4]), 1));
}

#[test]
fn no_lookup_is_wrong_after_any_join_or_leave() {
    for (seed, branching) in [(0, 2), (1, 3), (2, 10), (3, 10), (4, 16), (5, 256)] {
        let mut model = Model::new(seed, branching);
        for size in 1..=60 {
            model.churn_up_to(size);
            assert_eq!(model.wrong_of(8), 0, "seed {seed}, growing to {size}");
        }
        for size in (0..60).rev() {
            let id = model.random_member();
            model.leave(id);
            assert_eq!(model.wrong_of(8), 0, "seed {seed}, shrinking to {size}");
        }
        assert!(model.holds_no_member(), "seed {seed}");
    }
}

#[test]
fn a_warm_lookup_takes_at_most_one_and_a_half_gets_at_any_size() {
    let mut model = Model::new(7, 10);
    for size in [1, 4, 16, 64, 256, 1024] {
        model.churn_up_to(size);
        assert_eq!(model.wrong_of(200), 0, "{size} members");
        let gets = model.warm_gets(500);
        assert!(gets <= 1.5, "{gets} gets with {size} members");
    }
}

#[test]
fn an_empty_namespace_is_an_answer_of_its_own() {
    let model = Model::new(0, 10);
    assert_eq!(run(model.tree().lookup(&model.table, "key".into(), 3)), Ok(None));
    assert_eq!(model.list(10), []);
}

#[test]
fn ids_that_are_adjacent_or_at_the_ends_of_the_circle_are_told_apart() {
    for branching in [2, 10] {
        let mut model = Model::new(0, branching);
        let low = |last: u8| Key::from(format!("{last:040x}"));
        for id in [low(3), low(0), Key::from_bytes([0xff; 20]), low(1), low(2), low(5)] {
            model.join(id);
        }
        model.leave(low(2));
        for key in (0..7).map(low).chain([Key::from_bytes([0xff; 20])]) {
            assert!(
                model.finds(&model.tree().starting_at(u8::MAX), key),
                "{key} with branching {branching}"
            );
        }
        assert!(ids(&model.list(2)).iter().eq(model.members.keys()));
    }
}

#[test]
fn successors_follow_in_order_and_go_round_only_once() {
    let mut model = Model::new(11, 10);
    for size in [1, 3, 17, 200] {
        model.churn_up_to(size);
        for _ in 0..20 {
            let (tree, key) = (model.tree_from_any_level(), model.random_key());
            let wanted = model.rng.random_range(0..=16);
            let found = run(tree.lookup(&model.table, key, wanted)).unwrap().unwrap();
            let expected: Vec<_> = model.successors(key).take(1 + wanted).collect();
            assert_eq!(ids(found.in_order()), expected);
        }
    }
}

#[test]
fn paging_lists_every_member_once_in_id_order() {
    let mut model = Model::new(13, 2);
    model.churn_up_to(600);
    for limit in [1, 7, 100, 1000] {
        assert!(ids(&model.list(limit)).iter().eq(model.members.keys()), "limit {limit}");
    }
    let page = run(model.tree().members(&model.table, None, 1000)).unwrap();
    assert!(page.cursor.is_some(), "this page should have run out of gets");
}

#[test]
fn members_that_share_an_id_are_all_kept_the_latest_to_expire_first() {
    let model = Model::new(0, 10);
    for (address, secret) in [("b", "1"), ("c", "2"), ("a", "3"), ("c", "after a restart")] {
        let member = Registration::new(address.parse().unwrap(), Some(id(&[9])));
        let secret_hash = Some(Secret::new(secret).unwrap().digest());
        run(model.tree().join(&model.table, &member, secret_hash, ttl())).unwrap();
        model.table.state().now += Duration::from_secs(5);
    }
    let addresses = |members: Vec<Member>| -> String {
        members.iter().map(|member| member.address.as_str()).collect()
    };
    let found = run(model.tree().lookup(&model.table, id(&[1]), 5)).unwrap().unwrap();
    assert_eq!(addresses(found.in_order().cloned().collect()), "cab");
    assert_eq!(addresses(model.list(10)), "cab");
    assert_eq!(addresses(model.list(1)), "abc");
}

#[test]
fn a_leave_with_the_wrong_secret_writes_nothing() {
    let mut model = Model::new(17, 10);
    model.churn_up_to(30);
    let (victim, before) = (model.random_member(), model.table.state().keys.clone());
    let wrong = secret_of(id(&[1]));
    assert_eq!(run(model.tree().leave(&model.table, &registration(victim), &wrong)), Ok(false));
    assert_eq!(model.table.state().keys, before);
}

#[test]
fn a_leave_needs_no_memory_of_the_join() {
    let mut model = Model::new(19, 10);
    model.churn_up_to(100);
    for id in model.members.clone().into_keys() {
        model.members.insert(id, registration(id));
        model.leave(id);
    }
    assert!(model.holds_no_member());
}
