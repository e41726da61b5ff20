//! Sending one operation to a key's replicas until [`Votes`] has heard enough. This is only the I/O.

use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::{Key, NodeId};
use tokio::time::timeout;

use super::Coordinator;
use crate::cluster::CallError;
use crate::model::{Block, EncodedRow, Selection, Timestamp};
use crate::placement::{Goal, Member, Replicas, Vote, Votes};
use crate::wire::{Answer, ReadRequest, ReplicaReply, WriteRequest};

/// A read or a promise turns to another replica after four round trips, but no sooner than this.
const HEDGE_FLOOR: Duration = Duration::from_millis(25);

/// How often an operation starts again because the ring changed under it.
const MAX_PLACEMENTS: usize = 16;

/// After this many exchanges of member lists, a replica that still disagrees is as good as absent.
const MAX_SYNCS: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum ReplicaOp<'a> {
    Read {
        selection: &'a Selection,
        now: Timestamp,
        watcher: Option<NodeId>,
    },
    Write(&'a [EncodedRow]),
    /// A register's promise. It is soon replaced, so no more replicas get it than make a quorum.
    Promise(&'a [EncodedRow]),
    /// Rows on which a read's answers differed. A replica that has no room for one counts all the
    /// same, since it has said that it holds no tombstone, and a full ring must go on being read.
    WriteBack(&'a [EncodedRow]),
}

/// What the replicas said.
#[derive(Default)]
pub(super) struct QuorumResult {
    /// The answers that count.
    pub answers: Vec<Answer>,
    /// Whether any of them is a holder's, and so says something about absence.
    pub has_holder: bool,
    pub degraded: bool,
    pub any_full: bool,
    pub may_have_changed_anything: bool,
}

impl QuorumResult {
    pub(super) fn block(&self) -> Block {
        self.answers.iter().map(|answer| answer.block).max().unwrap_or_default()
    }

    fn counted_by(self, votes: &Votes<'_>) -> Option<Self> {
        (!votes.is_outdated()).then(|| Self {
            has_holder: votes.has_holder(),
            degraded: !votes.is_met(),
            may_have_changed_anything: votes.may_have_changed_anything(),
            ..self
        })
    }
}

impl Coordinator {
    /// Runs `op`, and starts again whenever the key's replicas turn out to have changed.
    pub(super) async fn run(&self, key: Key, op: ReplicaOp<'_>, goal: Goal) -> QuorumResult {
        let mut may_have_changed_anything = false;
        for _ in (0..MAX_PLACEMENTS).take_while(|_| !self.peers.membership.awaits_fellow()) {
            let view = self.peers.view();
            let Some(mut result) = self.run_once(key, view.replicas(key), op, goal).await else {
                may_have_changed_anything = true;
                continue;
            };
            result.may_have_changed_anything |= may_have_changed_anything;
            // The other side of a partition may have retired us, and moved the key.
            result.degraded |= !self.peers.links.see_majority(&view);
            return result;
        }
        QuorumResult { degraded: true, may_have_changed_anything, ..QuorumResult::default() }
    }

    /// One attempt under one placement; `None` if that turns out to be outdated.
    async fn run_once(
        &self,
        key: Key,
        mut replicas: Replicas,
        op: ReplicaOp<'_>,
        goal: Goal,
    ) -> Option<QuorumResult> {
        replicas.seats.sort_by_key(|seat| {
            let link = self.peers.link(&seat.member);
            (link.reach, !seat.holds, seat.member.id != self.peers.id(), link.round_trip)
        });
        let placement = replicas.placement;
        // A write goes to every replica that is up, and so does a watcher's lease.
        let is_write = matches!(op, ReplicaOp::Write(_) | ReplicaOp::WriteBack(_));
        let to_all = is_write || matches!(op, ReplicaOp::Read { watcher: Some(_), .. });

        let (mut votes, mut result) = (Votes::new(&replicas, goal), QuorumResult::default());
        // A node on its own needs nothing to wait for several at once.
        if replicas.seats.len() == 1
            && let Some(seat) = votes.ask(|seat| seat.member.id == self.peers.id())
        {
            let reply = self.ask(&seat.member, key, placement, op).await;
            votes.record(
                seat.member.id,
                placement,
                self.weigh(&seat.member, op, reply, &mut result),
            );
            return result.counted_by(&votes);
        }
        let (mut pending, mut hedge) = (FuturesUnordered::new(), false);
        while !votes.is_settled() {
            while let Some(seat) = votes
                .ask(|seat| hedge || (to_all && self.peers.is_up(&seat.member)))
                .or_else(|| if is_write { None } else { votes.ask_if_needed() })
            {
                hedge = false;
                pending
                    .push(async move { (seat, self.ask(&seat.member, key, placement, op).await) });
            }
            let next = if !to_all && votes.has_unasked() {
                timeout(self.hedge_after(&votes), pending.next()).await
            } else {
                Ok(pending.next().await)
            };
            match next {
                Ok(Some((seat, reply))) => {
                    let vote = self.weigh(&seat.member, op, reply, &mut result);
                    votes.record(seat.member.id, placement, vote);
                }
                Ok(None) => break,
                Err(_) => hedge = true,
            }
        }
        result.counted_by(&votes)
    }

    fn weigh(
        &self,
        from: &Member,
        op: ReplicaOp<'_>,
        reply: ReplicaReply,
        result: &mut QuorumResult,
    ) -> Vote {
        match reply {
            ReplicaReply::Answer(answer) => {
                let vote = if answer.catching_up { Vote::Tentative } else { Vote::Confirmed };
                result.answers.push(answer);
                vote
            }
            ReplicaReply::Full { answer, .. } if matches!(op, ReplicaOp::WriteBack(_)) => {
                result.answers.push(answer);
                Vote::Tentative
            }
            ReplicaReply::Full { free_bytes, has_changed, .. } => {
                result.any_full = true;
                if from.id != self.peers.id() {
                    self.peers.note_full(from, free_bytes);
                }
                if has_changed { Vote::Missing } else { Vote::Refused }
            }
            ReplicaReply::Stalled => Vote::Refused,
            ReplicaReply::Failed => Vote::Missing,
            ReplicaReply::WrongPlacement => Vote::Outdated,
        }
    }

    fn hedge_after(&self, votes: &Votes<'_>) -> Duration {
        let patience =
            votes.pending().map(|it| self.peers.link(&it.member).round_trips(4, HEDGE_FLOOR));
        patience.max().unwrap_or(HEDGE_FLOOR)
    }

    /// One replica's reply. It is `WrongPlacement` only if it is this node that was out of date.
    async fn ask(
        &self,
        member: &Member,
        key: Key,
        placement: u64,
        op: ReplicaOp<'_>,
    ) -> ReplicaReply {
        // Calls to peers are boxed, since every caller up to the gateway would carry their size.
        let is_here = member.id == self.peers.id();
        for syncs in 0..MAX_SYNCS {
            let reply = match op {
                ReplicaOp::Read { selection, now, watcher } => {
                    let request =
                        ReadRequest { key, placement, selection: selection.clone(), now, watcher };
                    if is_here {
                        Ok(self.replica.read(&request).await)
                    } else {
                        Box::pin(self.peers.call(member, &request)).await
                    }
                }
                ReplicaOp::Write(rows) | ReplicaOp::Promise(rows) | ReplicaOp::WriteBack(rows) => {
                    let request = WriteRequest { key, placement, rows: rows.to_vec() };
                    if is_here {
                        self.replica.write(&request).await.map_err(|_| CallError::Unsupported)
                    } else {
                        Box::pin(self.peers.call(member, &request)).await
                    }
                }
            };
            match reply {
                Ok(ReplicaReply::WrongPlacement) if !is_here => {
                    _ = Box::pin(self.gossip.sync(member)).await
                }
                // An earlier try may have been merged, so these are no clean refusals.
                Ok(ReplicaReply::Full { .. }) if syncs > 0 => break,
                Ok(ReplicaReply::Stalled) if !is_here => break,
                Ok(reply) => return reply,
                Err(_) => break,
            }
            if self.peers.view().replicas(key).placement != placement {
                return ReplicaReply::WrongPlacement;
            }
        }
        ReplicaReply::Failed
    }
}
