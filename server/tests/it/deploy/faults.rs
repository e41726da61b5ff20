//! What clients get through each shipped proxy when a node hangs, crashes or refuses.

use std::time::Duration;

use futures_util::future::join_all;
use keyquay_client::Client;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Events, Process, Proxy, Ring, eventually};

const FLAGS: &[&str] = &["--trusted-proxy", "127.0.0.1", "--replace-after", "1d"];

/// Has the Rust client, with its usual time-out, put and get while one node is frozen.
async fn outlasts_a_frozen_node(proxy: &Proxy, ring: &Ring, retries: u32) {
    let client = Client::builder().gateway(proxy.url()).retries(retries).build().unwrap();
    ring[1].signal(Signal::STOP);
    let put_and_get = async |worker: usize| {
        for round in 0..10 {
            let key = format!("{worker}-{round}");
            client.put(&*key, "v", Duration::from_secs(600)).await.unwrap();
            assert_eq!(client.get(&*key).await.unwrap().entries.len(), 1);
        }
    };
    join_all((0..6).map(put_and_get)).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn with_a_node_frozen_behind_nginx_no_request_fails_even_at_its_first_try() {
    let ring = Ring::start(3, FLAGS).await;
    outlasts_a_frozen_node(&Proxy::nginx(&ring).await, &ring, 0).await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn with_a_node_frozen_behind_caddy_no_request_fails() {
    let ring = Ring::start(3, FLAGS).await;
    outlasts_a_frozen_node(&Proxy::caddy(&ring).await, &ring, 3).await;
}

/// The gets wait for longer than a proxy lets any other request take, and then a node crashes.
async fn outlasts_a_crash(proxy: &Proxy, ring: &mut Ring) {
    let waiters = join_all((0..6).map(|_| proxy.values("awaited?wait=55")));
    let crash = async {
        assert_eq!(proxy.values("nothing?wait=13").await, [""; 0]);
        ring[1].kill();
        let put = async |key| proxy.fill(&format!("{key}"), &["v"]).await;
        join_all((0..9).map(put)).await;
        proxy.fill("awaited", &["here"]).await;
    };
    assert_eq!(tokio::join!(waiters, crash).0, [["here"]; 6]);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn just_after_a_crash_nginx_fails_no_new_put_and_no_waiting_get() {
    let mut ring = Ring::start(3, FLAGS).await;
    outlasts_a_crash(&Proxy::nginx(&ring).await, &mut ring).await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn just_after_a_crash_caddy_fails_no_new_put_and_no_waiting_get_and_a_watch_lets_it_stop() {
    let mut ring = Ring::start(3, FLAGS).await;
    let proxy = Proxy::caddy(&ring).await;
    outlasts_a_crash(&proxy, &mut ring).await;
    let _watch = Events::of(&proxy, "k").await;
    proxy.terminate().await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn when_every_node_says_that_nothing_was_written_nginx_says_so_too() {
    let mut nodes = [(); 3].map(|()| Process::new(&[]));
    for node in &mut nodes {
        node.restart().await;
    }
    let proxy = Proxy::nginx(&nodes).await;
    // Each now waits for a member that is never there.
    let nobody = crate::harness::Port::reserve();
    let mut nodes = nodes.map(Process::with_peer_port);
    for node in &mut nodes {
        node.command().arg("--join").arg(nobody.to_string());
        node.spawn();
        eventually("the node answers", || node.status()).await;
    }
    for _ in 0..10 {
        proxy.post("/v1/keys/k", json!({"value": "v"})).await.refused(
            503,
            "unavailable",
            "nothing was written",
        );
        proxy.get("/v1/keys/k").await.refused(503, "unavailable", "nothing was written");
    }
}
