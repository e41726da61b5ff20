//! Hearing of changes: server-sent events, and gets that wait.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use serde_json::json;

use super::soon;
use crate::harness::{Events, Process, texts};

#[tokio::test]
async fn a_watch_gives_what_is_there_and_then_each_change() {
    let gateway = Process::start(&[]).await;
    gateway.fill("a/b", &["first"]).await;
    let mut events = Events::of(&gateway, "a/b").await;
    for (name, value) in [
        ("content-type", "text/event-stream"),
        ("x-accel-buffering", "no"),
        ("cache-control", "no-store"),
        ("access-control-allow-origin", "*"),
    ] {
        assert_eq!(events.response.headers()[name], value);
    }
    assert_eq!([events.next().await, events.next().await], ["put first", "ready"]);

    // Neither a refresh nor another key is an event, and a value cannot forge one.
    gateway.post("/v1/keys/a/b", json!({"value": "first", "ttl": "2h"})).await.ok();
    gateway.fill("a", &["elsewhere"]).await;
    let second = json!({"value": "\n\nevent: ready", "secret": "s"});
    gateway.post("/v1/keys/a/b", second.clone()).await.ok();
    assert_eq!(events.next().await, "put \n\nevent: ready");
    gateway.post("/v1/remove/a/b", second).await.ok();
    assert_eq!(events.next().await, "remove \n\nevent: ready");

    gateway.post("/v1/keys/a/b", json!({"value": "brief", "ttl": 2})).await.ok();
    assert_eq!([events.next().await, events.next().await], ["put brief", "expire brief"]);
}

#[tokio::test]
async fn a_key_that_holds_too_much_is_refused_before_the_stream_starts() {
    let gateway = Process::start(&[]).await;
    for batch in 0..7 {
        let put = async |n| gateway.fill("k", &[&format!("{batch}{n:6143}")]).await;
        join_all((0..100).map(put)).await;
    }
    gateway.get("/v1/watch/k").await.refused(413, "too_large", "4 MiB");
}

#[tokio::test]
async fn shutting_down_ends_a_watch_cleanly() {
    let mut gateway = Process::start(&[]).await;
    let mut events = Events::of(&gateway, "k").await;
    assert_eq!(events.next().await, "ready");
    gateway.terminate();
    assert!(soon(events.response.text()).await.is_ok());
}

#[tokio::test]
async fn a_get_waits_for_enough_values() {
    let gateway = Process::start(&[]).await;
    let waiting = gateway.values("k?wait=55&min=2");
    let (values, ()) = soon(join(waiting, gateway.fill("k", &["a", "b"]))).await;
    assert_eq!(values, ["a", "b"]);
    assert_eq!(soon(gateway.values("k?wait=55")).await, ["a", "b"]);
    assert_eq!(soon(gateway.values("k?wait=55&min=2&limit=1")).await, ["a"]);
}

#[tokio::test]
async fn a_get_waits_for_another_version_and_gives_the_same_one_on_time_out() {
    let gateway = Process::start(&[]).await;
    let entry = json!({"value": "v", "secret": "s"});
    gateway.post("/v1/keys/k", entry.clone()).await.ok();
    let version = gateway.get("/v1/keys/k").await.ok()["version"].take();
    let path = |wait| format!("/v1/keys/k?wait={wait}&after={}", version.as_str().unwrap());

    let started = Instant::now();
    let unchanged = gateway.get(&path("300ms")).await.ok();
    assert!(started.elapsed() >= Duration::from_millis(300));
    assert_eq!((texts(&unchanged), &unchanged["version"]), (vec!["v".to_owned()], &version));

    let path = path("55");
    let (changed, _) = soon(join(gateway.get(&path), gateway.post("/v1/remove/k", entry))).await;
    assert!(texts(&changed.ok()).is_empty());
    assert_ne!(changed.ok()["version"], version);
}

#[tokio::test]
async fn a_wait_that_is_too_long_or_ambiguous_is_refused() {
    let gateway = Process::start(&[]).await;
    for (query, words) in [
        ("wait=56".to_owned(), "55 seconds"),
        (format!("wait=5&min=1&after={:040}", 0), "min or after, not both"),
    ] {
        gateway.get(&format!("/v1/keys/k?{query}")).await.refused(400, "invalid_request", words);
    }
}
