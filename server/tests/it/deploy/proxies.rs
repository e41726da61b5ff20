//! What a client finds through each shipped proxy.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use crate::harness::{Answer, Events, Process, Proxy, Ring, eventually};

const FLAGS: &[&str] = &["--trusted-proxy", "127.0.0.1"];

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_serves_a_ring() {
    let mut ring = Ring::start(3, FLAGS).await;
    let proxy = Proxy::nginx(&ring).await;
    serves_todays_clients(&proxy).await;

    let head = classic_reply_head(&proxy).await;
    assert!(head.lines().last().unwrap().starts_with("Content-Length: "), "{head}");

    let ping = "<methodCall><methodName>ping</methodName></methodCall>";
    let ping = proxy.request(Method::POST, "/").header("accept-encoding", "gzip").body(ping);
    assert!(Answer::to(ping).await.text.ends_with("</methodResponse>"));

    let too_large = proxy.request(Method::POST, "/v1/keys/k").body(vec![b' '; 65_537]);
    assert_problem(&Answer::to(too_large).await, 413, "too_large");
    caps_the_requests_of_one_address(&proxy).await;
    keeps_tokens_out_of_its_log(&proxy, &mut ring).await;
    assert_problem(&proxy.post("/v1/keys/k", json!({"value": "v"})).await, 504, "outcome_unknown");
    for path in ["/v1/keys/k", "/v1/keys/k?wait=1"] {
        assert_problem(&proxy.get(path).await, 503, "unavailable");
    }
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn caddy_serves_a_ring() {
    let mut ring = Ring::start(3, FLAGS).await;
    let proxy = Proxy::caddy(&ring).await;
    serves_todays_clients(&proxy).await;
    classic_reply_head(&proxy).await;
    keeps_tokens_out_of_its_log(&proxy, &mut ring).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_passes_on_no_refusal_of_a_write_that_another_node_took_without_answering() {
    let mut nodes = [(); 3].map(|()| Process::new(&["--capacity", "8KiB", "--max-wait", "0"]));
    for node in &mut nodes[1..] {
        node.restart().await;
        node.post("/v1/keys/full", json!({"value": "v".repeat(6000)})).await.ok();
    }
    let mute = tokio::net::TcpListener::bind(nodes[0].address()).await.unwrap();
    // Passes nginx's first check, and hangs up on a write.
    let hang_up = async |method: Method| assert_eq!(method, Method::GET, "hanging up, as meant");
    tokio::spawn(axum::serve(mute, axum::Router::new().fallback(hang_up)).into_future());
    let proxy = Proxy::nginx(&nodes).await;

    let mut codes = Vec::new();
    for _ in 0..nodes.len() {
        let put = proxy.post("/v1/keys/k", json!({"value": "v".repeat(6000)})).await;
        codes.push(put.json()["code"].as_str().unwrap().to_owned());
    }
    codes.sort();
    assert_eq!(codes, ["outcome_unknown", "over_capacity", "over_capacity"]);
}

async fn serves_todays_clients(proxy: &Proxy) {
    let client = proxy.tls();
    let whoami = client.request(Method::GET, "/v1/whoami").header("x-forwarded-for", "203.0.113.9");
    assert!(!Answer::to(whoami).await.text.contains("203.0.113.9"));
    assert_eq!(client.get("/v1/whoami").await.ok()["ip"], Proxy::CALLER.to_string());

    // A proxy that tidied the path would change the key.
    let key = "a//b+c%2Fd=";
    let mut events = Events::of(&client, key).await;
    assert_eq!(events.next().await, "ready");
    let stored = client.post(&format!("/v1/keys/{key}"), json!({"value": "v"})).await.ok();
    assert_eq!(stored["key"], keyquay_protocol::Key::from("a//b+c/d=").to_string());
    assert_eq!(events.next().await, "put v");

    for path in ["/metrics", "/dashboard", "/v1/cluster", "//metrics", "/v1/%63luster"] {
        let reply = client.get(path).await;
        assert_eq!(reply.status, 404, "{path}");
        // A node marks every reply like this, so the refusal is the proxy's own.
        assert!(!reply.headers.contains_key("cache-control"), "{path} reached a node");
    }
}

/// Calls as a client from 2005 does, on the plain port, and shuts its sending side.
async fn classic_reply_head(proxy: &Proxy) -> String {
    let call = "<methodCall><methodName>ping</methodName></methodCall>";
    let request = format!("POST / HTTP/1.0\r\nContent-length: {}\r\n\r\n{call}", call.len());
    let mut connection = TcpStream::connect(proxy.address()).await.unwrap();
    connection.write_all(request.as_bytes()).await.unwrap();
    connection.shutdown().await.unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).await.unwrap();

    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert!(body.contains("XML: unknown"), "{reply}");
    let lengths: Vec<_> = head.lines().filter_map(|l| l.strip_prefix("Content-Length: ")).collect();
    assert_eq!(lengths, [body.len().to_string()], "{reply}");
    head.to_owned()
}

async fn caps_the_requests_of_one_address(proxy: &Proxy) {
    let crowd = proxy.calling_from([127, 0, 0, 8]);
    let mut watches = Vec::new();
    for _ in 0..256 {
        watches.push(Events::of(&crowd, "k").await);
    }
    assert_problem(&crowd.get("/v1/watch/k").await, 429, "rate_limited");
    assert_eq!(Events::of(proxy, "k").await.next().await, "ready");
}

/// Kills the nodes, since it is a failed request that a proxy quotes.
async fn keeps_tokens_out_of_its_log(proxy: &Proxy, ring: &mut Ring) {
    ring.iter_mut().for_each(|node| node.kill());
    assert!(proxy.get("/v1/keys/unanswered?access_token=do-not-log-this").await.status >= 500);
    let logged = || async { Some(proxy.log()).filter(|log| log.contains("unanswered")) };
    assert!(!eventually("the failure is logged", logged).await.contains("do-not-log-this"));
}

fn assert_problem(answer: &Answer, status: u16, code: &str) {
    let problem = answer.refused(status, code, "");
    assert_eq!(answer.header("access-control-allow-origin"), "*");
    serde_json::from_value::<keyquay_protocol::Problem>(problem).unwrap();
}
