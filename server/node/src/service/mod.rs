//! What a gateway does for a client. Every protocol is a translation onto [`Service`].

mod claims;
mod get;
mod groups;
mod operator;
mod pkarr;
mod put;
mod records;
mod remove;
mod replace;
mod sequenced;
mod watch;

use std::sync::Arc;

pub use claims::Claim;
pub use get::{Entry, Page, Query};
pub use groups::{GroupPage, GroupQuery};
use keyquay_protocol::Ttl;
pub(crate) use operator::Operator;
pub use operator::{Export, OperatorError};
pub use put::{Put, Stored};
pub use records::Found;
pub use remove::{Remove, Removed};
pub use watch::{Event, Permit, Until, Watch, WatchSet};
pub(crate) use watch::{Reader, Topics};

use crate::cluster::RingClock;
use crate::coordinator::{Coordinator, Grant};
use crate::host::Clock as _;
use crate::model::{Client, Consistency, Error, RowId, Timestamp};
use crate::wire::{AdmitRequest, Retention};

/// Who is asking, and how sure they want to be.
#[derive(Debug, Clone)]
pub struct Caller {
    /// Who is charged.
    pub client: Client,
    /// How many replicas must answer.
    pub consistency: Consistency,
}

/// The operations that clients have.
pub struct Service {
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) clock: Arc<RingClock>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) max_ttl: Ttl,
}

impl Service {
    /// The time by which values expire.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Has the root admit a row for `caller`, and stamp it later than `above`.
    async fn admit(
        &self,
        caller: &Caller,
        id: RowId,
        value_bytes: usize,
        retention: Retention,
        above: Timestamp,
    ) -> Result<Grant, Error> {
        let request = AdmitRequest {
            client: caller.client.clone(),
            id,
            value_bytes,
            retention,
            above,
            ballot: None,
        };
        self.coordinator.admit(request, caller.consistency).await
    }
}
