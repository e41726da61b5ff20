//! Restarting every node in turn behind a shipped proxy, while clients write and read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use crate::harness::{Api, Proxy, Ring, eventually};

const CLIENTS: usize = 4;

/// How many puts and gets must pass in each state of the ring.
const ROUNDS_PER_STEP: usize = 20;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx"]
async fn no_request_fails_behind_nginx() {
    // nginx needs no warning of a stop, so it gets none.
    let ring = Ring::start(3, &[]).await;
    restart_under_load(&Proxy::nginx(&ring).await, ring).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs caddy"]
async fn no_request_fails_behind_caddy() {
    let delay = super::settings::of_systemd_unit("KEYQUAY_SHUTDOWN_DELAY");
    let ring = Ring::start(3, &["--shutdown-delay", &delay]).await;
    restart_under_load(&Proxy::caddy(&ring).await, ring).await;
}

async fn restart_under_load(proxy: &Proxy, mut ring: Ring) {
    let (rounds, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let mut clients = JoinSet::new();
    for client in 0..CLIENTS {
        clients.spawn(put_and_get(proxy.url(), client, rounds.clone(), stop.clone()));
    }
    let mut more_rounds_pass = async || {
        let wanted = rounds.load(Ordering::Relaxed) + ROUNDS_PER_STEP;
        eventually("the clients get on", || {
            assert!(clients.try_join_next().is_none(), "a request failed");
            async { (rounds.load(Ordering::Relaxed) >= wanted).then_some(()) }
        })
        .await;
    };

    for node in 0..ring.len() {
        more_rounds_pass().await;
        assert!(block_in_place(|| ring[node].terminate()).success());
        more_rounds_pass().await;
        ring[node].spawn();
        ring.whole().await;
    }
    more_rounds_pass().await;
    stop.cancel();
    clients.join_all().await;
}

/// Never tries again.
async fn put_and_get(
    url: String,
    client: usize,
    rounds: Arc<AtomicUsize>,
    stop: CancellationToken,
) {
    let proxy = Api::at(url);
    while !stop.is_cancelled() {
        let name = format!("{client}-{}", rounds.load(Ordering::Relaxed));
        let path = format!("/v1/keys/{name}");
        proxy.post(&path, json!({ "value": name })).await.ok();
        assert_eq!(proxy.get(&path).await.values(), [name]);
        rounds.fetch_add(1, Ordering::Relaxed);
    }
}
