//! What a released format stored opens whole. `migrations/fixtures/` has a directory for each.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{admin, admin_at, start};
use crate::harness::{Process, shipped};

/// The fixtures' values live for a century.
const FLAGS: &[&str] = &["--max-ttl", "101y"];

#[tokio::test]
async fn a_directory_of_format_1_opens_with_its_identity_and_every_kind_of_row() {
    let mut node = Process::new(FLAGS).with_admin_port();
    let fixture = shipped("migrations/fixtures/format-1/data");
    assert!(
        Command::new("cp").arg("-R").arg(fixture).arg(node.data_dir()).status().unwrap().success()
    );
    node.restart().await;

    assert_eq!(node.id().await, "ef83dbca34cc5dfbe9672ff4d920cf4d1e88ca92");
    assert_holds_format_1(&node).await;
}

#[tokio::test]
async fn an_export_of_format_1_is_imported_whole() {
    let node = start(FLAGS).await;
    admin_at(&node.admin_url(), &["import"], format_1_export().as_bytes()).await.unwrap();
    assert_holds_format_1(&node).await;
}

fn format_1_export() -> String {
    fs::read_to_string(shipped("migrations/fixtures/format-1/export.jsonl")).unwrap()
}

async fn assert_holds_format_1(node: &Process) {
    assert_eq!(admin(node, &["export"]).await.unwrap(), format_1_export());
    assert_eq!(node.values("colors").await, ["red", "blue"]);
    assert_eq!(node.get("/v1/keys/abuse").await.status, 451);
    node.post("/v1/remove/colors", json!({"value": "blue", "secret": "donttell"})).await.ok();
    assert_eq!(node.values("colors").await, ["red"]);
}
