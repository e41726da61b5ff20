//! Namespaces through the library, the JSON API and XML-RPC, which must all see one tree.

use std::collections::BTreeMap;

use dxr::Value as Xml;
use futures_util::TryStreamExt as _;
use keyquay_client::{Digest, Key};
use serde_json::{Value as Json, json};

use super::{TTL, client_of, start};
use crate::harness::{Process, Ring};

async fn xmlrpc(node: &Process, method: &str, namespace: &str, middle: Vec<Xml>) -> Xml {
    let params = [vec![text(namespace)], middle, vec![text("test")]].concat();
    node.call(method, params).await.unwrap()
}

fn text(text: &str) -> Xml {
    Xml::String(text.into())
}

fn bytes(bytes: impl AsRef<[u8]>) -> Xml {
    Xml::Base64(bytes.as_ref().into())
}

/// Checks each of the three ways, each at its own gateway, against `members`.
async fn assert_all_agree(ring: &Ring, members: &BTreeMap<Key, String>) {
    let namespace = client_of([ring[1].url()]).namespace("a b").unwrap();
    let others = (0..5).map(|number| Key::hash(number.to_string()));
    for key in members.keys().copied().chain(others) {
        let (id, address) = members.range(key..).chain(members).next().unwrap();
        let found = namespace.lookup(key, 0).await.unwrap().unwrap().member;
        assert_eq!((found.id, found.address.as_str()), (*id, address.as_str()));
        let found = ring[2].get(&format!("/v1/namespaces/a%20b/lookup/{key}")).await.json();
        assert_eq!((&found["id"], &found["address"]), (&json!(id), &json!(address)));
        let found = xmlrpc(&ring[0], "lookup", "a b", vec![bytes(key.as_bytes())]).await;
        assert_eq!(found, Xml::Array(vec![bytes(id.as_bytes()), text(address)]));
    }
    let listed: Vec<_> = namespace.members().try_collect().await.unwrap();
    assert!(listed.iter().map(|member| &member.id).eq(members.keys()));
}

#[tokio::test]
async fn members_that_joined_each_way_at_different_gateways_are_found_by_all_three() {
    let ring = Ring::start(3, &[]).await;
    let namespace = client_of([ring[0].url()]).namespace("a b").unwrap();
    let (mut members, mut memberships) = (BTreeMap::new(), Vec::new());
    for number in 0..4 {
        let [rust, json, xml] = ["rust", "json", "xml"].map(|way| format!("{way}:{number}"));
        memberships.push(namespace.join(&rust, TTL).await.unwrap());
        let body = json!({"address": json, "secret": "s", "ttl": 600});
        assert_eq!(
            ring[1].post("/v1/namespaces/a%20b/join", body).await.json()["id"],
            json!(Key::hash(&json))
        );
        let hash = bytes(Digest::of("s").as_bytes());
        let params = vec![bytes(""), text(&xml), hash, Xml::Integer(600)];
        assert_eq!(xmlrpc(&ring[2], "join", "a b", params).await, Xml::Integer(0));
        members.extend([rust, json, xml].map(|address| (Key::hash(&address), address)));
    }
    assert_all_agree(&ring, &members).await;

    // Each of the last two leaves the way that the other joined.
    memberships.remove(0).leave().await.unwrap();
    let left = ring[0]
        .post("/v1/namespaces/a%20b/leave", json!({"address": "xml:0", "secret": "s"}))
        .await
        .json();
    assert_eq!(left["removed"], true);
    let params = vec![bytes(""), text("json:0"), bytes("s")];
    assert_eq!(xmlrpc(&ring[1], "leave", "a b", params).await, Xml::Integer(0));
    members.retain(|_, address| !address.ends_with(":0"));
    assert_all_agree(&ring, &members).await;
}

#[tokio::test]
async fn a_json_join_states_its_terms_and_only_its_secret_leaves() {
    let (node, client) = start(&["--max-ttl", "90"]).await;
    let joined = node
        .post("/v1/namespaces/internetrouting/join", json!({"address": "a", "id": "me"}))
        .await
        .json();
    assert_eq!(joined["id"], json!(Key::hash("me")));
    assert_eq!((&joined["ttl"], &joined["refresh_after"]), (&json!(60), &json!(20)));
    let root = client.get("5e6ca0595a09f99f3f95ebc2f974e6dd39f93b0b").await.unwrap();
    assert_eq!(*root.entries[0].value, [&[1], &Key::hash("me").as_bytes()[..], b"a"].concat());

    let again = json!({"address": "a", "id": "me", "ttl": "1h", "secret": joined["secret"]});
    assert_eq!(node.post("/v1/namespaces/internetrouting/join", again).await.json()["ttl"], 90);
    for (secret, removed) in [(&json!("guess"), false), (&joined["secret"], true)] {
        let body = json!({"address": "a", "id": "me", "secret": secret});
        assert_eq!(
            node.post("/v1/namespaces/internetrouting/leave", body).await.json()["removed"],
            removed
        );
    }
    let empty = node.get("/v1/namespaces/internetrouting/lookup/k").await.json();
    assert_eq!((&empty["status"], &empty["code"]), (&json!(404), &json!("empty_namespace")));
    let empty = xmlrpc(&node, "lookup", "internetrouting", vec![bytes("k")]).await;
    assert_eq!(empty, Xml::Array(vec![]));
}

#[tokio::test]
async fn json_names_successors_and_pages_through_members_past_junk() {
    let (node, client) = start(&[]).await;
    client.put("ns,0,0", "junk", TTL).await.unwrap();
    for digit in ["2", "5", "8", "b", "e"] {
        node.post("/v1/namespaces/ns/join", json!({"address": digit, "id": digit.repeat(40)}))
            .await
            .json();
    }
    assert_eq!(client.get("ns,0,0").await.unwrap().entries.len(), 1 + 5);
    let addresses = |members: &Json| -> String {
        members.as_array().unwrap().iter().map(|m| m["address"].as_str().unwrap()).collect()
    };
    let found = node
        .get(&format!("/v1/namespaces/ns/lookup/{}?successors=16", "9".repeat(40)))
        .await
        .json();
    assert_eq!((&found["address"], &*addresses(&found["successors"])), (&json!("b"), "e258"));

    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page =
            node.get(&format!("/v1/namespaces/ns/members?limit=2&cursor={from}")).await.json();
        pages.push(addresses(&page["members"]));
        cursor = page["cursor"].as_str().map(str::to_owned);
    }
    assert_eq!(pages, ["25", "8b", "e"]);
}

#[tokio::test]
async fn a_gateway_learns_at_which_level_to_start() {
    let node = Process::start(&[]).await;
    node.post("/v1/namespaces/ns/join", json!({"address": "only", "id": "0".repeat(40)}))
        .await
        .json();
    let path = format!("/v1/namespaces/ns/lookup/{}", "8".repeat(40));
    assert_eq!(node.get(&path).await.ok()["gets"], 3);
    assert_eq!(node.get(&path).await.ok()["gets"], 1);
}

#[tokio::test]
async fn the_puts_of_a_join_are_admitted_like_any_other() {
    let node = Process::start(&["--capacity", "256KiB", "--max-wait", "0"]).await;
    for number in 0..200 {
        let body = json!({"address": format!("{number:255}"), "ttl": "7d"});
        if node.post("/v1/namespaces/ns/join", body).await.json()["code"] == "over_capacity" {
            return;
        }
    }
    panic!("a week's worth of room was given out at once");
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_with_the_limit() {
    let node = Process::start(&[]).await;
    for (path, body, detail) in [
        (format!("{}/members", "n".repeat(129)), Json::Null, "namespace must be 1 to 128 bytes"),
        ("ns/join".into(), json!({"address": "a".repeat(256)}), "address must be 1 to 255 bytes"),
        ("ns/leave".into(), json!({"address": "a"}), "give secret or secret_base64"),
        ("ns/members?cursor=zz".into(), Json::Null, "cursor must be from an earlier page"),
        (
            "ns/lookup/k?successors=17".into(),
            Json::Null,
            "successors must be a whole number from 0 to 16",
        ),
    ] {
        let path = format!("/v1/namespaces/{path}");
        let problem =
            if body.is_null() { node.get(&path).await } else { node.post(&path, body).await }
                .json();
        assert_eq!((&problem["status"], &problem["detail"]), (&json!(400), &json!(detail)));
    }
}
