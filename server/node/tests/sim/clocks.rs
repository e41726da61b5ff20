//! Clocks that are wrong for a while, and then right again.

use std::time::Duration;

use keyquay_node::{Config, Consistency, Error, Query};
use tokio::time::sleep;

use crate::world::{World, caller, put, remove, values};

const DAY_MS: i64 = 86_400_000;

/// A lone node that put `fast` for a minute and `long` for an hour, while its clock was a day ahead.
async fn once_fast() -> World {
    let mut world = World::ring(1, 1, Config::default()).await;
    world.crash(0);
    world.hosts[0].clock.set_offset(DAY_MS);
    world.start(0);
    world.node(0).put(&caller(), put("fast", "v", 60)).await.unwrap();
    world.node(0).put(&caller(), put("long", "v", 3600)).await.unwrap();
    world.crash(0);
    world.hosts[0].clock.set_offset(0);
    world.start(0);
    world
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_was_once_fast_spoils_neither_repair_nor_an_export() {
    let mut world = once_fast().await;
    (0..2).for_each(|_| _ = world.add(&[0]));
    world.settle().await;
    world.crash(2);
    for index in 0..200 {
        world.node(0).put(&caller(), put(&index.to_string(), "v", 600)).await.unwrap();
    }
    world.node(0).remove(&caller(), remove("long", "v", None)).await.unwrap();
    world.start(2);
    world.until("repair has caught up", 15, |world| world.copies() == 3 * 201).await;

    let target = World::ring(2, 1, Config::default()).await;
    let mut export = world.node(0).export(Consistency::Quorum);
    while let Some(rows) = export.next().await.unwrap() {
        for row in rows {
            target.node(0).import(row, Consistency::Quorum).await.unwrap().unwrap();
        }
    }
    assert_eq!(target.copies(), 201);
}

#[tokio::test(start_paused = true)]
async fn a_value_put_by_a_fast_clock_lives_for_its_ttl_and_a_refresh_for_its_own() {
    let world = once_fast().await;
    let node = world.node(0);
    let page = node.get(&caller(), &Query::new("fast".into())).await.unwrap();
    assert_eq!(page.entries[0].ttl(world.now()), 60);
    sleep(Duration::from_secs(59)).await;
    assert_eq!(values(&node, "fast").await, ["v"]);
    sleep(Duration::from_secs(4)).await;
    assert_eq!(values(&node, "fast").await, [""; 0]);

    assert_eq!(node.put(&caller(), put("long", "v", 5000)).await.unwrap().ttl, 5000);
    sleep(Duration::from_secs(4990)).await;
    assert_eq!(values(&node, "long").await, ["v"]);
    sleep(Duration::from_secs(11)).await;
    assert_eq!(values(&node, "long").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn no_step_of_the_clock_erases_anything_at_once() {
    for (size, days, restarts) in [(1, 8, false), (1, 8, true), (3, 8, false), (1, -8, true)] {
        let mut world = World::ring(1, size, Config::default()).await;
        world.node(0).put(&caller(), put("k", "v", 3600)).await.unwrap();
        for (offset_ms, seconds) in [(days * DAY_MS, 300), (0, 30)] {
            world.hosts.iter().for_each(|host| host.clock.set_offset(offset_ms));
            if restarts {
                world.crash(0);
                world.start(0);
            }
            sleep(Duration::from_secs(seconds)).await;
        }
        assert_eq!(values(&world.node(0), "k").await, ["v"], "{size} nodes, {days} days");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_believe_a_step_because_a_value_was_put_by_it() {
    let mut world = World::ring(1, 1, Config::default()).await;
    world.node(0).put(&caller(), put("k", "v", 3600)).await.unwrap();
    world.hosts[0].clock.set_offset(DAY_MS);
    world.node(0).put(&caller(), put("fast", "v", 60)).await.unwrap();
    world.crash(0);
    world.start(0);
    sleep(Duration::from_secs(10)).await;
    world.hosts[0].clock.set_offset(0);
    assert_eq!(values(&world.node(0), "k").await, ["v"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_while_the_clocks_are_fast_takes_over_what_only_seems_expired() {
    let mut world = World::ring(1, 1, Config::default()).await;
    world.node(0).put(&caller(), put("k", "v", 3600)).await.unwrap();
    world.add_stopped(&[0]);
    world.hosts.iter().for_each(|host| host.clock.set_offset(DAY_MS));
    world.start(1);
    world.settle().await;
    world.node(0).leave().unwrap();
    world.until("the first has left", 10, |world| world.running() == [1]).await;
    world.hosts[1].clock.set_offset(0);
    assert_eq!(values(&world.node(1), "k").await, ["v"]);
}

#[tokio::test(start_paused = true)]
async fn an_rm_by_a_fast_clock_turns_no_put_away_once_that_is_right() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    world.hosts[0].clock.set_offset(DAY_MS);
    for key in ["blocked", "removed"] {
        node.put(&caller(), put(key, "v", 60)).await.unwrap();
    }
    node.remove(&caller(), remove("blocked", "v", Some(60))).await.unwrap();
    node.remove(&caller(), remove("removed", "v", None)).await.unwrap();
    world.hosts[0].clock.set_offset(0);
    node.put(&caller(), put("blocked", "v", 60)).await.unwrap();
    assert_eq!(values(&node, "blocked").await, ["v"]);

    node.remove(&caller(), remove("removed", "v", Some(60))).await.unwrap();
    let refused = node.put(&caller(), put("removed", "v", 60)).await;
    assert_eq!(refused, Err(Error::Removed { blocked: true }));
}

#[tokio::test(start_paused = true)]
async fn what_is_removed_or_replaced_while_the_clocks_are_fast_does_not_come_back() {
    for size in [1, 3] {
        let world = World::ring(1, size, Config::default()).await;
        let node = world.node(0);
        for key in ["removed", "replaced"] {
            node.put(&caller(), put(key, "old", 3600)).await.unwrap();
        }
        world.hosts.iter().for_each(|host| host.clock.set_offset(DAY_MS));
        sleep(Duration::from_secs(30)).await;
        node.remove(&caller(), remove("removed", "old", None)).await.unwrap();
        node.replace(&caller(), put("replaced", "new", 3600)).await.unwrap();
        world.hosts.iter().for_each(|host| host.clock.set_offset(0));
        sleep(Duration::from_secs(30)).await;
        assert_eq!(values(&node, "removed").await, [""; 0]);
        assert_eq!(values(&node, "replaced").await, ["new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_lasts_is_believed() {
    let world = World::ring(1, 1, Config::default()).await;
    world.node(0).put(&caller(), put("k", "v", 3600)).await.unwrap();
    world.hosts[0].clock.set_offset(DAY_MS);
    assert_eq!(values(&world.node(0), "k").await, [""; 0]);
    world.until("it is erased", 605, |world| world.node(0).status().stored_bytes == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_restarts_with_its_clock_set_back_starts_no_storm() {
    let bytes_after_restart = async |offset_ms| {
        let mut world = World::ring(1, 3, Config::default()).await;
        sleep(Duration::from_secs(10)).await;
        world.crash(2);
        sleep(Duration::from_secs(10)).await;
        world.hosts[2].clock.set_offset(offset_ms);
        let before = world.network.bytes_sent();
        world.start(2);
        sleep(Duration::from_secs(30)).await;
        world.network.bytes_sent() - before
    };
    let (right, set_back) = (bytes_after_restart(0).await, bytes_after_restart(-3_600_000).await);
    assert!(set_back < 2 * right, "{set_back} bytes against {right}");
}

#[tokio::test(start_paused = true)]
async fn a_put_that_is_turned_away_is_not_acknowledged_for_a_fast_clocks_life() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    node.remove(&caller(), remove("k", "v", Some(60))).await.unwrap();
    world.hosts[0].clock.set_offset(DAY_MS);
    node.put(&caller(), put("k", "v", 10)).await.unwrap();
    world.hosts[0].clock.set_offset(0);
    assert_eq!(node.put(&caller(), put("k", "v", 30)).await, Err(Error::Removed { blocked: true }));
}

#[tokio::test(start_paused = true)]
async fn a_put_outlasts_a_fast_clocks_life_that_its_root_has_missed() {
    let mut unknown = 0;
    for absent in 0..3 {
        let mut world = World::ring(1, 3, Config::default()).await;
        let gateway = (absent + 1) % 3;
        world.crash(absent);
        world.hosts.iter().for_each(|host| host.clock.set_offset(DAY_MS));
        sleep(Duration::from_secs(10)).await;
        world.node(gateway).put(&caller(), put("k", "v", 20)).await.unwrap();
        world.hosts.iter().for_each(|host| host.clock.set_offset(0));
        sleep(Duration::from_secs(8)).await;

        world.start(absent);
        while let Err(error) = world.node(absent).put(&caller(), put("k", "v", 900)).await {
            unknown += usize::from(error == Error::OutcomeUnknown);
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_secs(60)).await;
        assert_eq!(values(&world.node(gateway), "k").await, ["v"], "without {absent}");
    }
    assert_eq!(unknown, 1, "only the root's absence matters");
}

#[tokio::test(start_paused = true)]
async fn a_put_beats_a_remove_that_its_root_has_missed_though_both_have_one_stamp() {
    for absent in 0..3 {
        let world = World::ring(1, 3, Config::default()).await;
        world.hosts.iter().for_each(|host| host.clock.set_offset(DAY_MS));
        sleep(Duration::from_secs(10)).await;
        world.node(0).put(&caller(), put("k", "v", 600)).await.unwrap();
        world.hosts.iter().for_each(|host| host.clock.set_offset(0));
        sleep(Duration::from_secs(10)).await;
        world.network.partition(&[absent], &[(absent + 1) % 3, (absent + 2) % 3]);
        sleep(Duration::from_secs(5)).await;
        let gateway = world.node((absent + 1) % 3);
        assert!(gateway.remove(&caller(), remove("k", "v", None)).await.unwrap().removed);

        world.network.heal();
        while world.node(absent).put(&caller(), put("k", "v", 900)).await.is_err() {
            sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(values(&gateway, "k").await, ["v"], "without {absent}");
    }
}
