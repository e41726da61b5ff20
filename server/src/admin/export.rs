//! Streams every row in the ring, a page at a time. The last line says whether that was all.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt as _, stream};
use keyquay_node::{Error, Export, ExportRow};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::Admin;
use super::commands::{Asked, json_lines};
use super::wire::{FORMAT, Mark, write_line};

/// How long to wait before each further try, so that a member's restart does not end a long job.
pub(super) const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];

const NO_MAJORITY: &str = "too few replicas of some keys can be reached; if they are gone for \
                           good, --consistency one saves what is left";

pub(super) async fn export(State(admin): State<Arc<Admin>>, Asked(consistency): Asked) -> Response {
    tracing::info!("the operator began an export");
    let mut first = Vec::new();
    write_line(&mut first, &Mark::Begin { format: FORMAT });
    let pages = stream::unfold(Some((admin.node.export(consistency), 0)), async |progress| {
        let (mut export, rows) = progress?;
        let mut lines = Vec::new();
        let last = match next_page(&mut export).await {
            Ok(Some(page)) => {
                page.iter().for_each(|row| write_line(&mut lines, row));
                return Some((lines, Some((export, rows + page.len() as u64))));
            }
            Ok(None) => {
                let skipped_share = Some(export.skipped_share()).filter(|share| *share > 0.0);
                Mark::End { rows, degraded: export.is_degraded(), skipped_share }
            }
            Err(Error::Unavailable) => Mark::Failed { reason: NO_MAJORITY.to_owned() },
            Err(error) => Mark::Failed { reason: error.to_string() },
        };
        write_line(&mut lines, &last);
        Some((lines, None))
    });
    json_lines(stream::iter([first]).chain(pages))
}

async fn next_page(export: &mut Export) -> Result<Option<Vec<ExportRow>>, Error> {
    // A lone node reads without ever waiting, and would keep the thread from its clients.
    yield_now().await;
    for delay in RETRY_DELAYS {
        match export.next().await {
            Err(_) => sleep(delay).await,
            page => return page,
        }
    }
    export.next().await
}
