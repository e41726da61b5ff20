//! The promises, as checks of a history and of the ring that it leaves behind.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keyquay_node::{Slot, Store as _};

use super::faults::CLOCK_ERROR;
use super::history::{Get, History, Write};
use crate::world::World;

/// How far apart two clocks may be.
const SKEW: Duration = CLOCK_ERROR.saturating_mul(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    /// An acknowledged put is in every get until it expires or is removed.
    PutsSurvive,
    /// A get shows only what was put, and no longer than it was put for.
    NothingInvented,
    RemovedStaysRemoved,
    SignedNeverGoesBack,
    WatchersMissNothing,
    ReplicasConverge,
    OneLeader,
}

/// The first evidence against each promise that was broken.
#[derive(Debug, Default)]
pub(crate) struct Verdict(pub BTreeMap<Promise, String>);

impl Verdict {
    pub(crate) fn demand(
        &mut self,
        promise: Promise,
        holds: bool,
        evidence: impl FnOnce() -> String,
    ) {
        if !holds {
            self.0.entry(promise).or_insert_with(evidence);
        }
    }

    pub(crate) fn judge(&mut self, history: &History) {
        for get in &history.gets {
            self.judge_what_is_shown(history, get);
            if !get.degraded {
                self.judge_what_is_missing(history, get);
            }
        }
        for get in &history.signed_gets {
            let before = history.signed_puts.iter().filter(|put| put.during.end < get.during.start);
            let newest = before.filter_map(|put| put.seq).max();
            self.demand(Promise::SignedNeverGoesBack, get.seq >= newest, || {
                format!("{get:?} after {newest:?}")
            });
        }
    }

    /// For a ring at rest, whose latest gets are the truth.
    pub(crate) fn judge_watchers(&mut self, history: &History) {
        for belief in &history.beliefs {
            let Some(truth) = history.gets.iter().rfind(|get| get.key == belief.key) else {
                self.demand(Promise::WatchersMissNothing, false, || {
                    format!("{belief:?} is unread")
                });
                continue;
            };
            let values: BTreeSet<String> =
                truth.values.iter().map(|(value, _)| value.clone()).collect();
            let holds = belief.values == values && !belief.contradicted;
            self.demand(Promise::WatchersMissNothing, holds, || {
                format!("{belief:?} against {truth:?}")
            });
        }
    }

    fn judge_what_is_missing(&mut self, history: &History, get: &Get) {
        let is_due = |put: &&Write| {
            put.acknowledged
                && put.name.0 == get.key
                && put.during.end < get.during.start
                && put.during.start + put.ttl > get.during.end + SKEW
        };
        for put in history.puts.iter().filter(is_due) {
            let excuses = |remove: &Write| {
                remove.during.start <= get.during.end && may_undo(history, remove, put)
            };
            let holds = get.values.iter().any(|(value, _)| *value == put.name.1)
                || history.removes.iter().any(excuses);
            self.demand(Promise::PutsSurvive, holds, || format!("{get:?} lacks {put:?}"));
        }
    }

    fn judge_what_is_shown(&mut self, history: &History, get: &Get) {
        for (value, expires_at) in &get.values {
            let name = (get.key.clone(), value.clone());
            let accounts_for_it = |put: &&Write| {
                put.name == name
                    && put.during.start <= get.during.end
                    && put.during.end + put.ttl + CLOCK_ERROR >= *expires_at
            };
            let sources: Vec<&Write> = history.puts.iter().filter(accounts_for_it).collect();
            let holds = !sources.is_empty() && *expires_at + CLOCK_ERROR > get.during.start;
            self.demand(Promise::NothingInvented, holds, || format!("{get:?} shows {value}"));

            let was_removed = |put: &&Write| {
                put.acknowledged
                    && history.removes.iter().any(|remove| {
                        remove.acknowledged
                            && remove.name == name
                            && put.during.end < remove.during.start
                            && remove.during.end < get.during.start
                            // By the remover's clock there may have been nothing left to remove.
                            && remove.during.end + CLOCK_ERROR < *expires_at
                    })
            };
            let holds = get.degraded || sources.is_empty() || !sources.iter().all(was_removed);
            self.demand(Promise::RemovedStaysRemoved, holds, || {
                let removes: Vec<_> = history.removes.iter().filter(|it| it.name == name).collect();
                format!("{get:?} shows {value} of {sources:?} despite {removes:?}")
            });
        }
    }
}

/// Whether `remove` is an excuse for the absence of `put`.
fn may_undo(history: &History, remove: &Write, put: &Write) -> bool {
    if remove.name != put.name {
        return false;
    }
    if remove.acknowledged {
        return remove.during.end >= put.during.start;
    }
    // It may land late, but only on puts stamped in its time. A put that added no life has the
    // stamp of the earlier one that did.
    history.puts.iter().any(|stamped| {
        stamped.name == put.name
            && stamped.during.start <= remove.during.end + remove.ttl + SKEW
            && stamped.during.end + stamped.ttl + SKEW >= put.during.start + put.ttl
    })
}

impl World {
    /// Whether every row that is not about to expire is on exactly three disks, byte for byte.
    pub(crate) fn has_converged(&self) -> bool {
        let lasting = Slot { forget_at: self.now() + Duration::from_secs(30), serial: 0 };
        let mut copies = BTreeMap::<_, usize>::new();
        for host in self.running() {
            self.hosts[host]
                .disk
                .scan(lasting)
                .for_each(|(_, row)| *copies.entry(row).or_default() += 1);
        }
        self.is_settled() && copies.values().all(|count| *count == 3)
    }

    /// Whether all the nodes follow one of themselves.
    pub(crate) fn has_one_leader(&self) -> bool {
        let nodes = self.nodes();
        nodes
            .iter()
            .any(|leader| nodes.iter().all(|node| node.status().leader == Some(leader.id())))
    }
}
