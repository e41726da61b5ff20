//! Writing stamped rows to a majority.

use std::sync::Arc;

use keyquay_protocol::Key;

use super::quorum::{Counting, Heard};
use super::{Consistency, Errand};
use crate::record::{Block, EntryId, Row};
use crate::{Error, Node};

/// Rows as a majority holds them after a write.
pub(crate) struct Written {
    /// In the order they were given, each merged with what the replicas knew.
    pub rows: Arc<[Row]>,
    pub replicas: usize,
    pub degraded: bool,
}

impl Node {
    /// Has a majority of `key`'s replicas flush `rows`.
    pub(crate) async fn write(
        &self,
        key: Key,
        rows: impl Into<Arc<[Row]>>,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        let (rows, heard) = self.spread(key, rows.into(), Counting::Stored).await;
        if heard.block().blocked && rows.iter().any(|row| row.id().entry != EntryId::Block) {
            return Err(Error::Blocked);
        }
        self.judge_write(rows, &heard, consistency)
    }

    /// The same, whether or not an operator has blocked the key.
    pub(crate) async fn write_despite_block(
        &self,
        key: Key,
        rows: impl Into<Arc<[Row]>>,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        self.check_quorum_is_up(key, consistency)?;
        let (rows, heard) = self.spread(key, rows.into(), Counting::Stored).await;
        self.judge_write(rows, &heard, consistency)
    }

    fn judge_write(
        &self,
        rows: Arc<[Row]>,
        heard: &Heard,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        if heard.votes == 0 && !heard.answers.is_empty() {
            return Err(Error::OverCapacity { retry_after: Error::RETRY_WHEN_FULL });
        }
        if heard.votes == 0 || (heard.degraded && consistency != Consistency::Available) {
            return Err(Error::OutcomeUnknown);
        }
        self.count_if_degraded(heard.degraded);
        Ok(Written { rows, replicas: heard.votes, degraded: heard.degraded })
    }

    /// Sends `rows` to the replicas, which answer with whatever more they know of them. That goes
    /// round once more, so that a majority has whatever our caller goes on to report.
    pub(super) async fn spread(
        &self,
        key: Key,
        rows: Arc<[Row]>,
        count: Counting,
    ) -> (Arc<[Row]>, Heard) {
        let mut heard = self.consult(key, &Errand::Write(Arc::clone(&rows)), count).await;
        let Some(rows) = heard.merged_into(&rows) else { return (rows, heard) };
        let mut again = Box::pin(self.consult(key, &Errand::Write(Arc::clone(&rows)), count)).await;
        again.degraded |= heard.degraded;
        (again.merged_into(&rows).unwrap_or(rows), again)
    }
}

impl Heard {
    pub(super) fn block(&self) -> Block {
        self.answers.iter().map(|answer| answer.block).max().unwrap_or_default()
    }

    /// `rows` with what the answers add to them, if they add anything.
    fn merged_into(&mut self, rows: &[Row]) -> Option<Arc<[Row]>> {
        let listed = self.answers.iter_mut().flat_map(|answer| answer.listing.rows.drain(..));
        let mut newer = super::read::merge_by_id(listed);
        (!newer.is_empty())
            .then(|| rows.iter().map(|row| row.clone().over(newer.remove(&row.id()))).collect())
    }
}
