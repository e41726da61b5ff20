//! Restarting every node in turn behind a shipped proxy, with the same settings or with others,
//! while clients write and read.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use crate::harness::{Answer, Api, CLUSTER_SECRET, Proxy, Ring, eventually};

const CLIENTS: usize = 4;

/// How many puts and gets must pass in each state of the ring.
const ROUNDS_PER_STEP: usize = 20;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx"]
async fn no_request_fails_behind_nginx() {
    // nginx needs no warning of a stop, so it gets none.
    let mut ring = Ring::start(3, &[]).await;
    let proxy = Proxy::nginx(&ring).await;
    let mut load = Load::on(&proxy, "");
    load.roll(&mut ring, &[]).await;
    load.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs caddy"]
async fn no_request_fails_behind_caddy() {
    let delay = super::settings::of_systemd_unit("KEYQUAY_SHUTDOWN_DELAY");
    let mut ring = Ring::start(3, &["--shutdown-delay", &delay]).await;
    let proxy = Proxy::caddy(&ring).await;
    let mut load = Load::on(&proxy, "");
    load.roll(&mut ring, &[]).await;
    load.finish().await;
}

/// The steps are those of docs/operating.md.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx"]
async fn no_request_fails_while_the_tokens_the_secret_and_the_longest_ttl_change() {
    let (old_token, new_token) = ("0123456789abcdef", "fedcba9876543210");
    let tokens = tempfile::NamedTempFile::new().unwrap();
    fs::write(&tokens, format!("lab {old_token}")).unwrap();
    let mut ring = Ring::start(3, &["--tokens-file", tokens.path().to_str().unwrap()]).await;
    let proxy = Proxy::nginx(&ring).await;
    let lasting = |token| format!("/v1/keys/lasting?access_token={token}");
    proxy.post(&lasting(old_token), json!({"value": "v", "ttl": "7d"})).await.ok();

    let reload = async |text: String, token, status| {
        fs::write(&tokens, text).unwrap();
        for node in ring.iter() {
            node.signal(Signal::HUP);
            // A request that is under way when its token is revoked gets no answer.
            let is_so = || async {
                let answer = Answer::if_any(node.request(Method::GET, &lasting(token))).await?;
                (answer.status == status).then_some(())
            };
            eventually("the node has the new tokens", is_so).await;
        }
    };
    let mut before = Load::on(&proxy, old_token);
    reload(format!("lab {old_token}\nlab {new_token}"), new_token, 200).await;
    let mut load = Load::on(&proxy, new_token);
    before.gets_on().await;
    before.finish().await;
    reload(format!("lab {new_token}"), old_token, 401).await;

    let (old, new) = (CLUSTER_SECRET, &*CLUSTER_SECRET.to_uppercase());
    for (secret, other, max_ttl) in [(old, new, "30d"), (new, old, "30d"), (new, "", "1h")] {
        let settings = [
            ("KEYQUAY_CLUSTER_SECRET", secret),
            ("KEYQUAY_OTHER_CLUSTER_SECRET", other),
            ("KEYQUAY_MAX_TTL", max_ttl),
        ];
        load.roll(&mut ring, &settings).await;
    }
    load.finish().await;
    assert!(proxy.get(&lasting(new_token)).await.ok()["values"][0]["ttl"].as_u64() > Some(600_000));
    let put = proxy.post(&lasting(new_token), json!({"value": "new", "ttl": "7d"})).await.ok();
    assert_eq!(put["ttl"], 3600);
    assert!(ring.iter().all(|node| !node.log().contains("refused a peer")));
}

/// Clients that put and get, and never try again.
struct Load {
    clients: JoinSet<()>,
    rounds: Arc<AtomicUsize>,
    stop: CancellationToken,
}

impl Load {
    fn on(proxy: &Proxy, token: &'static str) -> Self {
        let (mut clients, stop) = (JoinSet::new(), CancellationToken::new());
        let rounds = Arc::new(AtomicUsize::new(0));
        for client in 0..CLIENTS {
            let (proxy, rounds, stop) = (Api::at(proxy.url()), rounds.clone(), stop.clone());
            clients.spawn(async move {
                while !stop.is_cancelled() {
                    let name = format!("{client}-{}", rounds.load(Ordering::Relaxed));
                    let path = format!("/v1/keys/{name}?access_token={token}");
                    proxy.post(&path, json!({ "value": name })).await.ok();
                    assert_eq!(proxy.get(&path).await.values(), [name]);
                    rounds.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        Self { clients, rounds, stop }
    }

    async fn gets_on(&mut self) {
        let Self { clients, rounds, .. } = self;
        let wanted = rounds.load(Ordering::Relaxed) + ROUNDS_PER_STEP;
        eventually("the clients get on", || {
            assert!(clients.try_join_next().is_none(), "a request failed");
            async { (rounds.load(Ordering::Relaxed) >= wanted).then_some(()) }
        })
        .await;
    }

    /// Restarts each node with `settings`, and the next only when it is ready.
    async fn roll(&mut self, ring: &mut Ring, settings: &[(&str, &str)]) {
        for node in ring.iter_mut() {
            self.gets_on().await;
            assert!(block_in_place(|| node.terminate()).success());
            self.gets_on().await;
            node.command().envs(settings.iter().copied());
            node.restart().await;
        }
        self.gets_on().await;
    }

    async fn finish(self) {
        self.stop.cancel();
        self.clients.join_all().await;
    }
}
