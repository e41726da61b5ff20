//! Following a namespace: its stream of events, its addresses, and the follower.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use futures_util::{StreamExt as _, stream};
use keyquay_client::{ErrorCode, Join, Key, MemberEvent};
use reqwest::Method;
use serde_json::{Value as Json, json};
use tokio::time::timeout;

use super::{TTL, client_of, secret, start};
use crate::harness::{Api, Events, PATIENCE, Process, Ring, eventually};

async fn watch(gateway: &Api) -> Events {
    gateway.request(Method::GET, "/v1/namespaces/crew/watch").send().await.unwrap().into()
}

async fn join(gateway: &Api, address: &str, ttl: &str) {
    let body = json!({"address": address, "ttl": ttl, "secret": "s"});
    gateway.post("/v1/namespaces/crew/join", body).await.ok();
}

async fn leave(gateway: &Api, address: &str) {
    let body = json!({"address": address, "secret": "s"});
    assert_eq!(gateway.post("/v1/namespaces/crew/leave", body).await.ok()["removed"], true);
}

async fn addresses(gateway: &Api, query: &str) -> Json {
    gateway.get(&format!("/v1/namespaces/crew/addresses?{query}")).await.ok()
}

async fn until_watchers(node: &Process, count: usize) {
    let line = format!("\nkeyquay_watchers {count}\n");
    eventually(&line, || async { node.get("/metrics").await.text.contains(&line).then_some(()) })
        .await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_watch_on_a_ring_tells_each_join_and_leave_once_while_a_node_dies() {
    let mut ring = Ring::start(3, &[]).await;
    let names = Vec::from_iter((0..60).map(|number| format!("w{number}")));
    for name in &names[..30] {
        join(&ring[0], name, "1h").await;
    }
    let mut events = watch(&ring[1]).await;
    let mut first = BTreeSet::new();
    for _ in 0..30 {
        first.insert(events.next().await);
    }
    assert_eq!(first, names[..30].iter().map(|name| format!("join {name}")).collect());
    assert_eq!(events.next().await, "ready");

    ring[2].kill();
    for (old, new) in names.iter().zip(&names[30..]) {
        join(&ring[0], old, "2h").await;
        join(&ring[0], new, "1h").await;
        assert_eq!(events.next().await, format!("join {new}"));
    }
    for name in &names[..10] {
        leave(&ring[0], name).await;
        assert_eq!(events.next().await, format!("leave {name}"));
    }
    join(&ring[0], "crashes", "2s").await;
    assert_eq!([events.next().await, events.next().await], ["join crashes", "leave crashes"]);

    ring[0].kill();
    assert_eq!(events.next().await, "error unavailable");
    ring[1].get("/v1/namespaces/crew/addresses").await.refused(503, "unavailable", "");
    let guess = addresses(&ring[1], "consistency=available").await;
    assert_eq!(guess["degraded"], true);
}

#[tokio::test]
async fn addresses_show_every_join_and_leave_that_has_returned() {
    let ring = Ring::start(3, &[]).await;
    // While this lasts, the answers come from memory.
    let _watch = watch(&ring[1]).await;
    let mut expected = BTreeSet::new();
    for number in 0..20 {
        let name = format!("w{number}");
        join(&ring[0], &name, "1h").await;
        expected.insert(name);
        if number % 3 == 2 {
            leave(&ring[2], &expected.pop_first().unwrap()).await;
        }
        assert_eq!(addresses(&ring[1], "").await["addresses"], json!(expected));
    }
    assert_eq!(addresses(&ring[1], "").await, addresses(&ring[2], "").await);
}

#[tokio::test]
async fn addresses_and_lookups_wait_and_prometheus_has_its_format() {
    let node = Process::start(&[]).await;
    assert_eq!(addresses(&node, "wait=100ms").await["addresses"], json!([]));
    node.get("/v1/namespaces/crew/lookup/k?wait=100ms").await.refused(404, "empty_namespace", "");
    let joining = async {
        until_watchers(&node, 2).await;
        join(&node, "b:1", "1h").await;
    };
    let lookup = node.get("/v1/namespaces/crew/lookup/k?wait=50");
    let (first, found, ()) = tokio::join!(addresses(&node, "wait=50&after="), lookup, joining);
    assert_eq!((&first["addresses"], &found.ok()["address"]), (&json!(["b:1"]), &json!("b:1")));

    let joining = async {
        until_watchers(&node, 1).await;
        for address in ["b:1", "a:1"] {
            let body = json!({"address": address, "weight": 3});
            node.post("/v1/namespaces/crew/join", body).await.ok();
        }
    };
    let query = format!("wait=50&after={}", first["version"].as_str().unwrap());
    let (second, ()) = tokio::join!(addresses(&node, &query), joining);
    assert_eq!(second["addresses"], json!(["a:1", "b:1"]));
    assert_eq!(
        addresses(&node, "format=Prometheus").await,
        json!([{"targets": ["a:1", "b:1"], "labels": {"__meta_keyquay_namespace": "crew"}}])
    );
}

#[tokio::test]
async fn a_weight_is_that_many_ids_and_one_leave_removes_them_all() {
    let (node, client) = start(&[]).await;
    let crew = client.namespace("crew").unwrap();
    let count = async || crew.members().count().await;
    for (mut body, detail) in [
        (json!({"weight": 0}), "weight must be a whole number from 1 to 256"),
        (json!({"weight": 65_537}), "from 1 to 256"),
        (json!({"weight": 1.5}), "from 1 to 256"),
        (json!({"weight": -1}), "from 1 to 256"),
        (json!({"weight": "many"}), "from 1 to 256"),
        (json!({"weight": 2, "id": "me"}), "give id or weight, not both"),
    ] {
        body["address"] = json!("a");
        node.post("/v1/namespaces/crew/join", body).await.refused(400, "invalid_request", detail);
    }
    let refused = crew.join_with(Join::new("a", TTL).weight(257)).await.unwrap_err();
    assert_eq!((refused.code(), count().await), (Some(ErrorCode::InvalidRequest), 0));

    let body = json!({"address": "a", "weight": 20, "secret": "s"});
    assert_eq!(node.post("/v1/namespaces/crew/join", body).await.ok()["id"], json!(Key::hash("a")));
    let _b = crew.join_with(Join::new("b", TTL).weight(20).secret(secret("s"))).await.unwrap();
    assert_eq!(count().await, 40);
    // Each leaves the way that the other joined.
    assert!(crew.leave("a", &secret("s")).await.unwrap());
    leave(&node, "b").await;
    assert_eq!(count().await, 0);
}

#[tokio::test]
async fn a_watcher_counts_once_however_many_keys_it_takes_and_ends_with_the_node() {
    let mut node = Process::start(&[]).await;
    let body = json!({"address": "a", "weight": 60});
    node.post("/v1/namespaces/crew/join", body).await.ok();
    let mut watchers = join_all((0..20).map(|_| watch(&node))).await;
    until_watchers(&node, 20).await;
    watchers.truncate(1);
    until_watchers(&node, 1).await;
    assert!(node.terminate().success());
    assert!(watchers.remove(0).response.text().await.unwrap().contains("event: ready"));
}

#[tokio::test]
#[ignore = "takes some 20 s"]
async fn ten_thousand_ids_are_followed_and_too_many_are_refused() {
    let (node, client) = start(&[]).await;
    // Two tree nodes of the first level take them all, as a stranger may put them.
    let plant = async |numbers: std::ops::Range<u16>| {
        let puts = stream::iter(numbers).map(|number| {
            let (mut id, half) = ([0; 20], number % 2);
            id[0] = [0x01, 0x21][usize::from(half)];
            id[18..].copy_from_slice(&number.to_be_bytes());
            client.put(format!("crew,1,{half}"), [&[1][..], &id, b"a"].concat(), TTL)
        });
        puts.buffer_unordered(64).for_each(async |put| _ = put.unwrap()).await;
    };
    for first in [0x01, 0x21] {
        let id = [&[first][..], &[0; 19]].concat();
        client.put("crew,0,0", [&[2][..], &id, &id].concat(), TTL).await.unwrap();
    }
    plant(0..10_000).await;
    let crew = client.namespace("crew").unwrap();
    let follower = crew.follow().await.unwrap();
    assert_eq!(follower.members().len(), 10_000);

    plant(10_000..16_385).await;
    let failure = eventually("the follower fails", || async { follower.failure() }).await;
    assert_eq!(failure.code(), Some(ErrorCode::TooLarge));
    for route in ["watch", "addresses"] {
        let answer = node.get(&format!("/v1/namespaces/crew/{route}")).await;
        answer.refused(413, "too_large", "16384 ids");
    }
    until_watchers(&node, 0).await;
}

#[tokio::test]
async fn a_follower_answers_from_memory_and_hands_over_ranges_across_a_restart() {
    let (mut node, client) = start(&[]).await;
    let crew = client.namespace("a/b ?é").unwrap();
    let _ours = crew.join_with(Join::new("ours", TTL).weight(4)).await.unwrap();
    let follower = crew.follow().await.unwrap();
    let (mut handovers, mut events) = (follower.handovers("ours"), crew.watch());
    let mut next = async || timeout(PATIENCE, handovers.next()).await.unwrap().unwrap().unwrap();
    let all = next().await;
    assert_eq!(all.gained.ranges().count(), 1);
    while events.next().await.unwrap().unwrap() != MemberEvent::Ready {}

    node.kill();
    assert_eq!(follower.lookup("k").unwrap().address().as_str(), "ours");
    node.restart().await;
    let crew = client_of([node.url()]).namespace("a/b ?é").unwrap();
    let theirs = crew.join("theirs", TTL).await.unwrap();
    let change = next().await;
    assert!(change.gained.is_empty() && change.lost.contains(theirs.id()));
    for key in (0..40).map(|number| Key::hash(number.to_string())) {
        let (local, remote) = (follower.lookup(key).unwrap(), crew.lookup(key, 0).await.unwrap());
        assert_eq!(local.id(), remote.unwrap().member.id);
        assert_eq!(change.owned.contains(key), local.address().as_str() == "ours");
        assert_eq!(follower.addresses_for(key, 9).len(), 2);
    }
    let event = loop {
        if let Ok(event) = timeout(PATIENCE, events.next()).await.unwrap().unwrap() {
            break event;
        }
    };
    assert!(matches!(event, MemberEvent::Join(member) if member.id() == theirs.id()));

    theirs.leave().await.unwrap();
    assert_eq!(next().await.gained, change.lost);
    let other_shape = client.namespace_with_branching("crew", 4).unwrap().follow().await;
    assert_eq!(other_shape.unwrap_err().code(), Some(ErrorCode::InvalidRequest));
}
