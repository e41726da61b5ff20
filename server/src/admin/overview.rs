//! All that the dashboard shows, in one reply. Its shape is the page's own affair, and may change.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use keyquay_node::{Client, ClientShare, Node};
use keyquay_protocol::json::{Census, StatusReply};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::Admin;
use super::history::Sample;

const CLIENTS_SHOWN: usize = 8;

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
    connections: usize,
    watchers: usize,
    waiting_writes: usize,
    history: VecDeque<Sample>,
    clients: Vec<Share>,
    clients_masked: bool,
}

#[derive(Serialize)]
struct Share {
    client: String,
    share: f64,
    refused: u64,
}

impl Admin {
    pub(super) fn overview(&self, audience: Audience) -> Overview {
        let clients_masked = audience == Audience::Anyone;
        let share = |ClientShare { client, share, refused, .. }| Share {
            client: if clients_masked { mask(&client) } else { client },
            share,
            refused,
        };
        Overview {
            now: self.node.now().as_secs(),
            started_at: self.started_at.as_secs(),
            status: self.node.status(),
            not_ready: self.gateway.readiness().err().map(|failure| failure.problem.detail),
            census: self.node.census(),
            connections: self.limiter.open_connections(),
            watchers: self.node.watchers(),
            waiting_writes: self.node.waiting_writes(),
            history: self.history.samples(),
            clients: self.heaviest.of(&self.node).into_iter().map(share).collect(),
            clients_masked,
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

/// Leaves enough to tell one provider from another, and too little to tell a household. A token's
/// name may be a person's, so none of that is left.
fn mask(client: &str) -> String {
    match client.trim_end_matches("/64").parse() {
        Ok(IpAddr::V4(ip)) => format!("{}.{}.0.0/16", ip.octets()[0], ip.octets()[1]),
        Ok(IpAddr::V6(ip)) => format!("{}/32", Ipv6Addr::from_bits(ip.to_bits() >> 96 << 96)),
        Err(_) if client == Client::canary().to_string() => client.to_owned(),
        Err(_) => "a token's holder".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_client_keeps_only_its_providers_network() {
        let at = |ip: &str| Client::from_ip(ip.parse().unwrap());
        for (client, masked) in [
            (at("203.0.113.7"), "203.0.0.0/16"),
            (at("2001:db8:aaaa:bbbb::1"), "2001:db8::/32"),
            (Client::from_token("ops@example.org", 1), "a token's holder"),
            (Client::canary(), "canary"),
        ] {
            assert_eq!(mask(&client.to_string()), masked);
        }
    }
}
