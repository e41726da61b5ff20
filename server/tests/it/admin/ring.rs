//! The commands that change a ring: `block`, `unblock`, `leave` and `forget`.

use futures_util::future::join_all;
use keyquay_protocol::Key;
use serde_json::json;

use super::{admin, census, put_signed, start};
use crate::harness::{Process, Ring, eventually};

const KEYS: usize = 40;

async fn fill(node: &Process) {
    let put =
        async |key| node.post(&format!("/v1/keys/{key}"), json!({"value": "kept"})).await.ok();
    join_all((0..KEYS).map(put)).await;
}

async fn holds_every_key(node: &Process) {
    eventually("the node holds every key", || async {
        (node.status().await?["records"] == KEYS).then_some(())
    })
    .await;
}

async fn assert_blocked(ring: &Ring) {
    for node in ring.iter() {
        assert_eq!(node.get("/v1/keys/abuse").await.status, 451);
        assert_eq!(node.post("/v1/keys/abuse", json!({"value": "more"})).await.status, 451);
        assert_eq!(node.get("/v1/keys/innocent").await.status, 200);
    }
}

#[tokio::test]
async fn a_blocked_key_gets_451_at_every_gateway_and_after_a_restart() {
    // More nodes than copies, so that one gateway is not among the key's replicas.
    let mut ring = Ring::start(4, &[]).await;
    ring[0].post("/v1/keys/abuse", json!({"value": "hidden"})).await.ok();
    let printed = admin(&ring[1], &["block", "abuse"]).await.unwrap();
    assert_eq!(printed, format!("blocked {}\n", Key::from("abuse")));
    assert_blocked(&ring).await;

    ring.iter_mut().for_each(Process::kill);
    ring.iter_mut().for_each(Process::spawn);
    ring.whole().await;
    assert_blocked(&ring).await;

    let in_hex = Key::from("abuse").to_string().to_uppercase();
    admin(&ring[2], &["unblock", &in_hex]).await.unwrap();
    for node in ring.iter() {
        assert_eq!(node.values("abuse").await.first().unwrap(), "hidden");
    }
}

#[tokio::test]
async fn records_are_blocked_by_their_hash_or_their_signer() {
    let node = start(&[]).await;
    let hash = node.post("/v1/immutable", json!({"value": "v"})).await.ok()["hash"].take();
    let (hash, signer) = (hash.as_str().unwrap(), put_signed(&node, "name").await);
    let records = [
        (format!("/v1/immutable/{hash}"), vec!["--immutable", hash]),
        (format!("/v1/signed/{signer}/name"), vec!["name", "--from", &signer]),
    ];
    for (path, subject) in records {
        for (command, status) in [("block", 451), ("unblock", 200)] {
            admin(&node, &[&[command], &subject[..]].concat()).await.unwrap();
            assert_eq!(node.get(&path).await.status, status, "{path}");
            assert_eq!(node.get("/v1/keys/name").await.status, 200);
        }
    }
    assert!(admin(&node, &["block", ""]).await.unwrap_err().contains("must not be empty"));
    assert!(admin(&node, &["block", hash]).await.unwrap_err().contains("--immutable"));
}

#[tokio::test]
async fn leave_hands_over_the_only_copies_and_the_node_stays_out_until_told_to_rejoin() {
    let mut ring = Ring::start(2, &["--replicas", "1"]).await;
    fill(&ring[0]).await;
    let records = async |node: &Process| node.status().await.unwrap()["records"].as_u64();
    let leaver = usize::from(records(&ring[1]).await > records(&ring[0]).await);

    assert_eq!(admin(&ring[leaver], &["leave"]).await.unwrap(), "the node has left the ring\n");
    assert_eq!(records(&ring[1 - leaver]).await, Some(KEYS as u64));
    assert!(ring[leaver].wait().success());

    ring[leaver].spawn();
    assert_eq!(ring[leaver].wait().code(), Some(2));
    assert!(ring[leaver].log().contains("start it once with --rejoin"));

    let last = &ring[1 - leaver];
    census(last, 1, 1).await;
    assert!(admin(last, &["leave"]).await.unwrap_err().contains("nobody to hand"));
    assert_eq!(last.values("0").await, ["kept"]);

    for may_rejoin in ["true", "false"] {
        ring[leaver].command().env("KEYQUAY_REJOIN", may_rejoin);
        ring[leaver].spawn();
        ring.whole().await;
    }
    assert_eq!(ring[leaver].values("0").await, ["kept"]);
}

#[tokio::test]
async fn forget_has_a_dead_members_copies_made_elsewhere() {
    let mut ring = Ring::start(4, &["--replace-after", "1d"]).await;
    fill(&ring[0]).await;
    let id = ring[3].id().await;
    assert!(admin(&ring[0], &["forget", &id]).await.unwrap_err().contains("is up"));
    let stranger = "0".repeat(40);
    assert!(admin(&ring[0], &["forget", &stranger]).await.unwrap_err().contains("no member"));

    ring[3].kill();
    assert_ne!(census(&ring[0], 3, 4).await["under_replicated_ranges"], 0);
    for _ in 0..2 {
        assert_eq!(admin(&ring[0], &["forget", &id]).await.unwrap(), format!("retired {id}\n"));
    }
    for node in &ring[..3] {
        holds_every_key(node).await;
    }
    census(&ring[1], 3, 3).await;
}
