//! A server's process, with a fresh directory and ports of its own. Nothing outlives the drop.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use crate::load::http::Connection;
use crate::rig::Rig;

/// The longest that a server is waited for.
const PATIENCE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

const LOG_LINES_SHOWN: usize = 10;

/// A free port on loopback.
///
/// A socket that never listens holds it, so Linux gives it to no outgoing connection while its
/// server is down, yet lets the server listen there.
pub(super) struct Port {
    pub(super) number: u16,
    _holder: TcpSocket,
}

impl Port {
    pub(super) fn reserve() -> Result<Self> {
        let holder = TcpSocket::new_v4()?;
        holder.set_reuseaddr(true)?;
        holder.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { number: holder.local_addr()?.port(), _holder: holder })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}

pub(crate) struct Process {
    pub(super) command: Command,
    /// Where clients connect.
    pub(super) port: Port,
    /// Where others of its kind connect, if it has any.
    pub(super) peer_port: Port,
    child: Option<Child>,
    home: TempDir,
}

impl Process {
    /// A server that is not running yet. It will run in its own directory.
    pub(super) fn new(rig: &Rig, mut command: Command) -> Result<Self> {
        let home = rig.directory()?;
        let log = File::create(home.path().join("log"))?;
        command.current_dir(&home).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Settings in the caller's environment would replace the defaults that we mean to measure.
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        // In a group of its own, it can be killed together with its workers.
        command.process_group(0);
        let (port, peer_port) = (Port::reserve()?, Port::reserve()?);
        Ok(Self { command, port, peer_port, child: None, home })
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    pub(crate) fn pid(&self) -> Result<u32> {
        Ok(self.child.as_ref().with_context(|| format!("{self} is not running"))?.id())
    }

    pub(crate) fn spawn(&mut self) -> Result<()> {
        self.kill();
        self.child = Some(self.command.spawn().with_context(|| format!("cannot run {self}"))?);
        Ok(())
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // These fail only if it has gone already.
            kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
            child.wait().ok();
        }
    }

    /// Stops it with SIGSTOP for `time`.
    pub(crate) async fn pause(&self, time: Duration) -> Result<()> {
        let group = Pid::from_child(self.child.as_ref().context("it is not running")?);
        kill_process_group(group, Signal::STOP)?;
        sleep(time).await;
        Ok(kill_process_group(group, Signal::CONT)?)
    }

    pub(super) async fn wait_until_listening(&mut self) -> Result<()> {
        let port = self.port();
        self.wait_until(async || Connection::open(port).await.map(drop)).await
    }

    /// Waits until the reply to `request` holds what is `expected`.
    pub(super) async fn wait_for(&mut self, request: &str, expected: &[&str]) -> Result<()> {
        let port = self.port();
        let ask = async || Connection::open(port).await?.send(request).await?.check(expected);
        self.wait_until(ask).await
    }

    async fn wait_until(&mut self, ask: impl AsyncFn() -> Result<()>) -> Result<()> {
        let began = Instant::now();
        while let Err(error) = ask().await {
            self.ensure_running()?;
            if began.elapsed() > PATIENCE {
                bail!("{self} kept us waiting: {error:#}\n{}", self.end_of_log());
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Fails, with the end of its log, if it has exited by itself.
    pub(crate) fn ensure_running(&mut self) -> Result<()> {
        match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => bail!("{self} stopped ({status}):\n{}", self.end_of_log()),
            None => Ok(()),
        }
    }

    fn end_of_log(&self) -> String {
        let log = fs::read(self.home().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.command.get_program().display().fmt(f)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
