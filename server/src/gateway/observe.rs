//! Counts, times and logs each finished call.
//!
//! Labels are `&'static str`, so nothing that a caller sends can become one.

use std::sync::Arc;
use std::time::Instant;

use keyquay_protocol::ErrorCode;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use super::session::Operation;
use super::tally::Tally;
use crate::access::Identity;

/// The target of the access log's events. No module has this path, so it selects nothing else.
pub(crate) const ACCESS_LOG: &str = "access";

/// From a read out of memory to a put that waited its turn.
const LATENCY_BUCKETS_SECS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    10.0, 60.0,
];

/// The most characters of a caller's own text in a line of the access log.
const MAX_SUBJECT_CHARS: usize = 200;

/// A call that has been answered.
pub(super) struct Finished<'a> {
    pub(super) operation: Operation,
    pub(super) error: Option<ErrorCode>,
    pub(super) started: Instant,
    pub(super) identity: &'a Identity,
    /// The path without its query, which may hold a token; or a 2005 call's application.
    pub(super) subject: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    protocol: &'static str,
    operation: &'static str,
    outcome: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct LatencyLabels {
    protocol: &'static str,
    operation: &'static str,
}

/// Counts and latencies of the calls answered so far. Clones share them.
#[derive(Clone)]
pub(crate) struct Metrics {
    requests: Family<RequestLabels, Counter>,
    latency: Family<LatencyLabels, Histogram>,
    pub(crate) tally: Arc<Tally>,
}

impl Metrics {
    pub(super) fn new() -> Self {
        Self {
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS_SECS)),
            tally: Arc::new(Tally::new()),
        }
    }

    /// Shows them in `registry`, as `requests_total` and `request_duration_seconds`.
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Calls answered", self.requests.clone());
        let help = "Time from a call's arrival to its answer";
        registry.register_with_unit("request_duration", help, Unit::Seconds, self.latency.clone());
    }

    pub(super) fn observe(&self, call: Finished<'_>) {
        let Finished { operation, error, started, identity, subject } = call;
        let Operation { protocol, name: operation, .. } = operation;
        let outcome = error.map_or("ok", ErrorCode::as_str);
        let elapsed = started.elapsed();
        self.requests.get_or_create(&RequestLabels { protocol, operation, outcome }).inc();
        let labels = LatencyLabels { protocol, operation };
        self.latency.get_or_create(&labels).observe(elapsed.as_secs_f64());
        self.tally.add(operation, error, elapsed);
        tracing::info!(
            target: ACCESS_LOG,
            protocol,
            operation,
            outcome,
            duration_us = elapsed.as_micros() as u64,
            client = identity.client.to_string(),
            ip = %identity.ip,
            subject = printable(subject),
            "answered",
        );
    }
}

/// Cuts a caller's text short and escapes it, whatever format the log is in.
fn printable(text: &str) -> String {
    text.chars().take(MAX_SUBJECT_CHARS).flat_map(char::escape_debug).collect()
}

#[cfg(test)]
mod tests {
    use super::super::session::Cost;
    use super::*;

    #[test]
    fn calls_are_counted_by_outcome_and_timed_together() {
        let (metrics, identity) = (Metrics::new(), Identity::of_address([192, 0, 2, 1].into()));
        for error in [None, None, Some(ErrorCode::TooLarge)] {
            let operation = Operation { protocol: "json", name: "put", cost: Cost::SMALL };
            let (started, identity, subject) = (Instant::now(), &identity, "/v1/keys/private");
            metrics.observe(Finished { operation, error, started, identity, subject });
        }

        let (mut registry, mut text) = (Registry::default(), String::new());
        metrics.register(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        for line in [
            r#"requests_total{protocol="json",operation="put",outcome="ok"} 2"#,
            r#"requests_total{protocol="json",operation="put",outcome="too_large"} 1"#,
            r#"request_duration_seconds_count{protocol="json",operation="put"} 3"#,
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
        assert!(!text.contains("private") && !text.contains("192.0.2.1"));
    }

    #[test]
    fn a_callers_text_cannot_break_a_line_or_drive_a_terminal() {
        assert_eq!(printable("café\n\u{1b}[2J"), r"café\n\u{1b}[2J");
        assert_eq!(printable(&"x".repeat(5000)).len(), MAX_SUBJECT_CHARS);
    }
}
