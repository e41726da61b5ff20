//! The client and the commands when their gateway reaches no majority.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use keyquay_client::{ContentHash, ErrorCode, Problem};

use super::commands::Shell;
use super::{TTL, client_of, impostor, next_event, start};
use crate::harness::{Ring, eventually};

#[tokio::test]
async fn every_command_fails_unless_it_asks_for_less_by_name() {
    let mut ring = Ring::start(2, &[]).await;
    let shell = Shell::at(ring[0].url());
    shell.ok("put k old --secret s").await;
    let public_key = shell.ok("keygen me.pem").await;
    ring[1].terminate();
    eventually("the node knows", || async { (!ring[0].is_ready().await).then_some(()) }).await;

    for line in [
        "get k",
        "get k --wait 1s",
        "watch k",
        "put k new",
        "put k new --consistency one",
        "put k new --sign me.pem",
        "remove k old --secret s",
        "put-immutable v",
        &format!("get-immutable {}", ContentHash::of("v")),
        &format!("get k --from {}", public_key.trim()),
        "leave crew here --secret s",
        "members crew --watch",
        "lookup crew k",
        "members crew",
    ] {
        let said = shell.fails(&format!("{line} --retries 0")).await;
        assert!(said.contains("(unavailable)"), "{line}: {said}");
    }
    assert_eq!(shell.ok("get k --consistency one").await, "old\n");
    let put = shell.run("put k new --consistency available", b"").await;
    assert!(put.status.success() && put.stderr.starts_with(b"warning: no majority"), "{put:?}");
    assert_eq!(shell.ok("get k --consistency available").await, "old\nnew\n");
}

#[tokio::test]
async fn a_watch_that_ends_with_unavailable_goes_to_the_next_gateway() {
    // It takes every watch, so only the ending can send the client elsewhere.
    let problem = serde_json::to_string(&Problem::new(ErrorCode::Unavailable, "cut off")).unwrap();
    let events = format!("event: ready\ndata: {{}}\n\nevent: error\ndata: {problem}\n\n");
    let answer = async move || ([(CONTENT_TYPE, "text/event-stream")], events);
    let cut_off = impostor(Router::new().fallback(answer)).await;
    let (node, client) = start(&[]).await;
    client.put("k", "missed", TTL).await.unwrap();

    let mut watch = client_of([cut_off, node.url()]).watch("k");
    assert_eq!(next_event(&mut watch).await, "ready");
    assert_eq!(next_event(&mut watch).await, "put missed");
}
