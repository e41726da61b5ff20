//! A replica's side of a read or a write.
//!
//! It gives no vote to an asker who has other replicas in mind than it has: one of the two is out
//! of date, and a quorum is only worth something among nodes that agree on it. That is checked last.
//! A new owner tells us of itself before it pulls, so a write either is in its pull or is checked
//! against a placement that includes it.

use std::sync::Arc;

use super::{Leases, Progress, Root};
use crate::cluster::{Membership, RingClock};
use crate::host::Disk;
use crate::model::{EncodedRow, Row, RowKinds, Selection, UnknownKind};
use crate::table::{Merged, Table};
use crate::wire::{
    Answer, Lease, ReadRequest, RenewLeases, Renewed, ReplicaReply, RowChanged, WriteRequest,
};

pub(crate) struct Replica {
    pub table: Arc<Table>,
    pub disk: Arc<Disk>,
    pub membership: Arc<Membership>,
    pub clock: Arc<RingClock>,
    pub root: Arc<Root>,
    pub leases: Arc<Leases>,
    pub progress: Arc<Progress>,
    pub kinds: RowKinds,
}

impl Replica {
    pub(crate) async fn read(&self, request: &ReadRequest) -> ReplicaReply {
        let ReadRequest { key, placement, ref selection, now, watcher } = *request;
        watcher.inspect(|watcher| self.leases.grant(key, *watcher));
        let listing = self.table.select(key, selection, now);
        let block = self.table.block_on(key);

        let view = self.membership.view();
        if view.replicas(key).placement != placement {
            return ReplicaReply::WrongPlacement;
        }
        // Nobody is shown what a crash could undo.
        let flushed = match selection {
            Selection::Range(_) => self.disk.flush().await,
            _ => self.disk.flush_key(key).await,
        };
        flushed.map_or(ReplicaReply::Stalled, |()| {
            let catching_up = !self.progress.has_caught_up(&view);
            let (rows, truncated) = (listing.rows, listing.truncated);
            ReplicaReply::Answer(Answer { rows, truncated, block, catching_up })
        })
    }

    pub(crate) async fn write(&self, request: &WriteRequest) -> Result<ReplicaReply, UnknownKind> {
        let rows = self.kinds.decode_all(&request.rows)?;
        if self.disk.check_backlog().is_err() {
            return Ok(ReplicaReply::Stalled);
        }
        let (mut answer, mut is_full, mut has_changed) = (Answer::default(), false, false);
        // A vote is also a read, so it matters whether this replica may have lost writes.
        answer.catching_up = rows.iter().any(|row| row.as_register().is_some())
            && !self.progress.has_caught_up(&self.membership.view());
        for (row, encoded) in rows.into_iter().zip(&request.rows) {
            let Merged { newer, changed, full } = self.accept(&row, encoded);
            answer.rows.extend(newer);
            (is_full, has_changed) = (is_full || full, has_changed || changed.is_some());
        }
        answer.block = self.table.block_on(request.key);

        Ok(if self.membership.view().replicas(request.key).placement != request.placement {
            ReplicaReply::WrongPlacement
        } else if self.disk.flush().await.is_err() {
            ReplicaReply::Failed
        } else if is_full {
            ReplicaReply::Full { free_bytes: self.table.free_bytes(), has_changed, answer }
        } else {
            ReplicaReply::Answer(answer)
        })
    }

    pub(crate) fn renew(&self, RenewLeases { watcher, now, leases }: &RenewLeases) -> Renewed {
        let view = self.membership.view();
        let renew = |Lease { key, placement, selection, digest }: &Lease| {
            self.leases.grant(*key, *watcher);
            self.table.digest_live(*key, selection.as_ref(), *now) == *digest
                && !self.table.block_on(*key).blocked
                && view.replicas(*key).placement == *placement
        };
        Renewed { agrees: leases.iter().map(renew).collect() }
    }

    /// Merges a row into the table. Every row that this node stores comes through here.
    pub(super) fn accept(&self, row: &Row, encoded: &EncodedRow) -> Merged {
        let merged = self.table.merge(row, encoded, self.clock.horizon());
        let id = row.id();
        self.root.settle(&id, row, merged.changed.is_some());
        if let Some(fingerprint) = merged.changed {
            self.leases.notify(&RowChanged { key: id.key, entry: id.entry, fingerprint });
        }
        merged
    }
}
