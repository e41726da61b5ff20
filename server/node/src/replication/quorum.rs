//! Running an errand on a majority of a key's replicas, or on as many as can be reached.

use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::Key;
use tokio::time::timeout;

use super::{Answer, Errand};
use crate::message::{Ask, Said};
use crate::ring::{Replicas, Seat};
use crate::{Error, Node};

/// A read turns to another replica after four round trips, but no sooner than this.
const HEDGE_FLOOR: Duration = Duration::from_millis(25);

/// How often a request starts again because the ring changed under it.
const MAX_PLACEMENTS: usize = 16;

/// How many replicas a caller insists on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consistency {
    /// A majority, or an error.
    #[default]
    Quorum,
    /// A majority, or failing that whoever answers, in which case the reply says `degraded`.
    Available,
    /// A get reads a single replica. A write is as with `Quorum`.
    One,
}

/// What the replicas said.
pub(super) struct Heard {
    pub answers: Vec<Answer>,
    /// How many of the answers count.
    pub votes: usize,
    /// Whether any answer came from a holder, and so says something about absence.
    pub has_holder: bool,
    pub degraded: bool,
}

/// Which answers count towards the majority.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Counting {
    Every,
    /// Only those of replicas that had room.
    Stored,
    /// The first holder's is enough.
    First,
}

enum Miss {
    Unreachable,
    /// We have learned that the key's replicas are not those we thought.
    Outdated,
}

impl Node {
    pub(super) async fn consult(&self, key: Key, errand: &Errand, count: Counting) -> Heard {
        for _ in (0..MAX_PLACEMENTS).take_while(|_| !self.membership.awaits_fellow()) {
            let view = self.membership.view();
            if let Some(mut heard) = self.poll(key, view.replicas(key), errand, count).await {
                // The other side of a partition may have retired us, and moved the key.
                heard.degraded |= !self.links.see_majority(&view);
                return heard;
            }
        }
        Heard { answers: Vec::new(), votes: 0, has_holder: false, degraded: true }
    }

    /// Refuses at once a request that insists on a majority which is known to be missing.
    pub(super) fn check_quorum_is_up(
        &self,
        key: Key,
        consistency: Consistency,
    ) -> Result<(), Error> {
        if self.membership.awaits_fellow() {
            return Err(Error::Unavailable);
        }
        if consistency == Consistency::Available {
            return Ok(());
        }
        let view = self.membership.view();
        let replicas = view.replicas(key);
        let up = replicas.seats.iter().filter(|seat| self.links.to(seat.member.id).is_up());
        (replicas.is_quorum(up) && self.links.see_majority(&view))
            .then_some(())
            .ok_or(Error::Unavailable)
    }

    /// One attempt under one placement; `None` if that turns out to be outdated.
    async fn poll(
        &self,
        key: Key,
        mut replicas: Replicas,
        errand: &Errand,
        count: Counting,
    ) -> Option<Heard> {
        replicas.seats.sort_by_key(|seat| {
            let link = self.links.to(seat.member.id);
            (link.reach, !seat.holds, seat.member.id != self.id(), link.round_trip)
        });
        let replicas = &replicas;
        let suffice = |seats: &[&Seat]| match count {
            Counting::First => seats.iter().any(|seat| seat.holds),
            Counting::Every | Counting::Stored => replicas.is_quorum(seats.iter().copied()),
        };
        // A write goes to every replica that is up, and so does a watcher's lease.
        let ask_all = !matches!(errand, Errand::Read { watcher: None, .. });

        let mut unasked = replicas.seats.iter().peekable();
        let mut pending = FuturesUnordered::new();
        // Those who have given a sound answer or may yet; those who have; and any who count at all.
        let (mut hopes, mut sound, mut votes) = (Vec::new(), Vec::new(), Vec::new());
        let mut answers = Vec::new();
        let mut has_holder = false;
        let mut hedge = false;

        while !suffice(&sound) {
            while let Some(seat) = unasked.next_if(|seat| {
                let wanted_anyway = ask_all && self.links.to(seat.member.id).is_up();
                std::mem::take(&mut hedge) || wanted_anyway || !suffice(&hopes)
            }) {
                hopes.push(seat);
                pending.push(async move {
                    (seat, self.ask(seat, key, replicas.placement, errand).await)
                });
            }
            let next = match unasked.peek().filter(|_| !ask_all) {
                Some(_) => timeout(self.hedge_after(&hopes), pending.next()).await,
                None => Ok(pending.next().await),
            };
            let (seat, answer) = match next {
                Ok(Some((_, Err(Miss::Outdated)))) => return None,
                Ok(Some((seat, answer))) => (seat, answer.ok()),
                Ok(None) => break,
                Err(_) => {
                    hedge = true;
                    continue;
                }
            };
            let counts = answer.as_ref().filter(|answer| count != Counting::Stored || !answer.full);
            votes.extend(counts.map(|_| seat));
            if counts.is_some_and(|answer| !answer.catching_up) {
                sound.push(seat);
            } else {
                hopes.retain(|hope| hope.member.id != seat.member.id);
            }
            has_holder |= seat.holds && answer.is_some();
            answers.extend(answer);
        }
        Some(Heard { answers, votes: votes.len(), has_holder, degraded: !suffice(&votes) })
    }

    fn hedge_after(&self, asked: &[&Seat]) -> Duration {
        let patience = |seat: &&Seat| self.links.to(seat.member.id).round_trips(4, HEDGE_FLOOR);
        asked.iter().map(patience).max().unwrap_or(HEDGE_FLOOR)
    }

    async fn ask(
        &self,
        seat: &Seat,
        key: Key,
        placement: u64,
        errand: &Errand,
    ) -> Result<Answer, Miss> {
        if seat.member.id == self.id() {
            return self.serve_as_replica(key, placement, errand).await.ok_or(Miss::Outdated);
        }
        // After two exchanges of member lists, a replica that still disagrees is as good as absent.
        for _ in 0..3 {
            let ask = Ask::Replica { key, placement, errand: errand.clone() };
            match self.call(&seat.member, ask).await {
                Ok(Said::Answer(answer)) => return Ok(answer),
                Ok(Said::Disagree) => _ = Box::pin(self.sync_roster(&seat.member)).await,
                _ => break,
            }
            if self.membership.view().replicas(key).placement != placement {
                return Err(Miss::Outdated);
            }
        }
        Err(Miss::Unreachable)
    }
}
