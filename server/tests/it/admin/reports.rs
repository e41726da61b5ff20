//! What the operator can find out: `blocks`, `inspect`, `top`, and what is wrong.

use keyquay_protocol::Key;
use serde_json::json;

use super::{admin, run, start};
use crate::harness::{Events, Process, Ring, eventually, keyquay};

async fn prints(node: &Process, command: &[&str], words: &[&str]) -> String {
    eventually(&format!("{command:?} prints {words:?}"), || async {
        admin(node, command).await.ok().filter(|text| words.iter().all(|it| text.contains(it)))
    })
    .await
}

async fn status_says(node: &Process, words: &str) -> String {
    eventually(&format!("`keyquay status` says {words:?}"), || async {
        let mut status = keyquay();
        status.args(["status", "--gateway", &node.url()]);
        run(status, b"").await.ok().filter(|text| text.contains(words))
    })
    .await
}

#[tokio::test]
async fn blocks_and_the_heaviest_clients_are_found_on_whichever_member_has_them() {
    let mut ring = Ring::start(3, &["--replicas", "1", "--replace-after", "1d"]).await;
    let mut keys = Vec::from_iter((0..6).map(|name| Key::from(&*name.to_string()).to_string()));
    for key in &keys {
        admin(&ring[0], &["block", key]).await.unwrap();
    }
    admin(&ring[1], &["unblock", &keys.pop().unwrap()]).await.unwrap();
    keys.sort();
    ring[0].calling_from([127, 0, 9, 9]).fill("heavy", &[&"v".repeat(6000)]).await;
    let _watch = Events::of(&ring[1].calling_from([127, 0, 8, 8]), "k").await;

    for node in ring.iter() {
        let listed = admin(node, &["blocks"]).await.unwrap();
        assert_eq!(Vec::from_iter(listed.lines().map(|line| &line[..40])), keys);
        prints(node, &["top"], &["storage  100.0%  127.0.9.9", "memory   100.0%  127.0.8.8"]).await;
    }
    ring[2].kill();
    assert!(admin(&ring[0], &["blocks"]).await.unwrap_err().contains("too few"));
    admin(&ring[0], &["blocks", "--consistency", "available"]).await.unwrap();
}

#[tokio::test]
async fn inspect_shows_what_is_live_removed_and_expired_and_who_has_it() {
    let mut ring = Ring::start(3, &["--replace-after", "1d"]).await;
    for (value, ttl) in [("live\u{1b}[2J", 600), ("gone", 600), ("brief", 1)] {
        ring[0].post("/v1/keys/k", json!({"value": value, "ttl": ttl, "secret": "s"})).await.ok();
    }
    ring[0].post("/v1/remove/k", json!({"value": "gone", "secret": "s"})).await.ok();
    let states = ["3 of 3 answered, and agree", "live until", "removed at", "expired at"];
    let text = prints(&ring[1], &["inspect", "k"], &states).await;
    assert!(text.contains(r"on all  live\u{1b}[2J"), "{text}");

    ring[2].terminate();
    let silent = format!("{}  does not answer", ring[2].peer_address());
    prints(&ring[0], &["inspect", "k"], &["2 of 3 answered", &silent]).await;
}

#[tokio::test]
async fn inspect_says_so_when_a_replica_lacks_a_row() {
    let ring = Ring::start(2, &[]).await;
    let seed = ring[0].peer_address().to_string();
    let mut small = Process::new(&["--capacity", "24KiB", "--join", &seed]).with_peer_port();
    let values = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(6000));
    ring[0].fill("k", &values.each_ref().map(String::as_str)).await;
    small.spawn();
    let text = prints(&ring[0], &["inspect", "k"], &["3 of 3 answered, and differ"]).await;
    assert!(
        text.lines().any(|line| line.contains("live until") && !line.contains("on all")),
        "{text}"
    );
}

#[tokio::test]
#[ignore = "slow"]
async fn status_and_the_log_tell_one_member_down_from_two_and_from_one_retired() {
    let mut ring = Ring::start(3, &["--replace-after", "1d"]).await;
    status_says(&ring[0], "health     good").await;
    let (id, machine) = (ring[2].id().await, ring[2].peer_address());
    ring[2].terminate();
    let text =
        status_says(&ring[0], "warning    100% of keys are served, but would not survive").await;
    assert!(!text.contains("critical") && !text.contains(&machine.to_string()), "{text}");
    ring[0].logs(&format!("Member {} ({machine}) is down.", &id[..8])).await;

    ring[1].terminate();
    status_says(&ring[0], "critical   100% of keys cannot be read or written").await;
    ring[1].restart().await;

    assert!(admin(&ring[0], &["forget", &id[..7]]).await.unwrap_err().contains("8 digits"));
    let digits = id[..8].to_uppercase();
    prints(&ring[0], &["forget", &digits], &[&format!("retired {id}")]).await;
    status_says(&ring[0], "only 2 of the 3 members").await;
    eventually("the metrics agree", || async {
        let text = ring[0].admin().get("/metrics").await.text;
        let is_so = text.contains(r#"keyquay_concern{rule="keys_at_risk"} 1"#)
            && text.contains("keyquay_members_not_retired{reason=\"not_due\"} 0")
            && !text.contains("keyquay_under_replicated_ranges 0");
        is_so.then_some(())
    })
    .await;

    ring[0].terminate();
    ring[0].command().env_remove("KEYQUAY_PEER_LISTEN").env_remove("KEYQUAY_CLUSTER_SECRET");
    ring[0].spawn();
    status_says(&ring[0], "started without --peer-listen").await;
}

#[tokio::test]
async fn a_ring_with_fewer_members_than_replicas_is_not_in_good_health() {
    let [one, four] = [(1, "3"), (4, "5")];
    for ((members, replicas), words) in [(one, "only 1 of the 3 members"), (four, "add 1 more")] {
        status_says(&Ring::start(members, &["--replicas", replicas]).await[0], words).await;
    }
}

#[tokio::test]
async fn status_says_what_too_few_zones_and_unequal_members_cost() {
    let ring = Ring::start(2, &["--zone", "a", "--capacity", "16MiB"]).await;
    let seed = ring[0].peer_address().to_string();
    let mut large =
        Process::new(&["--zone", "b", "--capacity", "64MiB", "--join", &seed]).with_peer_port();
    large.restart().await;
    let text = status_says(&large, "50% of the ring's capacity can be filled, and 48.0 MiB").await;
    let cost = "Zone a is a single point of failure: without it no key could be served";
    assert!(text.contains(cost) && text.contains("the ring has 2"), "{text}");
}

#[tokio::test]
async fn a_node_that_refuses_every_put_is_not_in_good_health() {
    let node = start(&["--capacity", "8KiB", "--max-wait", "0"]).await;
    for letter in ["a", "b", "c"] {
        node.post("/v1/keys/k", json!({ "value": letter.repeat(6000) })).await;
    }
    status_says(&node, "puts are refused for want of room").await;
}
