//! One fault or change at a time, and what the ring makes of it.

use std::time::Duration;

use keyquay_node::{Clock, Config, Error, NotReady, Query};
use tokio::time::{Instant, sleep};

use crate::world::{World, caller, lenient, put, remove, values};

async fn ring(size: usize) -> World {
    World::ring(1, size, Config::default()).await
}

/// Puts a value under each of `count` keys.
async fn fill(world: &World, count: usize) {
    for index in 0..count {
        world.node(0).put(&caller(), put(&index.to_string(), "v", 3600)).await.unwrap();
    }
}

async fn assert_filled(world: &World, host: usize, count: usize) {
    for index in 0..count {
        assert_eq!(values(&world.node(host), &index.to_string()).await, ["v"], "key {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn growing_from_one_to_ten_at_once_never_shows_a_false_empty() {
    let mut world = ring(1).await;
    fill(&world, 300).await;
    (1..10).for_each(|_| _ = world.add(&[0]));
    let mut reads = 0;
    while !(world.is_settled() && world.copies() == 900) {
        let query = Query::new((reads % 300).to_string().into());
        match world.node(reads % 10).get(&caller(), &query).await {
            Ok(page) => assert_eq!((page.entries.len(), page.degraded), (1, false)),
            Err(error) => assert_eq!(error, Error::Unavailable),
        }
        sleep(Duration::from_millis(1)).await;
        reads += 1;
        assert!(reads < 5000, "the ring did not settle");
    }
    assert_filled(&world, 9, 300).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_all_name_each_other_found_one_ring_but_only_once_all_are_there() {
    let mut world = World::new(1, Config::default());
    (0..2).for_each(|_| _ = world.add(&[0, 1, 2]));
    assert!(!world.within(10, |world| world.node(0).readiness() != Err(NotReady::Seeking)).await);
    world.add(&[0, 1, 2]);
    world.settle().await;
    fill(&world, 10).await;
    world.until("three copies", 1, |world| world.copies() == 30).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_fails_no_request_and_delays_none_by_two_seconds() {
    let world = ring(3).await;
    world.network.partition(&[0], &[1, 2]);
    for index in 0..40 {
        let (key, started) = (index.to_string(), Instant::now());
        assert!(
            !world.node(1 + index % 2).put(&caller(), put(&key, "v", 60)).await.unwrap().degraded
        );
        assert_eq!(values(&world.node(2 - index % 2), &key).await, ["v"]);
        assert!(started.elapsed() < Duration::from_secs(2));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_survivor_serves_only_those_who_ask_for_it_and_says_degraded() {
    let mut world = ring(3).await;
    world.crash(1);
    world.crash(2);
    let node = world.node(0);
    assert!(node.put(&lenient(), put("k", "v", 600)).await.unwrap().degraded);
    let page = node.get(&lenient(), &Query::new("k".into())).await.unwrap();
    assert_eq!((page.entries.len(), page.degraded), (1, true));
    assert_eq!(node.get(&caller(), &Query::new("k".into())).await, Err(Error::Unavailable));

    world.start(1);
    world.start(2);
    world.until("repair has made three copies", 30, |world| world.copies() == 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_value_removed_while_a_replica_slept_stays_removed() {
    let mut world = ring(3).await;
    world.node(0).put(&caller(), put("k", "v", 600)).await.unwrap();
    world.until("three copies", 1, |world| world.copies() == 3).await;
    sleep(Duration::from_secs(1)).await;
    world.crash(2);
    assert!(world.node(0).remove(&caller(), remove("k", "v", Some(1))).await.unwrap().removed);
    sleep(Duration::from_secs(30)).await;
    world.start(2);
    assert_eq!(world.copies(), 1);
    assert_eq!(values(&world.node(2), "k").await, [""; 0]);
    world.until("the tombstone has arrived", 30, |world| world.copies() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_is_relayed_round_a_broken_link() {
    let mut world = World::ring(1, 3, Config { replicas: 1, ..Config::default() }).await;
    world.network.partition(&[0], &[1]);
    sleep(Duration::from_secs(10)).await;
    fill(&world, 30).await;
    assert_filled(&world, 1, 30).await;
    assert!(world.node(1).status().records > 0 && world.is_settled());

    world.crash(1);
    let mut unavailable = 0;
    for index in 0..30 {
        match world.node(0).get(&caller(), &Query::new(index.to_string().into())).await {
            Ok(page) => assert_eq!(page.entries.len(), 1),
            Err(_) => unavailable += 1,
        }
    }
    assert_eq!(unavailable, 30 - world.copies());
}

/// The newcomer's own news is lost, so the detector may hear of it before the member list does.
#[tokio::test(start_paused = true)]
async fn a_node_that_joins_behind_a_broken_link_is_not_taken_to_be_down() {
    for seed in 0..10 {
        let mut world = World::ring(seed, 3, Config::default()).await;
        sleep(Duration::from_secs(10)).await;
        world.network.partition(&[1], &[3]);
        world.add(&[0]);
        sleep(Duration::from_secs(10)).await;
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_says_goodbye_is_seen_to_be_down_as_soon_as_it_exits() {
    for seed in 0..10 {
        let mut world = World::ring(seed, 5, Config::default()).await;
        sleep(Duration::from_secs(10)).await;
        world.node(4).say_goodbye();
        sleep(Duration::from_secs(1)).await;
        world.crash(4);
        world.until("the others count four members", 1, World::is_settled).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_hands_over_first() {
    let world = World::ring(1, 4, Config { replicas: 1, ..Config::default() }).await;
    fill(&world, 200).await;
    world.node(2).leave().unwrap();
    world.until("it has exited", 10, |world| world.running() == [0, 1, 3]).await;
    world.settle().await;
    assert_eq!(world.copies(), 200);
    assert_filled(&world, 3, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_member_is_replaced_and_joins_anew_when_it_returns() {
    let mut world = ring(4).await;
    fill(&world, 100).await;
    let lost = world.node(3).id();
    assert!(world.node(0).forget(lost, false).await.is_err());
    world.crash(3);
    world.node(0).forget(lost, false).await.unwrap();
    world.until("three copies on three nodes", 10, |world| world.copies() == 300).await;
    world.start(3);
    world
        .until("three copies on four", 30, |world| world.is_settled() && world.copies() == 300)
        .await;
    assert_filled(&world, 3, 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_clock_jumps_ahead_sweeps_nothing_and_says_so() {
    let world = ring(3).await;
    fill(&world, 20).await;
    world.hosts[1].clock.set_offset(86_400_000);
    assert!(matches!(world.node(1).readiness(), Err(NotReady::ClockAstray { .. })));
    assert_filled(&world, 1, 20).await;
    for index in 20..40 {
        world.node(1).put(&caller(), put(&index.to_string(), "v", 60)).await.unwrap();
    }
    sleep(Duration::from_secs(90)).await;
    assert!(world.hosts[1].clock.now() > world.now() + Duration::from_secs(3600));
    world.hosts[1].clock.set_offset(0);
    world.until("only the short-lived are swept", 1, |world| world.copies() == 60).await;
}

#[tokio::test(start_paused = true)]
async fn a_stale_replica_cannot_fill_a_page_with_removed_values() {
    let mut world = ring(3).await;
    for index in 0..12 {
        world.node(0).put(&caller(), put("k", &index.to_string(), 600)).await.unwrap();
    }
    sleep(Duration::from_secs(1)).await;
    world.crash(2);
    for index in 0..9 {
        world.node(0).remove(&caller(), remove("k", &index.to_string(), None)).await.unwrap();
    }
    world.crash(0);
    world.start(2);

    let mut query = Query { limit: 2, ..Query::new("k".into()) };
    let mut seen = Vec::new();
    loop {
        let page = world.node(2).get(&caller(), &query).await.unwrap();
        assert!(!page.entries.is_empty());
        seen.extend(page.entries.iter().map(|entry| entry.value.as_text().unwrap().to_owned()));
        query.cursor = page.cursor;
        if query.cursor.is_none() {
            break;
        }
    }
    assert_eq!(seen, ["9", "10", "11"]);
}

#[tokio::test(start_paused = true)]
async fn replicas_in_step_exchange_no_more_with_many_rows_than_with_none() {
    let upkeep = async |rows| {
        let world = ring(3).await;
        fill(&world, rows).await;
        sleep(Duration::from_secs(20)).await;
        let before = world.network.bytes_sent();
        sleep(Duration::from_secs(100)).await;
        world.network.bytes_sent() - before
    };
    let (empty, full) = (upkeep(0).await, upkeep(1000).await);
    assert!(full < empty * 5 / 4, "{full} bytes against {empty}");
}

#[tokio::test(start_paused = true)]
async fn a_get_that_stalls_until_a_tombstone_is_swept_does_not_show_the_removed_value() {
    let mut world = ring(3).await;
    world.node(0).put(&caller(), put("k", "v", 3)).await.unwrap();
    sleep(Duration::from_millis(100)).await;
    world.hosts[2].disk.flush_now();
    world.crash(2);
    world.node(0).remove(&caller(), remove("k", "v", None)).await.unwrap();
    world.crash(1);
    world.start(2);
    world.until("it is ready", 2, |world| world.node(2).readiness().is_ok()).await;

    // The stale replica is the gateway, and is paused once it has asked the other.
    let gateway = world.process(2).unwrap();
    let mut get = Box::pin(gateway.run(values(&gateway.node, "k")));
    assert!(tokio::time::timeout(Duration::from_millis(1), &mut get).await.is_err());
    gateway.set_paused(true);
    sleep(Duration::from_secs(10)).await;
    gateway.set_paused(false);
    assert_eq!(get.await.unwrap(), [""; 0]);
}
