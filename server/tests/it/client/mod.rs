//! The Rust client and the commands built on it, against real nodes and against impostors.

pub(crate) mod commands;
mod encryption;
mod failover;
mod front_page;
mod impostors;
mod large_watches;
mod library;
mod lost_replies;
mod majority;
mod manual;
mod namespace_faults;
mod namespace_watch;
mod namespaces;
mod rooms;
mod scripts;
mod surroundings;

// Their `main` is not called; each offers the rest of itself as `run`.
#[allow(dead_code)]
#[path = "../../../../client-lib/examples/rendezvous.rs"]
mod rendezvous;
#[allow(dead_code)]
#[path = "../../../../client-lib/examples/sharded_cache.rs"]
mod sharded_cache;

use std::time::Duration;

use axum::Router;
use keyquay_client::{Client, Entry, Event, Feed, Secret};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process};

const TTL: Duration = Duration::from_secs(600);

async fn start(flags: &[&str]) -> (Process, Client) {
    let node = Process::start(flags).await;
    let client = client_of([node.url()]);
    (node, client)
}

fn client_of(urls: impl IntoIterator<Item = String>) -> Client {
    Client::builder().gateways(urls).timeout(PATIENCE).build().unwrap()
}

/// Serves `routes` until the test ends, and gives their URL.
pub(crate) async fn impostor(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

fn secret(text: &str) -> Secret {
    Secret::new(text).unwrap()
}

fn texts(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.value.as_text().unwrap()).collect()
}

/// The next event, in words, passing over spells without a gateway.
async fn next_event(watch: &mut Feed<Event>) -> String {
    loop {
        let (name, entry) = match timeout(PATIENCE, watch.next()).await.unwrap().unwrap() {
            Ok(Event::Ready) => return "ready".into(),
            Ok(Event::Put(entry)) => ("put", entry),
            Ok(Event::Remove(entry)) => ("remove", entry),
            Ok(Event::Expire(entry)) => ("expire", entry),
            Err(error) if error.is_transient() => continue,
            other => panic!("{other:?}"),
        };
        return format!("{name} {}", entry.value.as_text().unwrap());
    }
}

#[tokio::test]
async fn the_rendezvous_example_introduces_two_peers() {
    let node = Process::start(&[]).await;
    let heard = rendezvous::run(&node.url()).await.unwrap();
    assert_eq!(heard, [r#"Alice heard "hello from Bob""#, r#"Bob heard "hello from Alice""#]);
}

#[tokio::test]
async fn the_cache_example_reads_everything_after_a_crash() {
    let node = Process::start(&[]).await;
    let report = sharded_cache::run(&node.url()).await.unwrap();
    assert_eq!(report[0], "apple is red, from the successor");
    let items: Vec<_> = report.iter().map(|line| line.split_once(',').unwrap().0).collect();
    assert_eq!(items[1..], ["banana is yellow", "lime is green", "plum is purple"]);
}
