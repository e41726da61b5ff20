//! A network of a test's own, from which nothing else can be reached.

use std::process::Stdio;

use tokio::process::Command;
use tokio::time::timeout;

use super::{PATIENCE, shielded};

const INSIDE: &str = "IN_OWN_NETWORK";

/// Says whether the test is in a network that has only loopback. If not, it runs the test in one,
/// with mounts of its own too. Whatever the test starts there ends with it.
pub(crate) async fn is_in_own_network() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        output(&mut Command::from(shielded("ip")), &["link", "set", "lo", "up"]).await;
        return true;
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut unshare = Command::from(shielded("unshare"));
    unshare.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    unshare.arg(program).env(INSIDE, "1");
    let text = output(&mut unshare, &["--ignored", "--exact", test.name().unwrap()]).await;
    assert!(text.contains("1 passed"), "{text}");
    false
}

/// What a slow command prints, having succeeded.
pub(crate) async fn output(command: &mut Command, arguments: &[&str]) -> String {
    let child = command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let output = timeout(4 * PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    text
}
