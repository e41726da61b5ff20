//! Claims: on one node, raced for on a ring, and held by the client and the command line.

mod api;
mod history;
mod holding;
#[allow(dead_code, reason = "the simulation makes more kinds of request")]
#[path = "../../../node/tests/sim/trial/checkers/linearizable.rs"]
mod linearizable;
mod rivals;

use serde_json::json;

use crate::harness::{Answer, Api};

async fn claim(gateway: &Api, key: &str, secret: &str, ttl: u64) -> Answer {
    let body = json!({"secret": secret, "value": secret, "ttl": ttl});
    gateway.post(&format!("/v1/claims/{key}"), body).await
}

async fn release(gateway: &Api, key: &str, secret: &str) -> bool {
    let answer = gateway.post(&format!("/v1/release/{key}"), json!({ "secret": secret })).await;
    answer.ok()["released"].as_bool().unwrap()
}

#[track_caller]
fn fence(answer: &Answer) -> u64 {
    answer.ok()["fence"].as_u64().unwrap()
}

/// How often to run a race: `KEYQUAY_RACES` times, or else a few.
fn races() -> usize {
    std::env::var("KEYQUAY_RACES").map_or(30, |count| count.parse().unwrap())
}
