//! Paying for work that other tasks do, such as delivering one message to a thousand members.
//!
//! A turn cannot cover that, since the call is over before the work is. So each network has a clock
//! that such work moves on, and its next heavy call waits until that clock is nearly the present.

use std::time::Duration;

use tokio::time::Instant;

use super::{BYTES_PER_UNIT, MAX_QUEUE_TIME, Payer, Scarce, Scheduler};

/// For each share. It is about a quarter of what one core can write to sockets.
const BYTES_PER_SECOND: f64 = (128 << 20) as f64;

/// How far a network may run ahead of that rate.
const BURST: Duration = Duration::from_millis(16);

impl Scheduler {
    /// Charges for delivering `bytes`, and says when that may begin, if not at once.
    pub(crate) fn book(&self, payer: &Payer, bytes: usize) -> Result<Option<Instant>, Scarce> {
        let now = Instant::now();
        let mut state = self.state.lock();
        let paid_until = state.accounts.networks.get(&payer.network).and_then(|it| it.paid_until);
        let start = paid_until.filter(|until| *until > now + BURST).map(|until| until - BURST);
        if start.is_some_and(|start| start > now + MAX_QUEUE_TIME) {
            return Err(state.refuse(Scarce::Work));
        }
        state.turns.delayed += u64::from(start.is_some());
        drop(state);
        self.charge(payer, bytes);
        Ok(start)
    }

    /// Charges for `bytes` that have been delivered already.
    pub(crate) fn charge(&self, payer: &Payer, bytes: usize) {
        let accounts = &mut self.state.lock().accounts;
        let entry = accounts.of(payer);
        entry.account.recent_work += bytes / BYTES_PER_UNIT;
        *entry.network_recent_work += bytes / BYTES_PER_UNIT;

        let rate = BYTES_PER_SECOND * f64::from(payer.network.weight());
        let (now, time) = (Instant::now(), Duration::from_secs_f64(bytes as f64 / rate));
        let paid_until =
            &mut accounts.networks.entry(payer.network.clone()).or_default().paid_until;
        *paid_until = Some(paid_until.map_or(now, |until| until.max(now)) + time);
    }
}
