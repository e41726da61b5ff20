//! Real nodes that are full, paused or refused, and what they say of it.

use std::fs;
use std::process::Command;

use keyquay_protocol::json::NotRetired;
use rustix::process::Signal;
use serde_json::json;

use super::leader::census_where;
use crate::harness::{Answer, CLUSTER_SECRET, Process, Ring, eventually};

async fn put(node: &Process, key: &str, value: &str, ttl: u64) -> Answer {
    node.post(&format!("/v1/keys/{key}"), json!({ "value": value, "ttl": ttl, "secret": "s" }))
        .await
}

async fn is_not_ready_because(node: &Process, cause: &str) {
    eventually(&format!("/readyz says {cause:?}"), || async {
        let answer = Answer::if_any(node.request(reqwest::Method::GET, "/readyz")).await?;
        (answer.status == 503 && answer.text.contains(cause)).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_full_ring_says_that_it_is_short_of_room_and_recovers_when_room_appears() {
    let flags = ["--capacity", "512KiB", "--replace-after", "2s", "--max-wait", "1ms"];
    let mut ring = Ring::start(4, &flags).await;
    let value = "v".repeat(4000);
    let mut stored = Vec::new();
    for key in (0..300).map(|index| index.to_string()) {
        if put(&ring[0], &key, &value, 3600).await.status == 200 {
            stored.push(key);
        }
    }
    // More than three nodes can hold three times over.
    assert!(stored.len() * 4128 > 512 << 10, "{}", stored.len());

    ring[3].kill();
    let census = census_where(&ring[0], "room is short", |census| {
        census.members.len() == 3 && census.members.iter().any(|member| member.short_of_room)
    });
    assert!(census.await.under_replicated_ranges > 0);
    let is_logged = || ring.iter().any(|node| node.log().contains("the ring is short of room"));
    eventually("the leader warns", || async { is_logged().then_some(()) }).await;

    ring[2].kill();
    census_where(&ring[0], "it says why the second is not retired", |census| {
        census.members.iter().any(|it| it.not_retired == Some(NotRetired::MightLoseWrites))
    })
    .await;

    for node in &mut ring[..3] {
        node.command().args(["--capacity", "4MiB"]);
        node.spawn();
    }
    census_where(&ring[0], "every range has its copies", |census| {
        census.under_replicated_ranges == 0
            && census.members.iter().all(|it| it.up && !it.short_of_room)
    })
    .await;
    for key in &stored {
        assert_eq!(ring[1].values(key).await.len(), 1);
    }
}

#[tokio::test]
async fn a_put_that_is_refused_while_replicas_are_full_or_paused_never_appears() {
    let mut ring = Ring::start(2, &[]).await;
    let mut small = Process::new(&["--capacity", "64KiB", "--max-wait", "1ms"]).with_peer_port();
    small.command().arg("--join").arg(ring[0].peer_address().to_string());
    small.restart().await;
    let value = "v".repeat(2000);
    for index in 0..100 {
        put(&ring[0], &format!("filler{index}"), &value, 60).await;
    }

    ring.iter().for_each(|node| node.signal(Signal::STOP));
    let keys: Vec<String> = (0..20).map(|index| index.to_string()).collect();
    let answers =
        futures_util::future::join_all(keys.iter().map(|key| put(&small, key, &value, 60))).await;
    ring.iter().for_each(|node| node.signal(Signal::CONT));
    small.ready().await;
    ring[0].ready().await;
    for (key, answer) in keys.iter().zip(answers) {
        assert!(matches!(answer.status, 429 | 503 | 504), "{}", answer.text);
        assert!(answer.status == 504 || ring[0].values(key).await.is_empty());
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_value_put_again_after_a_remove_that_its_root_slept_through_has_only_its_new_ttl() {
    let ring = Ring::start(3, &[]).await;
    for (key, is_replace) in [("posted", false), ("replaced", true)] {
        let root = ring[0].get(&format!("/v1/route/{key}")).await.ok()["root"].clone();
        let ids = futures_util::future::join_all(ring.iter().map(Process::id)).await;
        let root = ids.iter().position(|id| root == **id).unwrap();
        let (root, other) = (&ring[root], &ring[(root + 1) % 3]);
        put(other, key, "v", 7 * 86_400).await.ok();

        root.signal(Signal::STOP);
        eventually("the root is seen to be down", || async {
            (other.status().await?["members"] == 2).then_some(())
        })
        .await;
        other.post(&format!("/v1/remove/{key}"), json!({ "value": "v", "secret": "s" })).await.ok();
        root.signal(Signal::CONT);
        let (path, body) =
            (format!("/v1/keys/{key}"), json!({ "value": "v", "ttl": 60, "secret": "s" }));
        let stored = eventually("the root takes the put", || async {
            let answer = if is_replace {
                root.put(&path, body.clone()).await
            } else {
                root.post(&path, body.clone()).await
            };
            (answer.status == 200).then(|| answer.ok())
        });
        assert_eq!(stored.await["ttl"], 60);
        assert!(other.get(&path).await.ok()["values"][0]["ttl"].as_u64().unwrap() <= 60);
        for node in ring.iter() {
            eventually("all are up", || async {
                (node.status().await?["members"] == 3).then_some(())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_member_that_its_peers_refuse_is_not_ready_and_says_why() {
    let mut ring = Ring::start(3, &[]).await;
    assert!(ring[2].terminate().success());
    let mut copy = Process::new(&[]).with_peer_port();
    fs::remove_file(ring[2].data_dir().join("ballast")).ok();
    assert!(
        Command::new("cp")
            .arg("-R")
            .args([ring[2].data_dir(), copy.data_dir()])
            .status()
            .unwrap()
            .success()
    );

    ring[2].command().env("KEYQUAY_CLUSTER_SECRET", CLUSTER_SECRET.to_uppercase());
    ring[2].spawn();
    is_not_ready_because(&ring[2], "another cluster secret").await;

    ring[2].command().env("KEYQUAY_CLUSTER_SECRET", CLUSTER_SECRET);
    ring[2].spawn();
    ring.whole().await;
    copy.spawn();
    is_not_ready_because(&copy, "copied data directory").await;
}
