//! `/metrics`. The gateway counts calls as they happen, and the rest is read at each scrape.
//!
//! The format is Prometheus's own rather than OpenMetrics, since every scraper and `promtool` take it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::http::header;
use axum::response::IntoResponse;
use keyquay_node::{Coverage, RoomFigures, Timestamp};
use keyquay_protocol::json::{CanaryReport, Census, CensusMember, NotRetired};
use prometheus_client::encoding::prometheus_text::{CONTENT_TYPE, encode};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::Admin;
use super::health::{Facts, RULES};
use super::overview::Audience;
use crate::log_queue::dropped_lines;

pub(super) async fn scrape(admin: Arc<Admin>, audience: Audience) -> impl IntoResponse {
    let mut scrape = Scrape(Registry::with_prefix("keyquay"));
    scrape.node(&admin);
    scrape.rooms(admin.node.rooms().figures());
    scrape.health(&admin.facts(audience));
    admin.gateway.metrics.register(&mut scrape.0);
    admin.gateway.scheduler.load().register(&mut scrape.0);
    admin.gateway.scheduler.heaviest(1).register(&mut scrape.0, audience == Audience::Operator);
    if let Some(census) = admin.node.census() {
        scrape.census(&census, admin.node.now());
    }
    let mut text = String::new();
    encode(&mut text, &scrape.0).expect("a String takes any text");
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
}

struct Scrape(Registry);

impl Scrape {
    fn node(&mut self, Admin { node, gateway, limiter, started_at, .. }: &Admin) {
        let status = node.status();
        let build = Info::new([("version", status.version), ("node_id", status.id.to_string())]);
        self.0.register("build", "The release that runs, and the node's id", build);
        self.gauge("start_time_seconds", "When the node started", started_at.as_secs());
        self.gauge("ready", "Whether /readyz succeeds", gateway.readiness().is_ok().into());

        self.gauge("members", "Members known, up or down", node.known_members() as u64);
        self.gauge("members_up", "Members that are up and serving", status.members as u64);
        self.gauge("leader_known", "Whether a leader is known", status.leader.is_some().into());
        self.gauge("leader", "Whether this node leads", (status.leader == Some(status.id)).into());
        let offset = ConstGauge::new(node.clock_offset_ms() as f64 / 1e3);
        self.0.register("clock_offset_seconds", "How far the clock is ahead of the peers'", offset);

        self.gauge("records", "Live records held", status.records);
        self.gauge("stored_bytes", "Bytes held, with overhead", status.stored_bytes);
        self.gauge("capacity_bytes", "The most bytes that will be held", status.capacity_bytes);

        let degraded = node.degraded_operations();
        self.counter("degraded_operations", "Reads and writes without a majority", degraded);
        self.gauge("waiting_writes", "Writes in the fair queue", node.waiting_writes() as u64);
        self.counter("log_dropped_lines", "Lines that the log could not take", dropped_lines());
        self.gauge("watchers", "Open watches and waiting gets", node.watchers() as u64);
        self.gauge("connections", "Open public connections", limiter.open_connections() as u64);
        self.gauge("sockets", "Those of them that are WebSockets", limiter.open_sockets() as u64);
    }

    fn rooms(&mut self, rooms: RoomFigures) {
        self.gauge("rooms", "Rooms that this node keeps", rooms.rooms as u64);
        self.gauge("room_members", "Members of rooms at this gateway", rooms.members as u64);
        self.gauge("room_watchers", "Watchers of rooms at this gateway", rooms.watchers as u64);
        self.counter("room_messages", "Messages that this node's rooms have taken", rooms.messages);
        self.counter("room_deliveries", "Messages for this gateway's streams", rooms.deliveries);
        self.counter("room_gaps", "Gaps in this gateway's streams", rooms.gaps);
        let backlog = rooms.backlog_bytes as u64;
        self.gauge("room_backlog_bytes", "Events that wait for slow readers", backlog);
    }

    fn health(&mut self, facts: &Facts) {
        let (found, concerns) = (facts.concerns(), Family::<_, Gauge>::default());
        for rule in RULES {
            let is_found = found.iter().any(|concern| concern.rule == rule.name);
            concerns.get_or_create(&[("rule", rule.name)]).set(is_found.into());
        }
        self.0.register("concern", "Whether a rule finds something wrong", concerns);

        let shares = Family::<_, Gauge<f64, AtomicU64>>::default();
        let Coverage { unavailable, at_risk, under_replicated } = facts.outlook.coverage;
        for (state, share) in [
            ("unavailable", unavailable),
            ("at_risk", at_risk),
            ("under_replicated", under_replicated),
        ] {
            shares.get_or_create(&[("state", state)]).set(share);
        }
        self.0.register("keys_share", "The share of all keys that is in each bad state", shares);
    }

    fn census(&mut self, census: &Census, now: Timestamp) {
        let age_secs = now.as_secs().saturating_sub(census.taken_at);
        self.gauge("census_age_seconds", "How long ago the census was taken", age_secs);
        let short = census.under_replicated_ranges as u64;
        self.gauge("under_replicated_ranges", "Ranges of keys that are short of copies", short);
        let usable = ConstGauge::new(census.usable_share);
        self.0.register("usable_share", "The share of the capacity that can be filled", usable);
        let done = ConstGauge::new(census.handoff.as_ref().map_or(1.0, |handoff| handoff.done));
        self.0.register("handoff_progress", "How far keys have moved to their owners", done);
        self.members(&census.members);
        if let Some(canary) = &census.canary {
            self.canary(canary);
        }
    }

    fn members(&mut self, members: &[CensusMember]) {
        let count = |is_so: &dyn Fn(&CensusMember) -> bool| {
            members.iter().filter(|member| is_so(member)).count() as u64
        };
        let full = count(&|member| member.short_of_room);
        self.gauge("members_short_of_room", "Members with no room for copies that they lack", full);

        let most_kinds = members.iter().map(|member| member.row_kinds).max();
        let behind = count(&|member| member.up && Some(member.row_kinds) < most_kinds);
        self.gauge("members_outdated", "Members that know fewer kinds of row than another", behind);

        let not_retired = Family::<_, Gauge<u64, AtomicU64>>::default();
        for (label, reason) in [
            ("not_due", NotRetired::NotDue),
            ("no_majority", NotRetired::NoMajority),
            ("might_lose_writes", NotRetired::MightLoseWrites),
            ("copying", NotRetired::Copying),
            ("zone_down", NotRetired::ZoneDown),
        ] {
            let members = count(&|member| member.not_retired == Some(reason));
            not_retired.get_or_create(&[("reason", label)]).set(members);
        }
        let help = "Members that are down, by why they keep their place";
        self.0.register("members_not_retired", help, not_retired);
    }

    fn canary(&mut self, canary: &CanaryReport) {
        self.counter("canary_puts", "Values that the canary has put", canary.puts);
        self.counter("canary_reads", "Times that it has read one back", canary.reads);
        self.gauge("canary_missing_values", "Its values that are missing now", canary.missing);
        self.counter("canary_lost_values", "Its values that were lost", canary.lost);

        let latency = Family::<_, Gauge<f64, AtomicU64>>::default();
        let CanaryReport { mean_ms, median_ms, p95_ms, .. } = canary;
        for (statistic, millis) in [("mean", mean_ms), ("median", median_ms), ("p95", p95_ms)] {
            latency.get_or_create(&[("statistic", statistic)]).set(millis / 1e3);
        }
        self.0.register("canary_read_seconds", "The latency of its recent reads", latency);
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn counter(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }
}
