//! Sockets and rooms through each shipped proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use keyquay_client::{Client, Room, RoomEvent, SigningKey};
use reqwest::Method;
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process, Proxy, Ring, Socket};
use crate::rooms::Guest;

/// Longer than any time-out in either file.
const IDLE: Duration = Duration::from_secs(75);

#[tokio::test]
#[ignore = "needs nginx and caddy, and takes 75 s"]
async fn idle_sockets_and_streams_outlive_the_time_outs_of_both_proxies() {
    let ring = Ring::start(3, &[]).await;
    let proxies = [Proxy::nginx(&ring).await, Proxy::caddy(&ring).await];
    let idle = proxies.iter().zip(["nginx", "caddy"]).map(async |(proxy, room)| {
        let mut guest = Guest::enter(&proxy.tls(), room, "idle").await;
        let sockets = Socket::of_each_protocol(proxy, "any").await;
        let idle_socket =
            async |mut socket: Socket| while let Some(Ok(_)) = socket.stream.next().await {};
        let idle_stream = async |(method, path): (Method, String)| {
            let response = proxy.request(method, &path).body("{}").timeout(2 * IDLE).send().await;
            _ = response.unwrap().error_for_status().unwrap().bytes().await;
        };
        let owner = SigningKey::from_seed([7; 32]).public_key();
        let streams = ["watch/k", "watch-room/k", "namespaces/n/watch"].map(String::from);
        let streams = streams.into_iter().chain([format!("watch-group/{owner}/k")]);
        let streams = streams.map(|path| (Method::GET, format!("/v1/{path}")));
        let streams = streams.chain([(Method::POST, "/v1/enter-room/k".into())]);
        let mut open: FuturesUnordered<_> =
            streams.map(|it| idle_stream(it).left_future()).collect();
        open.extend(sockets.map(|it| idle_socket(it).right_future()));
        tokio::select! {
            _ = open.next() => panic!("{room} ended a stream or a socket"),
            heard = timeout(IDLE, async { loop {
                assert!(timeout(IDLE / 3, guest.hear()).await.is_err());
            }}) => assert!(heard.is_err()),
        }
        drop(open);
        proxy.post(&format!("/v1/rooms/{room}"), json!({"data": "wake up"})).await.ok();
        assert_eq!(guest.hear().await, "wake up");
    });
    let waiting = proxies.iter().zip(["nginx", "caddy"]).map(async |(proxy, key)| {
        let path = format!("/v1/claims/{key}");
        proxy.post(&path, json!({"secret": "first", "ttl": 20})).await.ok();
        proxy.post(&format!("{path}?wait=55"), json!({"secret": "second"})).await.ok();
    });
    tokio::join!(join_all(idle), join_all(waiting));
}

#[tokio::test]
#[ignore = "needs nginx and caddy"]
async fn neither_proxy_sends_a_message_twice() {
    let nodes = [(); 3].map(|()| Process::new(&[]));
    let posts = Arc::new(AtomicUsize::new(0));
    for node in &nodes {
        let (listener, posts) =
            (tokio::net::TcpListener::bind(node.address()).await, posts.clone());
        let take_and_hang_up = async move |method: Method| {
            posts.fetch_add(usize::from(method == Method::POST), Ordering::Relaxed);
            assert_eq!(method, Method::GET, "hanging up, as meant");
        };
        let routes = axum::Router::new().fallback(move |method| {
            let take_and_hang_up = take_and_hang_up.clone();
            async move { take_and_hang_up(method).await }
        });
        tokio::spawn(axum::serve(listener.unwrap(), routes).into_future());
    }
    for proxy in [Proxy::nginx(&nodes).await, Proxy::caddy(&nodes).await] {
        // nginx takes the second for another route, and the node for a room.
        for path in ["/v1/rooms/r", "/v1/rooms/..%2Fkeys%2Fk"] {
            assert!(proxy.post(path, json!({"data": 1})).await.status >= 502);
            assert_eq!(posts.swap(0, Ordering::Relaxed), 1, "{path}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx"]
async fn a_rolling_restart_behind_nginx_loses_no_member() {
    let ring = Ring::start(3, &[]).await;
    restart_around_members(&Proxy::nginx(&ring).await, ring).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs caddy"]
async fn a_rolling_restart_behind_caddy_loses_no_member() {
    let delay = super::settings::of_systemd_unit("KEYQUAY_SHUTDOWN_DELAY");
    let ring = Ring::start(3, &["--shutdown-delay", &delay]).await;
    restart_around_members(&Proxy::caddy(&ring).await, ring).await;
}

async fn restart_around_members(proxy: &Proxy, mut ring: Ring) {
    let clients = [(); 4].map(|()| Client::new(proxy.url()).unwrap());
    let mut rooms = Vec::new();
    for key in (0..6).map(|number| format!("room {number}")) {
        let entering = clients.iter().map(async |it| it.enter_room(&key, ()).await.unwrap());
        rooms.push(join_all(entering).await);
    }
    for node in 0..ring.len() {
        assert!(block_in_place(|| ring[node].terminate()).success());
        ring[node].spawn();
        ring.whole().await;
        let all_talk = join_all(rooms.iter().map(|members| all_hear_the_first(members, node)));
        timeout(PATIENCE, all_talk).await.expect("a room has fallen silent");
    }
    assert!(rooms.iter().flatten().all(|member| member.members().len() == clients.len()));
}

/// Fails if anyone has been seen to leave.
async fn all_hear_the_first(members: &[Room], round: usize) {
    let keep_speaking = async {
        loop {
            members[0].send(round).await.ok();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let hear = async |member: &Room| loop {
        match member.next().await.expect("it has been put out") {
            Ok(RoomEvent::Message { data, .. }) if data.parse::<usize>().unwrap() == round => break,
            Ok(RoomEvent::Leave(id)) => panic!("{id} was seen to leave"),
            _ => {}
        }
    };
    tokio::select! {
        () = keep_speaking => {}
        _ = join_all(members[1..].iter().map(hear)) => {}
    }
}
