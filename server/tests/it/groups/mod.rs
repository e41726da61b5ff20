//! Signed groups: through the routes, the client and the command line.

mod api;
mod client;
mod manual;

use std::time::UNIX_EPOCH;

use keyquay_protocol::{Grant, GroupRecord, SigningKey, Value};
use serde_json::json;

use crate::harness::{Answer, Api};

const NAME: &str = "fleet/a";

fn in_secs(seconds: u64) -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds
}

fn owner() -> SigningKey {
    SigningKey::from_seed([255; 32])
}

fn path(route: &str) -> String {
    format!("/v1/{route}/{}/{NAME}", owner().public_key())
}

/// A writer whom the owner has admitted for an hour.
struct Writer {
    key: SigningKey,
    grant: Grant,
}

impl Writer {
    fn new(number: u16) -> Self {
        let key =
            SigningKey::from_seed(std::array::from_fn(|place| number.to_be_bytes()[place % 2]));
        Self { grant: owner().grant(NAME, key.public_key(), in_secs(3600)), key }
    }

    /// An entry that lives for ten minutes, or without a value its remove.
    fn sign(&self, seq: u64, text: Option<&str>) -> GroupRecord {
        let value = text.map(|text| Value::new(text).unwrap());
        self.key.sign_entry(&self.grant, seq, self.grant.expires_at - 3000, value).unwrap()
    }
}

async fn send(gateway: &Api, record: &GroupRecord) -> Answer {
    let GroupRecord { writer, seq, expires_at, signature, .. } = record;
    let (grant, grant_expires_at) = record.grant.unzip();
    let mut body = json!({
        "writer": writer, "seq": seq, "expires_at": expires_at, "signature": signature,
        "grant": grant, "grant_expires_at": grant_expires_at,
    });
    let Some(value) = &record.value else {
        return gateway.post(&path("remove-from-group"), body).await;
    };
    body["value_base64"] = json!(value);
    gateway.put(&path("groups"), body).await
}

/// The values on the group's first page, sorted.
async fn values(gateway: &Api) -> Vec<String> {
    let page = gateway.get(&path("groups")).await.ok();
    let entries = page["entries"].as_array().unwrap().iter();
    let mut values: Vec<_> = entries.map(|it| it["value"].as_str().unwrap().to_owned()).collect();
    values.sort();
    values
}
