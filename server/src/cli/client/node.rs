//! `status` and `route`.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;
use keyquay_client::{Client, Key, NodeId, RouteMode};
use keyquay_protocol::json::{Census, CensusMember, Handoff};
use serde::Serialize;

use super::{Action, Output, output, parse_key};

#[derive(clap::Args)]
pub(in crate::cli) struct Status {}

#[derive(Serialize)]
struct StatusJson {
    #[serde(flatten)]
    status: keyquay_client::Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    census: Option<Census>,
}

impl Action for Status {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let (status, census) = (client.status().await?, client.census().await);
        if output.is_json {
            return Ok(output::json(&StatusJson { status, census })?);
        }
        let lines = [
            field("node", status.id),
            field("version", &status.version),
            field("nodes", format_args!("{} up and ready", status.members)),
            field("leader", status.leader.map_or("none".into(), |leader| leader.to_string())),
            field("records", status.records),
            field("stored", fullness(status.stored_bytes, status.capacity_bytes)),
            field("max ttl", format_duration(Duration::from_secs(status.max_ttl.into()))),
            field("max value", format_args!("{} bytes", status.max_value_bytes)),
        ];
        let stun = status.stun.iter().map(|url| field("stun", url));
        let census = census.iter().flat_map(census_lines);
        let health = status.concerns.iter().map(|concern| {
            field(if concern.critical { "critical" } else { "warning" }, &concern.text)
        });
        let health = health.chain(status.concerns.is_empty().then(|| field("health", "good")));
        Ok(lines.into_iter().chain(stun).chain(health).chain(census).try_for_each(output::line)?)
    }
}

fn census_lines(census: &Census) -> Vec<String> {
    let up = census.members.iter().filter(|member| member.up).count();
    let mut lines = vec![
        String::new(),
        field("service", format_args!("{up} of {} nodes up", census.members.len())),
        field("total", format_args!("{} records, counting each node's copy", census.records)),
        field("stored", fullness(census.stored_bytes, census.capacity_bytes)),
    ];
    lines.extend(census.handoff.iter().map(|Handoff { done, seconds_left, .. }| {
        let left = seconds_left.map(|secs| format_duration(Duration::from_secs(secs)));
        let left = left.map(|time| format!(", about {time} left")).unwrap_or_default();
        field(
            "moving",
            format_args!("data between nodes, {:.0}% done{left}", (100.0 * done).floor()),
        )
    }));
    lines.extend(census.canary.iter().map(|canary| {
        let (lost, puts, median_ms) = (canary.lost, canary.puts, canary.median_ms);
        let text = format!("{lost} of {puts} test values lost, median read {median_ms:.1} ms");
        field("self-check", text)
    }));
    lines.push(String::new());
    lines.extend(census.members.iter().map(member_line));
    lines
}

fn member_line(member: &CensusMember) -> String {
    let CensusMember { id, public_url, zone, records, .. } = member;
    let state = match (member.up, member.ready) {
        (false, _) => "down",
        (true, false) => "not ready",
        (true, true) => "ready",
    };
    let stored = fullness(member.stored_bytes, member.capacity_bytes);
    let place = format!("{zone}  {public_url}");
    format!("{id:.8}  {state:<9}  {records:>9} records  {stored:>22}  {}", place.trim())
}

#[derive(clap::Args)]
pub(in crate::cli) struct Route {
    /// Any text, or its SHA-1 as 40 hex digits
    #[arg(value_parser = parse_key)]
    key: Key,
    /// Whether each node passes the question on, or the gateway asks each in turn
    #[arg(long, default_value = "recursive", ignore_case = true)]
    mode: Mode,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    Recursive,
    Iterative,
}

impl Action for Route {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let mode = match self.mode {
            Mode::Recursive => RouteMode::Recursive,
            Mode::Iterative => RouteMode::Iterative,
        };
        let route = client.route(self.key, mode).await?;
        if output.is_json {
            return Ok(output::json(&route)?);
        }
        let lines = [field("key", self.key), field("root", route.root)].into_iter();
        let lines = lines.chain(list("replicas", &route.replicas));
        Ok(lines.chain(list("path", &route.path)).try_for_each(output::line)?)
    }
}

fn field(name: &str, value: impl Display) -> String {
    format!("{name:<10} {value}")
}

/// A field with a line for each id, named on the first.
fn list(name: &str, ids: &[NodeId]) -> impl Iterator<Item = String> {
    ids.iter().enumerate().map(move |(index, id)| field(if index == 0 { name } else { "" }, id))
}

fn fullness(stored_bytes: u64, capacity_bytes: u64) -> String {
    format!("{} of {}", ByteSize(stored_bytes), ByteSize(capacity_bytes))
}
