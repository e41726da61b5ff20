//! `keyquay admin export`. It succeeds only if the node's last line says that it has finished.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use indicatif::ProgressDrawTarget;

use super::client::{AdminClient, Lines};
use super::progress;
use crate::admin::wire::{self, Mark};
use crate::cli::client::output::warn;
use crate::cli::signals::Signals;

const BUFFER_BYTES: usize = 256 << 10;
const ROWS_BETWEEN_REPORTS: u64 = 1000;

/// How the node begins a [`Mark`], so that rows can be passed on unparsed.
const MARK_START: &str = r#"{"export""#;

pub(super) async fn run(client: &AdminClient, output: Option<&Path>) -> anyhow::Result<()> {
    let rows = match output.filter(|path| *path != "-") {
        Some(path) => replace_file(client, path)
            .await
            .with_context(|| format!("cannot export to {}", path.display()))?,
        None => export(client, io::stdout().lock(), !io::stdout().is_terminal()).await?,
    };
    writeln!(io::stderr(), "exported {}", progress::rows(rows)).ok();
    Ok(())
}

/// Writes beside `path`, and takes its place only when all is on the disk.
async fn replace_file(client: &AdminClient, path: &Path) -> anyhow::Result<u64> {
    // A link is followed, and not replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    ensure!(!path.exists() || path.is_file(), "it is not a regular file");
    let directory = path.parent().context("it is not a file")?;
    // Caught, so that the unfinished file is deleted.
    let mut signals = Signals::catch()?;
    // Its mode is 0600.
    let mut file = tempfile::Builder::new().prefix(".keyquay-export-").tempfile_in(directory)?;
    let rows = tokio::select! {
        rows = export(client, &mut file, true) => rows?,
        () = signals.next() => bail!("stopped by a signal"),
    };
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(directory)?.sync_all()?;
    Ok(rows)
}

/// Gives the number of rows.
async fn export(
    client: &AdminClient,
    output: impl Write,
    shows_progress: bool,
) -> anyhow::Result<u64> {
    let mut lines = Lines::of(client.post(wire::EXPORT, Vec::new()).await?);
    let bar = progress::bar("exporting", None);
    if !shows_progress {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, bar.wrap_write(output));
    let mut rows: u64 = 0;
    let copy = async {
        while let Some(line) = lines.next().await? {
            let mark = line.starts_with(MARK_START).then(|| serde_json::from_str(&line));
            let mark = mark.transpose()?;
            if let Some(Mark::Failed { reason }) = mark {
                bail!(reason);
            }
            writeln!(output, "{line}")?;
            if let Some(Mark::End { degraded, skipped_share, .. }) = mark {
                output.flush()?;
                return Ok((degraded, skipped_share));
            }
            rows += u64::from(mark.is_none());
            if rows.is_multiple_of(ROWS_BETWEEN_REPORTS) {
                bar.set_message(format!("({})", progress::rows(rows)));
            }
        }
        bail!("the node's reply ended early")
    };
    let ending = copy.await;
    // It holds the bar, which must be gone before anything is printed.
    drop((output, bar));
    let (degraded, skipped_share) =
        ending.with_context(|| format!("the export is cut off after {}", progress::rows(rows)))?;
    warn_of_gaps(degraded, skipped_share);
    Ok(rows)
}

/// Says what an export's last line admits, if the operator asked for less than a majority.
pub(super) fn warn_of_gaps(degraded: bool, skipped_share: Option<f64>) {
    if degraded {
        warn("the export was read without a majority, and may lack some writes");
    }
    if let Some(percent) = skipped_share.map(|share| 100.0 * share) {
        warn(format!("it lacks {percent:.1}% of all keys, of which no replica could be reached"));
    }
}
