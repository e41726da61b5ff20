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
async fn two_pages_open_a_data_channel() {
    // A browser offers every address that it has, so it gets a network with only loopback in it.
    let mut unshare = Command::from(shielded("unshare"));
    unshare.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    unshare.args(["sh", "-c", r#"ip link set lo up && node "$0" "$1""#]).kill_on_drop(true);
    unshare.arg(shipped("server/tests/it/recipes/webrtc.js")).arg(env!("CARGO_BIN_EXE_keyquay"));
    let transcript = run(&mut unshare).await.unwrap_or_else(|errors| panic!("{errors}"));
    assert_eq!(transcript, "You: <b>hello</b>\nThey: hello yourself");
}
