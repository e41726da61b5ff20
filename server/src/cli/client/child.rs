//! Running a user's command for as long as something holds, and no longer.
//!
//! The command gets a process group of its own, so that what it starts is stopped with it. The
//! group's leader is a guard, which kills the group once this process is gone, even by `kill -9`.

use std::ffi::OsString;
use std::io::{self, IsTerminal as _};
use std::os::unix::process::ExitStatusExt as _;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::select_all;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// Its input is a pipe from this process, which closes when this process ends.
const GUARD: &str = "trap '' HUP INT QUIT TERM USR1 USR2; read -r _; kill -s KILL 0";

/// The status to end with, and nothing more to say. As an error it passes up to `main`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("exit status {0}")]
pub(in crate::cli) struct Exit(pub(in crate::cli) u8);

impl Exit {
    pub(super) fn into_result(self) -> anyhow::Result<()> {
        if self.0 == 0 { Ok(()) } else { Err(self.into()) }
    }
}

/// A running command. Dropping this kills it, and all that it has started.
pub(super) struct Child {
    process: tokio::process::Child,
    group: Pid,
    signals: Vec<unix::Signal>,
    _guard: tokio::process::Child,
}

impl Child {
    /// Starts `command`, a program and its arguments, with these `variables` added.
    pub(super) fn spawn(
        command: &[OsString],
        variables: &[(&str, String)],
    ) -> anyhow::Result<Self> {
        let (program, arguments) = command.split_first().context("the command is empty")?;
        let catch = |signal: Signal| unix::signal(SignalKind::from_raw(signal.as_raw()));
        // Ctrl-Z would suspend this process alone, and leave the command unwatched.
        let signals = catch(Signal::TSTP)
            .and_then(|_| PASSED_ON.into_iter().map(catch).collect())
            .context("cannot catch signals")?;

        let guard = Command::new("/bin/sh")
            .args(["-c", GUARD])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run /bin/sh")?;
        let group = guard.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let group = group.expect("a process that has not been waited for has an id");

        // Outside the terminal's own group, a read of the terminal would suspend the command.
        let input = if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() };
        let process = Command::new(program)
            .args(arguments)
            .envs(variables.iter().cloned())
            .process_group(group.as_raw_pid())
            .stdin(input)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { process, group, signals, _guard: guard })
    }

    /// Waits for the command to end, and passes signals on to it meanwhile. Cancel-safe.
    pub(super) async fn wait(&mut self) -> io::Result<Exit> {
        loop {
            let signals = self.signals.iter_mut().map(|signal| Box::pin(signal.recv()));
            let place = tokio::select! {
                status = self.process.wait() => {
                    let status = status?;
                    // As a shell reports a death by a signal.
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    return Ok(Exit(code.unwrap_or(1) as u8));
                }
                (_, place, _) = select_all(signals) => place,
            };
            self.send(PASSED_ON[place]);
        }
    }

    /// Asks the command to stop, and kills it if it has not within `grace`.
    pub(super) async fn stop(mut self, grace: Duration) -> io::Result<Exit> {
        self.send(Signal::TERM);
        if timeout(grace, self.wait()).await.is_err() {
            self.send(Signal::KILL);
        }
        self.wait().await
    }

    fn send(&self, signal: Signal) {
        // This fails only if none of them is left.
        kill_process_group(self.group, signal).ok();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.send(Signal::KILL);
    }
}
