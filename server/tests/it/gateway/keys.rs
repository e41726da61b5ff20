//! Putting, getting and removing over JSON.

use keyquay_protocol::{Digest, Key};
use serde_json::json;

use crate::harness::{Process, texts};

#[tokio::test]
async fn a_put_is_described_and_then_read_back_in_full() {
    let gateway = Process::start(&[]).await;
    let (key, value_hash) = (Key::from("colors"), Digest::of("red"));
    let put = gateway.post("/v1/keys/colors", json!({"value": "red", "secret": "s"})).await.ok();
    let described = json!({"key": key, "value_hash": value_hash, "ttl": 3600, "replicas": 1, "degraded": false});
    assert_eq!(put, described);

    let page = gateway.get("/v1/keys/colors").await.ok();
    let ttl = page["values"][0]["ttl"].as_u64().unwrap();
    assert!((3500..3600).contains(&ttl), "{ttl}");
    let entry = json!({
        "value": "red", "value_base64": "cmVk", "value_hash": value_hash, "ttl": ttl,
        "secret_hash": Digest::of("s"),
    });
    let version = &page["version"];
    assert_eq!(
        page,
        json!({"key": key, "values": [entry], "cursor": null, "version": version, "degraded": false}),
    );
    assert_eq!(gateway.get("/v1/keys/nothing").await.ok()["values"], json!([]));
}

#[tokio::test]
async fn bytes_that_are_not_text_come_back_only_as_base64() {
    let gateway = Process::start(&[]).await;
    gateway.post("/v1/keys/k", json!({"value_base64": "/wA=", "value": null})).await.ok();
    let entry = &gateway.get("/v1/keys/k").await.ok()["values"][0];
    assert_eq!((&entry["value"], &entry["value_base64"]), (&json!(null), &json!("/wA=")));
}

#[tokio::test]
async fn a_key_is_the_whole_rest_of_the_path() {
    let gateway = Process::start(&[]).await;
    let hex = Key::from("colors").to_string();
    for (spelling, key) in [
        ("a/b+c=", "a/b+c="),
        ("a%2Fb%2Bc%3D", "a/b+c="),
        ("/lead//trail/", "/lead//trail/"),
        ("caf%C3%A9%20100%25", "café 100%"),
        ("50%", "50%"),
        ("%252F", "%2F"),
        (&hex.to_uppercase(), "colors"),
    ] {
        let page = gateway.get(&format!("/v1/keys/{spelling}")).await.ok();
        assert_eq!(page["key"], json!(Key::hash(key)), "{spelling}");
    }
    gateway.get("/v1/keys/caf%E9").await.refused(400, "invalid_request", "UTF-8");
    gateway.get("/v1/keys/").await.refused(400, "invalid_request", "key is empty");
}

#[tokio::test]
async fn a_ttl_may_be_text_and_is_cut_to_the_maximum() {
    let gateway = Process::start(&["--max-ttl", "20m"]).await;
    for (ttl, granted) in
        [(json!(90), 90), (json!("90"), 90), (json!("10 Min"), 600), (json!(1e12), 1200)]
    {
        let put = gateway.post(&format!("/v1/keys/{ttl}"), json!({"value": "v", "ttl": ttl})).await;
        assert_eq!(put.ok()["ttl"], granted);
    }
}

#[tokio::test]
async fn a_bad_put_names_its_field_and_stores_nothing() {
    let gateway = Process::start(&[]).await;
    let hash = Digest::of("s");
    for (body, words) in [
        (json!({}), "give value or value_base64"),
        (json!({"value": 7}), "value must be a string"),
        (json!({"value": "v", "value_base64": "dg=="}), "value or value_base64, not both"),
        (json!({"value_base64": "!"}), "value_base64 must be"),
        (json!({"value": "v", "ttl": 0}), "ttl must be at least one second"),
        (json!({"value": "v", "ttl": -5}), "ttl must be at least one second"),
        (json!({"value": "v", "tll": 5}), "`tll`"),
        (json!({"value": "v", "secret": "s", "secret_hash": hash}), "secret or secret_hash"),
    ] {
        gateway.post("/v1/keys/k", body).await.refused(400, "invalid_request", words);
    }
    for (body, words) in [
        (json!({"value": "v".repeat(6145)}), "value is 6145 bytes; the limit is 6144"),
        (
            json!({"value": "v", "secret": "s".repeat(1025)}),
            "secret is 1025 bytes; the limit is 1024",
        ),
    ] {
        gateway.post("/v1/keys/k", body).await.refused(413, "too_large", words);
    }
    assert!(gateway.values("k").await.is_empty());
    gateway
        .post("/v1/keys/k", json!({"value": "v".repeat(6144), "secret": "s".repeat(1024)}))
        .await
        .ok();
}

#[tokio::test]
async fn only_its_secret_removes_a_value_and_it_can_then_be_put_again() {
    let gateway = Process::start(&[]).await;
    let put = json!({"value": "v", "secret_hash": Digest::of("right")});
    gateway.post("/v1/keys/k", put.clone()).await.ok();
    let removed = async |body| gateway.post("/v1/remove/k", body).await.ok()["removed"] == true;
    assert!(!removed(json!({"value": "v", "secret": "wrong"})).await);
    assert_eq!(gateway.values("k").await, ["v"]);
    assert!(removed(json!({"value_hash": Digest::of("v"), "secret_base64": "cmlnaHQ="})).await);
    assert!(gateway.values("k").await.is_empty());
    assert!(!removed(json!({"value": "v", "secret": "right"})).await);

    gateway.post("/v1/keys/k", put).await.ok();
    assert_eq!(gateway.values("k").await, ["v"]);
    for (body, words) in [(json!({"value": "v"}), "secret"), (json!({"secret": "s"}), "value_hash")]
    {
        gateway.post("/v1/remove/k", body).await.refused(400, "invalid_request", words);
    }
}

#[tokio::test]
async fn a_replace_removes_only_the_values_that_share_its_secret() {
    let gateway = Process::start(&[]).await;
    for (value, secret) in [("old", "mine"), ("older", "mine"), ("other", "theirs")] {
        gateway.post("/v1/keys/k", json!({"value": value, "secret": secret})).await.ok();
    }
    let forged = json!({"value": "forged", "secret_hash": Digest::of("theirs")});
    gateway.put("/v1/keys/k", forged).await.refused(400, "invalid_request", "the secret itself");

    let reply = gateway.put("/v1/keys/k", json!({"value": "new", "secret": "mine"})).await.ok();
    assert_eq!(reply["replaced"], 2);
    assert_eq!(gateway.values("k").await, ["other", "new"]);
}

#[tokio::test]
async fn pages_cover_a_key_in_either_order() {
    let gateway = Process::start(&[]).await;
    gateway.fill("k", &["1", "2", "3", "4"]).await;
    for (order, pages) in
        [("oldest", [["1", "2"], ["3", "4"]]), ("NEWEST", [["4", "3"], ["2", "1"]])]
    {
        let path = format!("/v1/keys/k?limit=2&order={order}&cursor=");
        let first = gateway.get(&path).await.ok();
        let last = gateway.get(&(path + first["cursor"].as_str().unwrap())).await.ok();
        assert_eq!([texts(&first), texts(&last)], pages);
        assert_eq!(last["cursor"], json!(null));
    }
    for (query, words) in [("cursor=zz", "cursor must be"), ("limit=1001", "1 to 1000")] {
        gateway.get(&format!("/v1/keys/k?{query}")).await.refused(400, "invalid_request", words);
    }
}
