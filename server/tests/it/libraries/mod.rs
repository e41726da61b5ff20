//! The protocols of other projects' clients.

mod pkarr;
mod real;
mod signaling;
mod stun;

use crate::harness::{Process, keyquay};

/// What `keyquay admin` prints, having succeeded.
async fn admin(node: &Process, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::from(keyquay());
    command.args(["admin", "--admin", &node.admin_url()]).args(arguments);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
