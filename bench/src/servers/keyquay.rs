//! Keyquay with its default settings, alone or in a ring, over JSON and XML-RPC.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use keyquay_protocol::Digest;
use keyquay_protocol::json::StatusReply;
use rand::distr::{Alphanumeric, SampleString};

use super::Process;
use crate::load::Pool;
use crate::load::http::{self, Connection};
use crate::load::workload::{KEY, TTL_SECS, Workload, value};
use crate::rig::Rig;

/// In a reply that a majority stands behind.
pub(crate) const NOT_DEGRADED: &str = r#""degraded":false"#;

/// What one line of base64 holds in an XML-RPC reply.
const BASE64_LINE_BYTES: usize = 57;

/// As many values of the largest size as a page holds whole.
pub(crate) const LARGEST_PAGE_VALUES: u32 = 42;

pub(crate) const DAY_SECS: u64 = 24 * 3600;

/// Starts one node with no peer port, or a ring of several.
pub(crate) async fn start(rig: &Rig, count: usize) -> Result<Vec<Process>> {
    Launcher::new(rig, &rig.binary, &[]).start(count).await
}

/// Starts the nodes of one ring, all with one binary and the same flags.
pub(crate) struct Launcher<'a> {
    rig: &'a Rig,
    binary: &'a Path,
    flags: Vec<String>,
    secret: String,
}

impl<'a> Launcher<'a> {
    pub(crate) fn new(rig: &'a Rig, binary: &'a Path, flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        Self { rig, binary, flags, secret: Alphanumeric.sample_string(&mut rand::rng(), 32) }
    }

    pub(crate) async fn start(&self, count: usize) -> Result<Vec<Process>> {
        let mut nodes = Vec::new();
        if count == 1 {
            nodes.push_mut(self.node()?).spawn()?;
        }
        while nodes.len() < count {
            self.add(&mut nodes).await?;
        }
        wait_until_ready(&mut nodes).await?;
        Ok(nodes)
    }

    /// Founds a ring, or adds a member to it.
    pub(crate) async fn add(&self, nodes: &mut Vec<Process>) -> Result<()> {
        let mut node = self.node()?;
        if let Some(founder) = nodes.first() {
            node.command.args(["--join", &founder.peer_port.to_string()]);
        } else {
            // A lone node's directory founds a ring in every release, which `init` does not.
            node.spawn()?;
            wait_until_ready(std::slice::from_mut(&mut node)).await?;
        }
        node.command.args(["--peer-listen", &node.peer_port.to_string()]);
        node.command.env("KEYQUAY_CLUSTER_SECRET", &self.secret);
        nodes.push_mut(node).spawn()?;
        wait_until_ready(nodes).await
    }

    fn node(&self) -> Result<Process> {
        let mut node = Process::new(self.rig, Command::new(self.binary))?;
        node.command.args(["serve", "--listen", &node.port.to_string()]).args(&self.flags);
        Ok(node)
    }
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

/// Waits until the nodes have `count` watchers and waiting gets between them.
pub(crate) async fn wait_for_watchers(nodes: &[Process], count: u32) -> Result<()> {
    let counting = async {
        loop {
            let mut total = 0;
            for node in nodes {
                let mut connection = Connection::open(node.port()).await?;
                let text = str::from_utf8(connection.send(&http::get("/metrics")).await?.body)?;
                let line = text.lines().find_map(|line| line.strip_prefix("keyquay_watchers "));
                total += line.context("the metrics count no watchers")?.parse::<u32>()?;
            }
            if total == count {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let counted = tokio::time::timeout(Duration::from_secs(30), counting).await;
    counted.with_context(|| format!("there are not {count} watchers"))?
}

/// Puts a full page under `key`. A control character as `filler` makes the longest reply.
pub(crate) async fn fill_page(port: u16, key: &str, filler: char) -> Result<()> {
    let value = |number: u32| format!("{number:02}") + &filler.to_string().repeat(6142);
    let body = |number| serde_json::json!({"value": value(number), "ttl": DAY_SECS}).to_string();
    let put = |number| http::post(&format!("/v1/keys/{key}"), &body(number));
    Pool::open(&[port]).await?.send(0..LARGEST_PAGE_VALUES, put, &[NOT_DEGRADED]).await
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

pub(crate) fn claims() -> Workload {
    let body = format!(r#"{{"secret":"bench","value":"{}","ttl":{TTL_SECS}}}"#, value());
    let granted = format!(r#""ttl":{TTL_SECS}"#);
    Workload::new(http::post(&format!("/v1/claims/{KEY}"), &body), &[r#""fence":"#, &granted])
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
