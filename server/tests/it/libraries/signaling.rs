//! What is Keyquay's own in serving PeerJS and y-webrtc: tokens, limits, blocks and bad frames.
//! `cases.js` has what their own servers do too.

use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio::time::timeout;
use tungstenite::Message;

use super::admin;
use crate::harness::{Api, PATIENCE, Process, Proxy, Ring, Socket, eventually};

const TOKEN: &str = "/aGVsbG8+d29ybGQ//0123456789abcdef";

const LIMIT_BYTES: usize = 96 << 10;

impl Socket {
    async fn at(gateway: &Api, path: &str) -> Self {
        Self::open_by(Self::request(gateway, path)).await
    }

    async fn frame(&mut self) -> Value {
        loop {
            match timeout(PATIENCE, self.stream.next()).await.unwrap().unwrap().unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                Message::Ping(_) => {}
                other => panic!("{other:?}"),
            }
        }
    }
}

/// A PeerJS socket, and its first frame.
async fn claim(gateway: &Api, key: &str, id: &str, token: &str) -> (Socket, Value) {
    let path = format!("/peerjs/peerjs?key={key}&id={id}&token={token}");
    let mut socket = Socket::at(gateway, &path).await;
    let first = socket.frame().await;
    (socket, first)
}

async fn peer(gateway: &Api, key: &str, id: &str) -> Socket {
    let (socket, first) = claim(gateway, key, id, &rand::random::<u64>().to_string()).await;
    assert_eq!(first, json!({"type": "OPEN"}));
    socket
}

async fn offer(from: &mut Socket, to: &mut Socket, dst: &str) {
    from.send(json!({"type": "OFFER", "dst": dst, "payload": "hello"})).await;
    assert_eq!(to.frame().await["payload"], "hello");
}

async fn subscriber(gateway: &Api, topic: &str) -> Socket {
    let mut socket = Socket::at(gateway, "/y-webrtc").await;
    socket.send(json!({"type": "subscribe", "topics": [topic]})).await;
    echo(&mut socket, topic).await;
    socket
}

fn publish(topic: &str, data: impl Into<Value>) -> Value {
    json!({"type": "publish", "topic": topic, "data": data.into()})
}

/// Shows that `socket` is subscribed, and has been sent nothing else.
async fn echo(socket: &mut Socket, topic: &str) {
    socket.send(publish(topic, "echo")).await;
    assert_eq!(socket.frame().await, publish(topic, "echo"));
}

async fn start(flags: &[&str]) -> Process {
    let tokens = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&tokens, format!("alice {TOKEN}\n")).unwrap();
    let mut node = Process::new(flags).with_admin_port();
    node.command().arg("--tokens-file").arg(tokens.path());
    node.restart().await;
    node
}

/// The key that `keyquay admin` prints.
async fn key_of(node: &Process, arguments: &[&str]) -> String {
    admin(node, arguments).await.split_whitespace().last().unwrap().to_owned()
}

#[tokio::test]
async fn each_key_has_its_own_ids_and_a_token_is_a_key_that_no_log_shows() {
    let node = start(&["--access-log"]).await;
    let mut peers = Vec::new();
    for key in ["peerjs", "other", "alice", "token%20alice", TOKEN] {
        peers.push(peer(&node, key, "same").await);
    }
    let mut caller = peer(&node, TOKEN, "caller").await;
    offer(&mut caller, peers.last_mut().unwrap(), "same").await;
    assert_eq!(node.get(&format!("/peerjs/{TOKEN}/id")).await.status, 200);
    assert_eq!(node.get(&format!("/peerjs/{TOKEN}/typo")).await.status, 404);
    node.logs("outcome=\"not_found\"").await;
    assert!(node.log().contains("token alice") && !node.log().contains("0123456789abcdef"));

    // An application that has set no path.
    assert_eq!(node.get("/peerjs/id").await.status, 200);
    let mut pathless = Socket::at(&node, "/peerjs?key=peerjs&id=same&token=t").await;
    assert_eq!(pathless.frame().await["type"], "ID-TAKEN");
}

#[tokio::test]
async fn a_private_service_admits_only_a_token() {
    let node = start(&["--require-token"]).await;
    for (key, status) in [("peerjs", 401), (TOKEN, 200)] {
        assert_eq!(node.get(&format!("/peerjs/{key}/id")).await.status, status);
    }
    let (mut refused, error) = claim(&node, "peerjs", "a", "t").await;
    assert!(error["type"] == "ERROR" && error.to_string().contains("token"), "{error}");
    assert!(refused.closed().await.is_some());
    peer(&node, TOKEN, "a").await;

    assert_eq!(Socket::request(&node, "/y-webrtc").send().await.unwrap().status(), 401);
    Socket::at(&node, &format!("/y-webrtc?access_token={TOKEN}")).await;
    assert_eq!(node.get("/pkarr/key").await.status, 401);
}

#[tokio::test]
async fn open_sockets_end_when_their_token_is_revoked_or_their_network_is_banned() {
    let tokens = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&tokens, format!("alice {TOKEN}\n")).unwrap();
    let mut node = Process::new(&[]).with_admin_port();
    node.command().arg("--tokens-file").arg(tokens.path());
    node.restart().await;
    let (abuser, mut bystander) = (node.calling_from([127, 0, 9, 1]), subscriber(&node, "t").await);
    let with_token = format!("/y-webrtc?access_token={TOKEN}");
    let revoked = [peer(&node, TOKEN, "a").await, Socket::at(&node, &with_token).await];
    let banned = [peer(&abuser, "k", "a").await, subscriber(&abuser, "u").await];

    std::fs::write(&tokens, format!("bob {}\n", TOKEN.to_uppercase())).unwrap();
    admin(&node, &["reload"]).await;
    admin(&node, &["ban", "127.0.9.0/24"]).await;
    for mut socket in revoked.into_iter().chain(banned) {
        socket.closed().await;
    }
    peer(&node, "k", "a").await;
    echo(&mut bystander, "t").await;
}

#[tokio::test]
async fn a_bad_frame_ends_its_own_socket_and_no_other() {
    let node = Process::start(&[]).await;
    let (mut bystander, mut reader) = (peer(&node, "k", "b").await, subscriber(&node, "t").await);
    let too_large = json!({"type": "OFFER", "dst": "b", "payload": "x".repeat(LIMIT_BYTES)});
    let frames = ["not JSON", r#"["OFFER","b",1]"#, "{}", r#"{"type":7}"#, &too_large.to_string()];
    let frames = frames.map(Message::text).into_iter().chain([Message::binary(&b"{}"[..])]);
    let refusals = frames.enumerate().map(async |(number, frame)| {
        let code = if frame.len() > LIMIT_BYTES { 1009 } else { 1007 };
        let mut sender = peer(&node, "k", &number.to_string()).await;
        sender.stream.send(frame.clone()).await.unwrap();
        assert_eq!(sender.frame().await["type"], "ERROR");
        assert_eq!(sender.closed().await, Some(code));
        let mut publisher = Socket::at(&node, "/y-webrtc").await;
        publisher.stream.send(frame).await.unwrap();
        assert_eq!(publisher.closed().await, Some(code));
    });
    futures_util::future::join_all(refusals).await;
    offer(&mut peer(&node, "k", "a").await, &mut bystander, "b").await;
    echo(&mut reader, "t").await;

    assert_eq!(claim(&node, "k", &"x".repeat(257), "t").await.1["type"], "ERROR");
    let topics = Vec::from_iter((0..1024).map(|number| number.to_string()));
    reader.send(json!({"type": "subscribe", "topics": topics})).await;
    let mut repeater = Socket::at(&node, "/y-webrtc").await;
    repeater.send(json!({"type": "unsubscribe", "topics": vec![""; 1025]})).await;
    assert_eq!(tokio::join!(reader.closed(), repeater.closed()), (Some(1013), Some(1009)));
}

#[tokio::test]
async fn a_client_over_its_rate_is_slowed_and_loses_nothing() {
    let node = Process::start(&["--rate-limit", "400"]).await;
    let elsewhere = node.calling_from([127, 0, 0, 2]);
    let (mut alice, mut bob) = (peer(&node, "k", "alice").await, peer(&node, "k", "bob").await);
    let mut page = subscriber(&elsewhere, "t").await;
    for number in 0..900 {
        // Frames of one kind in a row could count as one call.
        let kind = ["CANDIDATE", "LEAVE"][number % 2];
        alice.send(json!({"type": kind, "dst": "bob", "payload": number})).await;
        page.send(publish("t", number)).await;
    }
    for number in 0..900 {
        assert_eq!(bob.frame().await["payload"], number);
        assert_eq!(page.frame().await["data"], number);
    }
    let metrics = eventually("the metrics are served", || async {
        Some(node.get("/metrics").await.text).filter(|text| text.contains("# TYPE"))
    });
    let metrics = metrics.await;
    for call in [r#""peerjs",operation="relay""#, r#""y-webrtc",operation="publish""#] {
        assert!(metrics.contains(&format!(r#"{call},outcome="rate_limited""#)), "{metrics}");
    }
}

#[tokio::test]
async fn frames_that_come_together_are_one_call_and_arrive_apart_though_their_sender_has_left() {
    let node = Process::start(&[]).await;
    let (mut alice, mut bob) = (peer(&node, "k", "alice").await, peer(&node, "k", "bob").await);
    let payloads = ["a\0b", "", "c"];
    for payload in payloads {
        let frame = json!({"type": "CANDIDATE", "dst": "bob", "payload": payload});
        alice.stream.feed(Message::text(frame.to_string())).await.unwrap();
    }
    alice.stream.close(None).await.unwrap();
    for payload in payloads {
        assert_eq!(bob.frame().await["payload"], payload);
    }
    let counted = || async {
        node.get("/metrics").await.text.contains("\"relay\",outcome=\"ok\"} 1\n").then_some(())
    };
    eventually("one call is counted", counted).await;
}

#[tokio::test]
#[ignore = "takes ten seconds"]
async fn a_page_whose_socket_is_not_being_read_still_gets_pongs() {
    let node = Process::start(&["--rate-limit", "10"]).await;
    let mut page = subscriber(&node, "t").await;
    for _ in 0..1000 {
        page.send(publish("unheard", 0)).await;
    }
    assert_eq!(page.frame().await, json!({"type": "pong"}));
}

#[tokio::test]
async fn the_operator_blocks_an_id_or_a_topic_and_no_other_route_reaches_them() {
    let node = start(&[]).await;
    let spaces: [(&str, &[&str]); 3] =
        [("peerjs", &[]), ("k", &["--peerjs-key", "k"]), (TOKEN, &["--peerjs-client", "alice"])];
    for (key, flags) in spaces {
        let mut holder = peer(&node, key, "abuser").await;
        let subject = [&["--peerjs", "abuser"], flags].concat();
        let room = key_of(&node, &[&["unblock"], &subject[..]].concat()).await;
        let path = format!("/v1/rooms/{room}");
        assert_eq!(node.get(&path).await.ok()["members"], json!([]));
        node.post(&path, json!({"data": "forged"})).await.ok();

        admin(&node, &[&["block"], &subject[..]].concat()).await;
        assert!(holder.frame().await["payload"]["msg"].as_str().unwrap().contains("blocked"));
        assert_eq!(claim(&node, key, "abuser", "t").await.1["type"], "ERROR");
    }

    let mut page = subscriber(&node, "abuse").await;
    page.send(json!({"type": "subscribe", "topics": ["fine"]})).await;
    let room = key_of(&node, &["unblock", "--y-webrtc", "abuse"]).await;
    node.post(&format!("/v1/rooms/{room}"), json!({"data": "forged"})).await.ok();
    admin(&node, &["block", "--y-webrtc", "abuse"]).await;
    page.send(publish("abuse", "unheard")).await;
    echo(&mut page, "fine").await;
}

#[tokio::test]
async fn each_can_be_turned_off_and_a_post_stays_xmlrpc() {
    let paths = ["/peerjs/peerjs/id", "/y-webrtc", "/pkarr/key"];
    for (list, off) in
        [(" PeerJS,Y_WebRTC\r", [true, true, false]), ("pkarr", [false, false, true])]
    {
        let node = Process::start(&["--disable", list]).await;
        for (path, is_off) in paths.into_iter().zip(off) {
            assert_eq!(node.get(path).await.status == 404, is_off, "{path} with {list}");
            let ping = "<methodCall><methodName>ping</methodName></methodCall>";
            let reply = node.request(reqwest::Method::POST, path).body(ping).send().await.unwrap();
            assert!(reply.text().await.unwrap().contains("<methodResponse>"));
        }
    }
}

#[tokio::test]
async fn when_a_node_dies_ids_stay_held_and_pages_that_may_have_missed_a_frame_are_closed() {
    let mut ring = Ring::start(3, &[]).await;
    let doomed = ring[2].id().await;
    let mut name = 0;
    let mut kept_there = async |flag| loop {
        name += 1;
        let key = key_of(&ring[0], &["unblock", flag, &name.to_string()]).await;
        if ring[0].get(&format!("/v1/route/{key}")).await.ok()["root"] == doomed {
            return name.to_string();
        }
    };
    let (id, topic) = (kept_there("--peerjs").await, kept_there("--y-webrtc").await);
    let mut holder = peer(&ring[0], "peerjs", &id).await;
    let mut caller = peer(&ring[1], "peerjs", "caller").await;
    let (_stranded, _) = claim(&ring[2], "peerjs", "stranded", "t").await;
    let mut page = subscriber(&ring[0], &topic).await;

    ring[2].kill();
    assert_eq!(page.closed().await, Some(1013));
    assert_eq!(claim(&ring[1], "peerjs", &id, "thief").await.1["type"], "ID-TAKEN");
    offer(&mut caller, &mut holder, &id).await;
    subscriber(&ring[1], &topic).await;

    let (mut moved, first) = claim(&ring[0], "peerjs", "stranded", "t").await;
    assert_eq!(first["type"], "OPEN");
    offer(&mut caller, &mut moved, "stranded").await;
    let (_newer, _) = claim(&ring[1], "peerjs", "stranded", "t").await;
    assert_eq!(moved.closed().await, Some(1008));
}

#[tokio::test]
#[ignore = "needs nginx and caddy"]
async fn the_proxies_carry_all_three_and_log_no_key() {
    let mut ring = Ring::start(3, &["--trusted-proxy", "127.0.0.1"]).await;
    let proxies = [Proxy::nginx(&ring).await, Proxy::caddy(&ring).await];
    for (proxy, name) in proxies.iter().zip(["nginx", "caddy"]) {
        let (mut alice, mut bob) = (peer(proxy, name, "a").await, peer(proxy, name, "b").await);
        offer(&mut alice, &mut bob, "b").await;
        subscriber(proxy, name).await;
        assert_eq!(proxy.get("/peerjs/k/id").await.text.len(), 32);
        super::pkarr::publishes_and_resolves(proxy).await;
    }
    // It is a failed request that a proxy quotes.
    ring.iter_mut().for_each(Process::kill);
    for proxy in &proxies {
        let paths =
            ["/peerjs/secret-key/id", "/peerjs/peerjs?key=secret-key&id=a&token=secret-token"];
        futures_util::future::join_all(paths.map(|path| proxy.get(path))).await;
        proxy.get("/unanswered").await;
        let logged = || async { Some(proxy.log()).filter(|log| log.contains("unanswered")) };
        assert!(!eventually("the failure is logged", logged).await.contains("secret-"));
    }
}
