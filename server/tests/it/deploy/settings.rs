//! The settings in the shipped files.

use std::collections::BTreeMap;
use std::fs;

use crate::harness::{Process, keyquay, shielded, shipped};

const UNIT_SETTINGS: &str = "deploy/systemd/keyquay.env";

fn read(file: &str) -> String {
    fs::read_to_string(shipped(file)).unwrap()
}

pub(super) fn of_systemd_unit(name: &str) -> String {
    let settings = read(UNIT_SETTINGS);
    settings.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().into()
}

/// The `KEYQUAY_` settings that `files` give each node, whichever way they are written.
fn settings(files: &[&str]) -> BTreeMap<String, String> {
    let text: String = files.iter().map(|file| read(file)).collect();
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words =
        lines.flat_map(|line| line.split([' ', '='])).map(|w| w.trim_matches(['"', ':', ',']));
    let words: Vec<_> = words.filter(|word| !["", "value"].contains(word)).collect();
    let pairs = words.windows(2).filter(|pair| pair[0].starts_with("KEYQUAY_"));
    pairs.map(|pair| (pair[0].into(), pair[1].into())).collect()
}

/// Starts three empty nodes as `files` would, but with the test's own addresses and secrets.
async fn founds_a_ring_that_wants_a_token(files: &[&str]) {
    let mut settings = settings(files);
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "7c1e9a40d2b85f36").unwrap();
    let token = token.path().to_str().unwrap();
    *settings.get_mut("KEYQUAY_ADMIN_TOKEN_FILE").unwrap() = token.into();
    *settings.get_mut("KEYQUAY_PUBLIC_URL").unwrap() = "https://localhost".into();

    let mut nodes = [(); 3].map(|()| Process::new(&[]).with_peer_port().with_admin_port());
    let seeds = settings.get_mut("KEYQUAY_JOIN").unwrap();
    assert_eq!(seeds.split(',').count(), nodes.len(), "every node must name all three");
    *seeds = nodes.each_ref().map(|node| node.peer_address().to_string()).join(",");
    let of_the_harness = ["_LISTEN", "_ADVERTISE", "_DATA_DIR", "_CLUSTER_SECRET"];
    settings.retain(|name, _| !of_the_harness.iter().any(|part| name.contains(part)));
    for node in &mut nodes {
        node.command().envs(&settings);
        node.spawn();
    }
    for node in &mut nodes {
        node.ready().await;
    }
    nodes[0].fill("k", &["v"]).await;
    assert_eq!(nodes[2].values("k").await, ["v"]);
    assert!(nodes[0].get("/servers.txt").await.text.contains("localhost"));

    let mut export = tokio::process::Command::from(keyquay());
    export.args(["admin", "--admin", &nodes[1].admin_url(), "export"]);
    assert!(!export.output().await.unwrap().status.success());
    assert!(export.env("KEYQUAY_ADMIN_TOKEN_FILE", token).output().await.unwrap().status.success());
}

#[tokio::test]
async fn the_systemd_units_found_a_ring() {
    founds_a_ring_that_wants_a_token(&[UNIT_SETTINGS, "deploy/systemd/keyquay.service"]).await;
}

#[tokio::test]
async fn the_compose_file_founds_a_ring() {
    founds_a_ring_that_wants_a_token(&["deploy/compose.yaml"]).await;
}

#[tokio::test]
async fn the_stateful_set_founds_a_ring() {
    founds_a_ring_that_wants_a_token(&["deploy/kubernetes.yaml"]).await;
}

#[test]
fn a_pod_asks_for_the_most_memory_that_its_settings_can_take() {
    let file = "deploy/kubernetes.yaml";
    let bytes = |size: &str| size.parse::<bytesize::ByteSize>().unwrap().as_u64();
    let setting = |name: &str| bytes(&settings(&[file])[name]);
    let most = 2 * (setting("KEYQUAY_REQUEST_MEMORY") + bytes("64MiB"))
        + 5 * setting("KEYQUAY_CAPACITY")
        + bytes("67MiB");
    let text = read(file);
    let asked: Vec<_> =
        text.split("memory: ").skip(1).map(|rest| bytes(rest.split(' ').next().unwrap())).collect();
    assert!(
        asked.len() == 2 && asked.iter().all(|asked| (most..2 * most).contains(asked)),
        "{asked:?}"
    );
}

#[test]
#[ignore = "needs git"]
fn git_ignores_the_secrets_that_the_compose_file_has_one_make() {
    for file in ["deploy/.env", "deploy/secrets/admin-token"] {
        let mut git = shielded("git");
        git.args(["check-ignore", "--quiet", file]).current_dir(shipped(""));
        assert!(git.status().unwrap().success(), "{file}");
    }
}
