//! Watches as large as a gateway allows, and one that is told to stay away for a while.

use std::fmt::Write as _;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use keyquay_client::{ErrorCode, Problem, Value};
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::time::timeout;

use super::commands::Shell;
use super::{TTL, client_of, impostor, next_event, start};
use crate::harness::PATIENCE;

const READY: &str = "event: ready\ndata: {}\n\n";

/// An event for each number, whose values add up to 4 MiB for every 10,000.
fn events(name: &str, numbers: Range<usize>) -> String {
    numbers.fold(String::new(), |mut events, number| {
        let value = Value::new(format!("{number:419}")).unwrap();
        let entry = json!({"value_base64": value, "value_hash": value.digest(), "ttl": 600});
        write!(events, "event: {name}\ndata: {entry}\n\n").unwrap();
        events
    })
}

/// A gateway that answers its first watch with `first`, and any others with `later`.
async fn streaming(first: String, later: String) -> String {
    let has_answered = Arc::new(AtomicBool::new(false));
    let answer = async move || {
        let events = if has_answered.swap(true, Ordering::SeqCst) { later } else { first };
        ([(CONTENT_TYPE, "text/event-stream")], events)
    };
    impostor(Router::new().fallback(answer)).await
}

#[tokio::test]
#[ignore = "slow"]
async fn ten_thousand_values_can_all_be_replaced_at_once_and_a_new_connection_repeats_none() {
    let (old, new) = (0..10_000, 10_000..20_000);
    let changes = events("put", new.clone()) + &events("remove", old.clone());
    let first = events("put", old) + READY + &changes;
    let later = events("put", new.start + 1..new.end) + READY;
    let mut watch = client_of([streaming(first, later).await]).watch("k");

    for (name, count) in [("put", 10_000), ("ready", 1), ("put", 10_000), ("remove", 10_000)] {
        for _ in 0..count {
            assert!(next_event(&mut watch).await.starts_with(name));
        }
    }
    assert_eq!(next_event(&mut watch).await, format!("remove {:419}", new.start));
}

#[tokio::test]
async fn the_watch_command_prints_a_key_of_nearly_four_mib() {
    let (node, client) = start(&[]).await;
    let puts = stream::iter(0..660).map(|number| client.put("k", format!("{number:6144}"), TTL));
    puts.buffer_unordered(32).try_collect::<Vec<_>>().await.unwrap();

    let shell = Shell::at(node.url());
    let mut watch = shell.spawn("watch k");
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next = async || timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
    for _ in 0..660 {
        assert!(next().await.starts_with("put "));
    }
    assert_eq!(next().await, "ready");
    client.put("k", "later", TTL).await.unwrap();
    assert_eq!(next().await, "put later");
}

#[tokio::test]
async fn a_watch_that_is_cut_off_stays_away_for_as_long_as_it_is_told() {
    let problem = serde_json::to_string(&Problem::new(ErrorCode::RateLimited, "")).unwrap();
    let first = format!("{READY}event: error\nretry: 1000\ndata: {problem}\n\n");
    let mut watch = client_of([streaming(first, events("put", 0..1) + READY).await]).watch("k");
    assert_eq!(next_event(&mut watch).await, "ready");
    let cut_off_at = Instant::now();
    assert!(next_event(&mut watch).await.starts_with("put"));
    assert!(cut_off_at.elapsed() >= Duration::from_secs(1));
}
