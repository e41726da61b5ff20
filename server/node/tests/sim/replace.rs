//! A put that takes the place of others, and the life that a reply gives.

use std::time::Duration;

use futures_util::future::join_all;
use keyquay_node::{Config, Query};
use keyquay_protocol::{Ttl, Value};
use rand::RngExt as _;
use tokio::time::sleep;

use crate::world::{World, caller, put, remove, values};

const WEEK: u64 = 7 * 24 * 3600;

#[tokio::test(start_paused = true)]
async fn of_replaces_that_overlap_exactly_one_stays() {
    let mut world = World::ring(1, 5, Config::default()).await;
    for round in 0..200 {
        let key = (round / 2).to_string();
        let racers = (0..2 + round % 3).map(|host| {
            let (node, key) = (world.node(host), &key);
            let delay = Duration::from_millis(world.rng.random_range(0..25));
            async move {
                sleep(delay).await;
                node.replace(&caller(), put(key, &host.to_string(), 600)).await.unwrap()
            }
        });
        join_all(racers.collect::<Vec<_>>()).await;
        assert_eq!(values(&world.node(4), &key).await.len(), 1, "round {round}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_added_during_a_replace_never_costs_the_replace_its_own() {
    let world = World::ring(1, 3, Config::default()).await;
    let (caller, nodes) = (caller(), world.nodes());
    for delay_ms in 0..50 {
        let key = delay_ms.to_string();
        let (replaced, _) = tokio::join!(nodes[0].replace(&caller, put(&key, "own", 600)), async {
            sleep(Duration::from_millis(delay_ms)).await;
            nodes[1].put(&caller, put(&key, "added", 600)).await.unwrap()
        });
        replaced.unwrap();
        assert!(values(&nodes[2], &key).await.contains(&"own".to_owned()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_gives_the_life_that_the_value_has_and_a_replace_sets_it() {
    let mut world = World::ring(1, 3, Config::default()).await;
    let node = world.node(0);
    assert_eq!(u64::from(node.put(&caller(), put("k", "v", WEEK)).await.unwrap().ttl), WEEK);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(u64::from(node.put(&caller(), put("k", "v", 2)).await.unwrap().ttl), WEEK - 11);

    let immutable = async |ttl| {
        let (value, ttl) = (Value::new("v").unwrap(), Ttl::from_secs(ttl).unwrap());
        u64::from(node.put_immutable(&caller(), value, ttl).await.unwrap().ttl)
    };
    assert_eq!((immutable(WEEK).await, immutable(2).await), (WEEK, WEEK - 1));

    // A replica that sleeps through it must not bring the week back.
    world.crash(2);
    assert_eq!(node.replace(&caller(), put("k", "v", 2)).await.unwrap().ttl, 2);
    let page = node.get(&caller(), &Query::new("k".into())).await.unwrap();
    assert_eq!(page.entries[0].ttl(world.now()), 1);
    sleep(Duration::from_secs(10)).await;
    world.start(2);
    world.crash(1);
    assert_eq!(values(&world.node(2), "k").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_get_takes_one_round_trip_a_put_or_a_remove_two_and_a_replace_three() {
    const ONE_WAY: Duration = Duration::from_millis(100);
    async fn round_trips(call: impl Future) -> u128 {
        let began = tokio::time::Instant::now();
        call.await;
        began.elapsed().as_millis() / (2 * ONE_WAY).as_millis()
    }
    let world = World::ring(1, 5, Config::default()).await;
    world.network.conditions.lock().lag.extend((0..5).map(|host| (host, ONE_WAY / 2)));
    // For the nodes to learn how far apart they are.
    sleep(Duration::from_secs(60)).await;
    let (caller, mut most) = (caller(), [0; 4]);
    for (node, key) in world.nodes().iter().flat_map(|node| ["a", "b"].map(|key| (node, key))) {
        let taken = [
            round_trips(async { node.put(&caller, put(key, "old", 60)).await.unwrap() }).await,
            round_trips(async {
                assert_eq!(node.replace(&caller, put(key, "new", 60)).await.unwrap().replaced, 1);
            })
            .await,
            round_trips(async { assert_eq!(values(node, key).await, ["new"]) }).await,
            round_trips(async {
                assert!(node.remove(&caller, remove(key, "new", None)).await.unwrap().removed);
            })
            .await,
        ];
        println!("{key}: {taken:?}");
        most = std::array::from_fn(|call| taken[call].max(most[call]));
    }
    assert_eq!(most, [2, 3, 1, 2]);
}
