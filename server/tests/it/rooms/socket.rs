//! The JSON API over a WebSocket.

use futures_util::SinkExt as _;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt as _;
use tungstenite::Message;

use super::{Guest, assert_refused, metric};
use crate::harness::{Answer, Process, Socket, eventually};

const NONE: Value = Value::Null;

#[tokio::test]
async fn calls_and_streams_run_side_by_side_and_each_has_one_final_frame() {
    let node = Process::start(&[]).await;
    let mut socket = Socket::open(&node).await;
    let wait = socket.start("GET", "/v1/keys/caf%C3%A9 #1?wait=50", NONE).await;
    let endless = socket.start("GET", "/v1/keys/nothing?wait=50", NONE).await;
    let watch = socket.start("get", "/v1/watch/café #1", NONE).await;
    assert_eq!(socket.next_of(watch).await, json!({"id": watch, "event": "ready", "data": {}}));

    let put = socket.start("POST", "/v1/keys/café%20%231", json!({"value": "red"})).await;
    socket.send(json!({"cancel": put})).await;
    assert_eq!(socket.next_of(put).await["body"]["replicas"], 1);
    assert_eq!(socket.next_of(wait).await["body"]["values"][0]["value"], "red");
    assert_eq!(socket.next_of(watch).await["data"]["value"], "red");

    for id in [watch, endless, watch, 999] {
        socket.send(json!({"cancel": id})).await;
    }
    for id in [watch, endless] {
        assert_eq!(socket.next_of(id).await, json!({"id": id, "status": 200, "body": null}));
    }
    // The id is free again, and the reply is the one that HTTP gives.
    socket.send(json!({"id": watch, "method": "GET", "path": "/v1/whoami"})).await;
    assert_eq!(socket.next_of(watch).await["body"], node.get("/v1/whoami").await.ok());
    assert_eq!(socket.unread(), [NONE; 0]);
}

#[tokio::test]
async fn a_bad_frame_gets_a_clear_error_and_harms_no_other_call() {
    let node = Process::start(&[]).await;
    let mut socket = Socket::open(&node).await;
    let watch = socket.start("GET", "/v1/watch/k", NONE).await;
    socket.next_of(watch).await;

    let in_use = json!({"id": watch, "method": "GET", "path": "/v1/status"}).to_string();
    for (frame, words) in [
        (r#"{"id": 7, "body": {"secret": "hunter2"#, "not valid JSON"),
        (r#"[7, "GET", "/v1/status", null, null]"#, "must be a call"),
        (r#"{"id": "hunter2", "method": "GET", "path": "/v1/status"}"#, "ids are numbers"),
        (r#"{"id": 7, "method": "GET", "path": "/v1/status", "hunter2": 1}"#, "must be a call"),
        ("", "not valid JSON"),
        (&in_use, "id 1 is in use"),
    ] {
        socket.send(frame).await;
        let error = socket.next_of(NONE).await;
        assert_refused(&error, 400, "invalid_request", words);
        assert!(!error.to_string().contains("hunter2"));
    }
    socket.stream.send(Message::binary(&b"{}"[..])).await.unwrap();
    assert_refused(&socket.next_of(NONE).await, 400, "invalid_request", "must be text");
    socket.send("x".repeat(2 << 20)).await;
    assert_refused(&socket.next_of(NONE).await, 413, "too_large", "98304 bytes");

    let large = json!({"value": "v".repeat(70_000)});
    for (method, path, body, status, code, words) in [
        ("POST", "/v1/keys/k", large, 413, "too_large", "65536 bytes"),
        ("POST", "/v1/keys/k", NONE, 400, "invalid_request", "give value"),
        ("GET", "/keys/k", NONE, 404, "not_found", "should be /v1/keys/k"),
        ("GET", "v1/status", NONE, 400, "invalid_request", "begin with a slash"),
        ("DELETE", "/v1/keys/k", NONE, 400, "invalid_request", "GET, POST or PUT"),
        ("PUT", "/v1/status", NONE, 405, "invalid_request", "does not take that method"),
    ] {
        assert_refused(&socket.call(method, path, body).await, status, code, words);
    }

    socket
        .send("\u{feff}{\r\n \"id\": -2.5, \"method\": \"GET\", \"path\": \"\\/v1/status\"}\r\n")
        .await;
    assert_eq!(socket.next_of(-2.5).await["status"], 200);
    node.fill("k", &["still watched"]).await;
    assert_eq!(socket.next_of(watch).await["data"]["value"], "still watched");

    // What is no WebSocket any more can only be closed.
    socket.stream.get_mut().write_all(b"\x81\x02no").await.unwrap();
    assert_eq!(socket.closed().await, Some(1002));
}

#[tokio::test]
async fn the_operators_routes_are_not_on_the_socket() {
    let node = Process::start(&[]).await;
    let mut socket = Socket::open(&node).await;
    for path in ["/metrics", "/dashboard", "/v1/cluster"] {
        // `/v1/cluster` needs a census first.
        eventually(path, || async { (node.get(path).await.status == 200).then_some(()) }).await;
        assert_refused(&socket.call("GET", path, NONE).await, 404, "not_found", "no such route");
    }
    assert_refused(&socket.call("GET", "/v1/socket", NONE).await, 404, "not_found", "no such");
    node.get("/v1/socket").await.refused(400, "invalid_request", "takes a WebSocket");
}

#[tokio::test]
async fn every_call_is_the_upgrades_clients_and_is_limited_and_counted_like_any() {
    let home = tempfile::tempdir().unwrap();
    let (tokens, token) = (home.path().join("tokens"), "0123456789abcdef0123456789abcdef");
    std::fs::write(&tokens, format!("app {token}\n")).unwrap();
    let flags =
        ["--tokens-file", tokens.to_str().unwrap(), "--require-token", "--rate-limit", "20"];
    let mut node = Process::new(&flags).with_admin_port();
    node.restart().await;

    let upgrade = |path: &str| Socket::request(&node, path);
    Answer::to(upgrade("/v1/socket")).await.refused(401, "unauthorized", "needs a token");
    let by_browser = |origin: &str| {
        upgrade("/v1/socket").basic_auth("app", Some(token)).header("origin", origin)
    };
    for origin in ["https://elsewhere.example", "null"] {
        Answer::to(by_browser(origin)).await.refused(401, "unauthorized", "another origin");
    }
    Socket::open_by(by_browser(&node.url())).await;

    let from_any_page = upgrade(&format!("/v1/socket?access_token={token}"));
    let mut socket = Socket::open_by(from_any_page.header("origin", "https://a.example")).await;
    let mut calls = Vec::new();
    for _ in 0..200 {
        calls.push(socket.start("GET", "/v1/status", NONE).await);
    }
    let mut refused = 0;
    for call in calls {
        let reply = socket.next_of(call).await;
        if reply["status"] != 200 {
            assert_refused(&reply, 429, "rate_limited", "");
            refused += 1;
        }
    }
    assert!((1..200).contains(&refused), "{refused}");
    let counted = r#"requests_total{protocol="json",operation="status",outcome="rate_limited"}"#;
    assert_eq!(metric(&node, counted).await, refused);
}

#[tokio::test]
async fn a_client_has_so_many_streams_and_waits_over_sockets_and_http_together() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let _member = Guest::enter(&node, "room", "a").await;
    let _over_http = crate::harness::Events::of(&node, "k").await;
    let mut socket = Socket::open(&node).await;
    // Far more than the calls that may be unanswered, which waits do not count among.
    for _ in 0..1021 {
        socket.start("GET", "/v1/keys/k?wait=55", NONE).await;
    }
    eventually("all are waiting", || async {
        (metric(&node, "watchers").await == 1022).then_some(())
    })
    .await;
    assert_eq!(socket.call("GET", "/v1/watch-room/room", NONE).await["event"], "ready");
    let one_more = socket.call("GET", "/v1/watch-room/room", NONE).await;
    assert_refused(&one_more, 429, "rate_limited", "a client may have 1024");
    node.get("/v1/watch/other").await.refused(429, "rate_limited", "a client may have 1024");
    Guest::enter(&node.calling_from([127, 0, 0, 2]), "room", "another client").await;
}

#[tokio::test]
async fn a_node_that_stops_ends_the_streams_and_says_that_it_is_going() {
    let mut node = Process::start(&[]).await;
    let mut guest = Guest::enter(&node, "room", "a").await;
    let watch = guest.socket.start("GET", "/v1/watch/k", NONE).await;
    guest.socket.next_of(watch).await;
    node.signal(rustix::process::Signal::TERM);
    assert_refused(&guest.end().await, 503, "unavailable", "");
    assert_eq!(guest.socket.next_of(watch).await["status"], 200);
    assert_eq!(guest.socket.closed().await, Some(1001));
    assert!(node.wait().success());
}

#[tokio::test]
#[ignore = "takes 45 s"]
async fn a_silent_socket_is_pinged_and_then_closed() {
    let node = Process::start(&[]).await;
    let mut silent = Guest::enter(&node, "room", "silent").await;
    let mut awake = Guest::enter(&node, "room", "awake").await;
    let began = std::time::Instant::now();
    awake.sees(&["awake"]).await;
    assert!(began.elapsed().as_secs() >= 44);
    let pinged = async {
        while !futures_util::StreamExt::next(&mut silent.socket.stream).await?.ok()?.is_ping() {}
        Some(())
    };
    assert!(pinged.await.is_some());
    assert_eq!(awake.say("still here").await, 200);
}
