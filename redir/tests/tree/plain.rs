//! Members that plain ReDiR has put, with no pointers and no bottom, as Keyquay 0.1 did.

use std::collections::BTreeSet;
use std::time::Duration;

use keyquay_redir::{Key, Table as _};
use rand::RngExt as _;

use crate::checks::REFRESH_INTERVAL;
use crate::model::{Model, WEEK, entry, registration, secret_of};
use crate::table::run;
use crate::{id, node_key};

/// The index of the tree node at `level` that covers `id`, with a branching factor of 4.
fn index(level: u8, id: Key) -> u32 {
    let first_bits = u32::from_be_bytes(*id.as_bytes().first_chunk().expect("an id is longer"));
    first_bits.checked_shr(32 - 2 * u32::from(level)).unwrap_or(0)
}

/// A tree in which each member has gone down until it was alone, and each tree node on the way
/// holds the lowest and highest member of each interval. They stay for a week.
pub(crate) fn plain_tree(seed: u64, size: usize) -> Model {
    let mut model = Model::new(seed, 4);
    let random_id = |_| {
        // Every other id is so close to the others that it goes below the bottom.
        let first = if model.rng.random() { 0x5550_0000 } else { model.rng.random() };
        id(&((first ^ model.rng.random_range(0..1 << 18)) & !3_u32).to_be_bytes())
    };
    let ids: BTreeSet<_> = (0..size).map(random_id).collect();
    let sharing =
        |level, id| ids.iter().filter(move |other| index(level, **other) == index(level, id));
    let week = WEEK.try_into().expect("it is not zero");
    for &id in &ids {
        for level in (0..15).take_while(|level| *level == 0 || sharing(*level, id).count() > 1) {
            let mut interval = sharing(level + 1, id);
            if [interval.next(), interval.next_back()].contains(&Some(&id)) {
                let (key, value) =
                    (node_key(level, index(level, id)), entry(id, &format!("host-{id:.8}")));
                run(model.table.put(key, value, Some(secret_of(id).digest()), week))
                    .expect("there is room");
            }
        }
    }
    model.members = ids.into_iter().map(|id| (id, registration(id))).collect();
    model
}

#[test]
fn they_are_found_beside_members_that_join_and_expire() {
    for (seed, size) in [(0, 1), (1, 2), (2, 5), (3, 40)] {
        let mut model = plain_tree(seed, size);
        model.assert_exact("at first");
        let plain = model.members.clone();
        for round in 0..6 {
            for _ in 0..12 {
                let mut near = *model.random_member().as_bytes();
                near[model.rng.random_range(0..6)] = model.rng.random();
                if !plain.contains_key(&Key::from_bytes(near)) {
                    model.join(Key::from_bytes(near));
                }
            }
            model.assert_exact(&format!("with seed {seed}, in round {round}"));
            model.pass(Duration::from_secs(1));
        }
        model.pass(3 * REFRESH_INTERVAL);
        model.members = plain;
        model.assert_exact("at last");
    }
}

#[test]
fn they_are_found_as_others_of_them_leave_and_are_gone_when_they_do() {
    for seed in 0..4 {
        let mut model = plain_tree(seed, 24);
        while !model.members.is_empty() {
            // A short-lived member's pointers are not enough for them.
            let mut near = *model.random_member().as_bytes();
            near[19] = 1;
            model.join(Key::from_bytes(near));
            model.leave(Key::from_bytes(near));

            let id = model.random_member();
            model.leave(id);
            model.pass(4 * REFRESH_INTERVAL);
            model.assert_exact(&format!("with seed {seed}, after {id} has left"));
        }
        assert!(model.holds_no_member());
    }
}

#[test]
fn they_are_found_while_they_refresh_one_by_one() {
    let mut model = plain_tree(0, 30);
    for id in model.members.clone().into_keys() {
        model.join(id);
        model.assert_exact(&format!("after {id} has refreshed"));
    }
}
