//! With no parameter given, an answer is right or is an error, and a success has stored something.

use std::time::{Duration, Instant};

use dxr::Value::{Integer, String as Text};
use futures_util::future::{join, join_all};
use keyquay_protocol::Digest;
use reqwest::Method;
use serde_json::json;

use super::soon;
use super::sunrpc::{self, Connection};
use super::xmlrpc::{bytes, get_params, put_params, rm_params, sha1};
use crate::harness::{Answer, Api, Events, Process, Ring, eventually};

#[tokio::test]
async fn a_node_without_a_majority_refuses_on_every_protocol_unless_told_to_carry_on() {
    let mut ring = Ring::start(3, &[]).await;
    let member = json!({"address": "a:1", "secret": "s"});
    ring[0].post("/v1/namespaces/n/join", member.clone()).await.ok();
    let mut events = Events::of(&ring[0], "k").await;
    assert_eq!(events.next().await, "ready");
    ring[1..].iter_mut().for_each(Process::kill);
    let node = &ring[0];
    assert_eq!(events.next().await, "error unavailable");
    eventually("/readyz fails", || async { (!node.is_ready().await).then_some(()) }).await;

    let (hash, entry) = ("0".repeat(64), json!({"value": "v", "secret": "s"}));
    for path in [
        "keys/k".to_owned(),
        "keys/k?wait=5".to_owned(),
        "watch/k".to_owned(),
        format!("immutable/{hash}"),
        format!("signed/03a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b8/{hash}"),
        "namespaces/n/lookup/k".to_owned(),
        "namespaces/n/members".to_owned(),
    ] {
        node.get(&format!("/v1/{path}")).await.refused(503, "unavailable", "");
    }
    for (path, body) in [
        ("keys/k", &entry),
        ("keys/k?consistency=one", &entry),
        ("remove/k", &entry),
        ("immutable", &json!({"value": "v"})),
        ("namespaces/n/join", &member),
        ("namespaces/n/leave", &member),
    ] {
        node.post(&format!("/v1/{path}"), body.clone()).await.refused(503, "unavailable", "");
    }
    node.put("/v1/keys/k", entry.clone()).await.refused(503, "unavailable", "");

    let lookup = vec![Text("n".into()), sha1("k"), Text(String::new())];
    for (method, params) in [("get", get_params(1, bytes(""))), ("lookup", lookup)] {
        assert_eq!(node.call(method, params).await.unwrap_err().code(), 503);
    }
    for (method, params) in [("put", put_params("k", "v", 60)), ("rm", rm_params("v", "s", 60))] {
        assert_eq!(node.call(method, params).await, Ok(Integer(2)));
    }
    let mut rpc = Connection::to(node).await;
    assert_eq!(rpc.result(&sunrpc::put("v")).await, sunrpc::ints(&[2]));
    assert_eq!(rpc.ask(&sunrpc::get(3, 1, b"")).await, sunrpc::ints(&[0, 0, 0, 5]));

    assert!(node.values("k?consistency=one").await.is_empty(), "a refused write was stored");
    assert_eq!(node.post("/v1/keys/k?consistency=available", entry).await.ok()["degraded"], true);
    assert_eq!(node.values("k?consistency=available").await, ["v"]);
}

#[tokio::test]
async fn of_values_that_replace_each_other_at_once_exactly_one_stays() {
    let ring = Ring::start(3, &[]).await;
    for trial in 0..60 {
        let key = trial.to_string();
        let replace = async |(rival, node): (usize, &Process)| {
            let value = format!("value {rival}");
            if (trial + rival) % 4 == 0 {
                let params =
                    vec![sha1(&key), bytes(value), bytes("s"), Integer(600), Text(String::new())];
                return node.call("update", params).await == Ok(Integer(0));
            }
            let answer =
                node.put(&format!("/v1/keys/{key}"), json!({"value": value, "secret": "s"})).await;
            assert!([200, 409].contains(&answer.status), "{}", answer.text);
            answer.status == 200
        };
        let succeeded = join_all(ring.iter().take(2 + trial % 2).enumerate().map(replace)).await;
        assert!(succeeded.contains(&true));
        let values = ring[trial % 3].values(&key).await;
        assert_eq!(values.len(), 1, "trial {trial} left {values:?}");
    }
}

#[tokio::test]
async fn a_reply_gives_the_life_that_the_value_has_and_a_replace_can_shorten_it() {
    let ring = Ring::start(3, &[]).await;
    let hours = |answer: Answer| (answer.ok()["ttl"].as_f64().unwrap() / 3600.0).round();
    let entry = |ttl| json!({"value": "v", "secret": "s", "ttl": ttl});
    assert_eq!(hours(ring[0].post("/v1/keys/k", entry("7d")).await), 168.0);
    assert_eq!(hours(ring[1].post("/v1/keys/k", entry("2s")).await), 168.0);
    for (node, ttl) in ring.iter().zip(["7d", "2s"]) {
        let answer = node.post("/v1/immutable", json!({"value": "v", "ttl": ttl})).await;
        assert_eq!(hours(answer), 168.0);
    }

    assert_eq!(hours(ring[2].put("/v1/keys/k", entry("5h")).await), 5.0);
    assert_eq!(hours(ring[0].put("/v1/keys/k", entry("9h")).await), 9.0);
    assert!(ring[1].put("/v1/keys/k", entry("2s")).await.ok()["ttl"].as_u64() <= Some(2));
    let is_gone = || async { ring[2].values("k").await.is_empty().then_some(()) };
    eventually("the value expires", is_gone).await;
}

#[tokio::test]
async fn a_put_that_a_reader_has_seen_survives_a_kill() {
    let mut node = Process::start(&[]).await;
    for trial in 0..12 {
        let (key, writer) = (trial.to_string(), Api::at(node.url()));
        let mut events = Events::of(&node, &key).await;
        assert_eq!(events.next().await, "ready");
        let put = writer.request(Method::POST, &format!("/v1/keys/{key}")).body(r#"{"value":"v"}"#);
        let kill_on_sight = async {
            match trial % 3 {
                0 => assert_eq!(events.next().await, "put v"),
                1 => assert_eq!(node.values(&format!("{key}?wait=55")).await, ["v"]),
                _ => while node.values(&key).await.is_empty() {},
            }
            node.kill();
        };
        soon(join(kill_on_sight, Answer::if_any(put))).await;
        node.restart().await;
        assert_eq!(node.values(&key).await, ["v"], "trial {trial}");
    }
}

#[tokio::test]
async fn a_wait_on_more_than_a_page_is_right_for_the_whole_key_or_is_refused() {
    let node = Process::start(&[]).await;
    let fill = async |key, count, bytes| {
        let put = async |n| node.fill(key, &[&format!("{n:bytes$}")]).await;
        join_all((0..count).map(put)).await;
    };
    fill("many", 101, 3).await;
    fill("large", 49, 6000).await;
    let after = async |query| {
        let version = node.get(&format!("/v1/keys/many?{query}")).await.ok()["version"].take();
        format!("many?{query}&wait=55&after={}", version.as_str().unwrap())
    };
    let blind = format!("/v1/keys/{}", after("order=oldest").await);
    node.get(&blind).await.refused(413, "too_large", "order=newest");

    let began = Instant::now();
    node.values("large?wait=500ms&min=60").await;
    assert!(began.elapsed() >= Duration::from_millis(500), "49 values were taken for 60");
    soon(join(node.values("large?wait=55&min=60"), fill("large", 60, 6000))).await;

    for (query, new) in [("order=newest", "first"), ("limit=1000", "second")] {
        let query = after(query).await;
        let (values, ()) = soon(join(node.values(&query), node.fill("many", &[new]))).await;
        assert!(values.iter().any(|value| value == new), "{query}");
    }
}

#[tokio::test]
async fn what_is_not_xml_and_misses_the_api_is_told_the_right_path() {
    let node = Process::start(&[]).await;
    for (path, words) in [
        ("/keys/a/b", "should be /v1/keys/a/b "),
        ("/api/v1/keys/a", "should be /v1/keys/a "),
        ("/V1/Remove/a", "should be /v1/remove/a "),
        ("/", "/v1/keys/KEY"),
    ] {
        for body in [r#"{"value": "v"}"#, "value=v", ""] {
            let answer = Answer::to(node.request(Method::POST, path).body(body)).await;
            answer.refused(404, "not_found", words);
        }
        let ping = "\u{feff}\r\n<methodCall><methodName>ping</methodName></methodCall>";
        let answer = Answer::to(node.request(Method::POST, path).body(ping)).await;
        assert!(answer.status == 200 && answer.text.contains("XML: "), "{}", answer.text);
    }
    node.get("/keys/a").await.refused(404, "not_found", "should be /v1/keys/a ");
}

#[tokio::test]
async fn nothing_is_stored_under_the_empty_secret_but_old_values_can_be_removed_with_it() {
    let node = Process::start(&[]).await;
    let empty = json!({"value": "v", "secret": ""});
    for answer in [
        node.post("/v1/keys/k", empty.clone()).await,
        node.put("/v1/keys/k", empty.clone()).await,
        node.put("/v1/keys/k", json!({"value": "v", "secret_base64": "\n"})).await,
        node.post("/v1/keys/k", json!({"value": "v", "secret_hash": Digest::of("")})).await,
        node.post("/v1/namespaces/n/join", json!({"address": "a:1", "secret": ""})).await,
    ] {
        answer.refused(400, "invalid_request", "secret is empty");
    }
    assert_eq!(node.status().await.unwrap()["records"], 0);

    let params = vec![sha1("k"), bytes("v"), bytes(""), Integer(600), Text(String::new())];
    assert_eq!(node.call("update", params).await, Ok(Integer(0)));
    assert_eq!(node.post("/v1/remove/k", empty).await.ok()["removed"], true);
}

#[tokio::test]
async fn the_public_port_gives_no_members_address_but_a_public_url() {
    let mut seed = Process::new(&[]).founding_ring();
    seed.restart().await;
    let join = seed.peer_address().to_string();
    let mut others = [vec![], vec!["--public-url", "https://localhost"]]
        .map(|flags| Process::new(&[&["--join", &join], &flags[..]].concat()).with_peer_port());
    for node in &mut others {
        node.restart().await;
    }
    let census = eventually("a census of all three", || async {
        seed.try_get("/v1/cluster").await.filter(|census| census["members"][2]["ready"] == true)
    });
    let census = census.await.to_string();
    assert!(census.contains("localhost") && !census.contains("127.0.0.1"), "{census}");

    let servers = eventually("the other gateway is listed", || async {
        let request = seed.request(Method::GET, "/servers.txt").header("host", "asked.example:80");
        Some(Answer::to(request).await.text).filter(|list| list.contains("localhost"))
    });
    let servers = servers.await;
    let hosts: Vec<_> = servers.lines().filter_map(|line| line.split('\t').nth(2)).collect();
    assert_eq!(hosts, ["asked.example", "localhost"]);
}
