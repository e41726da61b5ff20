//! What a node prints: its log on standard error, and where it listens on standard output.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::gateway::ACCESS_LOG;
use crate::log_queue::LogQueue;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

pub(super) struct Log {
    format: Format,
    stdout: Arc<LogQueue>,
    stderr: Arc<LogQueue>,
}

impl Log {
    pub(super) fn start(
        format: Format,
        level: LevelFilter,
        has_access_log: bool,
    ) -> io::Result<Self> {
        let (stdout, stderr) = (LogQueue::start(io::stdout())?, LogQueue::start(io::stderr())?);
        // Its own errors would go straight to standard error, which may be full or closed.
        let lines = fmt::layer().with_writer(Lines(Arc::clone(&stderr))).log_internal_errors(false);
        let lines = match format {
            Format::Text if io::stderr().is_terminal() => lines.with_target(false).boxed(),
            Format::Text => lines.with_target(false).with_ansi(false).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // The libraries' detail is of no use to an operator, and may quote what clients sent.
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_target("keyquay", level)
            // It warns of every malformed datagram.
            .with_target("stun_types", LevelFilter::OFF)
            .with_targets(has_access_log.then_some((ACCESS_LOG, LevelFilter::INFO)));
        tracing_subscriber::registry().with(filter).with(lines).init();
        Ok(Self { format, stdout, stderr })
    }

    /// Printed at every log level, since with port 0 there is no other way to know.
    pub(super) fn announce(&self, service: &str, address: SocketAddr) {
        let line = match self.format {
            Format::Text => format!("listening on {address} for {service}"),
            Format::Json => {
                serde_json::json!({ "message": "listening", "service": service, "address": address })
                    .to_string()
            }
        };
        self.stderr.flush();
        self.stdout.push(format!("{line}\n").as_bytes());
        self.stdout.flush();
    }

    /// Writes out what is left, and says whether standard error is still taking lines.
    pub(super) fn finish(&self) -> bool {
        self.stderr.flush()
    }
}

struct Lines(Arc<LogQueue>);

/// Takes one event, in one write.
struct Line<'a> {
    queue: &'a LogQueue,
    /// An error is waited for, since it may be the last thing that the process says.
    is_error: bool,
}

impl<'a> MakeWriter<'a> for Lines {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { queue: &self.0, is_error: false }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        Line { queue: &self.0, is_error: *event.level() == Level::ERROR }
    }
}

impl Write for Line<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.queue.push(line);
        if self.is_error {
            self.queue.flush();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
