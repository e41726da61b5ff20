//! `keyquay admin import`: cuts standard input into batches of whole lines, and keeps a few on
//! their way at once. The node reads the lines; this numbers them, and checks that none is missing.

use std::fs::File;
use std::io::{self, BufRead as _, BufReader, IsTerminal as _, Read as _, Stdin, Write as _};
use std::os::fd::AsFd as _;
use std::pin::pin;

use anyhow::{Context as _, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use futures_util::{StreamExt as _, stream};
use tokio::task::spawn_blocking;

use super::client::{AdminClient, MAX_LINE_BYTES};
use super::export::warn_of_gaps;
use super::progress;
use crate::admin::wire::{self, Imported, MAX_BATCH_BYTES, Mark, Stopped};
use crate::cli::client::output::warn_if_degraded;

const BATCH_BYTES: usize = MAX_BATCH_BYTES / 2;
const BATCHES_AT_ONCE: usize = 4;

const CUT_OFF: &str = "the export is cut off, since its last line is missing";

pub(super) async fn run(client: &AdminClient) -> anyhow::Result<()> {
    ensure!(!io::stdin().is_terminal(), "give an export on standard input, as in `< FILE`");
    let bar = progress::bar("importing", input_bytes());
    let reader = BufReader::with_capacity(MAX_LINE_BYTES, DecodeReaderBytes::new(io::stdin()));
    let batches = stream::unfold(Input { reader, next_line: 1, fault: None }, async |mut input| {
        let read = spawn_blocking(move || Some((input.next_batch().transpose()?, input)));
        read.await.expect("reading does not panic")
    });
    // In order, so that the first bad line is the one named, and all before it are stored.
    let mut outcomes = pin!(batches.map(|batch| send(client, batch)).buffered(BATCHES_AT_ONCE));

    let mut tally = Tally::default();
    while let Some(outcome) = outcomes.next().await {
        let (imported, bytes) = outcome.map_err(|error| {
            anyhow!("{error:#}. Any rows before that line are imported, and some after it may be")
        })?;
        bar.suspend(|| tally.add(imported));
        bar.inc(bytes);
        bar.set_message(format!("({})", progress::rows(tally.stored)));
    }
    drop(bar);

    let Tally { stored, expired, degraded, last_mark, is_open, fault } = tally;
    // That is what an export leaves behind if it cannot even reach its node.
    ensure!(stored + expired > 0 || last_mark.is_some(), "the input is empty");
    warn_if_degraded(degraded);
    let summary = format!("imported {}; {expired} had expired", progress::rows(stored));
    if let Some(fault) = fault.as_deref().or(is_open.then_some(CUT_OFF)) {
        bail!("{fault} ({summary})");
    }
    Ok(writeln!(io::stdout(), "{summary}")?)
}

/// What has been imported so far. Each export in the input is held to its own count of rows.
#[derive(Default)]
struct Tally {
    stored: u64,
    expired: u64,
    degraded: bool,
    /// How many rows came before the latest first or last line.
    last_mark: Option<u64>,
    /// That was a first line.
    is_open: bool,
    /// The first sign that rows are missing.
    fault: Option<String>,
}

impl Tally {
    fn add(&mut self, batch: Imported) {
        for (rows_before, mark) in batch.marks {
            let position = self.stored + self.expired + rows_before;
            let found = position - self.last_mark.replace(position).unwrap_or(0);
            let was_open = std::mem::replace(&mut self.is_open, matches!(mark, Mark::Begin { .. }));
            let fault = match mark {
                Mark::End { rows, degraded, skipped_share } => {
                    warn_of_gaps(degraded, skipped_share);
                    (found < rows).then(|| {
                        format!(
                            "the export had {}, and this has only {found}; to import a part on \
                             purpose, leave out the first and last line",
                            progress::rows(rows)
                        )
                    })
                }
                _ => was_open.then(|| CUT_OFF.to_owned()),
            };
            self.fault = self.fault.take().or(fault);
        }
        self.stored += batch.stored;
        self.expired += batch.expired;
        self.degraded |= batch.degraded;
    }
}

/// The size of standard input, if it is a file.
fn input_bytes() -> Option<u64> {
    let metadata = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    metadata.is_file().then_some(metadata.len())
}

struct Batch {
    first_line: u64,
    lines: Vec<u8>,
}

struct Input {
    reader: BufReader<DecodeReaderBytes<Stdin, Vec<u8>>>,
    next_line: u64,
    /// Why reading stopped, kept until the lines before it have been given out.
    fault: Option<anyhow::Error>,
}

impl Input {
    fn next_batch(&mut self) -> anyhow::Result<Option<Batch>> {
        let mut batch = Batch { first_line: self.next_line, lines: Vec::new() };
        while batch.lines.len() < BATCH_BYTES && self.fault.is_none() {
            let whole_bytes = batch.lines.len();
            let mut line = (&mut self.reader).take(MAX_LINE_BYTES as u64);
            let fault = match line.read_until(b'\n', &mut batch.lines) {
                Ok(0) => break,
                Ok(MAX_LINE_BYTES) => anyhow!(
                    "this is too long for a row, at 64 KiB or more; lines must end in LF or CRLF"
                ),
                Ok(_) => {
                    self.next_line += 1;
                    continue;
                }
                Err(error) => error.into(),
            };
            batch.lines.truncate(whole_bytes);
            self.fault = Some(fault.context(format!("line {}", self.next_line)));
        }
        if batch.lines.is_empty() {
            self.fault.take().map_or(Ok(None), Err)
        } else {
            Ok(Some(batch))
        }
    }
}

/// Gives what the node made of the batch, and its size.
async fn send(
    client: &AdminClient,
    batch: anyhow::Result<Batch>,
) -> anyhow::Result<(Imported, u64)> {
    let Batch { first_line, lines } = batch?;
    let bytes = lines.len() as u64;
    let reply = async { anyhow::Ok(client.post(wire::IMPORT, lines).await?.json().await?) };
    let imported: Imported =
        reply.await.with_context(|| format!("stopped at line {first_line}"))?;
    if let Some(Stopped { lines_before, reason }) = imported.stopped {
        bail!("line {}: {reason}", first_line + lines_before);
    }
    Ok((imported, bytes))
}
