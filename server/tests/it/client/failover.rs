//! The client when gateways die, hang or restart.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use keyquay_client::{Client, Error};

use super::{TTL, client_of, next_event, secret, start, texts};
use crate::harness::{PATIENCE, Port, Process, Ring, eventually};

#[tokio::test]
async fn a_client_of_three_gateways_works_and_stays_a_member_while_one_is_killed() {
    let mut ring = Ring::start(3, &[]).await;
    let client = client_of(ring.iter().map(|node| node.url()));
    let observer = client_of([ring[2].url()]);
    let ttl = Duration::from_secs(12);
    let membership = client.namespace("crew").unwrap().join("me", ttl).await.unwrap();
    client.put_removable("news", "stale", TTL, &secret("s")).await.unwrap();
    client.put("news", "lasting", TTL).await.unwrap();
    let mut watch = client.watch("news");
    while next_event(&mut watch).await != "ready" {}

    ring[0].kill();
    let killed_at = Instant::now();
    // The watch is not being read, so it cannot reconnect until these are done.
    client.replace("news", "fresh", TTL, &secret("s")).await.unwrap();
    assert_eq!(texts(&client.get("news").await.unwrap().entries), ["lasting", "fresh"]);
    assert_eq!(next_event(&mut watch).await, "put fresh");
    assert_eq!(next_event(&mut watch).await, "remove stale");
    client.put("news", "later", TTL).await.unwrap();
    assert_eq!(next_event(&mut watch).await, "put later");

    let crew = observer.namespace("crew").unwrap();
    eventually("the member is refreshed past the life it had at the kill", || async {
        let asked_at = Instant::now();
        let found = crew.lookup("anything", 0).await.unwrap().expect("the member has lapsed");
        (asked_at + found.member.ttl > killed_at + ttl).then_some(())
    })
    .await;
    membership.leave().await.unwrap();
    assert_eq!(crew.lookup("anything", 0).await.unwrap(), None);
}

#[tokio::test]
async fn a_gateway_that_hangs_is_passed_over() {
    // The kernel takes its connections, and nobody reads them.
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let (hung_at, well) = (hung.local_addr().unwrap().to_string(), Process::start(&[]).await);
    let expected = client_of([well.url()]).status().await.unwrap().id;
    let impatient = || Client::builder().gateway(&hung_at).timeout(Duration::from_millis(500));

    let alone = impatient().retries(0).build().unwrap();
    assert!(matches!(alone.status().await, Err(Error::NoReply { .. })));
    let with_another = impatient().gateway(well.url()).retries(20).build().unwrap();
    assert_eq!(with_another.status().await.unwrap().id, expected);
}

#[tokio::test]
async fn with_no_gateway_up_the_error_says_that_nothing_was_sent() {
    let port = Port::reserve();
    let client = Client::builder().gateway(port.to_string()).retries(1).build().unwrap();
    let error = client.put("k", "v", TTL).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }));
    assert_eq!(error.to_string(), format!("cannot reach http://{port}"));
}

#[tokio::test]
async fn a_watch_outlasts_an_outage_and_repeats_nothing() {
    let (mut node, client) = start(&[]).await;
    client.put("peers", "old", TTL).await.unwrap();
    let mut watch = client.watch("peers");
    while next_event(&mut watch).await != "ready" {}

    node.kill();
    assert!(watch.next().await.unwrap().unwrap_err().is_transient());
    node.restart().await;
    client.put("peers", "new", TTL).await.unwrap();
    assert_eq!(next_event(&mut watch).await, "put new");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_wait_outlasts_a_restart() {
    let (mut node, client) = start(&[]).await;
    let waiter = Client::builder().gateway(node.url()).retries(50).build().unwrap();
    let wait = tokio::spawn(async move { waiter.wait_for("late", 1, PATIENCE).await });
    client.status().await.unwrap();
    node.terminate();
    node.restart().await;
    client.put("late", "worth it", TTL).await.unwrap();
    assert_eq!(texts(&wait.await.unwrap().unwrap().entries), ["worth it"]);
}
