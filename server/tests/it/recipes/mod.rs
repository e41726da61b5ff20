//! The programs in `docs/recipes/`, run as the manual says.

mod claims;
mod dyndns;
mod fleet;
mod python;
mod wireguard;

use std::ffi::OsStr;
use std::fs;
use std::process::Output;

use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

use crate::harness::{PATIENCE, shielded, shipped};

/// A machine with an address of its own on the loopback network, from which its curl calls.
struct Machine {
    home: TempDir,
    gateway: String,
}

impl Machine {
    fn new(address: &str, gateway: String) -> Self {
        let machine = Self { home: tempfile::tempdir().unwrap(), gateway };
        machine.move_to(address);
        machine
    }

    fn move_to(&self, address: &str) {
        fs::write(self.home.path().join(".curlrc"), format!("interface = {address}\n")).unwrap();
    }

    fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::from(shielded(program));
        command.args(arguments).current_dir(&self.home).kill_on_drop(true);
        command.env("CURL_HOME", self.home.path()).env("GATEWAY", &self.gateway);
        command
    }

    fn recipe(&self, name: &str, arguments: &[&str]) -> Command {
        self.command(shipped("docs/recipes").join(name), arguments)
    }
}

/// What a command printed: its output if it succeeded, and otherwise its errors.
async fn run(command: &mut Command) -> Result<String, String> {
    let output = timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    let Output { status, stdout, stderr } = output;
    let text = |bytes| String::from_utf8(bytes).unwrap().trim_end().to_owned();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

#[tokio::test]
#[ignore = "needs chromium, unshare, ip and npm ci"]
async fn eight_pages_form_a_mesh_and_a_ninth_joins_after_a_node_is_killed() {
    // A browser offers every address that it has, so it gets a network with only loopback in it.
    let mut unshare = Command::from(shielded("unshare"));
    unshare.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    unshare.args(["sh", "-c", r#"ip link set lo up && node "$0""#]).kill_on_drop(true);
    unshare.arg(shipped("server/tests/it/recipes/webrtc.js"));
    let output = unshare.env("BINARY", env!("CARGO_BIN_EXE_keyquay")).output();
    let Output { status, stderr, .. } = timeout(5 * PATIENCE, output).await.unwrap().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
}
