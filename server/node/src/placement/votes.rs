//! Counting the answers to one request. This decides whether a read or a write is safe, so it has
//! no I/O: the caller asks whom it is told to, and reports what comes back.

use keyquay_protocol::NodeId;

use super::{Replicas, Seat};

/// When a request has been answered well enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// A majority of the owners, and of the holders.
    Quorum,
    /// Any one holder.
    OneHolder,
}

/// What came of asking one replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    Confirmed,
    /// It counts, but the replica may have lost writes, so the others are heard too.
    Tentative,
    /// The replica says that it has changed nothing.
    Refused,
    /// No answer that counts. A write may have taken effect all the same.
    Missing,
    /// The key's replicas are no longer those that were asked.
    Outdated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Unasked,
    Pending,
    Answered(Vote),
}

/// The votes of one key's replicas under one placement. They are asked in the order of their seats.
pub(crate) struct Votes<'a> {
    replicas: &'a Replicas,
    goal: Goal,
    states: Vec<State>,
}

impl<'a> Votes<'a> {
    pub(crate) fn new(replicas: &'a Replicas, goal: Goal) -> Self {
        Self { replicas, goal, states: vec![State::Unasked; replicas.seats.len()] }
    }

    /// The next replica to ask, if those already asked could not meet the goal between them.
    pub(crate) fn ask_if_needed(&mut self) -> Option<&'a Seat> {
        let may_confirm =
            |state| matches!(state, State::Pending | State::Answered(Vote::Confirmed));
        if self.is_met_by(may_confirm) { None } else { self.ask(|_| true) }
    }

    /// The next replica that is `wanted` and has not been asked, needed or not.
    pub(crate) fn ask(&mut self, wanted: impl Fn(&Seat) -> bool) -> Option<&'a Seat> {
        let mut seats = self.replicas.seats.iter().zip(&mut self.states);
        let (seat, state) =
            seats.find(|(seat, state)| **state == State::Unasked && wanted(seat))?;
        *state = State::Pending;
        Some(seat)
    }

    /// Counts `member`'s first answer, if it was asked, and under this `placement`.
    pub(crate) fn record(&mut self, member: NodeId, placement: u64, vote: Vote) {
        let seat = self.replicas.seats.iter().position(|seat| seat.member.id == member);
        if let Some(seat) = seat.filter(|_| placement == self.replicas.placement)
            && self.states[seat] == State::Pending
        {
            self.states[seat] = State::Answered(vote);
        }
    }

    /// Whether there is no need to hear more.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_outdated() || self.is_met_by(|state| state == State::Answered(Vote::Confirmed))
    }

    /// Whether the request must start again under a new placement.
    pub(crate) fn is_outdated(&self) -> bool {
        self.states.contains(&State::Answered(Vote::Outdated))
    }

    /// Whether the answers so far meet the goal.
    pub(crate) fn is_met(&self) -> bool {
        !self.is_outdated() && self.is_met_by(State::counts)
    }

    /// Whether a holder's answer counts. Only a holder can say that something is absent.
    pub(crate) fn has_holder(&self) -> bool {
        self.seats(State::counts).any(|seat| seat.holds)
    }

    pub(crate) fn has_unasked(&self) -> bool {
        self.states.contains(&State::Unasked)
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Seat> {
        self.seats(|state| state == State::Pending)
    }

    /// False only if every replica that was asked has refused.
    pub(crate) fn may_have_changed_anything(&self) -> bool {
        self.states.iter().any(|it| !matches!(it, State::Unasked | State::Answered(Vote::Refused)))
    }

    fn seats(&self, wanted: impl Fn(State) -> bool + Clone) -> impl Iterator<Item = &Seat> + Clone {
        let seats = self.replicas.seats.iter().zip(&self.states);
        seats.filter(move |(_, state)| wanted(**state)).map(|(seat, _)| seat)
    }

    fn is_met_by(&self, wanted: impl Fn(State) -> bool + Clone) -> bool {
        match self.goal {
            Goal::Quorum => self.replicas.is_quorum(self.seats(wanted)),
            Goal::OneHolder => self.seats(wanted).any(|seat| seat.holds),
        }
    }
}

impl State {
    fn counts(self) -> bool {
        matches!(self, Self::Answered(Vote::Confirmed | Vote::Tentative))
    }
}

#[cfg(test)]
mod tests;
