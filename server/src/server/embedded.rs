//! A throwaway node inside another program.

use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use keyquay_node::Config;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{Running, Settings};
use crate::access::AccessConfig;
use crate::scheduler::Budget;

const CAPACITY_BYTES: u64 = 256 << 20;
const CACHE_BYTES: u64 = 64 << 20;
const READY_TIME: Duration = Duration::from_secs(30);

/// A real Keyquay node for your tests, on a free port of the loopback interface.
///
/// It has a thread of its own, so it serves synchronous and asynchronous tests alike. Dropping it
/// stops the node and deletes its data. Its settings are those of `keyquay serve`, but for a
/// capacity of 256 MiB. Unlike the command, it does not guard its data against a power cut.
///
/// It raises the process's soft limit on open files, and ends the process if its disk fails.
///
/// ```
/// let server = keyquay::Server::start()?;
/// assert!(server.url().starts_with("http://127.0.0.1:"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Server {
    url: String,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _data_dir: TempDir,
}

impl Server {
    /// Starts a node, and returns when it is ready.
    ///
    /// # Errors
    ///
    /// If there is no temporary directory, port or thread to be had.
    pub fn start() -> io::Result<Self> {
        let data_dir = tempfile::Builder::new().prefix("keyquay-").tempdir()?;
        let settings = settings(data_dir.path());
        let (report, started) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("keyquay".into()).spawn(move || {
            if let Err(error) = run(settings, &report, stopped) {
                report.send(Err(io::Error::other(format!("{error:#}")))).ok();
            }
        })?;
        let url = started.recv().map_err(io::Error::other)??;
        Ok(Self { url, thread: Some((stop, thread)), _data_dir: data_dir })
    }

    /// Where it serves JSON and XML-RPC, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn settings(data_dir: &Path) -> Settings {
    Settings {
        listen: "127.0.0.1:0".parse().expect("this is an address"),
        admin_listen: None,
        admin_token: None,
        sunrpc_listen: None,
        stun_listen: None,
        stun_advertise: None,
        disabled: Vec::new(),
        public_url: None,
        peers: None,
        data_dir: data_dir.to_owned(),
        cache_bytes: CACHE_BYTES,
        is_throwaway: true,
        access: AccessConfig::default(),
        budget: Budget::for_this_process(),
        node: Config { capacity_bytes: CAPACITY_BYTES, ..Config::default() },
    }
}

/// Ends by dropping the runtime, without draining: the thread that waits for this one may be the
/// very one that should be finishing a request.
fn run(
    settings: Settings,
    report: &mpsc::Sender<io::Result<String>>,
    stopped: oneshot::Receiver<()>,
) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let running = Running::start(settings).await?;
        let ready = async {
            while running.node().readiness().is_err() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(READY_TIME, ready).await.context("the node did not become ready")?;
        report.send(Ok(format!("http://{}", running.addresses()[0].1))).ok();
        stopped.await.ok();
        Ok(())
    })
}
