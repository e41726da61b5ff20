//! The data directory of `serve --ephemeral`, which goes when the process does.

use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Context as _;

/// Its input is a pipe from this process, which closes however this process ends. Test harnesses
/// mostly end it with `kill -9`.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$0""#;

pub(super) struct Scratch {
    directory: tempfile::TempDir,
    janitor: Child,
}

impl Scratch {
    pub(super) fn new() -> anyhow::Result<Self> {
        let directory = (tempfile::Builder::new().prefix("keyquay-").tempdir())
            .context("cannot make a temporary directory")?;
        let janitor = Command::new("/bin/sh")
            .args(["-c".as_ref(), JANITOR.as_ref(), directory.path().as_os_str()])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self { directory, janitor })
    }

    pub(super) fn path(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.janitor.wait().ok();
    }
}
