//! Keys follow capacity and zones, and move there while the ring serves.

use std::time::Duration;

use keyquay_node::{Config, Error, ROW_OVERHEAD_BYTES};
use keyquay_protocol::json::{Census, NotRetired};
use tokio::time::{Instant, sleep};

use crate::world::{World, caller, put, values};

const MIB: u64 = 1 << 20;
const VALUE_BYTES: u64 = 1000;

/// A settled ring with a member of each capacity and zone.
async fn ring_of(sites: impl IntoIterator<Item = (u64, &'static str)>) -> World {
    // A put that does not fit is refused at once.
    let (max_wait, replace_after) = (Duration::ZERO, Duration::from_secs(5));
    let mut world = World::new(1, Config { max_wait, replace_after, ..Config::default() });
    for (capacity_bytes, zone) in sites {
        let host = world.add_stopped(if world.hosts.is_empty() { &[] } else { &[0] });
        (world.hosts[host].capacity_bytes, world.hosts[host].zone) = (capacity_bytes, zone.into());
        world.start(host);
    }
    world.rest().await;
    world
}

impl World {
    /// Waits until nothing is left to move, and gives the census that says so.
    async fn rest(&self) -> Census {
        self.settle().await;
        let since = self.now().as_secs();
        let is_at_rest = |it: &Census| it.taken_at > since + 1 && it.handoff.is_none();
        self.until("keys have moved", 90, |it| {
            it.nodes()[0].census().is_some_and(|it| is_at_rest(&it))
        })
        .await;
        self.nodes()[0].census().unwrap()
    }

    /// Puts under new keys until one is refused, or there are `most`. Says how many were stored.
    async fn fill(&self, most: u64) -> u64 {
        for count in 0..most {
            let value = put(&count.to_string(), &"v".repeat(VALUE_BYTES as usize), 3600);
            match self.nodes()[0].put(&caller(), value).await {
                Err(Error::OverCapacity { .. }) => return count,
                stored => _ = stored.unwrap(),
            }
        }
        most
    }

    async fn assert_has(&self, keys: u64) {
        let nodes = self.nodes();
        for (key, node) in (0..keys).zip(nodes.iter().cycle()) {
            assert_eq!(values(node, &key.to_string()).await.len(), 1, "key {key}");
        }
    }
}

fn bytes_of(values: u64) -> u64 {
    3 * values * (VALUE_BYTES + ROW_OVERHEAD_BYTES)
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn twelve_nodes_take_most_of_their_summed_capacity_before_the_first_refusal() {
    for (largest, percent) in [(MIB, 80), (2 * MIB, 75)] {
        let capacities = [MIB, largest].repeat(6);
        let world = ring_of(capacities.iter().map(|capacity| (*capacity, ""))).await;
        let filled = 100 * bytes_of(world.fill(u64::MAX).await) / capacities.iter().sum::<u64>();
        println!("{filled}% with nodes of {MIB} and {largest} bytes");
        assert!(filled >= percent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ring_that_loses_one_zone_of_three_serves_every_key_and_copies_nothing() {
    let mut world = ring_of(["a", "b", "c"].repeat(2).into_iter().map(|zone| (MIB, zone))).await;
    assert_eq!(world.rest().await.vital_zones, [""; 0]);
    world.fill(100).await;
    [0, 3].into_iter().for_each(|host| world.crash(host));
    world.assert_has(100).await;
    assert_eq!(world.fill(200).await, 200);

    sleep(Duration::from_secs(60)).await;
    let reasons = world.node(1).census().unwrap().members.into_iter().flat_map(|it| it.not_retired);
    assert_eq!((reasons.collect::<Vec<_>>(), world.copies()), (vec![NotRetired::ZoneDown; 2], 400));

    // Once the zone has a member again, that one takes over from the other.
    world.start(0);
    world.until("three copies", 60, |world| world.is_settled() && world.copies() == 600).await;
    assert_eq!(world.node(0).status().records, 200);
}

#[tokio::test(start_paused = true)]
async fn the_census_says_what_too_few_or_unequal_zones_cost() {
    let two_zones = ring_of(["a", "a", "b", "b"].map(|zone| (MIB, zone))).await.rest().await;
    assert_eq!(two_zones.vital_zones, ["a", "b"]);
    let lopsided =
        ring_of(["a", "a", "a", "a", "b", "c"].map(|zone| (MIB, zone))).await.rest().await;
    assert_eq!((lopsided.vital_zones, lopsided.usable_share), (vec!["a".to_owned()], 0.5));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_restarts_with_more_room_takes_more_keys_and_the_census_shows_the_progress() {
    let mut world = ring_of([(MIB, ""); 8]).await;
    world.fill(400).await;
    world.crash(7);
    world.hosts[7].capacity_bytes = 2 * MIB;
    world.hosts[7].disk.set_flush_time(Duration::from_secs(1));
    world.start(7);
    let is_half_way = |world: &World| {
        let handoff = world.node(0).census().and_then(|census| census.handoff);
        handoff.is_some_and(|it| it.done > 0.3 && it.seconds_left.is_some_and(|left| left > 0))
    };
    world.until("a forecast", 60, is_half_way).await;
    world.assert_has(400).await;

    let census = world.rest().await;
    let share = census.members.iter().find(|it| it.id == world.node(7).id()).unwrap().share;
    assert!((0.55..0.74).contains(&share), "{share}");
    world.until("three copies, and no more", 30, |world| world.copies() == 1200).await;
}

#[tokio::test(start_paused = true)]
async fn a_ring_of_format_1_that_is_seventy_percent_full_moves_while_it_serves() {
    let mut world = ring_of([(MIB, ""); 5]).await;
    let keys = world.fill(5 * MIB * 7 / 10 / bytes_of(1)).await;
    assert!(bytes_of(keys + 1) > 5 * MIB * 7 / 10);
    sleep(Duration::from_secs(1)).await;
    (0..5).for_each(|host| world.crash(host));
    world.place_by_nearness();

    // Nothing moves until the last member has said how large it is.
    (0..4).for_each(|host| world.start(host));
    let before = world.copies();
    sleep(Duration::from_secs(4)).await;
    assert_eq!(world.copies(), before);
    world.start(4);
    sleep(Duration::from_millis(500)).await;
    let (started, mut rounds) = (Instant::now(), 0);
    while world.node(0).census().is_none_or(|it| it.handoff.is_some()) || rounds == 0 {
        world.assert_has(keys).await;
        rounds += 1;
        assert!(started.elapsed() < Duration::from_secs(120));
    }
    world.until("three copies, and no more", 30, |world| world.copies() == 3 * keys).await;
    assert!(world.nodes().iter().all(|node| node.status().stored_bytes < MIB * 8 / 10));
}
