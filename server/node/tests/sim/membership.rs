//! Who may found a ring, who may be retired, and what a node says when it cannot know the answer.

use std::sync::Arc;
use std::time::Duration;

use keyquay_node::{
    Caller, Config, Consistency, Error, Node, NotReady, OperatorError, Query, RouteMode,
};
use tokio::time::sleep;

use crate::world::{World, caller, lenient, put, remove, values};

async fn get(node: &Node, caller: &Caller, key: &str) -> Result<usize, Error> {
    Ok(node.get(caller, &Query::new(key.into())).await?.entries.len())
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_is_not_ready_and_neither_reads_nor_writes() {
    let world = World::ring(1, 3, Config::default()).await;
    let node = world.node(0);
    world.network.partition(&[0], &[1, 2]);
    let cut_off = Err(NotReady::NoMajority { up: 1, members: 3 });
    world.until("it knows", 10, |_| node.readiness() == cut_off).await;

    let one = Caller { consistency: Consistency::One, ..caller() };
    assert_eq!(
        (get(&node, &caller(), "k").await, get(&node, &one, "k").await),
        (Err(Error::Unavailable), Ok(0))
    );
    for caller in [caller(), one] {
        assert_eq!(node.put(&caller, put("k", "v", 60)).await, Err(Error::Unavailable));
        assert_eq!(node.replace(&caller, put("k", "v", 60)).await, Err(Error::Unavailable));
        assert_eq!(node.remove(&caller, remove("k", "v", None)).await, Err(Error::Unavailable));
    }
    let strict = Consistency::default();
    assert_eq!(node.set_blocked("k".into(), true, strict).await, Err(Error::Unavailable));
    assert_eq!(node.export(strict).next().await, Err(Error::Unavailable));
    assert_eq!(node.status().stored_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_range_whose_holders_are_all_down_fails_its_own_keys_until_the_loss_is_accepted() {
    let config = Config { replace_after: Duration::from_secs(3), ..Config::default() };
    let mut world = World::ring(1, 7, config).await;
    let mut replicas = Vec::new();
    for key in (0..60).map(|index| index.to_string()) {
        world.node(0).put(&caller(), put(&key, "v", 3600)).await.unwrap();
        let route = world.node(0).route(key.as_str().into(), RouteMode::default()).await.unwrap();
        replicas.push((key, route.replicas));
    }
    let lost = replicas[0].1.clone();
    for host in world.running() {
        if lost.contains(&world.node(host).id()) {
            world.crash(host);
        }
    }
    sleep(Duration::from_secs(60)).await;
    let node = world.nodes().remove(0);
    assert_eq!((node.known_members(), node.readiness()), (7, Ok(())));
    let down = |ids: &[_]| ids.iter().filter(|id| lost.contains(id)).count();
    for (key, ids) in &replicas {
        let expected = if down(ids) < 2 { Ok(1) } else { Err(Error::Unavailable) };
        assert_eq!(get(&node, &caller(), key).await, expected);
    }

    let (mut export, mut saved) = (node.export(Consistency::One), 0);
    while let Some(rows) = export.next().await.unwrap() {
        saved += rows.len();
    }
    assert_eq!(saved, replicas.iter().filter(|(_, ids)| down(ids) < 3).count());
    assert!(export.is_degraded() && export.skipped_share() > 0.0);

    for id in &lost {
        assert!(matches!(node.forget(*id, false).await, Err(OperatorError::WouldLose { .. })));
        node.forget(*id, true).await.unwrap();
    }
    world.until("three copies of the rest", 30, |world| world.copies() == 3 * saved as u64).await;
    assert_eq!(get(&node, &caller(), "0").await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn the_survivor_of_a_ring_of_two_has_every_write_and_may_forget_the_other() {
    let mut world = World::ring(1, 2, Config::default()).await;
    let (node, lost) = (world.node(0), world.node(1).id());
    node.put(&caller(), put("k", "v", 600)).await.unwrap();
    world.crash(1);
    assert_eq!(get(&node, &caller(), "k").await, Err(Error::Unavailable));
    node.forget(lost, false).await.unwrap();
    assert_eq!(values(&node, "k").await, ["v"]);
}

#[tokio::test(start_paused = true)]
async fn newcomers_that_die_as_they_join_do_not_stop_a_small_ring() {
    for (size, newcomers) in [(1, 1), (1, 2), (2, 2), (3, 3)] {
        let mut world = World::ring(size as u64, size, Config::default()).await;
        let node = world.node(0);
        node.put(&caller(), put("k", "v", 600)).await.unwrap();
        for _ in 0..newcomers {
            let host = world.add(&[0]);
            world.hosts[host].disk.set_full(true);
        }
        while node.known_members() < size + newcomers {
            sleep(Duration::from_millis(1)).await;
        }
        (size..size + newcomers).for_each(|host| world.crash(host));
        world.until("they are dropped", 10, |_| node.known_members() == size).await;
        node.put(&caller(), put("k", "w", 600)).await.unwrap();
        assert_eq!(values(&node, "k").await, ["v", "w"]);
    }
}

#[tokio::test(start_paused = true)]
async fn newcomers_that_are_cut_off_at_any_point_never_serve_beside_the_node_that_drops_them() {
    for delay_ms in (0..240).step_by(6) {
        let mut world = World::ring(delay_ms, 1, Config::default()).await;
        (0..2).for_each(|_| _ = world.add(&[0]));
        sleep(Duration::from_millis(delay_ms)).await;
        world.network.partition(&[0], &[1, 2]);
        sleep(Duration::from_secs(12)).await;
        let here = world.node(0).put(&caller(), put("k", "here", 600)).await;
        let there = world.node(1).put(&caller(), put("k", "there", 600)).await;
        assert!(here.is_err() || there.is_err(), "both sides serve after {delay_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_from_before_its_node_joined_serves_nothing_until_it_has_met_the_ring() {
    let mut world = World::ring(1, 1, Config::default()).await;
    world.node(0).put(&caller(), put("k", "v", 600)).await.unwrap();
    let copy = Arc::new(world.hosts[0].disk.after_crash(0));
    (0..2).for_each(|_| _ = world.add(&[0]));
    world.settle().await;
    world.node(1).remove(&caller(), remove("k", "v", None)).await.unwrap();

    world.crash(0);
    (world.hosts[0].disk, world.hosts[0].seeds) = (copy, vec![0, 1, 2]);
    world.network.partition(&[0], &[1, 2]);
    world.start(0);
    let node = world.node(0);
    assert!(!world.within(10, |_| node.readiness() != Err(NotReady::NoFellow)).await);
    assert_eq!(get(&node, &lenient(), "k").await, Err(Error::Unavailable));
    assert_eq!(node.put(&lenient(), put("k", "w", 60)).await, Err(Error::Unavailable));
    world.network.heal();
    while let Err(error) = get(&node, &caller(), "k").await.inspect(|count| assert_eq!(*count, 0)) {
        assert_eq!(error, Error::Unavailable);
        sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_once_had_a_fellow_needs_no_seed_to_restart() {
    let mut world = World::ring(1, 2, Config::default()).await;
    world.node(0).leave().unwrap();
    world.until("it has left", 10, |world| world.running() == [1]).await;
    world.crash(1);
    world.hosts[1].clock.set_offset(40 * 86_400_000);
    for _ in 0..2 {
        world.start(1);
        world.settle().await;
        world.crash(1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_taken_for_dead_still_notices_the_death_of_its_last_peer() {
    for delay_ms in [10, 30, 100, 300] {
        let mut world = World::ring(delay_ms, 2, Config::default()).await;
        let sleeper = world.process(0).unwrap();
        sleeper.set_paused(true);
        world.until("it counts as down", 30, |world| world.node(1).status().members == 1).await;
        // It learns of that as it wakes, and gives its failure detector a new identity.
        sleeper.set_paused(false);
        sleep(Duration::from_millis(delay_ms)).await;
        world.crash(1);
        sleep(Duration::from_secs(30)).await;
        assert_eq!(sleeper.node.status().members, 1);
        assert!(sleeper.node.readiness().is_err());
    }
}
