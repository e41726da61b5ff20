//! Killing and pausing the nodes in turn, and following the memory of the one that is never killed.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::{NODES, Options};
use crate::report::{MIB, Scorecard, Target};
use crate::servers::{Process, keyquay, usage};
use crate::statistics::median;

/// A restart would hide a leak, so this node is only ever paused.
const SURVIVOR: usize = 0;

const TURNS: [(Fault, usize); 4] =
    [(Fault::Kill, 1), (Fault::Pause, SURVIVOR), (Fault::Kill, 2), (Fault::Pause, 1)];

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Pause,
}

#[derive(Default)]
pub(super) struct Faults {
    down: Cell<Option<usize>>,
    by_node: [Cell<u64>; NODES],
    kills: Cell<u64>,
    pauses: Cell<u64>,
    /// The survivor's resident bytes before each fault, with the time since the start.
    memory: RefCell<Vec<(Duration, f64)>>,
}

impl Faults {
    /// The node that has been struck and is not ready yet.
    pub(super) fn down(&self) -> Option<usize> {
        self.down.get()
    }

    pub(super) fn count_at(&self, node: usize) -> u64 {
        self.by_node[node].get()
    }

    pub(super) async fn strike_in_turn(
        &self,
        nodes: &mut [Process],
        options: &Options,
    ) -> Result<Infallible> {
        let began = Instant::now();
        loop {
            for (fault, victim) in TURNS {
                sleep(options.uptime).await;
                nodes.iter_mut().try_for_each(Process::ensure_running)?;
                let bytes = usage::resident_bytes(&nodes[SURVIVOR])?;
                self.memory.borrow_mut().push((began.elapsed(), bytes));

                self.down.set(Some(victim));
                self.by_node[victim].update(|count| count + 1);
                self.strike(fault, &mut nodes[victim], options.downtime).await?;
                keyquay::wait_until_ready(nodes).await?;
                self.down.set(None);
            }
        }
    }

    async fn strike(&self, fault: Fault, node: &mut Process, downtime: Duration) -> Result<()> {
        match fault {
            Fault::Kill => {
                self.kills.update(|count| count + 1);
                node.kill();
                sleep(downtime).await;
                node.spawn()
            }
            Fault::Pause => {
                self.pauses.update(|count| count + 1);
                node.pause(downtime).await
            }
        }
    }

    pub(super) fn report(&self, card: &mut Scorecard, ttl: Duration) {
        card.note("Nodes killed", self.kills.get() as f64, "");
        card.note("Nodes paused", self.pauses.get() as f64, "");
        let memory = self.memory.borrow();
        if let Some((_, bytes)) = memory.last() {
            card.note("Memory of the node that was never killed", bytes / MIB, " MiB");
        }
        match growth(&memory, 2 * ttl) {
            Some(ratio) => card.judge("Its growth", ratio, "×", Target::AtMost(1.1)),
            None => eprintln!("The run was too short to tell whether memory levels off."),
        }
    }
}

/// The last third of the samples against the middle third, if that begins after `filled_at`.
fn growth(samples: &[(Duration, f64)], filled_at: Duration) -> Option<f64> {
    let third = samples.len() / 3;
    let (middle, last) = samples[samples.len() - 2 * third..].split_at(third);
    let level = |part: &[(Duration, f64)]| median(part.iter().map(|(_, bytes)| *bytes));
    (middle.first()?.0 >= filled_at).then(|| level(last) / level(middle))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_leaves_out_the_filling_of_the_node_and_shows_a_leak() {
        let growth_of = |bytes: &[f64], filled_at| {
            let samples = (0..).map(Duration::from_secs).zip(bytes.iter().copied());
            growth(&Vec::from_iter(samples), Duration::from_secs(filled_at))
        };
        assert_eq!(growth_of(&[1.0, 4.0, 4.0], 1), Some(1.0));
        assert_eq!(growth_of(&[2.0, 4.0, 6.0], 1), Some(1.5));
        assert_eq!(growth_of(&[2.0, 4.0, 6.0], 2), None);
        assert_eq!(growth_of(&[2.0, 4.0], 0), None);
    }
}
