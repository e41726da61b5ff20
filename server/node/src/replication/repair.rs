//! Repair: now and then, each owner of a cell pulls from the others whatever it lacks.
//!
//! The two compare a digest of the range. If it differs, the range is cut in parts and each is
//! compared in turn, down to pieces small enough to list.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::Node;
use crate::circle::{RowRange, first_key};
use crate::message::{Ask, Said};
use crate::record::RowId;
use crate::ring::{Member, View};
use crate::table::{Cutoff, Fingerprints};

const INTERVAL: Duration = Duration::from_secs(10);

/// The interval while this node is catching up.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(2);

/// Rows in one message: under 1 MiB even with the longest values.
pub(super) const BATCH_ROWS: usize = 128;

const PARTS: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Comparison {
    Same,
    /// It differs, and is too much to list: compare these parts.
    Parts(Vec<RowRange>),
    Listed(Fingerprints),
}

/// A transfer stopped short: the peer did not answer, or one side had no room.
pub(crate) struct Incomplete;

/// Whether this node has repaired itself from all its neighbours since it started or they changed.
///
/// Until then it cannot know that its disk is not an old one, or that a new neighbour has not
/// brought data of its own.
#[derive(Default)]
pub(crate) struct CatchUp(AtomicU64);

impl CatchUp {
    pub(crate) fn is_done(&self, view: &View) -> bool {
        self.0.load(Ordering::Relaxed) == view.neighbourhood
    }
}

impl Node {
    pub(crate) async fn repair_periodically(&self) -> ! {
        self.peers_met().await;
        // The neighbourhood, and the cutoff that covers everything written before it arose.
        let mut goal = (0, Cutoff::default());
        loop {
            let view = self.membership.view();
            if goal.0 != view.neighbourhood {
                goal = (view.neighbourhood, Cutoff::covering(self.now()));
            }
            let cutoff = Cutoff::settled(self.now());
            if self.repair(&view, cutoff).await && cutoff >= goal.1 {
                self.catch_up.0.store(view.neighbourhood, Ordering::Relaxed);
            }

            let next = Instant::now() + self.jitter(INTERVAL);
            sleep(self.jitter(CATCH_UP_INTERVAL)).await;
            while Instant::now() < next && self.catch_up.is_done(&self.membership.view()) {
                sleep(CATCH_UP_INTERVAL).await;
            }
        }
    }

    /// Says whether every cell could be compared with every other owner.
    async fn repair(&self, view: &View, cutoff: Cutoff) -> bool {
        let mut complete = true;
        // Ranges that this node does not hold yet are the hand-off's business.
        for cell in view.duties.replica_of.iter() {
            if view.me.holds.gaps(cell).next().is_some() {
                complete = false;
                continue;
            }
            for owner in view.replicas(first_key(cell)).owners().filter(|m| m.id != view.me.id) {
                complete &= self.links.to(owner.id).is_up()
                    && self.pull(owner, cell.into(), Some(cutoff)).await.is_ok();
            }
        }
        complete
    }

    /// Copies from `peer` the rows in `range` that differ here: those that count at `cutoff`, or all.
    pub(super) async fn pull(
        &self,
        peer: &Member,
        range: RowRange,
        cutoff: Option<Cutoff>,
    ) -> Result<(), Incomplete> {
        let mut ranges = vec![range];
        while let Some(range) = ranges.pop() {
            let ask = Ask::Compare { range, cutoff, digest: self.table.digest(range, cutoff) };
            match self.call(peer, ask).await {
                Ok(Said::Comparison(Comparison::Same)) => {}
                Ok(Said::Comparison(Comparison::Parts(parts))) => ranges.extend(parts),
                Ok(Said::Comparison(Comparison::Listed(theirs))) => {
                    self.fetch(peer, self.table.lacking(&theirs)).await?;
                }
                _ => return Err(Incomplete),
            }
        }
        Ok(())
    }

    async fn fetch(&self, peer: &Member, ids: Vec<RowId>) -> Result<(), Incomplete> {
        if ids.is_empty() {
            return Ok(());
        }
        let Ok(Said::Rows(rows)) = self.call(peer, Ask::Fetch(ids)).await else {
            return Err(Incomplete);
        };
        // Waiting for the disk after each batch is the budget: clients' writes get their turn.
        self.store_rows(&rows).await
    }

    pub(crate) fn answer_compare(
        &self,
        range: RowRange,
        cutoff: Option<Cutoff>,
        theirs: u64,
    ) -> Comparison {
        if self.table.digest(range, cutoff) == theirs {
            return Comparison::Same;
        }
        let listed = self.table.fingerprints(range, cutoff, BATCH_ROWS + 1);
        if listed.len() <= BATCH_ROWS {
            Comparison::Listed(listed)
        } else {
            Comparison::Parts(self.table.split(range, PARTS))
        }
    }
}
