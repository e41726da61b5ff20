//! Watches and waiting gets across a ring.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_node::{Config, Error, Event, Order, Query, Until, Watch};
use tokio::time::{Instant, sleep, timeout};

use crate::world::{World, caller, lenient, put, remove, values};

const PROMPTLY: Duration = Duration::from_millis(100);

/// The next event, as text, which must come within `limit`.
async fn next(watch: &mut Watch, limit: Duration) -> String {
    let (kind, entry) = match timeout(limit, watch.next()).await.unwrap().unwrap().unwrap() {
        Event::Ready => return "ready".to_owned(),
        Event::Put(entry) => ("put", entry),
        Event::Remove(entry) => ("remove", entry),
        Event::Expire(entry) => ("expire", entry),
    };
    format!("{kind} {}", entry.value.as_text().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_watch_tells_of_puts_removes_and_expiries_but_not_of_refreshes() {
    let world = World::ring(1, 5, Config::default()).await;
    let writer = world.node(0);
    writer.put(&caller(), put("k", "first", 600)).await.unwrap();
    let mut watch = world.node(4).watch(&caller(), "k".into()).await.unwrap();
    assert_eq!(
        [next(&mut watch, PROMPTLY).await, next(&mut watch, PROMPTLY).await],
        ["put first", "ready"]
    );

    writer.put(&caller(), put("k", "first", 900)).await.unwrap();
    writer.put(&caller(), put("k", "brief", 3)).await.unwrap();
    assert_eq!(next(&mut watch, PROMPTLY).await, "put brief");
    writer.remove(&caller(), remove("k", "first", None)).await.unwrap();
    assert_eq!(next(&mut watch, PROMPTLY).await, "remove first");
    assert_eq!(next(&mut watch, Duration::from_secs(3)).await, "expire brief");
}

#[tokio::test(start_paused = true)]
async fn a_watch_stays_prompt_when_all_the_keys_owners_change() {
    let mut world = World::ring(1, 1, Config::default()).await;
    let mut watch = world.node(0).watch(&caller(), "k".into()).await.unwrap();
    let told = tokio::spawn(async move {
        next(&mut watch, PROMPTLY).await;
        (next(&mut watch, Duration::from_secs(60)).await, Instant::now())
    });
    (0..12).for_each(|_| _ = world.add(&[0]));
    world.settle().await;
    sleep(Duration::from_secs(1)).await;
    assert!(
        !world
            .node(0)
            .route("k".into(), Default::default())
            .await
            .unwrap()
            .replicas
            .contains(&world.node(0).id())
    );

    let started = Instant::now();
    world.node(7).put(&caller(), put("k", "v", 60)).await.unwrap();
    let (event, at) = told.await.unwrap();
    assert_eq!(event, "put v");
    assert!(at - started < PROMPTLY);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_get_returns_when_enough_values_are_there_and_otherwise_at_its_time() {
    let world = World::ring(1, 3, Config::default()).await;
    let (reader, caller, query) = (world.node(2), caller(), Query::new("k".into()));
    let started = Instant::now();
    let puts = async {
        for value in ["a", "b"] {
            sleep(Duration::from_secs(13)).await;
            world.node(0).put(&caller, put("k", value, 600)).await.unwrap();
        }
    };
    let (page, ()) = tokio::join!(
        reader.wait_for(&caller, &query, Until::AtLeast(2), Duration::from_secs(50)),
        puts
    );
    let page = page.unwrap();
    assert_eq!((page.entries.len(), started.elapsed().as_secs()), (2, 26));

    let unchanged = reader.wait_for(
        &caller,
        &query,
        Until::DiffersFrom(page.version()),
        Duration::from_secs(30),
    );
    assert_eq!((unchanged.await.unwrap(), started.elapsed().as_secs()), (page, 56));
}

#[tokio::test(start_paused = true)]
async fn a_client_with_all_the_watches_it_may_have_gets_another_once_it_closes_one() {
    let world = World::ring(1, 1, Config::default()).await;
    let mut watches = Vec::new();
    let refusal = loop {
        match world.node(0).watch(&caller(), "k".into()).await {
            Ok(watch) => watches.push(watch),
            Err(error) => break error,
        }
    };
    assert_eq!((watches.len(), refusal), (1024, Error::TooManyWatchers(1024)));
    watches.pop();
    assert!(world.node(0).watch(&caller(), "k".into()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_watch_and_a_wait_end_when_their_gateway_is_cut_off() {
    let world = World::ring(1, 3, Config::default()).await;
    let node = world.node(0);
    let mut watch = node.watch(&caller(), "k".into()).await.unwrap();
    let mut degraded = node.watch(&lenient(), "k".into()).await.unwrap();
    assert_eq!(next(&mut watch, PROMPTLY).await, "ready");
    assert_eq!(next(&mut degraded, PROMPTLY).await, "ready");

    let (caller, query, started) = (caller(), Query::new("k".into()), Instant::now());
    let wait = node.wait_for(&caller, &query, Until::AtLeast(1), Duration::from_secs(50));
    let cut = async {
        sleep(Duration::from_secs(1)).await;
        world.network.partition(&[0], &[1, 2]);
    };
    let (waited, watched, ()) = tokio::join!(wait, watch.next(), cut);
    assert_eq!((waited, watched), (Err(Error::Unavailable), Some(Err(Error::Unavailable))));
    assert!(started.elapsed() < Duration::from_secs(8));
    assert_eq!(watch.next().await, None);

    node.put(&lenient(), put("k", "v", 600)).await.unwrap();
    assert_eq!(next(&mut degraded, Duration::from_secs(5)).await, "put v");
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_could_miss_a_change_beyond_its_page_is_refused() {
    let world = World::ring(1, 1, Config::default()).await;
    let (node, caller, wait) = (world.node(0), caller(), Duration::from_secs(50));
    for index in 0..100 {
        node.put(&caller, put("k", &index.to_string(), 600)).await.unwrap();
    }
    for (order, outcome) in [(Order::Oldest, Err(Error::TooLargeToWait)), (Order::Newest, Ok(100))]
    {
        let query = Query { order, ..Query::new("k".into()) };
        let version = node.get(&caller, &query).await.unwrap().version();
        let started = Instant::now();
        let (page, _) = tokio::join!(
            node.wait_for(&caller, &query, Until::DiffersFrom(version), wait),
            async {
                sleep(Duration::from_secs(1)).await;
                node.put(&caller, put("k", &format!("{order:?}"), 600)).await.unwrap()
            }
        );
        assert_eq!(
            (page.map(|page| page.entries.len()), started.elapsed().as_secs()),
            (outcome, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_reader_is_shown_a_write_that_a_crash_could_undo() {
    let mut world = World::ring(1, 1, Config::default()).await;
    world.hosts[0].disk.set_flush_time(Duration::from_secs(1));
    for (seen_by_watch, value) in [(true, "a"), (false, "b")] {
        let (node, caller) = (world.node(0), caller());
        let mut watch = node.watch(&caller, value.into()).await.unwrap();
        assert_eq!(next(&mut watch, Duration::from_secs(5)).await, "ready");
        let seen = async {
            if seen_by_watch {
                return assert_eq!(next(&mut watch, Duration::from_secs(5)).await, "put a");
            }
            while values(&node, value).await.is_empty() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let put =
            async { (node.put(&caller, put(value, value, 600)).await, pending::<()>().await) };
        tokio::select! { biased; () = seen => {} _ = put => {} }
        let disk = Arc::new(world.hosts[0].disk.after_crash(0));
        world.crash(0);
        world.hosts[0].disk = disk;
        world.start(0);
        assert_eq!(values(&world.node(0), value).await, [value]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_large_watched_key_costs_no_more_than_one_to_a_small_one() {
    let bytes_for_a_change = async |values: usize| {
        let world = World::ring(1, 3, Config::default()).await;
        let (node, caller) = (world.node(0), caller());
        join_all(
            (0..values).map(|index| node.put(&caller, put("k", &format!("{index:0200}"), 600))),
        )
        .await;
        let mut watch = node.watch(&caller, "k".into()).await.unwrap();
        while next(&mut watch, PROMPTLY).await != "ready" {}
        let query = Query::new("k".into());
        let waits = join_all((0..100).map(|_| {
            node.wait_for(&caller, &query, Until::AtLeast(1000), Duration::from_secs(55))
        }));
        let changes = async {
            sleep(Duration::from_secs(20)).await;
            let before = world.network.bytes_sent();
            for value in (0..20).map(|index| index.to_string()) {
                world.node(1).put(&caller, put("k", &value, 600)).await.unwrap();
                assert_eq!(next(&mut watch, PROMPTLY).await, format!("put {value}"));
                sleep(Duration::from_secs(1)).await;
            }
            world.network.bytes_sent() - before
        };
        tokio::join!(waits, changes).1
    };
    let (small, large) = (bytes_for_a_change(1).await, bytes_for_a_change(900).await);
    assert!(large < small * 5 / 4, "{large} bytes against {small}");
}

#[tokio::test(start_paused = true)]
async fn a_watched_key_may_hold_ten_thousand_values_and_the_newest_are_followed_at_any_size() {
    let world = World::ring(1, 1, Config::default()).await;
    let (node, caller) = (world.node(0), caller());
    world.hosts[0].disk.set_flush_time(Duration::ZERO);
    for index in 0..10_000 {
        node.put(&caller, put("k", &index.to_string(), 600)).await.unwrap();
    }
    let mut watch = node.watch(&caller, "k".into()).await.unwrap();
    for index in 0..10_000 {
        assert_eq!(next(&mut watch, PROMPTLY).await, format!("put {index}"));
    }
    assert_eq!(next(&mut watch, PROMPTLY).await, "ready");
    node.put(&caller, put("k", "one too many", 600)).await.unwrap();
    assert_eq!(watch.next().await, Some(Err(Error::TooLargeToWatch)));
    assert_eq!(node.watched_bytes("k".into()), 0);

    let query = Query { order: Order::Newest, limit: 1, ..Query::new("k".into()) };
    let until = Until::DiffersFrom(node.get(&caller, &query).await.unwrap().version());
    let started = Instant::now();
    let (page, _) =
        tokio::join!(node.wait_for(&caller, &query, until, Duration::from_secs(50)), async {
            sleep(Duration::from_secs(20)).await;
            node.put(&caller, put("k", "newest", 600)).await.unwrap()
        });
    let page = page.unwrap();
    assert_eq!(
        (page.entries[0].value.as_text(), started.elapsed().as_secs()),
        (Some("newest"), 20)
    );
    assert!(page.cursor.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_wait_counts_the_whole_key_though_that_is_more_than_a_page() {
    let world = World::ring(1, 3, Config::default()).await;
    let (node, caller, query) = (world.node(0), caller(), Query::new("k".into()));
    let puts = async {
        for index in 0..60 {
            sleep(Duration::from_millis(if index < 49 { 0 } else { 1000 })).await;
            node.put(&caller, put("k", &format!("{index:06000}"), 600)).await.unwrap();
        }
        Instant::now()
    };
    let wait = async {
        node.wait_for(&caller, &query, Until::AtLeast(60), Duration::from_secs(50)).await.unwrap();
        Instant::now()
    };
    let (last_put, woken) = tokio::join!(puts, wait);
    assert!(woken.max(last_put) - woken.min(last_put) < PROMPTLY);
}

#[tokio::test(start_paused = true)]
async fn a_change_whose_hints_are_all_lost_is_found_when_the_lease_is_renewed() {
    let world = World::ring(1, 5, Config::default()).await;
    let replicas = world.node(0).route("k".into(), Default::default()).await.unwrap().replicas;
    let host = |is_replica| {
        (0..5).find(|it| replicas.contains(&world.node(*it).id()) == is_replica).unwrap()
    };
    let mut watch = world.node(host(false)).watch(&caller(), "k".into()).await.unwrap();
    assert_eq!(next(&mut watch, PROMPTLY).await, "ready");
    sleep(Duration::from_secs(15)).await;

    // Every hint is sent during the put, and is then too slow to arrive before the test ends.
    world.network.conditions.lock().lag.insert(host(false), Duration::from_secs(60));
    world.node(host(true)).put(&caller(), put("k", "v", 600)).await.unwrap();
    sleep(Duration::from_millis(10)).await;
    world.network.heal();
    assert_eq!(next(&mut watch, Duration::from_secs(11)).await, "put v");
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_does_not_read_is_told_when_it_has_missed_an_end() {
    let world = World::ring(1, 1, Config::default()).await;
    let (node, caller) = (world.node(0), caller());
    node.put(&caller, put("k", "brief", 5)).await.unwrap();
    let mut slow = node.watch(&caller, "k".into()).await.unwrap();
    let mut stalled = node.watch(&caller, "k".into()).await.unwrap();
    assert_eq!(next(&mut stalled, PROMPTLY).await, "put brief");
    sleep(Duration::from_secs(30)).await;

    let mut late = node.watch(&caller, "k".into()).await.unwrap();
    for expected in ["put brief", "ready", "expire brief"] {
        assert_eq!(next(&mut slow, PROMPTLY).await, expected);
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(next(&mut late, PROMPTLY).await, "ready");
    assert_eq!(stalled.next().await, Some(Err(Error::FellBehind)));
    assert_eq!(node.watched_bytes("k".into()), 0);
}
