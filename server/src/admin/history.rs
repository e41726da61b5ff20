//! The last quarter of an hour of traffic, so that the dashboard opens with something to show.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use keyquay_node::Ranking;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Admin;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(3);
const MAX_SAMPLES: usize = 300;

/// The calls of one interval. The counts are per second.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Sample {
    /// When the interval ended, in Unix seconds.
    pub(super) at: u64,
    pub(super) answered: f32,
    pub(super) refused: f32,
    pub(super) failed: f32,
    #[serde(skip)]
    pub(super) stored: f32,
    #[serde(skip)]
    pub(super) no_room: f32,
    pub(super) median_ms: Option<f32>,
    pub(super) p99_ms: Option<f32>,
}

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Sample>>);

impl History {
    /// Oldest first.
    pub(super) fn samples(&self) -> VecDeque<Sample> {
        self.0.lock().clone()
    }

    /// Those of the last `time`.
    pub(super) fn latest(&self, time: Duration) -> Vec<Sample> {
        let count = time.div_duration_f32(SAMPLE_INTERVAL) as usize;
        self.0.lock().iter().rev().take(count).copied().collect()
    }

    fn push(&self, sample: Sample) {
        let mut samples = self.0.lock();
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(sample);
    }
}

impl Admin {
    /// Takes samples until the listeners close.
    pub(crate) async fn keep_history(self: Arc<Self>) {
        let mut since = Instant::now();
        while self.closing.run_until_cancelled(sleep(SAMPLE_INTERVAL)).await.is_some() {
            let calls = self.gateway.metrics.tally.take();
            let elapsed = std::mem::replace(&mut since, Instant::now()).elapsed();
            let rate = |count| count as f32 / elapsed.as_secs_f32();
            self.history.push(Sample {
                at: self.node.now().as_secs(),
                answered: rate(calls.answered),
                refused: rate(calls.refused),
                failed: rate(calls.failed),
                stored: rate(calls.stored),
                no_room: rate(calls.no_room),
                median_ms: calls.quantile_ms(0.5),
                p99_ms: calls.quantile_ms(0.99),
            });
            let heaviest = self.gateway.scheduler.heaviest(Ranking::LENGTH);
            self.node.note_gateway_usage(heaviest.work, heaviest.memory);
        }
    }
}
