//! What a node does for its callers. Every protocol is a translation onto these methods.

mod get;
mod operator;
mod put;
mod records;
mod remove;
mod replace;

pub use get::{Entry, Page, Query};
pub use operator::{Export, OperatorError};
pub use put::{Put, Stored};
pub use records::Found;
pub use remove::{Remove, Removed};

use crate::admission::Client;
use crate::record::RowId;
use crate::replication::{Consistency, Grant, Petition, Retention};
use crate::{Error, Node, Timestamp};

/// Who is asking, and how sure they want to be.
#[derive(Debug, Clone)]
pub struct Caller {
    /// Who is charged.
    pub client: Client,
    /// How many replicas must answer.
    pub consistency: Consistency,
}

impl Node {
    /// Has the root admit a row for `caller`, and stamp it later than `above`.
    async fn admit(
        &self,
        caller: &Caller,
        id: RowId,
        value_bytes: usize,
        retention: Retention,
        above: Timestamp,
    ) -> Result<Grant, Error> {
        let petition =
            Petition { client: caller.client.clone(), id, value_bytes, retention, above };
        self.petition(petition, caller.consistency).await
    }
}
