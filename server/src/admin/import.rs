//! Takes in some lines of an export. Many rows are written at once, so that they share flushes.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt as _, stream};
use keyquay_node::{Error, Node, Row};
use tokio::time::sleep;

use super::Admin;
use super::export::RETRY_DELAYS;
use super::wire::{FORMAT, Imported, MAX_BATCH_BYTES, Mark, Stopped};
use crate::gateway::{Failure, json_response};

const ROWS_AT_ONCE: usize = 256;

/// What one line turned out to be.
enum Line {
    Blank,
    Begin,
    End { rows: u64, degraded: bool },
    Stored { degraded: bool },
    Expired,
}

pub(super) async fn import(
    State(admin): State<Arc<Admin>>,
    body: Body,
) -> Result<Response, Failure> {
    let batch = to_bytes(body, MAX_BATCH_BYTES).await.map_err(|_| {
        Failure::invalid(format!("the body is cut short, or over {MAX_BATCH_BYTES} bytes"))
    })?;
    let work = batch.split(|byte| *byte == b'\n').map(|line| take(&admin.node, line));
    let mut outcomes = stream::iter(work).buffered(ROWS_AT_ONCE).zip(stream::iter(0..)).boxed();

    let mut imported = Imported::default();
    while let Some((outcome, lines_before)) = outcomes.next().await {
        match outcome {
            Ok(Line::Blank) => {}
            Ok(Line::Begin) => imported.begun += 1,
            Ok(Line::End { rows, degraded }) => {
                imported.ended += 1;
                imported.announced = imported.announced.saturating_add(rows);
                imported.export_degraded |= degraded;
            }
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

async fn take(node: &Node, line: &[u8]) -> Result<Line, String> {
    let text = str::from_utf8(line).map_err(|_| "this is not UTF-8 text")?;
    // Files that have been joined end to end may each start with a byte-order mark.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(Line::Blank);
    }
    let not_a_row = match serde_json::from_str(text) {
        Ok(row) => return store(node, row).await,
        Err(error) => error,
    };
    match serde_json::from_str(text) {
        Ok(Mark::Begin { format: FORMAT }) => Ok(Line::Begin),
        Ok(Mark::Begin { format }) => {
            Err(format!("the export is in format {format}, and this release reads format {FORMAT}"))
        }
        Ok(Mark::End { rows, degraded }) => Ok(Line::End { rows, degraded }),
        Ok(Mark::Failed { reason }) => Err(format!("the export failed here: {reason}")),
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

async fn store(node: &Node, row: Row) -> Result<Line, String> {
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        match (node.import(row.clone(), Default::default()).await, delays.next()) {
            (Ok(Some(stored)), _) => return Ok(Line::Stored { degraded: stored.degraded }),
            (Ok(None), _) => return Ok(Line::Expired),
            (Err(Error::Unavailable | Error::OutcomeUnknown), Some(delay)) => sleep(delay).await,
            (Err(Error::OverCapacity { .. }), _) => {
                return Err("there is no room for this row; raise --capacity".to_owned());
            }
            (Err(error), _) => return Err(error.to_string()),
        }
    }
}
