//! Keyquay with its default settings, alone or in a ring, over JSON and XML-RPC.

use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use keyquay_protocol::Digest;
use keyquay_protocol::json::StatusReply;
use rand::distr::{Alphanumeric, SampleString};

use super::Process;
use crate::load::http;
use crate::load::workload::{KEY, TTL_SECS, Workload, value};
use crate::rig::Rig;

/// In a reply that a majority stands behind.
pub(crate) const NOT_DEGRADED: &str = r#""degraded":false"#;

/// What one line of base64 holds in an XML-RPC reply.
const BASE64_LINE_BYTES: usize = 57;

/// Starts one node with no peer port, or a ring of several.
pub(crate) async fn start(rig: &Rig, count: usize) -> Result<Vec<Process>> {
    let secret = Alphanumeric.sample_string(&mut rand::rng(), 32);
    let mut nodes: Vec<Process> = Vec::new();
    for _ in 0..count {
        let mut node = Process::new(rig, Command::new(&rig.binary))?;
        node.command.args(["serve", "--listen", &node.port.to_string()]);
        if count > 1 {
            node.command.args(["--peer-listen", &node.peer_port.to_string()]);
            node.command.env("KEYQUAY_CLUSTER_SECRET", &secret);
        }
        if let Some(founder) = nodes.first() {
            node.command.args(["--join", &founder.peer_port.to_string()]);
        } else if count > 1 {
            // A lone node's directory founds a ring too, in every release.
            node.command.args(["--data-dir", "data"]);
            let mut lone = Process::new(rig, Command::new(&rig.binary))?;
            lone.command.args(["serve", "--listen", &lone.port.to_string(), "--data-dir"]);
            lone.command.arg(node.home().join("data"));
            lone.spawn()?;
            wait_until_ready(std::slice::from_mut(&mut lone)).await?;
        }
        node.spawn()?;
        nodes.push(node);
        wait_until_ready(&mut nodes).await?;
    }
    Ok(nodes)
}

/// Waits until every node is ready, and counts all the others as members.
pub(crate) async fn wait_until_ready(nodes: &mut [Process]) -> Result<()> {
    let members = format!(r#""members":{},"#, nodes.len());
    for node in nodes {
        node.wait_for(&http::get("/readyz"), &[]).await?;
        node.wait_for(&http::get("/v1/status"), &[&members]).await?;
    }
    Ok(())
}

/// Waits until the node has swept all that has expired, and has `records` left.
pub(crate) async fn wait_until_holding(node: &mut Process, records: u32) -> Result<()> {
    node.wait_for(&http::get("/v1/status"), &[&format!(r#""records":{records},"#)]).await
}

pub(crate) async fn status(port: u16) -> Result<StatusReply> {
    http::fetch(port, &http::get("/v1/status")).await
}

/// `value` must need no escaping.
pub(crate) fn put(key: &str, value: &str, ttl_secs: u64) -> String {
    http::post(&format!("/v1/keys/{key}"), &format!(r#"{{"value":"{value}","ttl":{ttl_secs}}}"#))
}

pub(crate) fn get(key: &str) -> String {
    http::get(&format!("/v1/keys/{key}"))
}

/// How a page or an event shows that it holds `value`, whole.
pub(crate) fn entry_with(value: &str) -> String {
    format!(r#""value":"{value}""#)
}

pub(crate) fn json_puts(ttl_secs: u64) -> Workload {
    let stored = format!(r#""value_hash":"{}","ttl":{ttl_secs},"#, Digest::of(value()));
    Workload::new(put(KEY, &value(), ttl_secs), &[&stored, NOT_DEGRADED])
}

pub(crate) fn json_gets() -> Workload {
    Workload::new(get(KEY), &[&entry_with(&value()), NOT_DEGRADED])
}

pub(crate) fn xmlrpc_puts() -> Workload {
    let value = format!("<base64>{}</base64>", BASE64_STANDARD.encode(value()));
    let request = xmlrpc_call("put", [&value, &format!("<int>{TTL_SECS}</int>")]);
    Workload::new(request, &["<params><param><value><int>0</int>"])
}

pub(crate) fn xmlrpc_gets() -> Workload {
    let value = value();
    let lines = value.as_bytes().chunks(BASE64_LINE_BYTES);
    let lines: String = lines.map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    let request = xmlrpc_call("get", ["<int>100</int>", "<base64></base64>"]);
    Workload::new(request, &[&format!("<base64>{lines}</base64>")])
}

/// Both methods take the key first and the application's name last.
fn xmlrpc_call(method: &str, between: [&str; 2]) -> String {
    let key = format!("<base64>{KEY}</base64>");
    let params = [&key, between[0], between[1], "<string>bench</string>"];
    let params = params.map(|param| format!("<param><value>{param}</value></param>")).concat();
    let call = format!("<methodName>{method}</methodName><params>{params}</params>");
    http::post("/", &format!(r#"<?xml version="1.0"?><methodCall>{call}</methodCall>"#))
}
