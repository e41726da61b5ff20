//! The ratios that the project aims for.

use super::Contender::{self, Etcd, EtcdCluster, Json, Nginx, Ring, Webdis, Xmlrpc};
use super::Operation::{self, Gets, Puts};
use super::Results;
use crate::report::{Scorecard, Target};

/// The least that the first contender's rate should be, as a multiple of the second's.
const RATES: [(Operation, Contender, Contender, f64); 8] = [
    (Puts, Json, Webdis, 1.1),
    (Gets, Json, Nginx, 0.7),
    (Puts, Json, Etcd, 2.5),
    (Gets, Json, Etcd, 5.0),
    (Puts, Ring, EtcdCluster, 3.0),
    (Gets, Ring, EtcdCluster, 5.0),
    (Puts, Xmlrpc, Json, 0.7),
    (Gets, Xmlrpc, Json, 0.7),
];

/// The first contender's 99th percentile should be no worse than the second's.
const TAILS: [(Contender, Contender); 3] = [(Json, Etcd), (Ring, EtcdCluster), (Xmlrpc, Etcd)];

/// Leaves out a target if one of its contenders did not run.
pub(super) fn judge(results: &Results) -> Scorecard {
    let pair = |operation: Operation, ours: Contender, theirs: Contender| {
        let runs = results.get(&operation)?;
        let what = format!(
            "{} against {}: {}",
            ours.name(),
            theirs.name(),
            operation.name().to_lowercase()
        );
        Some((what, runs.get(&ours)?, runs.get(&theirs)?))
    };
    let mut scorecard = Scorecard::new();
    for (operation, ours, theirs, least) in RATES {
        if let Some((what, ours, theirs)) = pair(operation, ours, theirs) {
            scorecard.judge(&what, ours.rate / theirs.rate, "×", Target::AtLeast(least));
        }
    }
    for (ours, theirs) in TAILS {
        for (what, ours, theirs) in [Puts, Gets].into_iter().flat_map(|op| pair(op, ours, theirs)) {
            let ratio = ours.p99_ms / theirs.p99_ms;
            scorecard.judge(&format!("{what}, p99"), ratio, "×", Target::AtMost(1.0));
        }
    }
    scorecard
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::wrk::Measurement;

    #[test]
    fn a_higher_rate_meets_its_target_and_a_higher_p99_misses() {
        let run =
            |rate, p99_ms| Measurement { rate, p50_ms: 1.0, p99_ms, errors: 0, wrk_cpu_us: 1.0 };
        let results = [(Puts, [(Json, run(300.0, 8.0)), (Etcd, run(100.0, 4.0))].into())].into();
        let text = judge(&results).to_string();
        let rows: Vec<Vec<&str>> =
            text.lines().skip(2).map(|row| row.split('|').map(str::trim).collect()).collect();
        let verdicts: Vec<_> = rows.iter().map(|cells| (cells[2], cells[4])).collect();
        assert_eq!(verdicts, [("3×", "met"), ("2×", "**missed**")]);
    }
}
