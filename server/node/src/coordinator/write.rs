//! Writing stamped rows to a majority.

use keyquay_protocol::Key;

use super::Coordinator;
use super::quorum::{QuorumResult, ReplicaOp};
use super::read::merge_by_id;
use crate::model::{Body, Consistency, EncodedRow, Error, Row};
use crate::placement::Goal;

/// Rows as a majority holds them after a write.
pub(crate) struct Written {
    /// In the order they were given, each merged with what the replicas knew.
    pub rows: Vec<Row>,
    pub replicas: usize,
    pub degraded: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Write,
    Promise,
    WriteBack,
}

impl Coordinator {
    /// Has a majority of `key`'s replicas flush `rows`. Any error but [`Error::OutcomeUnknown`]
    /// means that no replica took them.
    pub(crate) async fn write(
        &self,
        key: Key,
        rows: Vec<Row>,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        let (rows, result) = self.replicate(key, rows, Purpose::Write).await;
        // The root had missed the block. The rows are stored, and will show if it is lifted.
        if result.block().blocked && !rows.iter().all(|row| matches!(row.body, Body::Block(_))) {
            return Err(Error::OutcomeUnknown);
        }
        self.judge(rows, &result, consistency)
    }

    /// The same for a row that no root has admitted, whether or not its key is blocked.
    pub(crate) async fn restore(
        &self,
        row: Row,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        self.check_quorum_is_up(row.key, consistency).await?;
        let (rows, result) = self.replicate(row.key, vec![row], Purpose::Write).await;
        self.judge(rows, &result, consistency)
    }

    pub(super) fn judge(
        &self,
        rows: Vec<Row>,
        result: &QuorumResult,
        consistency: Consistency,
    ) -> Result<Written, Error> {
        let QuorumResult { ref answers, degraded, any_full, may_have_changed_anything, .. } =
            *result;
        if !may_have_changed_anything {
            let full = Error::OverCapacity { retry_after: Error::RETRY_WHEN_FULL };
            return Err(if any_full { full } else { Error::Unavailable });
        }
        if answers.is_empty() || (degraded && consistency != Consistency::Available) {
            return Err(Error::OutcomeUnknown);
        }
        self.count_if_degraded(degraded);
        Ok(Written { rows, replicas: answers.len(), degraded })
    }

    /// Sends `rows` to the replicas, which answer with whatever more they know of them. That goes
    /// round once more, so that a majority has whatever our caller goes on to report.
    pub(super) async fn replicate(
        &self,
        key: Key,
        mut rows: Vec<Row>,
        purpose: Purpose,
    ) -> (Vec<Row>, QuorumResult) {
        let (first, has_learned) = self.send_rows(key, &mut rows, purpose).await;
        if !has_learned {
            return (rows, first);
        }
        let (mut again, _) = Box::pin(self.send_rows(key, &mut rows, purpose)).await;
        again.degraded |= first.degraded;
        again.may_have_changed_anything = true;
        (rows, again)
    }

    /// Merges into `rows` what the answers add to them, and says whether they added anything.
    pub(super) async fn send_rows(
        &self,
        key: Key,
        rows: &mut [Row],
        purpose: Purpose,
    ) -> (QuorumResult, bool) {
        let encoded: Vec<EncodedRow> = rows.iter().map(Row::encode).collect();
        let op = match purpose {
            Purpose::Write => ReplicaOp::Write(&encoded),
            Purpose::Promise => ReplicaOp::Promise(&encoded),
            Purpose::WriteBack => ReplicaOp::WriteBack(&encoded),
        };
        let result = self.run(key, op, Goal::Quorum).await;
        // These are accounts of the rows that we sent, so they are of kinds that we know.
        let listed = result.answers.iter().flat_map(|answer| &answer.rows);
        let mut newer = merge_by_id(listed.filter_map(|row| self.kinds.decode(row).ok()));
        let has_learned = !newer.is_empty();
        for row in rows.iter_mut().filter(|_| has_learned) {
            *row = row.clone().over(newer.remove(&row.id()));
        }
        (result, has_learned)
    }
}
