//! One client takes no more than its share of memory, and its refusals are true and its own.

use std::cell::Cell;
use std::collections::BTreeMap;

use dxr::Value::{self as Xml, Array, Integer, String as Text};
use futures_util::future::{join, join_all};
use reqwest::{Method, StatusCode};
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpSocket, TcpStream};

use super::soon;
use super::xmlrpc::{bytes, sha1};
use crate::harness::{Answer, Api, Events, Process, Proxy, Ring, eventually};

const MIB: f64 = 1024.0 * 1024.0;

/// Sends `request` from `address`, on a connection that has room for little of the reply.
async fn send(node: &Process, address: [u8; 4], request: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.bind((address, 0).into()).unwrap();
    let mut stream = socket.connect(node.address()).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn metric(node: &Process, name: &str) -> f64 {
    let text = node.get("/metrics").await.text;
    let value = text.lines().find_map(|line| line.strip_prefix("keyquay_")?.strip_prefix(name));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).trim().parse().unwrap()
}

async fn reaches(node: &Process, name: &str, least: f64) {
    eventually(name, || async { (metric(node, name).await >= least).then_some(()) }).await;
}

const HELD: &str = r#"request_memory_bytes{use="held"}"#;

#[tokio::test]
#[ignore = "slow"]
async fn pages_that_nobody_reads_take_little_memory_and_others_still_get_theirs() {
    let node = Process::start(&[]).await;
    let put = async |n| node.fill("k", &[&format!("{n:\u{1}>6144}")]).await;
    join_all((0..42).map(put)).await;
    let request = "GET /v1/keys/k HTTP/1.1\r\nConnection: close\r\n\r\n";

    let mut stalled = Vec::new();
    for _ in 0..30 {
        stalled.push(send(&node, [127, 0, 0, 2], request).await);
    }
    for host in 0..30 {
        stalled.push(send(&node, [127, 0, 1, host], request).await);
    }
    reaches(&node, HELD, 18.0 * MIB).await;
    for other in [[127, 0, 0, 3], [127, 0, 2, 1]] {
        assert_eq!(node.calling_from(other).values("k").await.len(), 42);
    }
    assert!(metric(&node, HELD).await <= 26.0 * MIB);

    let mut refusal = String::new();
    soon(stalled[29].read_to_string(&mut refusal)).await.unwrap();
    for words in ["HTTP/1.1 429", "Retry-After: 1", "has not read its earlier replies"] {
        assert!(refusal.contains(words), "{refusal}");
    }
    drop(stalled);
    eventually("all is given back", || async { (metric(&node, HELD).await == 0.0).then_some(()) })
        .await;
}

#[tokio::test]
async fn when_memory_is_short_its_holder_is_refused_and_makes_way() {
    let node = Process::start(&["--request-memory", "16MiB"]).await;
    let mut watch = Events::of(&node, "k").await;
    assert_eq!(watch.next().await, "ready");

    let unfinished =
        format!("POST /v1/keys/k HTTP/1.1\r\nContent-Length: 65536\r\n\r\n{:65535}", "");
    let mut bodies = Vec::new();
    for host in 0..60 {
        bodies.push(send(&node, [127, 0, 1, host % 2], &unfinished).await);
    }
    reaches(&node, r#"calls_refused_total{scarce="memory"}"#, 1.0).await;

    let large = format!(r#"{{"value": "v"}}{:65000}"#, "");
    let mut puts = Vec::new();
    for _ in 0..4 {
        puts.push(send(&node, [127, 0, 2, 1], &unfinished).await);
    }
    Answer::to(node.request(Method::POST, "/v1/keys/k").body(large)).await.ok();
    reaches(&node, "connections_cut_off_total", 1.0).await;
    assert!(metric(&node, HELD).await <= 10.0 * MIB);
    assert_eq!(watch.next().await, "put v");
    for mut put in puts {
        put.write_all(b" ").await.unwrap();
        let mut status = [0; 12];
        soon(put.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 400");
    }
}

#[tokio::test]
async fn requests_whose_bodies_never_come_keep_no_turn_from_the_neighbours() {
    let node = Process::start(&[]).await;
    join_all((0..4).map(async |n| node.fill("k", &[&format!("{n:6000}")]).await)).await;
    let request = "GET /v1/keys/k HTTP/1.1\r\nContent-Length: 1\r\n\r\n";
    let _stalled = join_all((0..100).map(|_| send(&node, [127, 0, 0, 2], request))).await;
    reaches(&node, HELD, 100.0 * 50_000.0).await;
    assert_eq!(node.calling_from([127, 0, 0, 3]).values("k").await.len(), 4);
}

/// Opens idle connections from 127.0.2.1 that leave some 3 MiB for all else, and then lets two keys
/// that `watcher` follows outgrow that.
async fn outgrow_the_room(node: &Process, watcher: &Api) -> (Vec<TcpStream>, [Events; 2]) {
    let mut idle = Vec::new();
    for _ in 0..210 {
        idle.push(send(node, [127, 0, 2, 1], "GET /healthz HTTP/1.1\r\n\r\n").await);
    }
    let watches = [Events::of(watcher, "0").await, Events::of(watcher, "1").await];
    for batch in 0..30 {
        let put =
            async |n| node.fill(&(batch % 2).to_string(), &[&format!("{batch}{n:4000}")]).await;
        join_all((0..30).map(put)).await;
    }
    (idle, watches)
}

#[tokio::test]
async fn idle_connections_make_way_for_one_who_holds_less_than_they_take() {
    let node = Process::start(&["--request-memory", "16MiB"]).await;
    let (mut idle, _watches) = outgrow_the_room(&node, &node.calling_from([127, 0, 1, 1])).await;
    soon(idle[0].read_to_end(&mut Vec::new())).await.unwrap();
    reaches(&node, HELD, 3.5 * MIB).await;
    assert_eq!(metric(&node, "connections_cut_off_total").await, 0.0);
}

#[tokio::test]
async fn watches_of_large_keys_count_against_their_clients_memory() {
    let node = Process::start(&["--request-memory", "16MiB", "--trusted-proxy", "127.0.2.1"]).await;
    let (hoarder, mut modest) = (node.calling_from([127, 0, 1, 1]), Events::of(&node, "k").await);
    let _held = outgrow_the_room(&node, &hoarder).await;
    reaches(&node, "connections_cut_off_total", 1.0).await;
    let (first, second) =
        (hoarder.request(Method::GET, "/v1/watch/0"), hoarder.request(Method::GET, "/v1/watch/1"));
    let (first, second) = (first.send().await.unwrap(), second.send().await.unwrap());
    assert!([first.status(), second.status()].contains(&StatusCode::TOO_MANY_REQUESTS));

    node.fill("k", &["v"]).await;
    assert_eq!([modest.next().await, modest.next().await], ["ready", "put v"]);
}

#[tokio::test]
async fn the_operator_alone_sees_who_is_heaviest() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let _watch = Events::of(&node.calling_from([127, 0, 1, 7]), "k").await;
    let line = r#"heaviest_network_share{resource="memory",client="127.0.1.7"} 1.0"#;
    assert!(node.admin().get("/metrics").await.text.contains(line));

    let public = Process::start(&[]).await;
    let _watch = Events::of(&public.calling_from([127, 0, 1, 7]), "k").await;
    for path in ["/metrics", "/dashboard/overview"] {
        assert!(!public.get(path).await.text.contains("127.0."), "{path}");
    }
}

#[tokio::test]
async fn a_multicall_cannot_multiply_a_long_user_agent() {
    let node = Process::start(&[]).await;
    let ping = [("methodName".into(), Text("ping".into())), ("params".into(), Array(vec![]))];
    let params = vec![Array(vec![Xml::Struct(BTreeMap::from(ping)); 100])];
    let body = dxr::MethodCall { name: "system.multicall".into(), params }.to_xml().unwrap();
    let request = node.request(Method::POST, "/").header("user-agent", "&".repeat(30_000));
    let reply = Answer::to(request.body(body)).await.text;
    assert!(reply.matches("XML: &amp;").count() == 100 && reply.len() < 128 << 10);
}

#[tokio::test]
async fn a_join_that_runs_out_of_room_half_way_does_not_say_that_nothing_changed() {
    let (mut refused, mut unknown) = (0, 0);
    for capacity in ["8KiB", "8300", "8450"] {
        let node = Process::start(&["--capacity", capacity, "--max-wait", "0s"]).await;
        for member in 0..40 {
            let before = node.status().await.unwrap()["records"].take();
            let (namespace, ttl) = (format!("n{member}"), 600);
            let outcome = if member % 2 == 0 {
                let body = json!({"address": "a:1", "ttl": ttl});
                node.post(&format!("/v1/namespaces/{namespace}/join"), body).await.status
            } else {
                let [namespace, address, application] =
                    [&*namespace, "a:1", ""].map(|t| Text(t.into()));
                let params =
                    vec![namespace, bytes(""), address, sha1("s"), Integer(ttl), application];
                let Ok(Integer(status)) = node.call("join", params).await else {
                    panic!("a fault")
                };
                [200, 429, 504][status as usize]
            };
            let has_changed = node.status().await.unwrap()["records"] != before;
            assert_eq!(has_changed, outcome != 429, "{outcome} for member {member}");
            refused += usize::from(outcome == 429);
            unknown += usize::from(outcome == 504);
        }
    }
    assert!(refused > 0 && unknown > 0, "{refused} were refused, and {unknown} partly done");
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn behind_caddy_one_clients_refusals_cost_the_others_nothing() {
    let ring = Ring::start(3, &["--trusted-proxy", "127.0.0.1", "--rate-limit", "2"]).await;
    let (proxy, done) = (Proxy::caddy(&ring).await, Cell::new(false));
    // Long enough to be still on its way when it is refused.
    let body = format!(r#"{{"value": "v"}}{:60000}"#, "");
    let put = async |client: &Api| {
        Answer::to(client.request(Method::POST, "/v1/keys/k").body(body.clone())).await.status
    };
    let hasty = async |_| {
        let (client, mut statuses) = (proxy.calling_from([127, 0, 1, 1]), Vec::new());
        while !done.get() {
            statuses.push(put(&client).await);
        }
        statuses
    };
    let modest = async {
        for host in 0..150 {
            assert_eq!(put(&proxy.calling_from([127, 0, 2, host])).await, 200);
        }
        done.set(true);
    };
    let hasty = join(join_all((0..4).map(hasty)), modest).await.0.concat();
    assert!(hasty.contains(&429), "nothing was refused");
    assert_eq!(hasty.iter().find(|status| ![200, 429].contains(*status)), None);
}
