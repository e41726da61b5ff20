//! The routes for claims, on one node.

use std::time::{Duration, Instant};

use futures_util::future::join;
use keyquay_protocol::{Digest, Key};
use serde_json::json;

use super::{claim, fence, release};
use crate::harness::{Process, eventually, keyquay};

async fn until_one_waits(node: &Process) {
    eventually("a request waits", || async {
        node.admin().get("/metrics").await.text.contains("\nkeyquay_watchers 1\n").then_some(())
    })
    .await;
}

async fn start() -> Process {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    node
}

#[tokio::test]
async fn a_key_has_one_holder_until_that_releases_it() {
    let node = Process::start(&[]).await;
    node.get("/v1/claims/job").await.refused(404, "not_found", "nobody");
    let taken = node.post("/v1/claims/job", json!({"secret": "ann's", "value": "ann"})).await;
    let first = fence(&taken);
    assert_eq!(taken.ok(), json!({"key": Key::from("job"), "fence": first, "ttl": 60}));

    let (refusal, read) = (claim(&node, "job", "bob", 60).await, node.get("/v1/claims/job").await);
    for shown in [refusal.refused(409, "claimed", "holds"), read.ok()] {
        assert_eq!([&shown["value"], &shown["value_base64"]], ["ann", "YW5u"]);
        assert!(shown["fence"] == first && shown["ttl"].as_u64().unwrap() <= 60);
        assert!(!shown.to_string().contains(&Digest::of("ann's").to_string()));
    }
    assert!(!release(&node, "job", "bob").await);
    assert!(release(&node, "job", "ann's").await);
    assert!(!release(&node, "job", "ann's").await);
    assert!((first + 1..1 << 53).contains(&fence(&claim(&node, "job", "bob", 60).await)));
}

#[tokio::test]
async fn a_renewal_keeps_the_fence_and_the_value_and_never_shortens_the_claim() {
    let mut node = Process::start(&[]).await;
    let first = fence(&claim(&node, "job", "ann", 600).await);
    node.restart().await;
    let renewed = node.post("/v1/claims/job", json!({"secret": "ann", "ttl": 1})).await.ok();
    assert!(renewed["fence"] == first && renewed["ttl"].as_u64().unwrap() > 500);
    assert_eq!(node.get("/v1/claims/job").await.ok()["value"], "ann");

    let body = json!({"secret": "ann", "value": "moved", "fence": first, "ttl": "30d"});
    assert_eq!(node.post("/v1/claims/job", body).await.ok()["ttl"], 7 * 86_400);
    assert_eq!(node.get("/v1/claims/job").await.ok()["value"], "moved");
}

#[tokio::test]
async fn a_request_with_a_fence_renews_that_holding_or_nothing() {
    let node = Process::start(&[]).await;
    let first = fence(&claim(&node, "job", "ann", 60).await);
    let renew =
        |secret, fence| node.post("/v1/claims/job", json!({"secret": secret, "fence": fence}));
    renew("bob", first).await.refused(409, "claim_lost", "over");
    renew("ann", first + 1).await.refused(409, "claim_lost", "over");
    release(&node, "job", "ann").await;
    renew("ann", first).await.refused(409, "claim_lost", "over");
    assert_eq!(node.get("/v1/claims/job").await.status, 404);
}

#[tokio::test]
async fn a_claim_that_lapses_is_free_four_seconds_later_under_a_higher_fence() {
    let (node, sent) = (Process::start(&[]).await, Instant::now());
    let first = fence(&claim(&node, "job", "ann", 1).await);
    let own = fence(&claim(&node, "own", "ann", 1).await);
    let over = format!("/v1/claims/own?wait=55&after={own}");
    let (second, over) = join(claim(&node, "job?wait=55", "bob", 60), node.get(&over)).await;
    assert!(sent.elapsed() >= Duration::from_secs(5) && fence(&second) > first);
    assert_eq!(over.status, 404);
    assert!(fence(&claim(&node, "own", "ann", 60).await) > own);
}

#[tokio::test]
async fn waiters_hear_of_a_holder_and_of_a_release() {
    let node = start().await;
    let take = async {
        until_one_waits(&node).await;
        claim(&node, "job", "ann", 600).await
    };
    let (read, taken) = join(node.get("/v1/claims/job?wait=55"), take).await;
    assert_eq!(fence(&read), fence(&taken));
    claim(&node, "job?wait=50ms", "bob", 60).await.refused(409, "claimed", "");

    let give_up = async {
        until_one_waits(&node).await;
        release(&node, "job", "ann").await
    };
    let (second, _) = join(claim(&node, "job?wait=55", "bob", 60), give_up).await;
    assert!(fence(&second) > fence(&taken));
}

#[tokio::test]
async fn a_claim_needs_the_secret_itself() {
    let node = Process::start(&[]).await;
    for (body, words) in [
        (json!({"value": "v"}), "give secret"),
        (json!({"secret": ""}), "secret is empty"),
        (json!({"secret_hash": Digest::of("s")}), "unknown field `secret_hash`"),
        (json!({"secret": "s", "fence": "1"}), "fence must be a whole number"),
    ] {
        node.post("/v1/claims/job", body).await.refused(400, "invalid_request", words);
    }
    node.post("/v1/release/job", json!({})).await.refused(400, "invalid_request", "give secret");
    assert_eq!(node.status().await.unwrap()["records"], 0);
}

#[tokio::test]
async fn a_claim_is_apart_from_the_plain_key_and_from_exports_and_is_blocked_with_the_key() {
    let node = start().await;
    let admin = |arguments: &[&str]| {
        let output =
            keyquay().args(["admin", "--admin", &node.admin_url()]).args(arguments).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    node.fill("job", &["plain"]).await;
    claim(&node, "job", "ann", 600).await.ok();
    assert_eq!(node.values("job").await, ["plain"]);
    assert_eq!(admin(&["export"]).matches(r#"{"body":"#).count(), 1);

    admin(&["block", "job"]);
    node.get("/v1/claims/job").await.refused(451, "blocked", "");
    for secret in ["ann", "bob"] {
        claim(&node, "job", secret, 60).await.refused(451, "blocked", "");
    }
    admin(&["unblock", "job"]);
    assert_eq!(node.get("/v1/claims/job").await.ok()["value"], "ann");
}

#[tokio::test]
async fn a_full_node_refuses_new_claims_and_still_reads_and_releases_those_it_has() {
    let node = Process::start(&["--capacity", "256KiB", "--max-wait", "100ms"]).await;
    let body = json!({"secret": "ann", "value": "v".repeat(6000), "ttl": "7d"});
    let mut held = 0;
    while node.post(&format!("/v1/claims/{held}"), body.clone()).await.status == 200 {
        held += 1;
    }
    let refused = format!("/v1/claims/{held}");
    node.post(&refused, body).await.refused(429, "over_capacity", "no space");
    assert_eq!(node.get(&refused).await.status, 404);
    claim(&node, "0", "bob", 60).await.refused(409, "claimed", "");
    assert!(release(&node, "0", "ann").await);
}
