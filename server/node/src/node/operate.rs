//! The operator's commands.

use keyquay_protocol::{Key, NodeId};

use super::Node;
use crate::model::{Consistency, Error, ExportRow};
use crate::service::{Export, OperatorError, Stored};

impl Node {
    /// Blocks or unblocks `key` throughout the ring. Its values are hidden, and expire as they would.
    pub async fn set_blocked(
        &self,
        key: Key,
        blocked: bool,
        consistency: Consistency,
    ) -> Result<Stored, Error> {
        self.0.operator.set_blocked(key, blocked, consistency).await
    }

    /// Gives up this node's place. [`Node::run`] returns once its data has been handed over.
    pub fn leave(&self) -> Result<(), OperatorError> {
        self.0.operator.leave()
    }

    /// Retires a member that is down, so that its copies are made elsewhere. Safe to repeat.
    /// With `accept_loss`, the ring goes on with what is left even if that lacks acknowledged writes.
    pub async fn forget(&self, id: NodeId, accept_loss: bool) -> Result<(), OperatorError> {
        self.0.operator.forget(id, accept_loss).await
    }

    /// Starts an export. With [`Consistency::One`] it saves whatever can still be reached.
    pub fn export(&self, consistency: Consistency) -> Export {
        self.0.operator.export(consistency)
    }

    /// Merges an exported row into the ring as it is, without queueing. Safe to repeat.
    /// Gives `None` for a row that is no longer in date.
    pub async fn import(
        &self,
        row: ExportRow,
        consistency: Consistency,
    ) -> Result<Option<Stored>, Error> {
        self.0.operator.import(row.try_into()?, consistency).await
    }
}
