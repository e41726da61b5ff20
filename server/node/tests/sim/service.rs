//! What writes mean when they meet each other, or a replica that has missed something.

use std::time::Duration;

use keyquay_node::{Config, Error, Node, Query, ROW_OVERHEAD_BYTES};
use keyquay_protocol::{SignedRecord, SigningKey, Value};
use tokio::time::sleep;

use crate::world::{World, caller, put, remove, values};

/// A ring of three whose root for `key` has slept through `missed`.
async fn with_stale_root(
    key: &str,
    before: impl AsyncFnOnce(&Node),
    missed: impl AsyncFnOnce(&Node),
) -> (World, Node) {
    let mut world = World::ring(1, 3, Config::default()).await;
    let root = world.node(0).route(key.into(), Default::default()).await.unwrap().root;
    let root = (0..3).find(|host| world.node(*host).id() == root).unwrap();
    let gateway = world.node((root + 1) % 3);
    before(&gateway).await;
    sleep(Duration::from_secs(1)).await;
    world.crash(root);
    missed(&gateway).await;
    world.start(root);
    let root = world.node(root);
    (world, root)
}

fn signed(world: &World, seq: u64, ttl: u64, value: Option<&str>) -> SignedRecord {
    let value = value.map(|text| Value::new(text).unwrap());
    SigningKey::from_seed([1; 32])
        .sign("k".into(), seq, world.now().as_secs() + ttl, value)
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_put_that_the_root_thinks_needless_is_stored_if_it_missed_the_remove() {
    let (_world, root) = with_stale_root(
        "k",
        async |node| _ = node.put(&caller(), put("k", "v", 600)).await.unwrap(),
        async |node| _ = node.remove(&caller(), remove("k", "v", None)).await.unwrap(),
    )
    .await;
    root.put(&caller(), put("k", "v", 60)).await.unwrap();
    assert_eq!(values(&root, "k").await, ["v"]);
}

#[tokio::test(start_paused = true)]
async fn an_rm_turns_away_a_put_even_at_a_root_that_missed_it() {
    let missed =
        async |node: &Node| _ = node.remove(&caller(), remove("k", "v", Some(60))).await.unwrap();
    let (_world, root) = with_stale_root("k", async |_| {}, missed).await;
    assert_eq!(
        root.put(&caller(), put("k", "v", 600)).await,
        Err(Error::Removed { blocked: true })
    );
    assert_eq!(values(&root, "k").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_root_that_missed_an_unblocking_does_not_refuse_the_key() {
    let (_world, root) = with_stale_root(
        "k",
        async |node| {
            node.set_blocked("k".into(), true, Default::default()).await.unwrap();
            assert_eq!(node.put(&caller(), put("k", "v", 60)).await, Err(Error::Blocked));
            assert_eq!(node.get(&caller(), &Query::new("k".into())).await, Err(Error::Blocked));
        },
        async |node| _ = node.set_blocked("k".into(), false, Default::default()).await.unwrap(),
    )
    .await;
    root.put(&caller(), put("k", "w", 60)).await.unwrap();
    assert_eq!(values(&root, "k").await, ["w"]);
}

#[tokio::test(start_paused = true)]
async fn two_replaces_that_cross_leave_one_value_rather_than_none() {
    let world = World::ring(1, 3, Config::default()).await;
    let (caller, nodes) = (caller(), world.nodes());
    for value in ["a", "b"] {
        nodes[0].put(&caller, put("k", value, 600)).await.unwrap();
    }
    let (a, b) = tokio::join!(
        nodes[1].replace(&caller, put("k", "a", 60)),
        nodes[2].replace(&caller, put("k", "b", 60))
    );
    assert!(a.is_ok() || b.is_ok());
    assert_eq!(values(&nodes[0], "k").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replace_removes_more_values_than_fit_a_page() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    for index in 0..1100 {
        node.put(&caller(), put("k", &index.to_string(), 600)).await.unwrap();
    }
    assert_eq!(node.replace(&caller(), put("k", "last", 600)).await.unwrap().replaced, 1100);
    assert_eq!(values(&node, "k").await, ["last"]);
}

#[tokio::test(start_paused = true)]
async fn a_remove_frees_the_value_and_one_that_matches_nothing_writes_nothing() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    assert!(!node.remove(&caller(), remove("k", "value", None)).await.unwrap().removed);
    assert_eq!(node.status().stored_bytes, 0);
    node.put(&caller(), put("k", "value", 60)).await.unwrap();
    assert!(node.remove(&caller(), remove("k", "value", None)).await.unwrap().removed);
    assert_eq!((node.status().records, node.status().stored_bytes), (0, ROW_OVERHEAD_BYTES));
    world.until("the tombstone is swept", 70, |_| node.status().stored_bytes == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_puts_and_goes_on_with_gets_and_removes() {
    let world = World::ring(1, 1, Config::default()).await;
    let node = world.node(0);
    node.put(&caller(), put("k", "old", 60)).await.unwrap();
    world.hosts[0].disk.set_full(true);
    assert!(matches!(
        node.put(&caller(), put("k", "new", 60)).await,
        Err(Error::OverCapacity { .. })
    ));
    assert_eq!(values(&node, "k").await, ["old"]);
    assert!(node.remove(&caller(), remove("k", "old", None)).await.unwrap().removed);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_signed_record_cannot_be_replayed_after_its_successor_has_expired() {
    let world = World::ring(1, 3, Config::default()).await;
    let old = signed(&world, 1, 600, Some("old"));
    world.node(0).put_signed(&caller(), old.clone()).await.unwrap();
    world.node(1).put_signed(&caller(), old.clone()).await.unwrap();
    let stale = Err(Error::StaleSequence { current_seq: 1 });
    assert_eq!(
        world.node(1).put_signed(&caller(), signed(&world, 1, 600, Some("other"))).await,
        stale
    );

    assert_eq!(
        world.node(1).put_signed(&caller(), signed(&world, 2, 5, None)).await.unwrap().replaced,
        1
    );
    sleep(Duration::from_secs(300)).await;
    assert_eq!(
        world.node(2).put_signed(&caller(), old).await,
        Err(Error::StaleSequence { current_seq: 2 })
    );
}

#[tokio::test(start_paused = true)]
async fn an_export_through_one_node_holds_the_whole_ring() {
    let (source, target) =
        (World::ring(1, 6, Config::default()).await, World::ring(2, 1, Config::default()).await);
    for index in 0..60 {
        source
            .node(0)
            .put(&caller(), put(&(index % 20).to_string(), &index.to_string(), 600))
            .await
            .unwrap();
    }
    source.node(1).remove(&caller(), remove("0", "20", None)).await.unwrap();

    let mut export = source.node(5).export(Default::default());
    let mut count = 0;
    while let Some(rows) = export.next().await.unwrap() {
        for row in rows {
            count += usize::from(
                target.node(0).import(row, Default::default()).await.unwrap().is_some(),
            );
        }
    }
    assert_eq!((count, target.copies()), (60, 59));
    assert_eq!(values(&target.node(0), "0").await, ["0", "40"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_later_signed_record_ends_when_the_present_one_expires() {
    let world = World::ring(1, 3, Config::default()).await;
    let (node, record) = (world.node(0), signed(&world, 1, 5, Some("brief")));
    let (public_key, expires_at) = (record.public_key, record.expires_at);
    node.put_signed(&caller(), record).await.unwrap();
    let wait = Duration::from_secs(50);
    let found = node.get_signed(&caller(), public_key, "k".into(), Some(1), wait).await.unwrap();
    assert_eq!((found.record, world.now().as_secs()), (None, expires_at));
}
