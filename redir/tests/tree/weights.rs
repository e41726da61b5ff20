//! One address under many ids, and the shares of the keys that result.

use std::collections::BTreeMap;

use keyquay_redir::{Address, Circle, Error, Key, Registration, Secret, Share, Weight};

use crate::id;
use crate::model::{Model, ttl};
use crate::table::{Full, run};

fn weighted(address: &str, weight: u16) -> (Address, Vec<Registration>) {
    let address = address.parse().expect("it is short enough");
    let ids = Registration::weighted(&address, Weight::new(weight).expect("it is in range"));
    (address, ids)
}

#[test]
fn the_ids_are_hashes_of_the_address_and_a_number() {
    let ids: Vec<_> = weighted("a:1", 3).1.iter().map(Registration::id).collect();
    assert_eq!(ids, ["a:1", "a:1#1", "a:1#2"].map(Key::hash));
}

#[test]
fn with_64_ids_each_none_of_30_workers_gets_half_as_much_again_as_its_share() {
    let (mut circle, mut jobs) = (Circle::default(), BTreeMap::<_, usize>::new());
    for worker in 1..=30 {
        weighted(&format!("10.0.0.{worker}:8080"), 64).1.iter().for_each(|id| circle.insert(id));
    }
    for job in 0..15_000 {
        let owner = circle.from(Key::hash(format!("job-{job}"))).next().unwrap();
        *jobs.entry(owner.address().clone()).or_default() += 1;
    }
    let most = jobs.values().max().unwrap();
    println!("the busiest has {most} jobs, where 500 is even");
    assert!(jobs.len() == 30 && *most <= 750);
}

#[test]
fn one_leave_removes_every_id_after_a_join_or_a_leave_that_stopped_anywhere() {
    let (secret, (address, ids)) = (Secret::new("s").unwrap(), weighted("a:1", 4));
    for (join_writes, leave_writes) in (0..=20).flat_map(|writes| [(writes, 0), (20, writes)]) {
        let model = Model::new(0, 10);
        let leave = |writes| {
            model.table.state().writes_left = writes;
            run(model.tree().leave_weighted(&model.table, &address, Weight::ONE, &secret))
        };
        model.table.state().writes_left = join_writes;
        let joined = run(model.tree().join_each(&model.table, &ids, Some(secret.digest()), ttl()));
        match join_writes {
            0 => assert_eq!(joined, Err(Error::Table(Full))),
            20 => assert_eq!((joined, model.list(10).len()), (Ok(ttl()), 4)),
            _ => assert_eq!(joined, Err(Error::Unfinished(Box::new(Error::Table(Full))))),
        }
        leave(leave_writes).ok();
        leave(usize::MAX).unwrap();
        assert!(model.holds_no_member(), "after {join_writes} and {leave_writes} writes");
    }
}

#[test]
fn a_leave_finds_the_greatest_weight_and_only_with_its_secret() {
    let (model, (address, ids)) = (Model::new(0, 10), weighted("a:1", 256));
    let [right, wrong] = ["right", "wrong"].map(|secret| Secret::new(secret).unwrap());
    run(model.tree().join_each(&model.table, &ids, Some(right.digest()), ttl())).unwrap();
    let leave =
        |secret| run(model.tree().leave_weighted(&model.table, &address, Weight::ONE, secret));
    assert_eq!((leave(&wrong), model.list(1000).len()), (Ok(false), 256));
    assert_eq!((leave(&right), model.holds_no_member()), (Ok(true), true));
}

#[test]
fn a_share_is_the_keys_that_lookups_give_its_address() {
    let ends = [id(&[]), Key::from_bytes([0xff; 20])];
    let member = |address: &str, id| Registration::new(address.parse().unwrap(), Some(id));
    let mut members = [weighted("a", 9).1, weighted("b", 9).1].concat();
    members.extend([member("c", Key::hash("a")), member("c", ends[0]), member("a", ends[1])]);
    let mut keys = Vec::from_iter((0..200).map(|number| Key::hash(number.to_string())).chain(ends));
    keys.extend(members.iter().map(Registration::id));

    let (mut circle, mut before) = (Circle::default(), Share::default());
    let leaves = members.iter().map(|member| (member, false));
    for (member, joins) in members.iter().map(|member| (member, true)).chain(leaves) {
        if joins {
            circle.insert(member)
        } else {
            circle.remove(member)
        }
        let share = circle.share_of("a");
        let gained = share.without(&before);
        for &key in &keys {
            let is_ours = circle.from(key).next().is_some_and(|it| it.address().as_str() == "a");
            assert_eq!(share.contains(key), is_ours, "{key}");
            assert_eq!(gained.contains(key), is_ours && !before.contains(key), "{key}");
        }
        before = share;
    }
    assert!(before.is_empty());
}
