//! What is scarce and who uses the most of it, for the metrics and the dashboard.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;

use keyquay_node::{Ranking, User};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio::time::Instant;

use super::accounts::{Network, Usage};
use super::{Budget, Scheduler};

/// Totals, which say nothing of any one client.
#[derive(Debug, Serialize)]
pub(crate) struct Load {
    pub(crate) budget_bytes: usize,
    pub(crate) connection_bytes: usize,
    pub(crate) reserved_bytes: usize,
    pub(crate) held_bytes: usize,
    pub(crate) waiting_calls: usize,
    pub(crate) delayed_calls: u64,
    pub(crate) refused_for_work: u64,
    pub(crate) refused_for_memory: u64,
    pub(crate) cut_off: u64,
}

/// The networks that use the most, each named by the client in it that does.
#[derive(Debug)]
pub(crate) struct HeaviestNetworks {
    /// In the last few seconds.
    pub(crate) work: Ranking,
    pub(crate) memory: Ranking,
}

impl Load {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let used = Family::<_, Gauge>::default();
        for (kind, bytes) in [
            ("connections", self.connection_bytes),
            ("reads", self.reserved_bytes),
            ("held", self.held_bytes),
        ] {
            used.get_or_create(&[("use", kind)]).set(bytes as i64);
        }
        registry.register("request_memory_bytes", "The part of --request-memory in use", used);
        let limit = ConstGauge::new(self.budget_bytes as u64);
        registry.register("request_memory_limit_bytes", "--request-memory", limit);
        let waiting = ConstGauge::new(self.waiting_calls as u64);
        registry.register("waiting_calls", "Calls that wait for their turn", waiting);
        let delayed = ConstCounter::new(self.delayed_calls);
        registry.register("calls_delayed", "Calls that had to wait for their turn", delayed);

        let refused = Family::<_, Counter>::default();
        for (scarce, calls) in
            [("time", self.refused_for_work), ("memory", self.refused_for_memory)]
        {
            refused.get_or_create(&[("scarce", scarce)]).inc_by(calls);
        }
        registry.register("calls_refused", "Calls refused for being over their share", refused);
        let cut_off = ConstCounter::new(self.cut_off);
        registry.register("connections_cut_off", "Connections closed to free memory", cut_off);
    }
}

impl HeaviestNetworks {
    /// Shows the heaviest user of each resource, and who that is if it `may_be_named`.
    pub(crate) fn register(&self, registry: &mut Registry, may_be_named: bool) {
        let shares = Family::<_, Gauge<f64, AtomicU64>>::default();
        for (resource, Ranking { users, .. }) in [("time", &self.work), ("memory", &self.memory)] {
            if let Some(User { client, share, .. }) = users.first() {
                let client = if may_be_named { client.clone() } else { String::new() };
                shares
                    .get_or_create(&[("resource", resource.to_owned()), ("client", client)])
                    .set(*share);
            }
        }
        registry.register(
            "heaviest_network_share",
            "The heaviest network's part of all use",
            shares,
        );
    }
}

impl Scheduler {
    pub(crate) fn load(&self) -> Load {
        let state = self.state.lock();
        Load {
            budget_bytes: self.budget.bytes(),
            connection_bytes: Budget::of_connections(self.connections.count()),
            reserved_bytes: state.accounts.total.reserved_bytes,
            held_bytes: state.holds.bytes(),
            waiting_calls: state.turns.waiting,
            delayed_calls: state.turns.delayed,
            refused_for_work: state.refused_for_work,
            refused_for_memory: state.refused_for_memory,
            cut_off: state.holds.cut_off,
        }
    }

    /// The part that is in use of what connections and holds may take.
    pub(crate) fn fullness(&self) -> f64 {
        let connection_bytes = Budget::of_connections(self.connections.count());
        (connection_bytes + self.state.lock().holds.bytes()) as f64
            / self.budget.for_holds(0) as f64
    }

    pub(crate) fn heaviest(&self, count: usize) -> HeaviestNetworks {
        let accounts = &mut self.state.lock().accounts;
        accounts.age(Instant::now());
        let rank = |amount: fn(Usage, usize) -> usize| {
            let of = |network: &Network| amount(network.usage, network.recent_work);
            let mut networks: Vec<_> = accounts.networks.values().filter(|n| of(n) > 0).collect();
            let total: usize = networks.iter().map(|network| of(network)).sum();
            networks.sort_unstable_by_key(|network| Reverse(of(network)));
            let user = |network: &Network| {
                let clients = network.clients.iter();
                let (client, _) = clients.max_by_key(|(_, it)| amount(it.usage, it.recent_work))?;
                let share = of(network) as f64 / total as f64;
                Some(User { client: client.to_string(), share, refused: 0 })
            };
            let users = networks.into_iter().take(count).filter_map(user).collect();
            Ranking { total: total as f64, users }
        };
        HeaviestNetworks {
            work: rank(|_, recent_work| recent_work),
            memory: rank(|usage, _| usage.held_bytes + usage.reserved_bytes),
        }
    }
}
