//! The settings in the shipped files.

use std::fs;

use crate::harness::{Process, shipped};

const UNIT_SETTINGS: &str = "deploy/systemd/keyquay.env";

fn read(file: &str) -> String {
    fs::read_to_string(shipped(file)).unwrap()
}

pub(super) fn of_systemd_unit(name: &str) -> String {
    let settings = read(UNIT_SETTINGS);
    settings.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().into()
}

#[tokio::test]
async fn a_node_starts_with_the_settings_of_the_systemd_unit() {
    let mut node = Process::new(&[]).founding_ring();
    let settings = read(UNIT_SETTINGS);
    let settings = settings.lines().filter(|line| !line.starts_with('#'));
    // The addresses are only examples, so the test's own stay in their place.
    let is_address = |name: &str| name.ends_with("_LISTEN") || name.ends_with("_JOIN");
    node.command().envs(settings.filter_map(|l| l.split_once('=')).filter(|(n, _)| !is_address(n)));
    node.restart().await;
    assert!(node.get("/servers.txt").await.text.contains("keyquay.example.org"));
}
