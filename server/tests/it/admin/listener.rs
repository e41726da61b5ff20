//! Which routes are on which listener, and who is shown what.

use reqwest::Method;
use serde_json::{Value, json};

use super::{admin_at, start};
use crate::harness::{Answer, Api, Process, eventually};

const WATCHING: [&str; 4] = ["/dashboard", "/dashboard/overview", "/metrics", "/v1/cluster"];

/// Waits until the route is served, since `/v1/cluster` needs a census first.
async fn assert_served_to_no_other_origin(listener: &Api, path: &str, host: &str) {
    let answer = eventually(path, || async {
        let request = listener.request(Method::GET, path).header("host", host);
        Some(Answer::to(request.header("origin", "http://other.test")).await)
            .filter(|answer| answer.status == 200)
    })
    .await;
    assert!(!answer.headers.contains_key("access-control-allow-origin"), "{path}");
}

async fn overview(listener: &Api, host: &str) -> Value {
    Answer::to(listener.request(Method::GET, "/dashboard/overview").header("host", host)).await.ok()
}

#[tokio::test]
async fn an_admin_listener_takes_the_operators_routes_and_answers_to_any_name() {
    let node = start(&[]).await;
    for path in WATCHING {
        assert_eq!(node.get(path).await.status, 404, "{path}");
    }
    for path in WATCHING.into_iter().chain(["/healthz", "/readyz"]) {
        assert_served_to_no_other_origin(&node.admin(), path, "node1").await;
    }
    assert_eq!(node.admin().get("/v1/status").await.status, 404);
}

#[tokio::test]
async fn without_one_they_are_public_and_there_are_no_commands() {
    let mut node = Process::new(&[]).founding_ring();
    node.restart().await;
    for path in WATCHING {
        assert_served_to_no_other_origin(&node, path, "dht.test").await;
    }
    let error = admin_at(&node.url(), &["block", "k"], b"").await.unwrap_err();
    assert!(error.contains("is that a node's --admin-listen?"), "{error}");

    node.post("/v1/keys/k", json!({"value": "v"})).await.ok();
    assert_eq!(overview(&node, "localhost").await["usage"], Value::Null);
}

#[tokio::test]
async fn the_public_port_shows_no_client_and_no_address_that_the_operator_did_not_give() {
    let mut first = Process::new(&["--public-url", "https://dht.example.org"]).founding_ring();
    let mut second = Process::new(&["--join", &first.peer_address().to_string()]).with_peer_port();
    first.restart().await;
    second.restart().await;
    first.calling_from([127, 0, 9, 9]).fill("k", &["v"]).await;

    let has_both = |shown: &Value| shown["census"]["members"][1]["up"] == true;
    let shown = || async { Some(overview(&first, "localhost").await).filter(has_both) };
    let shown = eventually("both members are counted", shown).await.to_string();
    for text in [shown, first.get("/v1/cluster").await.text] {
        assert!(text.contains("dht.example.org") && !text.contains("127.0."), "{text}");
    }
    assert!(!first.get("/metrics").await.text.contains("127.0."));
}

#[tokio::test]
async fn a_trailing_slash_leads_to_the_dashboard_and_keeps_the_query() {
    let node = start(&[]).await;
    let reply = node.admin().request(Method::GET, "/dashboard/?token=t").send().await.unwrap();
    assert_eq!(reply.status(), 200);
    assert_eq!(reply.url().as_str(), format!("{}/dashboard?token=t", node.admin_url()));
}

#[tokio::test]
async fn clients_are_shown_only_at_a_host_that_cannot_be_rebound() {
    let node = start(&[]).await;
    node.post("/v1/keys/k", json!({"value": "v"})).await.ok();
    let shown = json!([{"client": "127.0.0.1", "share": 1.0, "refused": 0}]);
    for (host, clients) in [("127.0.0.1:5853", shown), ("rebound.test", Value::Null)] {
        assert_eq!(overview(&node.admin(), host).await["usage"]["storage"]["users"], clients);
    }
}

#[tokio::test]
async fn a_command_needs_its_header_and_no_origin() {
    let node = start(&[]).await;
    let send = async |command: &str, headers: &[(&str, &str)]| {
        let request = node.admin().request(Method::POST, &format!("/v1/admin/{command}"));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let block = json!({"key": keyquay_protocol::Key::from("k"), "blocked": true});
        Answer::to(request.json(&block)).await.status
    };
    let marked = ("keyquay-admin", "1");
    for command in [
        "block", "blocks", "ban", "bans", "inspect", "top", "reload", "leave", "forget", "export",
        "import",
    ] {
        assert_eq!(send(command, &[]).await, 403);
        assert_eq!(send(command, &[marked, ("origin", "null")]).await, 403);
    }
    assert_eq!(node.get("/v1/keys/k").await.status, 200);
    assert_eq!(send("block", &[marked, ("host", "node1")]).await, 200);
    assert_eq!(node.get("/v1/keys/k").await.status, 451);
}

#[tokio::test]
async fn the_history_is_there_before_anyone_looks() {
    let node = start(&[]).await;
    node.post("/v1/keys/k", json!({"value": "v"})).await.ok();
    let busy = eventually("a sample holds the put", || async {
        let shown = overview(&node.admin(), "localhost").await;
        shown["history"].as_array()?.iter().find(|sample| sample["answered"] != 0.0).cloned()
    })
    .await;
    assert!(busy["median_ms"].as_f64().unwrap() > 0.0 && busy["failed"] == 0.0, "{busy}");
}
