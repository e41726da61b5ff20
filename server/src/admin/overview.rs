//! All that the dashboard shows, in one reply. Its shape is the page's own affair, and may change.

use std::collections::VecDeque;
use std::time::Duration;

use keyquay_node::{Coverage, MemberState, Node, RoomFigures, Usage};
use keyquay_protocol::NodeId;
use keyquay_protocol::json::{Census, StatusReply};
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Admin;
use super::history::Sample;
use crate::scheduler::Load;

/// Ranking the clients holds up every member's fair queue, so it is done no more often than this.
const RANKING_INTERVAL: Duration = Duration::from_secs(1);

/// Who may be reading.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Audience {
    Operator,
    #[default]
    Anyone,
}

#[derive(Serialize)]
pub(super) struct Overview {
    now: u64,
    started_at: u64,
    status: StatusReply,
    is_ready: bool,
    /// As this node finds them, which is sooner than a census does.
    members: Vec<Member>,
    served_share: f64,
    /// Of all keys, those that would still be served after one more loss; none on a lone node.
    safe_share: Option<f64>,
    census: Option<Census>,
    connections: usize,
    sockets: usize,
    watchers: usize,
    rooms: RoomFigures,
    waiting_writes: usize,
    history: VecDeque<Sample>,
    load: Load,
    /// For the operator's eyes alone.
    usage: Option<Usage>,
}

#[derive(Serialize)]
struct Member {
    id: NodeId,
    up: bool,
    /// For the operator's eyes alone.
    address: Option<String>,
}

impl Admin {
    pub(super) async fn overview(&self, audience: Audience) -> Overview {
        let is_operator = audience == Audience::Operator;
        let usage = if is_operator { Some(self.heaviest.of(&self.node).await.0) } else { None };
        let facts = self.facts(audience);
        let Coverage { unavailable, at_risk, .. } = facts.outlook.coverage;
        let member = |MemberState { id, address, is_up }| Member {
            id,
            up: is_up,
            address: is_operator.then_some(address),
        };
        Overview {
            now: self.node.now().as_secs(),
            started_at: self.started_at.as_secs(),
            status: StatusReply { concerns: facts.concerns(), ..self.node.status() },
            is_ready: facts.not_ready.is_none(),
            served_share: 1.0 - unavailable,
            safe_share: (!facts.outlook.is_lone).then_some((1.0 - unavailable - at_risk).max(0.0)),
            members: facts.outlook.members.into_iter().map(member).collect(),
            census: facts.census,
            connections: self.limiter.open_connections(),
            sockets: self.limiter.open_sockets(),
            watchers: self.node.watchers(),
            rooms: self.node.rooms().figures(),
            waiting_writes: self.node.waiting_writes(),
            history: self.history.samples(),
            load: self.gateway.scheduler.load(),
            usage,
        }
    }
}

/// The latest answer of [`Node::usage`], and when it came.
#[derive(Default)]
pub(super) struct Heaviest(Mutex<Option<(Instant, (Usage, usize))>>);

impl Heaviest {
    pub(super) async fn of(&self, node: &Node) -> (Usage, usize) {
        let mut latest = self.0.lock().await;
        if let Some((_, usage)) = latest.as_ref().filter(|(at, _)| at.elapsed() < RANKING_INTERVAL)
        {
            return usage.clone();
        }
        let usage = node.usage().await;
        latest.insert((Instant::now(), usage)).1.clone()
    }
}
