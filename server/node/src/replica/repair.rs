//! Repair: now and then, each holder of a range pulls from the others whatever it lacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::time::{Instant, sleep};

use super::Transfer;
use super::transfer::TransferError;
use crate::host::{Clock as _, SharedRng};
use crate::model::{Cutoff, without};
use crate::placement::View;

const INTERVAL: Duration = Duration::from_secs(10);

/// The interval while this node is catching up.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(2);

/// How many of the neighbours that were in step last time are asked in a round. It keeps the upkeep
/// level, however many there are.
const ROUTINE_NEIGHBOURS: usize = 6;

pub(crate) struct Repair {
    pub transfer: Arc<Transfer>,
    pub rng: Arc<SharedRng>,
}

/// The neighbours that this node has caught up with, each with the cutoff of the latest time.
pub(super) type InStep = BTreeMap<NodeId, Cutoff>;

impl Repair {
    pub(crate) async fn run(self) -> ! {
        let (replica, peers) = (&self.transfer.replica, &self.transfer.peers);
        let progress = &replica.progress;
        // The ownership, and the cutoff that covers everything written before it arose.
        let (mut goal, mut in_step) = ((0, Cutoff::default()), InStep::new());
        loop {
            let (view, now) = (peers.view(), replica.clock.now());
            // A clock that is set back must not leave the goal out of reach.
            if goal.0 != view.ownership || goal.1 > Cutoff::covering(now) {
                (goal, in_step) = ((view.ownership, Cutoff::covering(now)), InStep::new());
            }
            let cutoff = Cutoff::settled(now);
            let failures = self.round(&view, cutoff, &mut in_step).await;
            // Ranges that this node does not hold yet are the hand-off's business.
            if cutoff < goal.1 || !without(&view.owned, &view.me.holds).is_empty() {
                in_step.clear();
            } else if failures.is_empty() {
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

    /// Pulls from each neighbour that is not `in_step`, and from those that have been for longest.
    pub(super) async fn round(
        &self,
        view: &View,
        cutoff: Cutoff,
        in_step: &mut InStep,
    ) -> Vec<TransferError> {
        let others = view.owners().map(|(member, _)| member).filter(|it| it.id != view.me.id);
        let mut neighbours: Vec<_> = others.map(|it| (it, view.shared_with(it.id))).collect();
        neighbours.retain(|(_, shared)| !shared.is_empty());
        neighbours.sort_by_key(|(member, _)| in_step.get(&member.id).copied());

        let (mut failures, mut routine) = (Vec::new(), 0);
        for (member, shared) in neighbours {
            let was_in_step = in_step.contains_key(&member.id);
            let pulled = if !self.transfer.peers.is_up(member) {
                Err(TransferError::Down(member.id))
            } else if was_in_step && routine == ROUTINE_NEIGHBOURS {
                continue;
            } else {
                routine += usize::from(was_in_step);
                self.transfer.pull_shared(member, &shared, cutoff).await
            };
            match pulled {
                Ok(()) => _ = in_step.insert(member.id, cutoff),
                Err(failure) => {
                    in_step.remove(&member.id);
                    failures.push(failure);
                }
            }
        }
        failures
    }
}
