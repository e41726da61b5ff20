//! A node's only source of chance, so that a simulation replays from its seed.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::RngExt as _;
use rand::rngs::StdRng;

pub(crate) struct SharedRng(Mutex<StdRng>);

impl SharedRng {
    pub(crate) fn new(rng: StdRng) -> Self {
        Self(Mutex::new(rng))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, StdRng> {
        self.0.lock()
    }

    /// A length of time within a quarter of `mean`, so that nodes do not act in step.
    pub(crate) fn jitter(&self, mean: Duration) -> Duration {
        mean.mul_f64(self.lock().random_range(0.75..1.25))
    }
}
