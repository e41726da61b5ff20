//! The Rust examples in the manual of release 0.1.0 go on compiling and working.
//!
//! `manual-0.1/` holds them as they were published, and is not to be edited.

use std::fs;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::time::timeout;

use super::impostors::behind_tls;
use crate::harness::{PATIENCE, Process, shielded};

const TEST: &str = "client::manual::the_examples_of_the_first_release_run_unchanged";
const IS_INSIDE: &str = "IN_A_NETWORK_OF_ITS_OWN";

mod readme {
    include!("manual-0.1/readme.rs");
    pub(super) const RUN: fn() -> Result<(), Error> = main;
}

mod first {
    include!("manual-0.1/first.rs");
    pub(super) const RUN: fn() -> Result<(), Error> = main;
}

include!("manual-0.1/connect.rs");
include!("manual-0.1/follow.rs");

fn embedded() -> std::io::Result<()> {
    include!("manual-0.1/embedded.rs");
    Ok(())
}

/// They name port 5851, so this test runs itself again where that port is sure to be its own.
#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn the_examples_of_the_first_release_run_unchanged() {
    if std::env::var_os(IS_INSIDE).is_some() {
        return run_examples().await;
    }
    let home = tempfile::tempdir().unwrap();
    let mut unshare = tokio::process::Command::from(shielded("unshare"));
    unshare.args(["--map-root-user", "--net", "--pid", "--kill-child"]);
    unshare.args(["sh", "-c", r#"ip link set lo up && "$0" --ignored --nocapture --exact "$1""#]);
    unshare.arg(std::env::current_exe().unwrap()).arg(TEST).current_dir(&home);
    unshare.env(IS_INSIDE, "1").env("TMPDIR", home.path()).env("KEYQUAY_TOKEN", "unused");
    let mut child = unshare.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();

    // The last example never ends.
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut printed = String::new();
    while !printed.ends_with("+ b\"here\"\n") {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap();
        printed += &line.unwrap_or_else(|| panic!("the examples stopped after: {printed}"));
        printed.push('\n');
    }
    assert!(printed.contains("green\ngreen\nred\nhttp://127.0.0.1:"), "{printed}");
}

async fn run_examples() {
    let mut node = Process::new(&["--listen", "127.0.0.1:5851"]);
    node.spawn();
    let client = Client::builder().gateway("127.0.0.1:5851").retries(20).build().unwrap();
    client.put("peers", "here", super::TTL).await.unwrap();
    for main in [readme::RUN, first::RUN] {
        tokio::task::spawn_blocking(main).await.unwrap().unwrap();
    }
    embedded().unwrap();
    fs::write("company-ca.pem", behind_tls(&node).await.1).unwrap();
    connect().unwrap();
    follow(&client).await.unwrap();
}
