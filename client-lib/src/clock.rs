//! How far this machine's clock is from a gateway's, by the `Date` of its replies.
//!
//! That only ever explains a failure. A gateway that could set the time could revive old records.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use reqwest::Response;
use reqwest::header::DATE;

/// A reply may take a while, so a smaller difference proves nothing.
const TOLERANCE_SECS: u64 = 60;

#[derive(Clone, Default)]
pub(crate) struct Skew(Arc<AtomicI64>);

impl Skew {
    pub(crate) fn note(&self, response: &Response) {
        let date = response.headers().get(DATE).and_then(|date| date.to_str().ok());
        if let Some(theirs) = date.and_then(|date| httpdate::parse_http_date(date).ok()) {
            self.0.store(unix_secs(SystemTime::now()) - unix_secs(theirs), Ordering::Relaxed);
        }
    }

    /// How far this machine's clock is ahead, if it is plainly off.
    pub(crate) fn ahead_secs(&self) -> Option<i64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|secs| secs.unsigned_abs() > TOLERANCE_SECS)
    }
}

/// Such as "this machine's clock is 120 min ahead of the gateway's".
pub(crate) fn describe(ahead_secs: i64) -> String {
    let (minutes, side) =
        ((ahead_secs.abs() + 30) / 60, if ahead_secs > 0 { "ahead of" } else { "behind" });
    format!("this machine's clock is {minutes} min {side} the gateway's")
}

fn unix_secs(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed()
}
