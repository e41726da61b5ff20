//! The operator's commands.

use std::time::Duration;

use keyquay_protocol::{Key, NodeId};

use super::Node;
use crate::model::{Ban, Consistency, Error, ExportRow, Prefix, Timestamp};
use crate::service::{Export, OperatorError, Stored};
use crate::survey::Inspection;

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

    /// Each blocked key and when it was blocked, and whether a majority answered for all keys.
    pub async fn blocks(&self) -> (Vec<(Key, Timestamp)>, bool) {
        self.0.survey.blocks().await
    }

    /// Bans `network` for a `time`, in place of any earlier ban of it. Zero lifts the ban, and
    /// [`Duration::MAX`] never ends.
    pub async fn set_ban(
        &self,
        network: Prefix,
        time: Duration,
        consistency: Consistency,
    ) -> Result<Stored, Error> {
        self.0.operator.set_ban(network, time, consistency).await
    }

    /// The bans in force, as of the last [`Self::refresh_bans`].
    pub fn bans(&self) -> Vec<Ban> {
        self.0.survey.bans()
    }

    /// Asks the replicas of the bans for news, and says whether a majority answered.
    pub async fn refresh_bans(&self) -> bool {
        self.0.survey.refresh_bans().await
    }

    /// Shows `key` as each of its replicas has it.
    pub async fn inspect(&self, key: Key) -> Inspection {
        self.0.survey.inspect(key).await
    }

    /// The members, retired ones included, whose ids begin with these hex digits.
    pub fn members_named(&self, digits: &str) -> Vec<NodeId> {
        let (view, digits) = (self.0.peers.view(), digits.to_ascii_lowercase());
        let ids = view.roster.iter().map(|member| member.id);
        ids.filter(|id| id.to_string().starts_with(&digits)).collect()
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
