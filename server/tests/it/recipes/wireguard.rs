//! Two peers exchange endpoints, and one of them moves.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use super::{Machine, run};
use crate::harness::{PATIENCE, Ring};

// Between them they hold each character of base64 that means something in a URL.
const ALICE: &str = "/8ZkQ1n+0c3vXo9Hq2uYw7LrT5mJd4sBa6eGf//KpUE=";
const BOB: &str = "t3Vh+Lq8/Nw0yRc5Zb1KxM7eJa2Ud9oPs4GiFf6nHlA=";

struct Follower {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Follower {
    fn start(machine: &Machine, peer: &str) -> Self {
        let mut command = machine.recipe("follow-endpoint", &[peer]);
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn next(&mut self) -> String {
        timeout(PATIENCE, self.lines.next_line()).await.unwrap().unwrap().unwrap()
    }
}

impl Drop for Follower {
    /// Ends its curl too.
    fn drop(&mut self) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

async fn announce(machine: &Machine, public_key: &str, port: &str) {
    let mut command = machine.recipe("announce-endpoint", &[public_key, port]);
    run(command.env("SECRET", format!("a \"secret\" of port {port}"))).await.unwrap();
}

#[tokio::test]
#[ignore = "needs curl and jq"]
async fn peers_find_each_other_and_follow_a_change_of_address() {
    let ring = Ring::start(2, &[]).await;
    let alice = Machine::new("127.0.0.2", ring[0].url());
    let bob = Machine::new("127.0.0.3", ring[1].url() + "/");

    let mut alice_follows_bob = Follower::start(&alice, BOB);
    announce(&alice, ALICE, "51820").await;
    announce(&bob, BOB, "51821").await;
    let mut bob_follows_alice = Follower::start(&bob, ALICE);
    assert_eq!(alice_follows_bob.next().await, "127.0.0.3:51821");
    assert_eq!(bob_follows_alice.next().await, "127.0.0.2:51820");

    // Neither a refresh nor a value that is no endpoint is news.
    announce(&bob, BOB, "51821").await;
    let path = format!("/v1/keys/wireguard/{BOB}");
    for junk in [json!({"value": "127.0.0.9:1\n--help"}), json!({"value_base64": "/w=="})] {
        ring[0].post(&path, junk).await.ok();
    }
    bob.move_to("127.0.0.4");
    announce(&bob, BOB, "51821").await;
    assert_eq!(alice_follows_bob.next().await, "127.0.0.4:51821");
    let page = ring[0].get(&path).await.text;
    assert!(!page.contains("127.0.0.3"), "the old endpoint is still there: {page}");
}
