//! One operation in one server's dialect, with the keys and the value that all servers share.

use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;

/// Stands for the key in a request. It is as long as one, so the Content-Length holds.
pub(crate) const KEY: &str = "????????????????";

/// The series of the keys that are stored beforehand, for gets to find.
pub(super) const STORED_SERIES: u32 = 0;

pub(crate) const VALUE_BYTES: usize = 256;

/// Outlasts a run, and is short enough for a node's admission to take all that it has room for.
pub(crate) const TTL_SECS: u64 = 600;

pub(crate) struct Workload {
    /// Whole HTTP requests, each with [`KEY`] once or more, which are sent in turn.
    pub(crate) templates: Vec<String>,
    /// The pieces of text that a right reply holds.
    pub(crate) expected: Vec<String>,
}

impl Workload {
    pub(crate) fn new(template: String, expected: &[&str]) -> Self {
        Self { templates: vec![template], expected: expected.iter().map(|&s| s.into()).collect() }
    }

    pub(super) fn request(&self, series: u32, number: u32) -> String {
        self.templates[number as usize % self.templates.len()].replace(KEY, &key(series, number))
    }
}

/// Sixteen hex digits, which are also base64, so that wrk need encode nothing for any server.
///
/// An odd multiplier keeps the keys distinct, and scatters them so that no store sees them in order.
fn key(series: u32, number: u32) -> String {
    format!("{:08x}{series:08x}", number.wrapping_mul(1_664_525))
}

/// The value of every put.
pub(crate) fn value() -> String {
    random_text(VALUE_BYTES)
}

/// Letters and digits, which need no escaping anywhere, and are the same in every run.
pub(crate) fn random_text(bytes: usize) -> String {
    Alphanumeric.sample_string(&mut StdRng::seed_from_u64(0), bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_are_distinct_within_a_series_and_between_two() {
        let keys = (0..20_000).flat_map(|number| [key(0, number), key(1, number)]);
        let keys: HashSet<String> = keys.collect();
        assert_eq!(keys.len(), 40_000);
        assert!(keys.iter().all(|key| key.len() == KEY.len()));
    }
}
