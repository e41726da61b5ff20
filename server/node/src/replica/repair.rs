//! Repair: now and then, each holder of a range pulls from the others whatever it lacks.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Transfer;
use super::transfer::TransferError;
use crate::host::{Clock as _, SharedRng};
use crate::model::{Cutoff, Spans, first_key, without};
use crate::placement::View;

const INTERVAL: Duration = Duration::from_secs(10);

/// The interval while this node is catching up.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Repair {
    pub transfer: Arc<Transfer>,
    pub rng: Arc<SharedRng>,
}

impl Repair {
    pub(crate) async fn run(self) -> ! {
        let (replica, peers) = (&self.transfer.replica, &self.transfer.peers);
        let progress = &replica.progress;
        // The neighbourhood, and the cutoff that covers everything written before it arose.
        let mut goal = (0, Cutoff::default());
        loop {
            let (view, now) = (peers.view(), replica.clock.now());
            // A clock that is set back must not leave the goal out of reach.
            if goal.0 != view.neighbourhood || goal.1 > Cutoff::covering(now) {
                goal = (view.neighbourhood, Cutoff::covering(now));
            }
            let cutoff = Cutoff::settled(now);
            let failures = self.round(&view, cutoff).await;
            // Ranges that this node does not hold yet are the hand-off's business.
            if failures.is_empty()
                && cutoff >= goal.1
                && without(&view.owned, &view.me.holds).is_empty()
            {
                progress.note_caught_up(&view);
            }
            progress.repair.report("repair", failures);

            let next = Instant::now() + self.rng.jitter(INTERVAL);
            sleep(self.rng.jitter(CATCH_UP_INTERVAL)).await;
            while Instant::now() < next
                && (progress.has_caught_up(&peers.view()) || progress.is_short_of_room())
            {
                sleep(CATCH_UP_INTERVAL).await;
            }
        }
    }

    /// Pulls each range that this node owns and holds from each other owner that holds it too.
    pub(super) async fn round(&self, view: &View, cutoff: Cutoff) -> Vec<TransferError> {
        let mut failures = Vec::new();
        let held: Spans = view.owned.intersection(&view.me.holds).collect();
        for span in view.segments(&held) {
            let replicas = view.replicas(first_key(&span));
            for seat in replicas.holders().filter(|it| it.owns && it.member.id != view.me.id) {
                if self.transfer.peers.is_up(&seat.member) {
                    let pulled =
                        self.transfer.pull(&seat.member, (&span).into(), Some(cutoff)).await;
                    failures.extend(pulled.err());
                } else {
                    failures.push(TransferError::Down(seat.member.id));
                }
            }
        }
        failures
    }
}
