//! Watching at one gateway of a ring while another takes the writes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Answer, Api, Events, PATIENCE, Process, Proxy, Ring, eventually};
use crate::rooms::root_and_others;

/// Watchers read again every 7.5 seconds or more even if nobody tells them of a change.
const WELL_BEFORE_RENEWAL: Duration = Duration::from_secs(3);

/// Writes `value`, trying again as a client would while the ring notices a change.
async fn write(gateway: &Process, route: &str, value: &str) {
    let path = format!("/v1/{route}");
    let body = json!({ "value": value, "secret": "s" });
    let attempt = || async {
        let answer = Answer::if_any(gateway.request(Method::POST, &path).json(&body)).await;
        answer.filter(|answer| answer.status == 200)
    };
    eventually("the write is taken", attempt).await;
}

async fn watch(gateway: &Api, key: &str) -> Events {
    let mut events = Events::of(gateway, key).await;
    assert_eq!(events.next().await, "ready");
    events
}

/// Checks that puts at `writer` are pushed to a watcher at `gateway`, and prints how long they took.
async fn hears_promptly(gateway: &Api, writer: &Process) {
    let mut events = watch(gateway, "k").await;
    let mut delays = Vec::new();
    for value in (0..21).map(|n: u32| n.to_string()) {
        let began = Instant::now();
        let heard = async { (events.next().await, began.elapsed()) };
        let ((event, delay), ()) = join(heard, write(writer, "keys/k", &value)).await;
        assert_eq!(event, format!("put {value}"));
        delays.push(delay);
    }
    delays.sort();
    println!("from sending a put to its event: median {:?}, most {:?}", delays[10], delays[20]);
    assert!(delays[10] < WELL_BEFORE_RENEWAL, "the watcher was not told, and had to ask");
}

#[tokio::test]
async fn a_watcher_hears_of_puts_at_another_gateway() {
    let ring = Ring::start(3, &[]).await;
    hears_promptly(&ring[0], &ring[2]).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_watcher_hears_through_an_nginx_that_was_told_nothing_of_streams() {
    let ring = Ring::start(3, &[]).await;
    hears_promptly(&*Proxy::bare_nginx(&ring[0], "").await, &ring[2]).await;
}

#[tokio::test]
#[ignore = "needs nginx, and takes over a minute"]
async fn an_idle_watch_outlives_the_time_out_of_nginx() {
    let idle = Duration::from_secs(63);
    let node = Process::start(&[]).await;
    let proxy = Proxy::bare_nginx(&node, "").await;
    let request = proxy.request(Method::GET, "/v1/watch/k").timeout(idle + PATIENCE);
    let mut events = Events::from(request.send().await.unwrap());
    assert_eq!(events.next().await, "ready");
    let began = Instant::now();
    while began.elapsed() < idle {
        events.heartbeat().await;
    }
    write(&node, "keys/k", "late").await;
    assert_eq!(events.next().await, "put late");
}

#[tokio::test]
async fn a_watcher_misses_no_change_when_the_root_is_killed() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "k").await;
    let mut events = watch(&ring[others[0]], "k").await;
    write(&ring[others[1]], "keys/k", "before").await;
    assert_eq!(events.next().await, "put before");

    ring[root].kill();
    write(&ring[others[1]], "keys/k", "after").await;
    write(&ring[others[1]], "remove/k", "before").await;
    assert_eq!([events.next().await, events.next().await], ["put after", "remove before"]);
}

#[tokio::test]
async fn a_watcher_misses_no_change_when_a_new_node_takes_the_key_over() {
    // Which keys the newcomer takes is down to its id, but it takes nearly all.
    while !watches_through_a_join_that_moves_the_key().await {}
}

async fn watches_through_a_join_that_moves_the_key() -> bool {
    // With one copy of each key, the node that held the watcher's lease hears of no later write.
    let ring = Ring::start(2, &["--replicas", "1", "--capacity", "64MiB"]).await;
    let (key, route) = ("k", "keys/k");
    let mut events = watch(&ring[0], key).await;

    let mut newcomer = Process::new(&["--replicas", "1"]).with_peer_port();
    newcomer.command().env("KEYQUAY_JOIN", ring[0].peer_address().to_string());
    newcomer.spawn();
    let written = RefCell::new(BTreeSet::new());
    eventually("a write follows the join", || async {
        let has_joined = ring[1].status().await.unwrap()["members"] == 3;
        let count = written.borrow().len();
        // A watched key holds only so many values, however long the join takes.
        if has_joined || count < 900 {
            write(&ring[1], route, &count.to_string()).await;
            written.borrow_mut().insert(format!("put {count}"));
        }
        has_joined.then_some(())
    })
    .await;
    let mut unheard = written.take();
    while !unheard.is_empty() {
        let event = events.next().await;
        assert!(unheard.remove(&event), "{event} did not happen, or was told twice");
    }
    let way = ring[0].get(&format!("/v1/route/{key}")).await.ok();
    way["replicas"] == json!([newcomer.id().await])
}
