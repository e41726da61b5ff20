//! What a node shows of itself and its ring.

use keyquay_protocol::json::{Census, RouteReply, StatusReply};
use keyquay_protocol::{Key, NodeId, Value};
use parking_lot::Mutex;

use super::Node;
use crate::cluster::{NotReady, RouteMode, Router};
use crate::model::{Error, Ranking, Usage};
use crate::placement::{Coverage, Member, Members, Stage};

/// It changes only with the member list or a link, and is kept with the count of each.
pub(super) type LatestCoverage = Mutex<Option<((u64, u64), Coverage)>>;

/// The ring, by a node's own calls to its members. Unlike the census it needs no leader.
#[derive(Debug, Clone, Default)]
pub struct Outlook {
    /// In id order.
    pub members: Vec<MemberState>,
    /// What this node can serve.
    pub coverage: Coverage,
    /// It is meant to be alone.
    pub is_lone: bool,
    /// Its disk has no room for new rows.
    pub is_disk_full: bool,
}

/// One member in an [`Outlook`].
#[derive(Debug, Clone)]
pub struct MemberState {
    /// Its id.
    pub id: NodeId,
    /// Its peer address, which is for the operator's eyes alone.
    pub address: String,
    /// Whether it answers.
    pub is_up: bool,
}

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
            concerns: Vec::new(),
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

    /// The ring as this node finds it just now.
    pub fn outlook(&self) -> Outlook {
        let peers = &self.0.peers;
        let version = (peers.membership.changed.count(), peers.links.changed.count());
        let view = peers.view();
        let mut latest = self.0.coverage.lock();
        latest.take_if(|(of, _)| *of != version);
        let work_out = || (version, view.coverage(|member| peers.is_up(member)));
        let mut coverage = latest.get_or_insert_with(work_out).1;
        if peers.membership.awaits_fellow() {
            coverage = Coverage { unavailable: 1.0, at_risk: 0.0, ..coverage };
        }
        let state = |member: &Member| MemberState {
            id: member.id,
            address: member.address.clone(),
            is_up: peers.is_up(member),
        };
        Outlook {
            members: view.ring.iter().map(|member| state(member)).collect(),
            coverage,
            is_lone: self.0.config.peer_address.is_none() && view.others().next().is_none(),
            is_disk_full: !self.0.replica.disk.has_room(),
        }
    }

    /// Who uses the most in the whole ring, and how many members did not say.
    pub async fn usage(&self) -> (Usage, usize) {
        self.0.survey.usage().await
    }

    /// Takes the gateway's own figures, for any member that asks who uses the most.
    pub fn note_gateway_usage(&self, time: Ranking, memory: Ranking) {
        self.0.survey.note_gateway_usage(time, memory);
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
