//! One `keyquay serve`, which keeps its ports and its data through restarts.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::{Api, CLUSTER_SECRET, PATIENCE, POLL_INTERVAL, Port, eventually, keyquay};

/// It is also the [`Api`] of its public port.
///
/// Killed when dropped. If the test is failing, its log is printed.
pub(crate) struct Process {
    command: Command,
    child: Option<Child>,
    home: TempDir,
    port: Port,
    sunrpc_port: Port,
    peer_port: Port,
    admin_port: Port,
    api: Api,
}

impl Process {
    /// Starts a node on its own, and waits until it is ready.
    pub(crate) async fn start(flags: &[&str]) -> Self {
        let mut process = Self::new(flags);
        process.restart().await;
        process
    }

    /// A node that is not running yet. `flags` override the ports and directory chosen for it.
    pub(crate) fn new(flags: &[&str]) -> Self {
        Self::run_by(keyquay(), flags)
    }

    /// The same, where `command` becomes the binary and passes its further arguments on.
    pub(crate) fn run_by(mut command: Command, flags: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (port, sunrpc_port, peer_port) = (Port::reserve(), Port::reserve(), Port::reserve());
        let admin_port = Port::reserve();
        let log = File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        command.arg("serve").args(flags).current_dir(home.path());
        command.env("KEYQUAY_LISTEN", port.to_string());
        command.env("KEYQUAY_SUNRPC_LISTEN", sunrpc_port.to_string());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let api = Api::unpooled(format!("http://{port}"));
        Self { command, child: None, home, port, sunrpc_port, peer_port, admin_port, api }
    }

    /// Opens its peer port, with the secret that the tests' rings share.
    pub(crate) fn with_peer_port(mut self) -> Self {
        self.command.env("KEYQUAY_PEER_LISTEN", self.peer_port.to_string());
        self.command.env("KEYQUAY_CLUSTER_SECRET", CLUSTER_SECRET);
        self
    }

    /// Opens its peer port, as the first member of a new ring.
    pub(crate) fn founding_ring(self) -> Self {
        let init = keyquay().arg("init").arg("--data-dir").arg(self.data_dir()).output().unwrap();
        assert!(init.status.success(), "{init:?}");
        self.with_peer_port()
    }

    /// Opens its admin port, which takes the operator's routes off the public one.
    pub(crate) fn with_admin_port(mut self) -> Self {
        self.command.env("KEYQUAY_ADMIN_LISTEN", self.admin_port.to_string());
        self
    }

    /// For adding flags and variables, which count from the next start.
    pub(crate) fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Starts it, killing it first if it is running, and does not wait.
    pub(crate) fn spawn(&mut self) {
        self.kill();
        self.child = Some(self.command.spawn().unwrap());
    }

    /// Starts it, killing it first if it is running, and waits until it is ready.
    pub(crate) async fn restart(&mut self) {
        self.spawn();
        self.ready().await;
    }

    pub(crate) async fn ready(&mut self) {
        let api = self.api.clone();
        eventually("the node is ready", || {
            assert_eq!(self.exit_status(), None, "the node has exited");
            async { api.is_ready().await.then_some(()) }
        })
        .await;
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM, and blocks until it has exited.
    pub(crate) fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        if signal == Signal::STOP {
            // Its threads go on serving until one of them has been scheduled to take the signal.
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), options).unwrap();
        }
    }

    /// Blocks until it has exited.
    pub(crate) fn wait(&mut self) -> ExitStatus {
        let began = Instant::now();
        loop {
            if let Some(status) = self.exit_status() {
                self.child = None;
                return status;
            }
            assert!(began.elapsed() < PATIENCE, "the node did not exit");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut().expect("the node was started").try_wait().unwrap()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.child.is_some()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("the node is running"))
    }

    pub(crate) fn admin(&self) -> Api {
        Api::at(self.admin_url())
    }

    pub(crate) fn admin_url(&self) -> String {
        format!("http://{}", self.admin_port)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn sunrpc_address(&self) -> SocketAddr {
        self.sunrpc_port.address()
    }

    pub(crate) fn peer_address(&self) -> SocketAddr {
        self.peer_port.address()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.path().join("keyquay-data")
    }

    /// Stops it, and gives all that it had to print. Only this can show that a line is absent.
    pub(crate) fn whole_log(&mut self) -> String {
        self.terminate();
        self.log()
    }

    /// What it has printed so far, in every run. A line can come later than the reply that it is about.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("log")).unwrap()).into_owned()
    }

    /// Waits for `text` to appear in its log.
    pub(crate) async fn logs(&self, text: &str) {
        let what = format!("the log says {text:?}");
        eventually(&what, || async { self.log().contains(text).then_some(()) }).await;
    }

    /// Waits until it answers, and gives its id.
    pub(crate) async fn id(&self) -> String {
        eventually("the node answers", || self.status()).await["id"].as_str().unwrap().to_owned()
    }
}

impl Deref for Process {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- the log of {} ----\n{}", self.url(), self.log());
        }
    }
}
