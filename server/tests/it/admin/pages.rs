//! Both pages. This file sets up the nodes, and `pages.js` drives the browser. What a visitor does
//! on the front page is in `tests/pages/`.

use serde_json::json;
use tokio::process::Command;

use super::{run, start};
use crate::harness::{Process, Ring};

const TOKEN: &str = "aGVsbG8+d29ybGQ/0123456789abcdef";

async fn browse(scenario: &str, arguments: &[&str]) {
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/admin/pages.js"));
    node.arg(scenario).args(arguments).env("no_proxy", "*");
    run(node, b"").await.unwrap_or_else(|errors| panic!("{errors}"));
}

#[tokio::test]
async fn the_pages_forbid_all_that_is_not_their_own_and_every_asset_is_served() {
    let node = Process::start(&[]).await;
    let assets = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/pages/assets"));
    let assets =
        assets.unwrap().map(|file| format!("assets/{}", file.unwrap().file_name().display()));
    for path in assets.chain(["", "dashboard", "dashboard/"].map(String::from)) {
        let reply = node.get(&format!("/{path}")).await;
        assert_eq!(reply.status, 200, "{path}");
        let policy = reply.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and npm ci"]
async fn the_dashboard_says_what_clients_get_as_members_go_and_html_stays_text() {
    let ring = Ring::start(3, &["--replace-after", "1d", "--canary-interval", "1s"]).await;
    ring[1].calling_from([127, 0, 9, 9]).fill("k", &["v"]).await;
    let (url, id, machine) = (ring[0].admin_url(), ring[2].id().await, ring[2].peer_address());
    let pids = ring.iter().map(|node| node.pid().as_raw_pid().to_string());
    let arguments = Vec::from_iter([url, id, machine.to_string()].into_iter().chain(pids));
    browse("dashboard", &Vec::from_iter(arguments.iter().map(String::as_str))).await;
}

#[tokio::test]
#[ignore = "needs Chromium and npm ci"]
async fn a_private_services_pages_work_with_a_token_in_the_address() {
    let tokens = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&tokens, format!("alice {TOKEN}\n")).unwrap();
    let flags = ["--require-token", "--tokens-file", tokens.path().to_str().unwrap()];
    browse("holder", &[&Process::start(&flags).await.url(), TOKEN]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and npm ci"]
async fn no_page_gives_a_command_through_the_browser() {
    let node = start(&[]).await;
    let block = json!({"key": keyquay_protocol::Key::from("k"), "blocked": true});
    browse("otherSite", &[&node.admin_url(), &node.url(), &block.to_string()]).await;
    assert_eq!(node.get("/v1/keys/k").await.status, 200);
}
