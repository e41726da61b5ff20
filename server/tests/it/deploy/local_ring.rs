//! The script that runs a ring on one machine.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::process::Child;
use tokio::time::timeout;

use crate::harness::{Api, PATIENCE, Port, shielded, shipped};

/// The script, as a terminal would run it: in a process group of its own.
struct Script {
    child: Child,
    group: Pid,
    temporary: TempDir,
}

impl Script {
    fn start(ports: &[Port]) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = tokio::process::Command::from(shielded(shipped("deploy/local-ring")));
        command.args(ports.iter().map(|port| port.address().port().to_string()));
        command.env("BINARY", env!("CARGO_BIN_EXE_keyquay")).env("TMPDIR", temporary.path());
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        let group = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
        Self { child, group, temporary }
    }

    /// Waits for it to exit, and checks that it has left nothing behind.
    async fn exit_code(&mut self, ports: &[Port]) -> Option<i32> {
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
        assert!(ports.iter().all(|port| TcpStream::connect(port.address()).is_err()));
        assert_eq!(fs::read_dir(&self.temporary).unwrap().count(), 0);
        status.code()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if self.child.id().is_some() {
            kill_process_group(self.group, Signal::KILL).ok();
        }
    }
}

#[tokio::test]
#[ignore = "needs bash"]
async fn it_runs_one_ring_until_ctrl_c() {
    let ports = [(); 3].map(|()| Port::reserve());
    let mut script = Script::start(&ports);
    let mut lines = BufReader::new(script.child.stdout.take().unwrap()).lines();
    let ready = async { while !lines.next_line().await.unwrap().unwrap().contains("is ready") {} };
    timeout(PATIENCE, ready).await.unwrap();

    let node = |index: usize| Api::at(format!("http://{}", ports[index]));
    node(0).fill("colors", &["red"]).await;
    assert_eq!(node(2).values("colors").await, ["red"]);

    kill_process_group(script.group, Signal::INT).unwrap();
    assert_eq!(script.exit_code(&ports).await, Some(0));
}

#[tokio::test]
#[ignore = "needs bash"]
async fn it_names_a_port_that_is_taken_and_stops_the_other_nodes() {
    let ports = [(); 2].map(|()| Port::reserve());
    let _taken = TcpListener::bind(ports[1].address()).unwrap();
    let mut script = Script::start(&ports);
    assert_eq!(script.exit_code(&ports[..1]).await, Some(1));
    let mut errors = BufReader::new(script.child.stderr.take().unwrap()).lines();
    let error = errors.next_line().await.unwrap().unwrap();
    assert!(error.contains(&format!("cannot listen on {}", ports[1])), "{error}");
}
