//! All that the dashboard shows, in one reply. Its shape is the page's own affair, and may change.

use std::collections::VecDeque;
use std::time::Duration;

use keyquay_node::{ClientShare, Node, RoomFigures};
use keyquay_protocol::json::{Census, StatusReply};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::Admin;
use super::history::Sample;
use crate::scheduler::{HeaviestNetworks, Load};

const CLIENTS_SHOWN: usize = 8;
const NETWORKS_SHOWN: usize = 3;

/// Ranking the clients holds up the fair queue, so no caller may have it done more often than this.
const RANKING_INTERVAL: Duration = Duration::from_secs(1);

/// Who may be reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Operator,
    Anyone,
}

#[derive(Serialize)]
pub(super) struct Overview {
    now: u64,
    started_at: u64,
    status: StatusReply,
    not_ready: Option<String>,
    census: Option<Census>,
    replicas: usize,
    connections: usize,
    sockets: usize,
    watchers: usize,
    rooms: RoomFigures,
    waiting_writes: usize,
    history: VecDeque<Sample>,
    load: Load,
    /// These two are for the operator's eyes alone.
    clients: Option<Vec<Share>>,
    networks: Option<HeaviestNetworks>,
}

#[derive(Serialize)]
struct Share {
    client: String,
    share: f64,
    refused: u64,
}

impl Admin {
    pub(super) fn overview(&self, audience: Audience) -> Overview {
        let share = |ClientShare { client, share, refused, .. }| Share { client, share, refused };
        Overview {
            now: self.node.now().as_secs(),
            started_at: self.started_at.as_secs(),
            status: self.node.status(),
            not_ready: self.gateway.readiness().err().map(|failure| failure.problem.detail),
            census: self.node.census(),
            replicas: self.node.config().replicas,
            connections: self.limiter.open_connections(),
            sockets: self.limiter.open_sockets(),
            watchers: self.node.watchers(),
            rooms: self.node.rooms().figures(),
            waiting_writes: self.node.waiting_writes(),
            history: self.history.samples(),
            load: self.gateway.scheduler.load(),
            networks: (audience == Audience::Operator)
                .then(|| self.gateway.scheduler.heaviest(NETWORKS_SHOWN)),
            clients: (audience == Audience::Operator)
                .then(|| self.heaviest.of(&self.node).into_iter().map(share).collect()),
        }
    }
}

/// The latest ranking of clients, and when it was made.
#[derive(Default)]
pub(super) struct Heaviest(Mutex<Option<(Instant, Vec<ClientShare>)>>);

impl Heaviest {
    fn of(&self, node: &Node) -> Vec<ClientShare> {
        let mut latest = self.0.lock();
        latest.take_if(|(made, _)| made.elapsed() > RANKING_INTERVAL);
        let rank = || (Instant::now(), node.heaviest_clients(CLIENTS_SHOWN));
        latest.get_or_insert_with(rank).1.clone()
    }
}
