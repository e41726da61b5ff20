//! The election on the overlay, the census, and the retirement of lost members.

use std::time::Duration;

use keyquay_node::Config;
use keyquay_protocol::json::Census;
use tokio::time::sleep;

use crate::world::{World, caller, put};

const SEEDS: std::ops::Range<u64> = 0..4;

/// The host that all of `hosts` take for the leader, if they agree on one among themselves.
fn leader_among(world: &World, hosts: &[usize]) -> Option<usize> {
    let is_followed = |leader: &usize| {
        let id = world.node(*leader).id();
        hosts.iter().all(|host| world.node(*host).status().leader == Some(id))
    };
    hosts.iter().copied().find(is_followed)
}

pub(crate) async fn agreed_leader(world: &World, seconds: u64) -> usize {
    let leader = |world: &World| leader_among(world, &world.running());
    world.until("all follow one leader", seconds, |world| leader(world).is_some()).await;
    leader(world).unwrap()
}

async fn assert_unchallenged(world: &World, leader: usize, seconds: u64) {
    let id = world.node(leader).id();
    let is_challenged = |world: &World| {
        world.nodes().iter().any(|node| node.status().leader.is_some_and(|other| other != id))
    };
    assert!(!world.within(seconds, is_challenged).await);
    assert_eq!(agreed_leader(world, 0).await, leader);
}

fn census(world: &World, host: usize) -> Census {
    world.node(host).census().unwrap()
}

fn quick_to_replace() -> Config {
    Config { replace_after: Duration::from_secs(3), ..Config::default() }
}

async fn fill(world: &World, count: u64) {
    for index in 0..count {
        world.node(0).put(&caller(), put(&index.to_string(), "v", 3600)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_leads_and_counts_itself() {
    let world = World::ring(1, 1, Config::default()).await;
    fill(&world, 4).await;
    assert_eq!(agreed_leader(&world, 0).await, 0);
    world.until("a census of the puts", 2, |world| census(world, 0).records == 4).await;
    let Census { epoch, members, under_replicated_ranges, canary, .. } = census(&world, 0);
    assert_eq!((epoch, members.len(), under_replicated_ranges, canary), (1, 1, 0, None));
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn nodes_that_join_in_a_crowd_follow_the_founder() {
    for seed in SEEDS {
        let mut world = World::ring(seed, 1, Config::default()).await;
        (0..11).for_each(|_| _ = world.add(&[0]));
        assert_unchallenged(&world, 0, 6).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_within_ten_seconds_and_does_not_depose_its_successor() {
    for seed in SEEDS {
        let mut world = World::ring(seed, 5, Config::default()).await;
        // The second leader to die has the highest id, which must not win it the post back.
        for _ in 0..2 {
            let old = agreed_leader(&world, 5).await;
            world.crash(old);
            let new = agreed_leader(&world, 10).await;
            world.start(old);
            assert_unchallenged(&world, new, 10).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_dies_at_any_point_of_a_wave_is_replaced() {
    for delay_ms in [0, 3, 6, 9, 12] {
        let mut world = World::ring(delay_ms, 5, Config::default()).await;
        let leader = agreed_leader(&world, 5).await;
        sleep(Duration::from_secs(10)).await;
        // The next wave leaves one pause, 2.5 s in a quiet ring of five, after the last came back.
        let last = world.node(leader).census();
        while world.node(leader).census() == last {
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_millis(2500 + delay_ms)).await;
        world.crash(leader);
        let new = agreed_leader(&world, 10).await;
        assert_unchallenged(&world, new, 10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_restarts_unnoticed_and_a_ring_that_restarts_whole_elect_again() {
    let mut world = World::ring(1, 5, Config::default()).await;
    for restarted in [vec![agreed_leader(&world, 5).await], world.running()] {
        restarted.iter().for_each(|host| world.crash(*host));
        restarted.iter().for_each(|host| world.start(*host));
        let leader = agreed_leader(&world, 5).await;
        assert_unchallenged(&world, leader, 15).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_side_of_a_partition_has_a_leader_and_the_majoritys_remains() {
    for (seed, minority, majority) in [(1, [0, 1], [2, 3, 4]), (2, [3, 4], [0, 1, 2])] {
        let world = World::ring(seed, 5, Config::default()).await;
        agreed_leader(&world, 5).await;
        world.network.partition(&minority, &majority);
        let both_led = |world: &World| {
            leader_among(world, &minority).is_some() && leader_among(world, &majority).is_some()
        };
        world.until("a leader on each side", 20, both_led).await;
        let stronger = leader_among(&world, &majority).unwrap();
        world.network.heal();
        assert_eq!(agreed_leader(&world, 15).await, stronger);
        assert_unchallenged(&world, stronger, 20).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_link_to_the_leader_and_duplicated_messages_change_nothing() {
    let world = World::ring(1, 5, Config::default()).await;
    assert_eq!(agreed_leader(&world, 5).await, 0);
    world.network.partition(&[0], &[3]);
    world.network.conditions.lock().duplication = 0.3;
    assert_unchallenged(&world, 0, 30).await;
    assert!(census(&world, 3).members.iter().all(|member| member.up));
}

#[tokio::test(start_paused = true)]
async fn every_node_gets_the_same_census_over_a_sparse_overlay() {
    let config = Config { leaf_set: 1, digit_bits: 1, ..Config::default() };
    let mut world = World::ring(1, 14, config).await;
    fill(&world, 20).await;
    let all_say = |expected: (u64, usize, bool)| {
        move |world: &World| {
            let Some(census) = world.node(0).census() else { return false };
            let up = census.members.iter().filter(|member| member.up && member.ready).count();
            (census.records, up, census.under_replicated_ranges > 0) == expected
                && world.nodes().iter().all(|node| node.census().as_ref() == Some(&census))
        }
    };
    world.until("a full census", 15, all_say((60, 14, false))).await;
    assert_eq!(census(&world, 5).capacity_bytes, 14 << 30);

    let lost = world.node(9).status();
    world.crash(9);
    world.until("a census without one", 15, all_say((60 - lost.records, 13, true))).await;
    let down = census(&world, 5).members.into_iter().find(|member| !member.up).unwrap();
    assert_eq!((down.id, down.public_url.as_str()), (lost.id, "http://host9"));
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn a_quiet_ring_counts_again_soon_after_a_member_dies_or_falls_ill() {
    let mut world = World::ring(1, 30, Config::default()).await;
    let unwell = |world: &World| census(world, 0).members.iter().filter(|it| !it.ready).count();
    let after_a_wave = async |world: &World| {
        sleep(Duration::from_secs(20)).await;
        let last = census(world, 0);
        world.until("a wave", 10, |world| census(world, 0) != last).await;
    };
    // The next would come in 7.5 s.
    after_a_wave(&world).await;
    world.hosts[5].clock.set_offset(60_000);
    world.until("it is counted as not ready", 4, |world| unwell(world) == 1).await;
    world.hosts[5].clock.set_offset(0);
    after_a_wave(&world).await;
    world.crash(5);
    world.until("it is counted as down", 10, |world| unwell(world) == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_is_retired_only_after_replace_after_and_its_copies_are_made_again() {
    let config = Config { replace_after: Duration::from_secs(20), ..Config::default() };
    let mut world = World::ring(1, 5, config).await;
    fill(&world, 50).await;
    let leader = agreed_leader(&world, 5).await;
    world.crash(leader);
    let survivor = world.running()[0];
    let is_retired =
        |world: &World| world.node(survivor).census().is_some_and(|it| it.members.len() == 4);
    assert!(!world.within(20, is_retired).await);
    world.until("three copies", 12, |world| is_retired(world) && world.copies() == 150).await;

    world.start(leader);
    world.settle().await;
    world.until("three copies, and no more", 10, |world| world.copies() == 150).await;
}

#[tokio::test(start_paused = true)]
async fn of_neighbours_that_die_together_none_is_retired_until_one_returns() {
    let mut world = World::ring(1, 6, quick_to_replace()).await;
    fill(&world, 50).await;
    world.until("three copies", 30, |world| world.copies() == 150).await;
    (0..2).for_each(|host| world.crash(host));
    assert!(!world.within(40, |world| world.node(2).known_members() < 6).await);
    world.start(0);
    world.until("three copies again", 30, |world| world.copies() == 150).await;
}

#[tokio::test(start_paused = true)]
async fn the_next_retirement_waits_until_the_copies_of_the_last_are_made() {
    // With five copies, any two members may be lost together.
    let mut world = World::ring(1, 8, Config { replicas: 5, ..quick_to_replace() }).await;
    fill(&world, 50).await;
    sleep(Duration::from_secs(5)).await;
    let set_flush_time = |world: &World, time| {
        world.hosts.iter().for_each(|host| host.disk.set_flush_time(time));
    };
    set_flush_time(&world, Duration::from_secs(8));
    world.crash(2);
    world.crash(6);
    world.until("one is retired", 20, |world| census(world, 0).members.len() == 7).await;
    assert!(!world.within(10, |world| census(world, 0).members.len() < 7).await);
    set_flush_time(&world, Duration::ZERO);
    world.until("the other is retired", 30, |world| census(world, 0).members.len() == 6).await;
}

#[tokio::test(start_paused = true)]
async fn the_minority_side_of_a_partition_retires_nobody() {
    for (seed, minority, majority) in [(1, [0, 1], [2, 3, 4]), (2, [3, 4], [0, 1, 2])] {
        // With five copies, the majority may do without both of the others.
        let world = World::ring(seed, 5, Config { replicas: 5, ..quick_to_replace() }).await;
        agreed_leader(&world, 5).await;
        world.network.partition(&minority, &majority);
        sleep(Duration::from_secs(40)).await;
        let members = |host| census(&world, host).members.len();
        assert!(leader_among(&world, &minority).is_some());
        assert_eq!((minority.map(members), majority.map(members)), ([5; 2], [3; 3]));

        world.network.heal();
        world.settle().await;
        agreed_leader(&world, 15).await;
    }
}

#[tokio::test(start_paused = true)]
async fn members_back_from_an_outage_wait_for_those_behind_them() {
    let config =
        Config { replace_after: Duration::from_secs(15), replicas: 5, ..Config::default() };
    let mut world = World::ring(1, 5, config).await;
    (2..5).for_each(|host| world.crash(host));
    sleep(Duration::from_secs(40)).await;
    world.start(2);
    assert!(!world.within(14, |world| census(world, 0).members.len() < 5).await);
    world
        .until("they are retired in the end", 15, |world| census(world, 0).members.len() == 3)
        .await;
}
