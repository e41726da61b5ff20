//! The Python example.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::time::timeout;

use super::Machine;
use crate::harness::{PATIENCE, Process};

#[tokio::test]
#[ignore = "needs python3"]
async fn python_puts_waits_and_follows() {
    let node = Process::start(&[]).await;
    let machine = Machine::new("127.0.0.1", node.url());
    let mut python = machine.recipe("meet.py", &["game/a b?", "alice"]);
    let mut python = python.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(python.stdout.take().unwrap()).lines();
    let mut says = async |line: &str| {
        assert_eq!(timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap(), line);
    };

    assert_eq!(node.values("game/a%20b%3F?wait=50").await, ["alice"]);
    let bob = json!({"value": "bob: hi", "secret": "s"});
    node.post("/v1/keys/game/a%20b%3F", bob.clone()).await.ok();
    for line in ["met ['alice', 'bob: hi']", "put 'alice'", "put 'bob: hi'", "ready None"] {
        says(line).await;
    }
    node.post("/v1/remove/game/a%20b%3F", bob).await.ok();
    says("remove 'bob: hi'").await;
}
