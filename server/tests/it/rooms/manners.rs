//! What rooms do while nothing fails, with members at different gateways of a ring.

use std::time::{Duration, Instant};

use futures_util::SinkExt as _;
use futures_util::future::join_all;
use keyquay_protocol::{MemberId, Secret};
use reqwest::Method;
use serde_json::{Value, json};
use tungstenite::Message;

use super::{Guest, assert_refused, by_id, metric};
use crate::harness::{Answer, Events, Process, Ring, Socket, eventually, keyquay};

#[tokio::test]
async fn curl_alone_is_a_whole_client() {
    let node = Process::start(&[]).await;
    let enter = node.request(Method::POST, "/v1/enter-room/lobby");
    let mut events = Events::from(enter.send().await.unwrap());
    let (name, ready) = events.next_whole().await;
    let secret = Secret::new(ready["secret"].as_str().unwrap()).unwrap();
    let id = json!(MemberId::of("lobby".into(), &secret));
    assert_eq!((&*name, &ready["id"]), ("ready", &id));
    assert_eq!(ready["members"], json!([{"id": id, "state": null}]));

    let typed = "\u{feff}{\r\n  \"data\": {\r\n    \"text\": \"a \\n b\",\r\n    \"n\": null\r\n  }\r\n}\r\n";
    let sent = Answer::to(node.request(Method::POST, "/v1/rooms/lobby").body(typed)).await;
    assert_eq!(sent.ok(), json!({}));
    let message = json!({"from": null, "data": {"text": "a \n b", "n": null}});
    assert_eq!(events.next_whole().await, ("message".into(), message));

    node.put("/v1/rooms/lobby", json!({"secret": ready["secret"], "state": [1]})).await.ok();
    assert_eq!(events.next_whole().await, ("state".into(), json!({"id": id, "state": [1]})));
    assert_eq!(
        node.get("/v1/rooms/lobby").await.ok(),
        json!({"members": [{"id": id, "state": [1]}]})
    );

    let _again = Guest::enter(&node, "lobby", ready["secret"].as_str().unwrap()).await;
    assert_eq!(events.next().await, "error replaced");
}

#[tokio::test]
async fn a_mistake_gets_an_answer_that_names_it() {
    let node = Process::start(&[]).await;
    let guest = Guest::enter(&node, "r", "a").await;
    let stranger = "0".repeat(32);
    for (body, status, code, words) in [
        (json!({}), 400, "invalid_request", "missing field `data`"),
        (json!({"data": 1, "to": "bob"}), 400, "invalid_request", "to must be 32 hex digits"),
        (json!({"data": 1, "to": stranger}), 404, "not_found", "`to` is not in the room"),
        (json!({"data": 1, "secret": "b"}), 404, "not_found", "this secret is not in the room"),
        (json!({"data": 1, "secret": ""}), 400, "invalid_request", "secret is empty"),
    ] {
        node.post("/v1/rooms/r", body).await.refused(status, code, words);
    }
    let to = guest.id.as_str().unwrap().to_uppercase();
    node.post("/v1/rooms/r", json!({"data": null, "to": to})).await.ok();
    node.post("/v1/rooms/empty", json!({"data": 1})).await.ok();

    let state = |bytes: usize| json!({"secret": "a", "state": "x".repeat(bytes - 2)});
    node.put("/v1/rooms/r", state(1024)).await.ok();
    node.put("/v1/rooms/r", state(1025)).await.refused(413, "too_large", "state is 1025 bytes");
    node.post("/v1/enter-room/r", state(1025)).await.refused(413, "too_large", "the limit is 1024");
    node.put("/v1/rooms/other", state(9)).await.refused(404, "not_found", "not in the room");
    node.get("/v1/rooms/").await.refused(400, "invalid_request", "key is empty");
}

#[tokio::test]
async fn members_at_different_gateways_see_and_hear_each_other() {
    let ring = Ring::start(3, &[]).await;
    let mut ann = Guest::enter(&ring[0], "r", "ann").await;
    assert_eq!(ann.say("before anyone came").await, 200);
    let mut bob = Guest::enter(&ring[1], "r", "bob").await;
    let mut cat = Guest::enter(&ring[2], "r", "cat").await;
    let mut watcher = Guest::watch(&ring[2], "r").await;
    assert_eq!(by_id(&ring[1].get("/v1/rooms/r").await.ok()), watcher.members);

    ring[0].post("/v1/rooms/r", json!({"data": "psst", "to": bob.id, "secret": "cat"})).await.ok();
    assert_eq!(ann.say("from ann").await, 200);
    assert_eq!(bob.say("from bob").await, 200);
    assert_eq!([ann.hear().await], ["from bob"]);
    assert_eq!([bob.hear().await, bob.hear().await], ["psst", "from ann"]);
    assert_eq!([cat.hear().await, cat.hear().await], ["from ann", "from bob"]);
    assert_eq!(watcher.next().await["data"], json!({"from": ann.id, "data": "from ann"}));

    // The same secret at another gateway is the same member.
    let moved = Guest::enter(&ring[2], "r", "ann").await;
    assert_refused(&ann.end().await, 409, "replaced", "another stream");
    assert_eq!((&bob.next().await["event"], &moved.id), (&json!("enter"), &ann.id));
    drop(ann);

    let closed = Instant::now();
    drop(cat);
    bob.sees(&["ann", "bob"]).await;
    assert!(closed.elapsed() < Duration::from_secs(5), "it was left to a time-out");
    assert_eq!(bob.leaves, ["cat"]);

    let expected =
        [("rooms", 1), ("room_members", 2), ("room_watchers", 1), ("room_messages_total", 4)];
    for (name, total) in expected {
        eventually(&format!("{name} adds up to {total}"), || async {
            let counts = join_all(ring.iter().map(|node| metric(node, name))).await;
            (counts.iter().sum::<u64>() == total).then_some(())
        })
        .await;
    }

    let block = keyquay().args(["admin", "block", "r", "--admin", &ring[0].admin_url()]).output();
    assert!(block.as_ref().unwrap().status.success(), "{block:?}");
    for guest in [&mut bob, &mut watcher] {
        assert_refused(&guest.end().await, 451, "blocked", "operator");
    }
    ring[1].post("/v1/enter-room/r", json!({})).await.refused(451, "blocked", "operator");
    ring[2].post("/v1/rooms/r", json!({"data": 1})).await.refused(451, "blocked", "operator");
    ring[0].get("/v1/rooms/r").await.refused(451, "blocked", "operator");
}

#[tokio::test]
async fn every_message_comes_once_and_in_its_senders_order() {
    const EACH: u64 = 300;
    let ring = Ring::start(3, &[]).await;
    let mut readers = join_all(ring.iter().map(|node| Guest::watch(node, "r"))).await;

    // Each enters, speaks and leaves without waiting for a single reply. Large messages wait for a
    // turn that small ones do not need.
    let on_sockets = ring.iter().enumerate().map(async |(sender, node)| {
        let (mut socket, secret) = (Socket::open(node).await, sender.to_string());
        let stream = socket.start("POST", "/v1/enter-room/r", json!({"secret": secret})).await;
        for number in 0..EACH {
            let padding = "x".repeat(if number % 50 == 0 { 20_000 } else { 0 });
            let body = json!({"secret": secret, "data": [sender, number, padding]});
            socket.start("POST", "/v1/rooms/r", body).await;
        }
        socket.send(json!({"cancel": stream})).await;
        for call in stream + 1..=stream + EACH {
            assert_eq!(socket.next_of(call).await["status"], 200);
        }
    });
    let round_the_ring = async {
        for (number, node) in (0..30).zip(ring.iter().cycle()) {
            node.post("/v1/rooms/r", json!({"data": [3, number]})).await.ok();
        }
    };
    let reading = readers.iter_mut().map(async |reader| {
        let mut next = [0; 4];
        while next != [EACH, EACH, EACH, 30] {
            let data: Value = reader.hear().await;
            let expected = &mut next[data[0].as_u64().unwrap() as usize];
            assert_eq!(data[1], *expected, "from {}", data[0]);
            *expected += 1;
        }
        reader.sees(&[]).await;
        assert_eq!((reader.gaps, reader.leaves.len()), (0, 3));
    });
    tokio::join!(join_all(on_sockets), round_the_ring, join_all(reading));
}

#[tokio::test]
async fn a_member_who_enters_speaks_and_cancels_in_one_write_is_heard() {
    let ring = Ring::start(3, &[]).await;
    let mut watcher = Guest::watch(&ring[0], "r").await;
    for (number, node) in (0..12).zip(ring.iter().cycle()) {
        let (mut socket, secret) = (Socket::open(node).await, number.to_string());
        let (entry, message) =
            (json!({"secret": secret}), json!({"secret": secret, "data": number}));
        for frame in [
            json!({"id": 1, "method": "POST", "path": "/v1/enter-room/r", "body": entry}),
            json!({"id": 2, "method": "POST", "path": "/v1/rooms/r", "body": message}),
            json!({"cancel": 1}),
        ] {
            socket.stream.feed(Message::text(frame.to_string())).await.unwrap();
        }
        socket.stream.flush().await.unwrap();
        assert_eq!(socket.next_of(2).await["status"], 200);
        assert_eq!(watcher.hear().await, number);
        watcher.sees(&[]).await;
    }
}
