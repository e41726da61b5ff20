//! Starts the real binary, alone or in a ring, calls it, and waits for things to come true.

mod dns;
mod events;
mod http;
mod network;
mod port;
mod process;
mod proxy;
mod ring;
mod socket;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) use dns::SlowDns;
pub(crate) use events::Events;
pub(crate) use http::{Answer, Api, texts, xml_result};
pub(crate) use network::{is_in_own_network, output};
pub(crate) use port::Port;
pub(crate) use process::Process;
pub(crate) use proxy::Proxy;
pub(crate) use ring::{CLUSTER_SECRET, Ring};
pub(crate) use socket::Socket;
use tokio::time::{sleep, timeout};

/// Far longer than anything should take, so that a busy machine fails no test.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The binary, shielded from the settings of whoever runs the tests.
pub(crate) fn keyquay() -> Command {
    shielded(env!("CARGO_BIN_EXE_keyquay"))
}

/// Any program, shielded likewise.
pub(crate) fn shielded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("KEYQUAY_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
}

/// Where a file of this repository is, given its path from the root.
pub(crate) fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Tries `check` until it gives something, and fails the test if `what` never happens.
pub(crate) async fn eventually<T, F: Future<Output = Option<T>>>(
    what: &str,
    mut check: impl FnMut() -> F,
) -> T {
    let tries = async {
        loop {
            match check().await {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    timeout(PATIENCE, tries).await.unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}
