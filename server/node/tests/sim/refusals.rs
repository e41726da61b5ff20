//! Nodes that are full or hung: a refusal changes nothing, and the ring says what is wrong.

use std::time::Duration;

use ed25519_dalek::{Signer as _, SigningKey};
use keyquay_node::{Config, Error, NotReady, RouteMode};
use keyquay_protocol::json::{Census, NotRetired};
use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{PublicKey, Value};
use tokio::time::{Instant, sleep};

use crate::world::{World, caller, put, remove, values};

async fn root_of(world: &World, key: &str) -> usize {
    let root = world.node(0).route(key.into(), RouteMode::default()).await.unwrap().root;
    world.running().into_iter().find(|host| world.node(*host).id() == root).unwrap()
}

fn census(world: &World) -> Census {
    world.nodes()[0].census().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_put_that_may_yet_land_is_not_called_refused() {
    let world = World::ring(1, 3, Config::default()).await;
    let root = root_of(&world, "k").await;
    let (gateway, third) = ((root + 1) % 3, (root + 2) % 3);
    let (node, caller) = (world.node(gateway), caller());
    // The gateway's disk fills once the put is admitted, and the others' answers are held up.
    world.hosts[root].disk.set_flush_time(Duration::from_secs(1));
    world.hosts[third].disk.set_flush_time(Duration::from_secs(1));
    world.network.conditions.lock().lag.insert(gateway, Duration::from_millis(20));
    let (outcome, ()) = tokio::join!(node.put(&caller, put("k", "v", 600)), async {
        sleep(Duration::from_millis(1)).await;
        world.hosts[gateway].disk.set_full(true);
        sleep(Duration::from_millis(200)).await;
        world.network.partition(&[gateway], &[root, third]);
    });
    assert_eq!(outcome, Err(Error::OutcomeUnknown));
    assert_eq!(values(&world.node(root), "k").await, ["v"]);
}

#[tokio::test(start_paused = true)]
async fn once_most_replicas_are_known_to_be_full_a_put_is_refused_before_any_takes_it() {
    let world = World::ring(1, 3, Config::default()).await;
    let root = root_of(&world, "k").await;
    let node = world.node(root);
    let set_full =
        |full| (0..3).filter(|it| *it != root).for_each(|it| world.hosts[it].disk.set_full(full));
    set_full(true);
    assert_eq!(node.put(&caller(), put("k", "first", 600)).await, Err(Error::OutcomeUnknown));
    for _ in 0..10 {
        let outcome = node.put(&caller(), put("k", "refused", 600)).await;
        assert!(matches!(outcome, Err(Error::OverCapacity { .. })), "{outcome:?}");
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(values(&node, "k").await, ["first"]);

    set_full(false);
    sleep(Duration::from_secs(1)).await;
    node.put(&caller(), put("k", "last", 600)).await.unwrap();
    assert_eq!(values(&node, "k").await, ["first", "last"]);
}

#[tokio::test(start_paused = true)]
async fn an_rm_that_is_refused_for_want_of_room_removes_nothing() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    node.put(&caller(), put("k", "v", 60)).await.unwrap();
    world.hosts[0].disk.set_full(true);
    let refused = node.remove(&caller(), remove("k", "v", Some(3600))).await;
    assert!(matches!(refused, Err(Error::OverCapacity { .. })));
    assert_eq!(values(&node, "k").await, ["v"]);
    assert!(node.remove(&caller(), remove("k", "v", Some(30))).await.unwrap().removed);
}

#[tokio::test(start_paused = true)]
async fn a_root_that_missed_a_remove_does_not_lend_the_old_life_to_a_new_put() {
    for is_replace in [false, true] {
        let mut world = World::ring(1, 3, Config::default()).await;
        let root = root_of(&world, "k").await;
        let node = world.node((root + 1) % 3);
        node.put(&caller(), put("k", "v", 7 * 86_400)).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        world.crash(root);
        node.remove(&caller(), remove("k", "v", None)).await.unwrap();
        world.start(root);
        world.hosts[root].disk.set_flush_time(Duration::from_millis(500));

        let (node, again) = (world.node(root), put("k", "v", 60));
        let stored = if is_replace {
            node.replace(&caller(), again).await
        } else {
            node.put(&caller(), again).await
        };
        assert_eq!(stored.unwrap().ttl, 60);
        sleep(Duration::from_secs(61)).await;
        assert_eq!(values(&node, "k").await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_disk_hangs_says_so_takes_no_more_and_recovers() {
    for size in [1, 3] {
        let world = World::ring(1, size, Config::default()).await;
        let node = world.node(0);
        world.hosts[0].disk.set_flush_time(Duration::from_secs(60));
        let started = Instant::now();
        let first = node.put(&caller(), put("k", "first", 600)).await;
        assert_eq!(first.err(), (size == 1).then_some(Error::OutcomeUnknown));
        world.until("it says so", 7, |_| node.readiness() == Err(NotReady::DiskStalled)).await;
        assert!(started.elapsed() < Duration::from_secs(7));

        let held = node.status().stored_bytes;
        for key in (0..20).map(|index| index.to_string()) {
            let outcome = node.put(&caller(), put(&key, "v", 600)).await;
            assert_eq!(outcome.err(), (size == 1).then_some(Error::Unavailable));
        }
        sleep(Duration::from_secs(30)).await;
        assert_eq!(node.status().stored_bytes, held);

        world.hosts[0].disk.set_flush_time(Duration::from_millis(3));
        world.settle().await;
        node.put(&caller(), put("k", "last", 600)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn a_full_ring_says_so_copies_what_fits_and_recovers_when_room_appears() {
    let capacity_bytes = 512 << 10;
    let config =
        Config { capacity_bytes, replace_after: Duration::from_secs(2), ..Config::default() };
    let mut world = World::ring(1, 5, config).await;
    let (node, value) = (world.node(0), "v".repeat(1000));
    // Some have a short life, which is where room will come from.
    let mut lasting = 0;
    for index in 0..900 {
        let ttl = if index % 4 == 0 { 3600 } else { 900 };
        let put = put(&index.to_string(), &value, ttl);
        let stored =
            tokio::time::timeout(Duration::from_millis(100), node.put(&caller(), put)).await;
        lasting += u64::from(matches!(stored, Ok(Ok(_))) && ttl == 3600);
    }
    let fullest = *world.running()[1..]
        .iter()
        .max_by_key(|host| world.node(**host).status().stored_bytes)
        .unwrap();
    world.crash(fullest);
    let is_short = |census: Census| {
        census.members.len() == 4 && census.members.iter().any(|it| it.short_of_room)
    };
    world.until("it is retired, and room is short", 30, |world| is_short(census(world))).await;
    sleep(Duration::from_secs(10)).await;
    for member in census(&world).members.iter().filter(|member| member.short_of_room) {
        assert!(member.stored_bytes > capacity_bytes - 1200, "{member:?}");
    }

    let second = world.running()[1];
    world.crash(second);
    sleep(Duration::from_secs(20)).await;
    let down: Vec<_> = census(&world).members.into_iter().filter(|member| !member.up).collect();
    assert!(down.iter().all(|it| it.not_retired == Some(NotRetired::MightLoseWrites)), "{down:?}");

    world.start(second);
    let has_recovered = |world: &World| {
        let census = census(world);
        census.under_replicated_ranges == 0
            && census.members.iter().all(|member| !member.short_of_room)
            && (3 * lasting..=3 * 225).contains(&world.copies())
    };
    world.until("three copies of what is left", 1000, has_recovered).await;
}

#[tokio::test(start_paused = true)]
async fn a_pkarr_put_whose_root_does_not_answer_is_not_told_that_the_ring_is_full() {
    let signer = SigningKey::from_bytes(&[1; 32]);
    let payload = [&signer.sign(b"3:seqi1e1:v0:").to_bytes()[..], &1_u64.to_be_bytes()].concat();
    let public_key = PublicKey::from_bytes(signer.verifying_key().to_bytes());
    let packet = Packet::new(public_key, Value::new(payload).unwrap()).unwrap();

    let world = World::ring(1, 3, Config::default()).await;
    let root = root_of(&world, &Packet::key_of(public_key).to_string()).await;
    let (node, caller) = (world.node((root + 1) % 3), caller());
    // So far apart that pkarr's patience ends before the gateway would give the root up.
    world.network.conditions.lock().lag.extend((0..3).map(|it| (it, Duration::from_millis(100))));
    sleep(Duration::from_secs(60)).await;
    let (outcome, ()) = tokio::join!(node.put_pkarr(&caller, packet), async {
        // Between the put's read and its admission.
        sleep(Duration::from_millis(300)).await;
        world.process(root).unwrap().set_paused(true);
    });
    assert_eq!(outcome, Err(Error::Unavailable));
}

#[tokio::test(start_paused = true)]
async fn a_signed_record_that_fits_on_one_replica_is_not_acknowledged_when_it_is_sent_again() {
    let owner = keyquay_protocol::SigningKey::from_seed([9; 32]);
    for roomy in 0..3 {
        let world = World::ring(1, 3, Config::default()).await;
        let (node, expires_at) = (world.node((roomy + 1) % 3), world.now().as_secs() + 600);
        let record = |seq, value: &str| {
            owner.sign("k".into(), seq, expires_at, Some(Value::new(value).unwrap())).unwrap()
        };
        node.put_signed(&caller(), record(1, "short")).await.unwrap();
        // It is too far away to be read from, but the first to flush a write.
        world.network.conditions.lock().lag.insert(roomy, Duration::from_millis(2));
        sleep(Duration::from_secs(30)).await;
        for full in (0..3).filter(|it| *it != roomy) {
            world.hosts[full].disk.set_full(true);
            let flush_ms = if full == (roomy + 1) % 3 { 1 } else { 15 };
            world.hosts[full].disk.set_flush_time(Duration::from_millis(flush_ms));
        }
        for _ in 0..4 {
            let outcome = node.put_signed(&caller(), record(2, "rather longer")).await;
            assert!(outcome.is_err(), "{outcome:?} with room on {roomy}");
        }
    }
}
