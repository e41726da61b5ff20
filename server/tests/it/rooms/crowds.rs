//! Rooms that are full, flooded, or have members who do not read.

use futures_util::SinkExt as _;
use serde_json::{Value, json};
use tungstenite::Message;

use super::{Guest, assert_refused, metric, root_and_others};
use crate::harness::{Api, Process, Ring, Socket, eventually};

/// Takes so many seats in `room` as a watcher, all on one socket.
async fn take_seats(gateway: &Api, room: &str, seats: u64) -> Socket {
    let mut socket = Socket::open(gateway).await;
    for _ in 0..seats {
        socket.start("GET", &format!("/v1/watch-room/{room}"), Value::Null).await;
    }
    for stream in 1..=seats {
        assert_eq!(socket.next_of(stream).await["event"], "ready");
    }
    socket
}

#[tokio::test]
async fn one_network_cannot_fill_a_room_against_the_rest() {
    let ring = Ring::start(3, &[]).await;
    let from = |node: usize, network, host| ring[node].calling_from([127, 0, network, host]);
    let _first = take_seats(&from(0, 1, 1), "r", 512).await;
    let mut newest = take_seats(&from(1, 1, 2), "r", 512).await;
    let refusal = from(2, 1, 3).post("/v1/enter-room/r", json!({})).await;
    refusal.refused(429, "over_capacity", "holds 1024");

    let _ann = Guest::enter(&from(2, 2, 1), "r", "ann").await;
    assert_refused(&newest.next_of(512).await, 429, "over_capacity", "the room is full");
    // A member who comes again needs no new seat.
    let _ann = Guest::enter(&from(0, 2, 1), "r", "ann").await;

    // 512 against 511 would only swap which network has more.
    let _rivals = take_seats(&from(0, 2, 2), "r", 510).await;
    let _third = Guest::enter(&from(1, 3, 1), "r", "third").await;
    from(1, 2, 3).get("/v1/watch-room/r").await.refused(429, "over_capacity", "full");
}

#[tokio::test]
async fn a_member_who_falls_behind_delays_nobody_and_loses_the_heaviest_senders_messages() {
    let ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let gateway = &ring[others[0]];
    let mut slow = Guest::enter(gateway, "r", "slow").await;
    let mut quick = Guest::enter(gateway, "r", "quick").await;
    let mut quiet = Guest::enter(&ring[root].calling_from([127, 0, 1, 1]), "r", "quiet").await;
    let flooder = ring[others[1]].calling_from([127, 0, 2, 1]);

    let (padding, mut rounds) = ("x".repeat(60_000), 0);
    while metric(gateway, "room_gaps_total").await < 2 {
        for _ in 0..5 {
            flooder.post("/v1/rooms/r", json!({"data": padding})).await.ok();
            assert_eq!((quick.hear().await, quiet.hear().await), (json!(padding), json!(padding)));
        }
        assert_eq!(quiet.say(rounds).await, 200);
        assert_eq!(quick.hear().await, rounds);
        rounds += 1;
        assert!(rounds < 1000, "nothing was ever dropped");
    }
    assert_eq!(quick.gaps, 0);
    assert!(metric(gateway, "room_backlog_bytes").await < 4 << 20);
    drop(quick);

    let (mut floods, mut words) = (0, Vec::new());
    while words.len() < rounds {
        match slow.hear().await.as_u64() {
            Some(word) => words.push(word as usize),
            None => floods += 1,
        }
    }
    assert_eq!(words, Vec::from_iter(0..rounds));
    assert!(slow.gaps > 0 && floods < 5 * rounds);
    slow.sees(&["slow", "quiet"]).await;
}

#[tokio::test]
async fn a_flood_is_charged_for_every_member_and_slows_only_its_sender() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let mut crowd = Socket::open(&node.calling_from([127, 0, 1, 1])).await;
    for _ in 0..200 {
        crowd.start("POST", "/v1/enter-room/large", Value::Null).await;
    }
    crowd.next_of(200).await;
    let mut ann = Guest::enter(&node, "small", "ann").await;
    let mut bob = Guest::enter(&node, "small", "bob").await;

    // Each is 12 MB in all, which is a tenth of a second of one network's share.
    let flooder = node.calling_from([127, 0, 2, 1]);
    let began = std::time::Instant::now();
    for _ in 0..8 {
        flooder.post("/v1/rooms/large", json!({"data": "x".repeat(60_000)})).await.ok();
        assert_eq!(ann.say("ping").await, 200);
        assert_eq!(bob.hear().await, "ping");
    }
    assert!(began.elapsed().as_millis() > 7 * 80);
    let text = node.admin().get("/metrics").await.text;
    assert!(text.contains(r#"resource="time",client="127.0.2.1"}"#), "{text}");
}

#[tokio::test]
async fn when_memory_is_short_the_network_with_the_most_streams_loses_one_and_keeps_its_socket() {
    let node = Process::start(&["--request-memory", "16MiB"]).await;
    let mut hogs = Vec::new();
    for host in 1..=3 {
        let mut socket = Socket::open(&node.calling_from([127, 0, 1, host])).await;
        for room in 0..900 {
            socket.start("GET", &format!("/v1/watch-room/{room}"), Value::Null).await;
        }
        socket.next_of(900).await;
        hogs.push(socket);
    }

    let mut ann = Guest::enter(&node, "r", "ann").await;
    let mut bob = Guest::enter(&node, "r", "bob").await;
    assert_eq!((ann.say("room for us").await, bob.hear().await), (200, json!("room for us")));
    let mut lost = Vec::new();
    for hog in &mut hogs {
        assert_eq!(hog.call("GET", "/v1/whoami", Value::Null).await["status"], 200);
        lost.extend(hog.unread().into_iter().filter(|frame| frame["event"].is_null()));
    }
    assert!(!lost.is_empty());
    lost.iter().for_each(|frame| assert_refused(frame, 429, "rate_limited", "short of memory"));
}

#[tokio::test]
async fn lists_of_members_that_a_socket_does_not_read_are_charged_to_it() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let mut crowd = Socket::open(&node.calling_from([127, 0, 1, 1])).await;
    for _ in 0..200 {
        crowd.start("POST", "/v1/enter-room/r", json!({"state": "x".repeat(1000)})).await;
    }
    crowd.next_of(200).await;

    let mut deaf = Socket::open(&node).await;
    // These must wait for their share, and meanwhile all the calls behind them are read.
    for _ in 0..5 {
        deaf.start("POST", "/v1/rooms/r", json!({"data": "x".repeat(60_000)})).await;
    }
    for id in 100..300 {
        let call = json!({"id": id, "method": "GET", "path": "/v1/watch-room/r"});
        deaf.stream.feed(Message::text(call.to_string())).await.unwrap();
    }
    deaf.stream.flush().await.unwrap();
    // Each list is 200 KB, and the kernel's buffers take only a few MB of them.
    eventually("they are charged", || async {
        (metric(&node, r#"request_memory_bytes{use="held"}"#).await > 20 << 20).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "takes 30 s"]
async fn a_member_who_reads_nothing_is_disconnected() {
    let node = Process::start(&[]).await;
    let deaf = Guest::enter(&node, "r", "deaf").await;
    let mut speaker = Guest::enter(&node, "r", "speaker").await;
    let began = std::time::Instant::now();
    for _ in 0..150 {
        assert_eq!(speaker.say("x".repeat(60_000)).await, 200);
    }
    speaker.sees(&["speaker"]).await;
    // Silence alone would have taken 45 seconds.
    assert!((29..44).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    drop(deaf);
}
