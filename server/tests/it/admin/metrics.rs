//! `/metrics`.

use std::collections::BTreeSet;

use serde_json::json;
use tokio::process::Command;

use super::{census, run, start};
use crate::harness::{Events, Process, Ring, eventually};

async fn scrape(node: &Process) -> String {
    node.admin().get("/metrics").await.text
}

fn reading(text: &str, series: &str) -> Option<f64> {
    let start = format!("keyquay_{series} ");
    text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

/// Waits for a scrape that has all of `expected`.
async fn reads(node: &Process, expected: &[(&str, f64)]) -> String {
    eventually(&format!("the metrics are {expected:?}"), || async {
        let text = scrape(node).await;
        expected
            .iter()
            .all(|(series, value)| reading(&text, series) == Some(*value))
            .then_some(text)
    })
    .await
}

/// A scrape in which every metric appears.
async fn full_scrape() -> String {
    let node = start(&["--canary-interval", "1s"]).await;
    node.post("/v1/keys/k", json!({"value": "v"})).await.ok();
    reads(&node, &[("canary_lost_values_total", 0.0)]).await
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]);
    assert_eq!(run(promtool, full_scrape().await.as_bytes()).await, Ok(String::new()));
}

#[tokio::test]
async fn the_manual_lists_just_the_metrics_that_there_are() {
    let text = full_scrape().await;
    let served: BTreeSet<_> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/monitoring.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let rows = manual.lines().filter(|line| line.starts_with("| `keyquay_"));
    let cells = rows.map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`'])).skip(1));
    let listed: BTreeSet<_> =
        cells.filter_map(|mut cells| cells.next().zip(cells.next())).collect();
    assert_eq!(served, listed);
}

#[tokio::test]
async fn the_metrics_follow_a_nodes_work_and_hold_nothing_that_a_client_sent() {
    let node = start(&["--capacity", "1MiB"]).await;
    node.post("/v1/keys/confidential", json!({"value": "12345"})).await.ok();
    assert_eq!(node.get("/v1/confidential").await.status, 404);
    let _watch = Events::of(&node, "k").await;
    let expected = [
        (r#"requests_total{protocol="json",operation="put",outcome="ok"}"#, 1.0),
        (r#"requests_total{protocol="json",operation="unknown",outcome="not_found"}"#, 1.0),
        (r#"request_duration_seconds_count{protocol="json",operation="put"}"#, 1.0),
        ("ready", 1.0),
        ("leader", 1.0),
        ("records", 1.0),
        ("stored_bytes", 133.0),
        ("capacity_bytes", 1_048_576.0),
        ("watchers", 1.0),
        ("connections", 1.0),
        ("degraded_operations_total", 0.0),
    ];
    let text = reads(&node, &expected).await;
    assert!(text.contains(&node.id().await) && !text.contains("confidential"), "{text}");
}

#[tokio::test]
async fn the_metrics_show_members_going_down() {
    let mut ring = Ring::start(3, &["--replace-after", "1d"]).await;
    let whole = [("members_up", 3.0), ("leader_known", 1.0), ("under_replicated_ranges", 0.0)];
    reads(&ring[0], &whole).await;

    ring[2].terminate();
    census(&ring[0], 2, 3).await;
    let text = reads(&ring[0], &[("members", 3.0), ("members_up", 2.0)]).await;
    let calm = [("members_short_of_room", 0.0), ("members_outdated", 0.0)];
    reads(&ring[0], &[calm[0], calm[1], (r#"members_not_retired{reason="not_due"}"#, 1.0)]).await;
    assert!(reading(&text, "under_replicated_ranges") > Some(0.0), "{text}");

    ring[1].terminate();
    assert_eq!(ring[0].get("/v1/keys/k?consistency=available").await.ok()["degraded"], true);
    reads(&ring[0], &[("members_up", 1.0), ("degraded_operations_total", 1.0)]).await;
    reads(&ring[0], &[(r#"members_not_retired{reason="no_majority"}"#, 2.0)]).await;
}

#[tokio::test]
async fn the_metrics_show_a_member_that_has_no_room_for_its_copies() {
    let mut full = Process::new(&[]).with_admin_port().founding_ring();
    full.restart().await;
    for key in 0..20 {
        full.fill(&key.to_string(), &[&"v".repeat(6000)]).await;
    }
    let seed = full.peer_address().to_string();
    let mut small = Process::new(&["--capacity", "24KiB", "--join", &seed]).with_peer_port();
    small.spawn();
    reads(&full, &[("members_short_of_room", 1.0)]).await;
}
