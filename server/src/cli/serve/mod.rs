//! `keyquay serve`: the life of a node's process, from its flags to its last signal.

mod args;
mod deadline;
mod ephemeral;
mod log;
mod values;

use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

use super::signals::Signals;
use crate::access::Access;
use crate::server::{BadSetting, Running, Settings};
use crate::storage::RECOVERY_THREAD;
pub(super) use args::{Args, SECRET_VARIABLES};
use ephemeral::Scratch;
use log::Log;
pub(super) use values::public_url;

const WORKER_THREAD: &str = "worker";

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.settings().map_err(BadSetting)?;
    let scratch = args.ephemeral.then(Scratch::new).transpose()?;
    if let Some(scratch) = &scratch {
        settings.data_dir = scratch.path().into();
    }
    let log = Log::start(args.log_format, args.log_level, args.access_log)?;
    log_panics();
    settings.warn_if_short_of_memory();

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.thread_name(WORKER_THREAD).enable_all().build()?;
    let outcome = runtime.block_on(serve(settings, &args, &log));
    // A name lookup cannot be interrupted, and is not worth waiting for.
    runtime.shutdown_background();
    if !log.finish() {
        // To print an error would wait for ever.
        std::process::exit(outcome.as_ref().map_or_else(super::exit_status, |()| 0).into());
    }
    outcome
}

async fn serve(settings: Settings, args: &Args, log: &Log) -> anyhow::Result<()> {
    // Caught, a write past the limit on a file's size is an error. Otherwise it kills in silence.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let mut signals = Signals::catch()?;
    let hangups = signal(SignalKind::hangup())?;
    deadline::enforce(args.shutdown_delay)?;
    let mut running = tokio::select! {
        started = Running::start(settings) => started?,
        // Starting is safe to interrupt anywhere, and may take a while.
        () = signals.next() => return Ok(()),
    };
    tracing::info!(id = %running.node().id(), version = env!("CARGO_PKG_VERSION"), "started");
    for (service, address) in running.addresses() {
        log.announce(service, *address);
    }

    tokio::spawn(reload_on(hangups, running.access()));
    let outcome = tokio::select! {
        outcome = running.finished() => outcome,
        () = signals.next() => Ok(()),
    };
    tracing::info!("stopping");
    tokio::select! {
        () = running.stop(args.shutdown_delay) => outcome,
        () = signals.next() => anyhow::bail!("stopped by a second signal, with requests unfinished"),
    }
}

async fn reload_on(mut hangups: Signal, access: Arc<Access>) {
    while hangups.recv().await.is_some() {
        let access = Arc::clone(&access);
        if let Ok(Err(cause)) = spawn_blocking(move || access.reload_tokens()).await {
            tracing::warn!("SIGHUP has changed nothing: {cause}");
        }
    }
}

/// A panic in a task costs one connection. On a storage thread it would leave every write waiting
/// for ever while the node looked healthy, so there it ends the process.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        if std::thread::current().name() == Some(RECOVERY_THREAD) {
            return;
        }
        tracing::error!(%panic, backtrace = %std::backtrace::Backtrace::capture(), "this is a bug");
        if std::thread::current().name() != Some(WORKER_THREAD) {
            std::process::exit(101);
        }
    }));
}
