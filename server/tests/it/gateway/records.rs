//! Immutable and signed records.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use futures_util::future::join;
use keyquay_protocol::{ContentHash, SigningKey};
use serde_json::{Value, json};

use super::{example, soon};
use crate::harness::Process;

/// Writes requests for the key `home/v4`, with a life of an hour.
struct Owner {
    key: SigningKey,
    expires_at: u64,
}

impl Owner {
    fn new(seed: u8) -> Self {
        let expires_at = UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600;
        Self { key: SigningKey::from_seed([seed; 32]), expires_at }
    }

    fn path(&self, route: &str) -> String {
        format!("/v1/{route}/{}/home/v4", self.key.public_key())
    }

    /// A put, or without a value a remove.
    fn body(&self, seq: u64, text: Option<&str>) -> Value {
        let value = text.map(|text| keyquay_protocol::Value::new(text).unwrap());
        let record = self.key.sign("home/v4".into(), seq, self.expires_at, value).unwrap();
        let mut body =
            json!({"seq": seq, "expires_at": self.expires_at, "signature": record.signature});
        if let Some(text) = text {
            body["value"] = text.into();
        }
        body
    }
}

#[tokio::test]
async fn an_immutable_record_is_found_by_its_hash() {
    let gateway = Process::start(&[]).await;
    let hash = ContentHash::of("fixed");
    let path = format!("/v1/immutable/{hash}");
    gateway.get(&path).await.refused(404, "not_found", "hash");
    let put = gateway.post("/v1/immutable", json!({"value": "fixed", "ttl": "10m"})).await.ok();
    assert_eq!(put, json!({"hash": hash, "ttl": 600, "degraded": false}));

    let got = gateway.get(&path).await.ok();
    assert_eq!([&got["value"], &got["value_base64"]], ["fixed", "Zml4ZWQ="]);
    assert!((500..600).contains(&got["ttl"].as_u64().unwrap()));
    gateway.get("/v1/immutable/abc").await.refused(400, "invalid_request", "64 hex digits");
}

#[tokio::test]
async fn a_signed_record_gives_way_only_to_a_higher_seq() {
    let (gateway, owner) = (Process::start(&[]).await, Owner::new(1));
    let path = owner.path("signed");
    let [first, second] = [owner.body(1, Some("first")), owner.body(2, Some("second"))];
    for body in [&first, &second, &second] {
        assert_eq!(gateway.put(&path, body.clone()).await.ok()["seq"], body["seq"]);
    }
    for stale in [first, owner.body(2, Some("rival")), owner.body(2, Some("zrival"))] {
        let problem = gateway.put(&path, stale).await.refused(409, "stale_sequence", "seq");
        assert_eq!(problem["current_seq"], 2);
    }
    let got = gateway.get(&path).await.ok();
    for field in ["value", "seq", "expires_at", "signature"] {
        assert_eq!(got[field], second[field]);
    }
    assert!(gateway.values("home/v4").await.is_empty());

    let removed = gateway.post(&owner.path("remove-signed"), owner.body(3, None)).await.ok();
    assert_eq!(removed["removed"], true);
    gateway.put(&path, second).await.refused(409, "stale_sequence", "3");
    gateway.get(&path).await.refused(404, "not_found", "signed record");
}

#[tokio::test]
async fn a_record_that_is_forged_or_out_of_bounds_is_not_stored() {
    let (gateway, owner) = (Process::start(&[]).await, Owner::new(1));
    let path = owner.path("signed");
    let altered = |field: &str, value| {
        let mut body = owner.body(1, Some("v"));
        body[field] = value;
        body
    };
    for forged in
        [altered("value", json!("w")), altered("seq", json!(2)), Owner::new(2).body(1, Some("v"))]
    {
        gateway.put(&path, forged).await.refused(403, "bad_signature", "signature");
    }
    let living_until = |expires_at| Owner { expires_at, ..Owner::new(1) }.body(1, Some("v"));
    for (body, words) in [
        (living_until(owner.expires_at + 8 * 86_400), "expires_at"),
        (living_until(1), "expires_at"),
        (altered("seq", json!(1_u64 << 53)), "seq must be below 2^53"),
        (altered("signature", json!("00")), "signature must be 128 hex digits"),
    ] {
        gateway.put(&path, body).await.refused(400, "invalid_request", words);
    }
    gateway.get(&path).await.refused(404, "not_found", "");
}

#[tokio::test]
async fn a_get_waits_for_a_newer_signed_record() {
    let (gateway, owner) = (Process::start(&[]).await, Owner::new(1));
    let path = owner.path("signed");
    for (query, seq) in [("wait=55", 1), ("wait=55&after=1", 2)] {
        let waiting = format!("{path}?{query}");
        let put = gateway.put(&path, owner.body(seq, Some("v")));
        let (got, _) = soon(join(gateway.get(&waiting), put)).await;
        assert_eq!(got.ok()["seq"], seq);
    }
}

#[test]
fn the_test_vector_in_the_manual_is_right() {
    let text = example("json-api.md", "### Test vector", "text");
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let vector: HashMap<_, _> = lines.map(|(name, value)| (name, value.trim())).collect();
    let owner = SigningKey::from_seed(hex::FromHex::from_hex(vector["private_key"]).unwrap());
    let [seq, expires_at]: [u64; 2] =
        ["seq", "expires_at"].map(|name| vector[name].parse().unwrap());
    let value = keyquay_protocol::Value::new(vector["value"]).unwrap();

    let put = owner.sign(vector["key"].into(), seq, expires_at, Some(value.clone())).unwrap();
    let remove = owner.sign(put.key, seq + 1, expires_at, None).unwrap();
    assert_eq!(put.public_key.to_string(), vector["public_key"]);
    assert_eq!(put.signature.to_string(), vector["put_signature"]);
    assert_eq!(remove.signature.to_string(), vector["remove_signature"]);
    let (prefix, value) = (hex::encode("keyquay/v1/put\0"), hex::encode(value));
    let message =
        format!("{prefix}{}{}{seq:016x}{expires_at:016x}{value}", put.public_key, put.key);
    assert_eq!(message, vector["put_message"]);
}
