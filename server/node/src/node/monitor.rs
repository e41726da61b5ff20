//! What a node shows of itself and its ring.

use keyquay_protocol::json::{Census, RouteReply, StatusReply};
use keyquay_protocol::{Key, Value};

use super::Node;
use crate::admission::ClientShare;
use crate::cluster::{NotReady, RouteMode, Router};
use crate::model::Error;
use crate::placement::{Members, Stage};

impl Node {
    /// The node's account of itself.
    pub fn status(&self) -> StatusReply {
        let table = &self.0.replica.table;
        StatusReply {
            id: self.id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            members: self.serving_members().len(),
            leader: self.0.election.leader(),
            records: table.records(),
            stored_bytes: table.stored_bytes(),
            capacity_bytes: table.capacity_bytes(),
            max_ttl: self.0.config.max_ttl.as_secs(),
            max_value_bytes: Value::MAX_BYTES,
            stun: None,
        }
    }

    /// Whether the node should be sent requests.
    pub fn readiness(&self) -> Result<(), NotReady> {
        self.0.vitals.health.readiness()
    }

    /// The latest census to have reached this node; `None` until one has.
    pub fn census(&self) -> Option<Census> {
        self.0.election.census()
    }

    /// The path from this node to the first of `key`'s owners that is up.
    pub async fn route(&self, key: Key, mode: RouteMode) -> Result<RouteReply, Error> {
        Router(&self.0.peers).route(key, mode).await
    }

    /// How clients reach the members that are up and ready, and have said.
    pub fn public_urls(&self) -> Vec<String> {
        let urls = self.serving_members().into_iter().map(|member| member.public_url.clone());
        urls.filter(|url| !url.is_empty()).collect()
    }

    /// The clients to whom this node, as a root, has lately given the most.
    pub fn heaviest_clients(&self, most: usize) -> Vec<ClientShare> {
        self.0.admission.heaviest(most)
    }

    /// Writes waiting in the fair queue.
    pub fn waiting_writes(&self) -> usize {
        self.0.admission.waiting()
    }

    /// The members of the ring, up or down, this node included.
    pub fn known_members(&self) -> usize {
        self.0.peers.view().others().count() + 1
    }

    /// How far this node's clock is ahead of its peers'.
    pub fn clock_offset_ms(&self) -> i64 {
        self.0.replica.clock.offset_ms()
    }

    /// How many reads and writes this node has finished without a majority.
    pub fn degraded_operations(&self) -> u64 {
        self.0.service.coordinator.degraded_operations()
    }

    fn serving_members(&self) -> Members {
        let view = self.0.peers.view();
        let serving = view.ring.iter().filter(|member| member.stage == Stage::Serving);
        serving.filter(|member| self.0.peers.is_up(member)).cloned().collect()
    }
}
