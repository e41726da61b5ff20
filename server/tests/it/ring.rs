//! Real nodes in a ring, growing, dying and coming back.

mod clocks;
mod faults;
mod leader;
mod zones;

use std::cell::Cell;

use dxr::TryToValue as _;
use futures_util::future::join_all;
use keyquay_protocol::Digest;
use serde_json::{Value, json};

use crate::harness::{Api, Process, Ring, eventually};

/// A numbered key's only value is its name.
async fn put(gateway: &Api, key: usize) -> Value {
    let body = json!({ "value": key.to_string(), "secret": "s" });
    gateway.post(&format!("/v1/keys/{key}"), body).await.ok()
}

async fn has(gateway: &Api, key: usize) -> bool {
    gateway.values(&key.to_string()).await == [key.to_string()]
}

async fn fill(gateway: &Api, count: usize) {
    join_all((0..count).map(|key| put(gateway, key))).await;
}

async fn assert_filled(gateway: &Api, count: usize) {
    for key in 0..count {
        assert!(has(gateway, key).await, "{} lacks {key}", gateway.url());
    }
}

/// Puts through one gateway and at once gets through the other, a few at a time, until `done`.
/// Counts the puts in `count`. It also gets far earlier keys, so the ring must be [filled](fill).
async fn load([a, b]: [Api; 2], count: &Cell<usize>, done: &Cell<bool>) {
    let client = async |(writer, reader): (&Api, &Api)| {
        while !done.get() {
            let key = count.replace(count.get() + 1);
            put(writer, key).await;
            for key in [key, key / 8] {
                assert!(has(reader, key).await, "{key} is missing");
            }
        }
    };
    join_all([(&a, &b), (&b, &a), (&a, &b), (&b, &a)].map(client)).await;
}

async fn records_add_up_to(ring: &Ring, expected: usize) {
    eventually(&format!("the records add up to {expected}"), || async {
        let mut total = 0;
        for node in ring.iter().filter(|node| node.is_running()) {
            total += node.status().await?["records"].as_u64()?;
        }
        (total == expected as u64).then_some(())
    })
    .await;
}

async fn more_puts(count: &Cell<usize>, more: usize) {
    let goal = count.get() + more;
    eventually("more puts are made", || async { (count.get() >= goal).then_some(()) }).await;
}

#[tokio::test]
async fn growing_from_one_node_to_five_under_load_loses_sight_of_nothing() {
    let mut ring = Ring::start(1, &[]).await;
    fill(&ring[0], 100).await;
    let (count, done) = (Cell::new(100), Cell::new(false));
    let load = load([Api::at(ring[0].url()), Api::at(ring[0].url())], &count, &done);
    let grow = async {
        (0..4).for_each(|_| ring.spawn());
        ring.whole().await;
        more_puts(&count, 50).await;
        done.set(true);
    };
    tokio::join!(load, grow);

    records_add_up_to(&ring, 3 * count.get()).await;
    assert_filled(&ring[4], count.get()).await;
}

#[tokio::test]
async fn killing_any_one_of_three_fails_no_request_at_the_other_two() {
    let mut ring = Ring::start(3, &[]).await;
    fill(&ring[0], 100).await;
    let count = Cell::new(100);
    for victim in 0..3 {
        let done = Cell::new(false);
        let load =
            load([1, 2].map(|offset| Api::at(ring[(victim + offset) % 3].url())), &count, &done);
        let kill = async {
            more_puts(&count, 20).await;
            ring[victim].kill();
            more_puts(&count, 40).await;
            ring[victim].restart().await;
            done.set(true);
        };
        tokio::join!(load, kill);
    }
    records_add_up_to(&ring, 3 * count.get()).await;
}

#[tokio::test]
async fn a_value_removed_while_a_replica_was_down_stays_removed() {
    let mut ring = Ring::start(3, &[]).await;
    let gateway = Api::at(ring[0].url());
    fill(&gateway, 3).await;
    records_add_up_to(&ring, 9).await;
    ring[2].terminate();

    let body = json!({ "value": "1", "secret": "s" });
    gateway.post("/v1/remove/1", body).await.ok();
    let rm = |key: &str| {
        let hash = Digest::of(key).as_bytes().to_vec();
        let params = [hash.clone(), hash, b"s".to_vec()].map(dxr::Value::Base64);
        let [key, value_hash, secret] = params;
        let [hash_type, application] = ["SHA", "test"].map(|text| text.try_to_value().unwrap());
        let params = vec![key, value_hash, hash_type, secret, dxr::Value::Integer(1), application];
        gateway.call("rm", params)
    };
    for key in ["2", "probe"] {
        assert_eq!(rm(key).await, Ok(dxr::Value::Integer(0)));
    }
    eventually("the one-second blocks have ended", || async {
        let put = gateway.post("/v1/keys/probe", json!({ "value": "probe", "secret": "s" })).await;
        (put.status == 200).then_some(())
    })
    .await;

    ring[2].restart().await;
    records_add_up_to(&ring, 6).await;
    let returned = Api::at(ring[2].url());
    assert_eq!(
        [has(&returned, 0).await, has(&returned, 1).await, has(&returned, 2).await],
        [true, false, false]
    );
}

#[tokio::test]
async fn the_last_survivor_serves_only_those_who_ask_for_available_and_a_killed_ring_comes_back_whole()
 {
    let mut ring = Ring::start(3, &[]).await;
    let survivor = Api::at(ring[0].url());
    fill(&survivor, 30).await;
    records_add_up_to(&ring, 90).await;
    ring[1].kill();
    ring[2].kill();
    let path = |key| format!("/v1/keys/{key}?consistency=available");
    assert_eq!(survivor.post(&path(30), json!({"value": "30"})).await.ok()["degraded"], true);
    for key in 0..31 {
        let page = survivor.get(&path(key)).await.ok();
        assert_eq!(page["values"][0]["value"], key.to_string());
        assert_eq!(page["degraded"], true);
    }
    assert_eq!(survivor.get("/v1/keys/0").await.status, 503);

    ring.iter_mut().for_each(Process::spawn);
    ring.whole().await;
    records_add_up_to(&ring, 93).await;
    let gateway = Api::at(ring[2].url());
    assert_filled(&gateway, 31).await;
    assert_eq!(gateway.get("/v1/keys/0").await.ok()["degraded"], false);
}

#[tokio::test]
async fn every_gateway_routes_a_key_to_the_same_root_either_way() {
    let ring = Ring::start(4, &["--leaf-set", "1"]).await;
    let mut answers = Vec::new();
    for (node, mode) in ring.iter().zip(["recursive", "iterative"].iter().cycle()) {
        let route = node.get(&format!("/v1/route/k?mode={mode}")).await.ok();
        let path = route["path"].as_array().unwrap();
        assert_eq!(
            (&path[0], path.last()),
            (&node.status().await.unwrap()["id"], Some(&route["root"]))
        );
        answers.push((route["root"].clone(), route["replicas"].clone()));
    }
    answers.dedup();
    assert_eq!(answers.len(), 1, "{answers:?}");
}
