//! The manual's account of what is signed.

use std::collections::HashMap;

use keyquay_protocol::{SigningKey, Value};
use serde_json::Value as Json;

use crate::gateway::example;
use crate::harness::{Process, shielded};

#[test]
fn the_test_vector_in_the_manual_is_right() {
    let text = example("groups.md", "### Test vector", "text");
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let vector: HashMap<_, _> = lines.map(|(name, value)| (name, value.trim())).collect();
    let [owner, writer] = ["owner_private_key", "writer_private_key"]
        .map(|name| SigningKey::from_seed(hex::FromHex::from_hex(vector[name]).unwrap()));
    let [grant_expires_at, seq, expires_at]: [u64; 3] =
        ["grant_expires_at", "seq", "expires_at"].map(|name| vector[name].parse().unwrap());

    let grant = owner.grant(vector["key"], writer.public_key(), grant_expires_at);
    let entry = |value| writer.sign_entry(&grant, seq, expires_at, value).unwrap().signature;
    let eviction = owner.sign_eviction(grant.key, grant.writer, seq, expires_at).unwrap();
    let message = |purpose: &str, rest: &str| {
        let prefix = hex::encode(format!("keyquay/v1/{purpose}\0"));
        format!("{prefix}{}{}{}{rest}", grant.owner, grant.key, grant.writer)
    };
    let numbers = format!("{seq:016x}{expires_at:016x}");
    for (name, expected) in [
        ("owner", grant.owner.to_string()),
        ("writer", grant.writer.to_string()),
        ("grant", grant.signature.to_string()),
        ("put_signature", entry(Value::new(vector["value"]).ok()).to_string()),
        ("writer_remove_signature", entry(None).to_string()),
        ("owner_remove_signature", eviction.signature.to_string()),
        ("grant_message", message("grant", &format!("{grant_expires_at:016x}"))),
        ("put_message", message("group-put", &(numbers.clone() + &hex::encode(vector["value"])))),
        ("remove_message", message("group-remove", &numbers)),
    ] {
        assert_eq!(vector[name], expected, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs curl and openssl"]
async fn a_grant_an_entry_and_a_remove_signed_by_openssl_are_accepted() {
    let (node, home) = (Process::start(&[]).await, tempfile::tempdir().unwrap());
    let mut shell = shielded("sh");
    shell.args(["-ec", &example("groups.md", "## What is signed", "sh")]).current_dir(&home);
    let printed =
        String::from_utf8(shell.env("GATEWAY", node.url()).output().unwrap().stdout).unwrap();
    let replies: Vec<Json> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(replies[1]["entries"][0]["value"], "203.0.113.7", "{printed}");
    assert_eq!(replies[2]["removed"], true, "{printed}");
}
