//! A namespace over time: its answers stay right, and what it costs stays small.

use std::time::Duration;

use keyquay_redir::Key;
use rand::RngExt as _;

use crate::checks::REFRESH_INTERVAL;
use crate::model::{Model, ttl};
use crate::table::run;
use crate::{id, node_key};

#[test]
fn no_lookup_is_wrong_while_members_come_go_and_refresh_out_of_step() {
    for seed in 0..4 {
        let mut model = Model::new(seed, [2, 10][seed as usize % 2]);
        for second in 0..240 {
            if model.members.len() > 20 && model.rng.random() {
                let id = model.random_member();
                model.leave(id);
            }
            model.churn_up_to(model.members.len() + usize::from(second % 2 == 0));
            let is_due = |id: &Key| id.as_bytes()[19] % 20 == second % 20;
            for id in model.members.keys().copied().filter(is_due).collect::<Vec<_>>() {
                model.join(id);
            }
            model.pass(Duration::from_secs(1));
            assert_eq!(model.wrong_of(4), 0, "seed {seed}, second {second}");
        }
    }
}

#[test]
fn a_member_whose_leftover_entry_expires_is_found_when_its_neighbours_have_left() {
    let (mut model, middle) = (Model::new(0, 2), id(&[0x35]));
    let others = (1..=8).map(|number| id(&[number * 12]));
    model.join(middle);
    others.clone().for_each(|id| model.join(id));
    model.pass(Duration::from_secs(58));
    model.refresh_each();
    others.for_each(|id| model.leave(id));
    model.pass(Duration::from_secs(5));
    model.assert_exact("after they have left");
}

#[test]
fn a_refresh_puts_no_other_member_and_the_root_stays_small() {
    let mut model = Model::new(0, 10);
    model.churn_up_to(200);
    for _ in 0..3 {
        model.pass(REFRESH_INTERVAL);
        model.refresh_each();
    }
    model.pass(REFRESH_INTERVAL);
    for id in model.members.clone().into_keys() {
        let before = model.table.state().keys.clone();
        model.join(id);
        for (key, held) in &model.table.state().keys {
            let mut changed = held.iter().filter(|(entry, at)| before[key].get(entry) != Some(at));
            assert!(changed.all(|((value, _), _)| value[0] == 2 || value[1..21] == *id.as_bytes()));
        }
    }
    let state = model.table.state();
    let live = state.keys[&node_key(0, 0)].values().filter(|expires_at| **expires_at > state.now);
    assert_eq!(live.count(), 10 * (4 + 1), "each interval should hold its edges and one pointer");
}

#[test]
fn pointers_that_outlast_their_members_cost_gets_only_until_the_ttl_ends() {
    let mut model = Model::new(0, 10);
    model.churn_up_to(300);
    model.members.clone().into_keys().for_each(|id| model.leave(id));
    let gets_of_a_lookup = || {
        model.table.state().gets = 0;
        assert_eq!(run(model.tree().starting_at(0).lookup(&model.table, id(&[]), 0)), Ok(None));
        model.table.state().gets
    };
    assert!((11..50).contains(&gets_of_a_lookup()));
    model.pass(ttl().as_duration());
    assert_eq!(gets_of_a_lookup(), 1);
}
