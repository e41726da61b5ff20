//! Ends a process that has been told to stop and cannot, as when all its threads wait for a disk.

use std::thread;
use std::time::Duration;

use crate::cli::signals::Signals;

/// More than a stop can take: finishing requests, saying goodbye and the last flush.
const STOPPING_TIME: Duration = Duration::from_secs(30);

/// It has a thread and a runtime of its own, so that it needs nothing of the node's.
pub(super) fn enforce(shutdown_delay: Duration) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = {
        let _context = runtime.enter();
        Signals::catch()?
    };
    thread::Builder::new().name("deadline".into()).spawn(move || {
        runtime.block_on(signals.next());
        thread::sleep(shutdown_delay + STOPPING_TIME);
        tracing::error!("the node has not stopped in time; exiting");
        std::process::exit(1)
    })?;
    Ok(())
}
