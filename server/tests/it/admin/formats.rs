//! What a released format stored opens whole. `migrations/fixtures/` has a directory for each.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use serde_json::json;

use super::{admin, admin_at, start};
use crate::harness::{Answer, Process, eventually, shipped};

/// The fixtures' values live for a century.
const FLAGS: &[&str] = &["--max-ttl", "101y"];

/// The members of `format-1-ring`. The third was down for a last put and a last remove.
const MEMBERS: [&str; 3] = [
    "cec625270213b15d043c2ac3fe9149e1a46717d9",
    "2c335c27064860242df023f0780ab3389ea0e5e2",
    "fee482cdbf0772e538abaf2dc2c59769c12471a2",
];

fn copy_fixture(fixture: &str, node: &Process) {
    let fixture = shipped(&format!("migrations/fixtures/{fixture}"));
    let copied = Command::new("cp").arg("-R").arg(fixture).arg(node.data_dir()).status();
    assert!(copied.unwrap().success());
}

#[tokio::test]
async fn a_directory_of_format_1_opens_with_its_identity_and_every_kind_of_row() {
    let mut node = Process::new(FLAGS).with_admin_port();
    copy_fixture("format-1/data", &node);
    node.restart().await;

    assert_eq!(node.id().await, "ef83dbca34cc5dfbe9672ff4d920cf4d1e88ca92");
    assert_holds_format_1(&node).await;
}

/// The migration only replaces the marker, twice. These are all the states that a kill can leave.
#[tokio::test]
async fn a_directory_of_format_1_opens_whole_wherever_its_migration_was_cut_short() {
    let (old, unfinished) = ("keyquay format 1\n", "keyquay format 2 unfinished\n");
    for (marker, draft) in [
        (old, Some("")),
        (old, Some("keyquay format 2")),
        (old, Some(unfinished)),
        (unfinished, None),
        (unfinished, Some("")),
        (unfinished, Some("keyquay format 2\n")),
    ] {
        let mut node = Process::new(FLAGS).with_admin_port();
        copy_fixture("format-1/data", &node);
        fs::write(node.data_dir().join("FORMAT"), marker).unwrap();
        draft.inspect(|draft| fs::write(node.data_dir().join("FORMAT.new"), draft).unwrap());
        node.restart().await;

        assert_holds_format_1(&node).await;
        assert_eq!(fs::read(node.data_dir().join("FORMAT")).unwrap(), b"keyquay format 2\n");
    }
}

#[tokio::test]
async fn an_export_of_format_1_is_imported_whole() {
    let node = start(FLAGS).await;
    admin_at(&node.admin_url(), &["import"], format_1_export().as_bytes()).await.unwrap();
    assert_holds_format_1(&node).await;
}

#[tokio::test]
async fn what_is_stored_becomes_private_in_a_directory_that_anyone_could_read() {
    fn assert_private(path: &Path) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    for fixture in [None, Some("format-1/data")] {
        let mut node = Process::new(FLAGS);
        match fixture {
            Some(fixture) => copy_fixture(fixture, &node),
            None => fs::create_dir(node.data_dir()).unwrap(),
        }
        let opened = Command::new("chmod").args(["-R", "a+rX"]).arg(node.data_dir()).status();
        assert!(opened.unwrap().success());
        node.restart().await;

        let inside = |name: &str| fs::read_dir(node.data_dir().join(name)).unwrap();
        let paths = inside(".").chain(inside("sled")).map(|entry| entry.unwrap().path());
        paths.filter(|path| !path.ends_with("FORMAT")).for_each(|path| assert_private(&path));
    }
}

#[tokio::test]
async fn a_ring_of_format_1_forms_again_in_any_order_and_never_answers_wrongly_meanwhile() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        println!("order {order:?}");
        let mut nodes = Vec::new();
        for member in order {
            // The address in the saved lists, since no node is given a seed.
            let address = format!("127.58.50.{}:5850", member + 1);
            let mut node = Process::new(FLAGS).with_peer_port().with_admin_port();
            node.command().args(["--peer-listen", &address]);
            copy_fixture(&format!("format-1-ring/{}", member + 1), &node);
            node.spawn();
            nodes.push(node);

            let has_majority = nodes.len() > 1;
            for node in &nodes {
                eventually("the node answers as it should", || async {
                    let is_served = serves_what_the_third_member_missed(node).await?;
                    (is_served == has_majority).then_some(())
                })
                .await;
            }
        }
        for (node, member) in nodes.iter().zip(order) {
            assert_eq!(node.id().await, MEMBERS[member]);
            let is_whole = || async { (node.status().await?["members"] == 3).then_some(()) };
            eventually("the ring is whole", is_whole).await;
        }
        assert_eq!(admin(&nodes[0], &["export"]).await.unwrap(), ring_export());
    }
}

/// Asserts that the node answers rightly or not at all. `None` if it is not listening yet.
async fn serves_what_the_third_member_missed(node: &Process) -> Option<bool> {
    let mut is_served = true;
    for (key, values) in [("late", &["missed by the third"][..]), ("colors", &["red", "blue"])] {
        let answer = Answer::if_any(node.request(Method::GET, &format!("/v1/keys/{key}"))).await?;
        match answer.status {
            503 => is_served = false,
            _ => assert_eq!(answer.values(), values),
        }
    }
    Some(is_served)
}

/// The export has values with and without a secret, both kinds of tombstone, an immutable record,
/// a signed record and a signed remove, a block and a block that was lifted.
#[tokio::test]
async fn an_export_of_every_kind_of_row_keeps_its_bytes() {
    let renewed = r#""lives":[{"stored_at":1798554409468063,"expires_at":4954314409468063}"#;
    let earlier = r#"{"stored_at":1798554409468062,"expires_at":4954314409468063}"#;
    let shorter = renewed.replace("4954314409468063", "4954314409468062");
    let with_two_lives = ring_export().replace(renewed, &format!("{shorter},{earlier}"));
    assert_ne!(with_two_lives, ring_export());

    let node = start(FLAGS).await;
    admin_at(&node.admin_url(), &["import"], with_two_lives.as_bytes()).await.unwrap();
    assert_eq!(admin(&node, &["export"]).await.unwrap(), with_two_lives);
}

fn ring_export() -> String {
    fs::read_to_string(shipped("migrations/fixtures/format-1-ring/export.jsonl")).unwrap()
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
