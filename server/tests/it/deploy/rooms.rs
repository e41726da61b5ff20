//! Sockets and rooms through each shipped proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_client::{Client, Room, RoomEvent};
use reqwest::Method;
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process, Proxy, Ring};
use crate::rooms::Guest;

#[tokio::test]
#[ignore = "needs nginx and caddy, and takes 75 s"]
async fn an_idle_socket_outlives_the_time_outs_of_both_proxies() {
    let ring = Ring::start(3, &[]).await;
    let proxies = [Proxy::nginx(&ring).await, Proxy::caddy(&ring).await];
    let idle = proxies.iter().zip(["nginx", "caddy"]).map(async |(proxy, room)| {
        let mut guest = Guest::enter(&proxy.tls(), room, "idle").await;
        // Neither file has a time-out of over 70 seconds.
        for _ in 0..3 {
            assert!(timeout(Duration::from_secs(25), guest.hear()).await.is_err());
        }
        proxy.post(&format!("/v1/rooms/{room}"), json!({"data": "wake up"})).await.ok();
        assert_eq!(guest.hear().await, "wake up");
    });
    join_all(idle).await;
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
