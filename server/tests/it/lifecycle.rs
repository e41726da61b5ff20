//! How a node stops: as a process that is sent a signal, and as a server inside another program.

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Api, Events, Process, eventually};

#[tokio::test]
async fn sigterm_ends_watches_finishes_requests_and_keeps_the_data_and_the_id() {
    let mut node = Process::start(&[]).await;
    let id = node.status().await.unwrap()["id"].clone();
    let watch = Events::of(&node, "other").await.response;

    // The interim reply shows that the node has the request in hand.
    let body = r#"{"value":"late"}"#;
    let head = format!(
        "POST /v1/keys/key HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut put = TcpStream::connect(node.address()).await.unwrap();
    put.write_all(head.as_bytes()).await.unwrap();
    put.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    node.signal(Signal::TERM);
    assert!(watch.text().await.unwrap().contains("ready"));
    put.write_all(body.as_bytes()).await.unwrap();
    let mut reply = String::new();
    put.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    drop(put);
    assert!(node.wait().success());

    node.restart().await;
    assert_eq!(node.values("key").await, ["late"]);
    assert_eq!(node.status().await.unwrap()["id"], id);
}

#[tokio::test]
async fn during_the_shutdown_delay_only_readiness_fails_and_a_second_signal_ends_it() {
    let mut node = Process::start(&["--shutdown-delay", "1h"]).await;
    node.signal(Signal::INT);
    eventually("readiness fails", || async {
        (node.get("/readyz").await.status == 503).then_some(())
    })
    .await;
    assert!(node.status().await.is_some());

    assert_eq!(node.terminate().code(), Some(1));
}

#[tokio::test]
async fn embedded_servers_are_apart_from_each_other_and_stop_when_dropped() {
    let (one, other) = (keyquay::Server::start().unwrap(), keyquay::Server::start().unwrap());
    let (at_one, at_other) = (Api::at(one.url()), Api::at(other.url()));
    at_one.fill("colors", &["red"]).await;
    assert_eq!(at_one.values("colors").await, ["red"]);
    assert!(at_other.values("colors").await.is_empty());

    let watch = Events::of(&at_one, "colors").await.response;
    drop(one);
    assert!(!watch.text().await.unwrap_err().is_timeout());
}
