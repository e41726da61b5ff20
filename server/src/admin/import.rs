//! Takes in some lines of an export. Many rows are written at once, so that they share flushes.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt as _, stream};
use keyquay_node::{Consistency, Error, ExportRow, Node};
use tokio::time::sleep;

use super::Admin;
use super::commands::Asked;
use super::export::RETRY_DELAYS;
use super::wire::{FORMAT, Imported, MAX_BATCH_BYTES, Mark, Stopped};
use crate::gateway::{Failure, json_response};

const ROWS_AT_ONCE: usize = 256;

const GZIP_START: &[u8] = b"\x1f\x8b";

/// What one line turned out to be.
enum Line {
    Blank,
    Mark(Mark),
    Stored { degraded: bool },
    Expired,
}

pub(super) async fn import(
    State(admin): State<Arc<Admin>>,
    Asked(consistency): Asked,
    body: Body,
) -> Result<Response, Failure> {
    let batch = to_bytes(body, MAX_BATCH_BYTES).await.map_err(|_| {
        Failure::invalid(format!("the body is cut short, or over {MAX_BATCH_BYTES} bytes"))
    })?;
    let work = batch.split(|byte| *byte == b'\n').map(|line| take(&admin.node, consistency, line));
    let mut outcomes = stream::iter(work).buffered(ROWS_AT_ONCE).zip(stream::iter(0..)).boxed();

    let mut imported = Imported::default();
    while let Some((outcome, lines_before)) = outcomes.next().await {
        match outcome {
            Ok(Line::Blank) => {}
            Ok(Line::Mark(mark)) => imported.marks.push((imported.stored + imported.expired, mark)),
            Ok(Line::Stored { degraded }) => {
                imported.stored += 1;
                imported.degraded |= degraded;
            }
            Ok(Line::Expired) => imported.expired += 1,
            Err(reason) => {
                imported.stopped = Some(Stopped { lines_before, reason });
                break;
            }
        }
    }
    Ok(json_response(&imported))
}

async fn take(node: &Node, consistency: Consistency, line: &[u8]) -> Result<Line, String> {
    if line.starts_with(GZIP_START) {
        return Err("this is compressed; pass it through gunzip".to_owned());
    }
    // Files that have been joined end to end may each start with a byte-order mark.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(line);
    if is_malformed {
        return Err("this is not UTF-8 text".to_owned());
    }
    let text = text.trim_end();
    if text.is_empty() {
        return Ok(Line::Blank);
    }
    let not_a_row = match serde_json::from_str(text) {
        Ok(row) => return store(node, consistency, row).await,
        Err(error) => error,
    };
    match serde_json::from_str(text) {
        Ok(mark @ (Mark::Begin { format: FORMAT } | Mark::End { .. })) => Ok(Line::Mark(mark)),
        Ok(Mark::Begin { format }) => {
            Err(format!("the export is in format {format}, and this release reads format {FORMAT}"))
        }
        Ok(Mark::Failed { reason }) => Err(format!("the export failed here: {reason}")),
        Err(_) if text == "{" => Err("a row must be on one line, as `jq -c .` puts it".to_owned()),
        Err(_) if not_a_row.is_eof() => Err("this line is cut off".to_owned()),
        Err(not_a_mark) if text.contains(r#""export""#) => {
            Err(explain("an export's first or last line", &not_a_mark))
        }
        Err(_) => Err(explain("a row", &not_a_row)),
    }
}

fn explain(expected: &str, error: &serde_json::Error) -> String {
    // serde counts lines too, and has seen only one.
    format!("this is not {expected}: {error}").replace(" line 1 column", " column")
}

async fn store(node: &Node, consistency: Consistency, row: ExportRow) -> Result<Line, String> {
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        match (node.import(row.clone(), consistency).await, delays.next()) {
            (Ok(Some(stored)), _) => return Ok(Line::Stored { degraded: stored.degraded }),
            (Ok(None), _) => return Ok(Line::Expired),
            (Err(Error::Unavailable | Error::OutcomeUnknown), Some(delay)) => sleep(delay).await,
            // Whatever the last try says, an earlier one may have stored the row.
            (Err(Error::Unavailable | Error::OutcomeUnknown), None) => {
                return Err("too few of this row's replicas answer".to_owned());
            }
            (Err(Error::OverCapacity { .. }), _) => {
                return Err("there is no room for this row; raise --capacity".to_owned());
            }
            (Err(error), _) => return Err(error.to_string()),
        }
    }
}
