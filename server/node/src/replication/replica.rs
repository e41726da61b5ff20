//! A replica's side of a read or a write.

use std::sync::Arc;

use keyquay_protocol::{Key, NodeId};
use serde::{Deserialize, Serialize};

use crate::record::{Block, Row};
use crate::table::{Listing, Merged, Selection};
use crate::{Node, Timestamp};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Errand {
    /// List rows as they are at the reader's `now`, so that replicas agree on what has expired.
    /// From here on, tell `watcher` of changes to the key.
    Read { selection: Selection, now: Timestamp, watcher: Option<NodeId> },
    /// Merge and flush these rows, and list those of which you know more.
    Write(Arc<[Row]>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub listing: Listing,
    pub block: Block,
    /// There was no room for a row of the write.
    pub full: bool,
    /// The replica may have lost writes, so a reader should hear the others too.
    pub catching_up: bool,
}

impl Node {
    /// Runs `errand`. Gives no answer if the asker has other replicas in mind than we do: one of
    /// us is out of date, and a quorum is only worth something among nodes that agree on it.
    pub(crate) async fn serve_as_replica(
        &self,
        key: Key,
        placement: u64,
        errand: &Errand,
    ) -> Option<Answer> {
        let mut answer = Answer::default();
        match errand {
            Errand::Read { selection, now, watcher } => {
                watcher.inspect(|watcher| self.leases.grant(key, *watcher));
                answer.listing = self.table.select(key, *selection, *now);
            }
            Errand::Write(rows) => {
                for merged in rows.iter().map(|row| self.accept(row)) {
                    answer.full |= merged.full;
                    answer.listing.rows.extend(merged.newer);
                }
            }
        }
        answer.block = self.table.block_on(key);

        // Checked last. A new owner tells us of itself before it pulls, so a write either is in
        // its pull or is checked against a placement that includes it.
        let view = self.membership.view();
        if view.replicas(key).placement != placement {
            return None;
        }
        match errand {
            Errand::Read { selection, .. } => {
                answer.catching_up = !self.catch_up.is_done(&view);
                // Nobody is shown what a crash could undo.
                if matches!(selection, Selection::Range { .. }) || self.table.is_unflushed(key) {
                    self.table.flush().await;
                }
            }
            Errand::Write(_) => self.table.flush().await,
        }
        Some(answer)
    }

    /// Merges a row into the table. Every row that this node stores comes through here.
    pub(super) fn accept(&self, row: &Row) -> Merged {
        let merged = self.table.merge(row, self.now());
        self.reservations.settle(row);
        if merged.changed {
            self.notify_watchers(row.key);
        }
        merged
    }
}
