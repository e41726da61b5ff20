//! The operator's commands, routes and pages.

mod auth;
mod backup;
mod bans;
mod formats;
mod listener;
mod majority;
mod metrics;
mod pages;
mod reports;
mod ring;
mod slow_links;

use std::io::{Seek as _, Write as _};

use keyquay_protocol::{Key, SignedRecord, SigningKey};
use serde_json::{Value, json};

use crate::harness::{PATIENCE, Process, eventually, keyquay};

/// A lone node with an admin listener.
async fn start(flags: &[&str]) -> Process {
    let mut node = Process::new(flags).with_admin_port();
    node.restart().await;
    node
}

/// What `command` prints, given `input`: its standard output or, if it fails, its standard error.
async fn run(command: impl Into<tokio::process::Command>, input: &[u8]) -> Result<String, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let output = command.into().stdin(file).kill_on_drop(true).output();
    let output = tokio::time::timeout(2 * PATIENCE, output).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn admin_at(url: &str, arguments: &[&str], input: &[u8]) -> Result<String, String> {
    let mut command = keyquay();
    command.args(["admin", "--admin", url]).args(arguments);
    run(command, input).await
}

async fn admin(node: &Process, arguments: &[&str]) -> Result<String, String> {
    admin_at(&node.admin_url(), arguments, b"").await
}

/// Puts a signed record under `key`, and gives its signer's public key.
async fn put_signed(node: &Process, key: &str) -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let value = keyquay_protocol::Value::new("signed").unwrap();
    let SignedRecord { public_key, seq, expires_at, signature, .. } =
        SigningKey::from_seed([7; 32]).sign(Key::from(key), 1, now + 3600, Some(value)).unwrap();
    let body =
        json!({"value": "signed", "seq": seq, "expires_at": expires_at, "signature": signature});
    node.put(&format!("/v1/signed/{public_key}/{key}"), body).await.ok();
    public_key.to_string()
}

/// Waits for a census in which `up` members of `total` are up.
async fn census(node: &Process, up: usize, total: usize) -> Value {
    eventually(&format!("the census has {up} of {total} members up"), || async {
        let census = node.admin().get("/v1/cluster").await.json();
        let members = census["members"].as_array()?;
        let counts = (members.iter().filter(|member| member["up"] == true).count(), members.len());
        (counts == (up, total)).then_some(census)
    })
    .await
}
