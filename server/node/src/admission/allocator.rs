//! The admission state machine. It has no clock, lock or task: time is an argument.
//!
//! After any call that changes it, the driver calls [`Allocator::step`] until told to sleep or that
//! nobody waits. A waiting put is decided only there, or by leaving.

use std::collections::VecDeque;
use std::time::Duration;

use super::occupancy::Occupancy;
use super::queue::{FairQueue, Ticket};
use super::terms::{Budget, Demand, Refusal, byte_seconds};
use crate::model::{Client, Ranking, Timestamp};

/// `Retry-After` counts whole seconds, and zero would invite a tight loop.
const SHORTEST_RETRY: Duration = Duration::from_secs(1);

/// The room taken for an admitted put.
#[derive(Debug, Clone, Copy)]
pub(super) struct Room {
    bytes: i64,
    /// Before this, the room is that of the row being refreshed.
    from: Option<Timestamp>,
    until: Timestamp,
}

pub(super) type Verdict = Result<Room, Refusal>;

/// What the driver is to do next.
pub(super) enum Step<W> {
    /// Tell this waiter, and step again.
    Decided(W, Verdict),
    /// Step again after this long, or after any change.
    Sleep(Duration),
    /// Nobody waits.
    Idle,
}

struct WaitingPut<W> {
    demand: Demand,
    deadline: Timestamp,
    waiter: W,
}

/// `W` is whatever the driver needs to tell a waiting put its verdict.
pub(super) struct Allocator<W> {
    budget: Budget,
    occupancy: Occupancy,
    queue: FairQueue<WaitingPut<W>>,
    /// Pushed out of a full queue, and not yet told.
    displaced: VecDeque<(W, Refusal)>,
}

impl<W> Allocator<W> {
    pub(super) fn new(budget: Budget, now: Timestamp) -> Self {
        Self {
            budget,
            occupancy: Occupancy::new(budget, now),
            queue: FairQueue::new(budget.largest_commitment()),
            displaced: VecDeque::new(),
        }
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn heaviest(&self, most: usize, now: Timestamp) -> Ranking {
        self.queue.heaviest(most, now)
    }

    /// Decides a put that need not or may not wait. Any other is for [`Self::enqueue`].
    pub(super) fn decide_at_once(
        &mut self,
        client: &Client,
        demand: &Demand,
        now: Timestamp,
    ) -> Option<Verdict> {
        let commitment = demand.commitment(now);
        if commitment == 0 {
            return Some(Ok(Room { bytes: 0, from: None, until: now }));
        }
        let wait = self.occupancy.wait(demand, now);
        if wait.is_zero() && self.waiting() == 0 {
            Some(Ok(self.grant(client, demand, now)))
        } else if wait > self.budget.max_wait || !self.queue.may_wait(client, commitment) {
            Some(Err(self.refuse(client, demand, now)))
        } else {
            None
        }
    }

    pub(super) fn enqueue(
        &mut self,
        client: &Client,
        demand: Demand,
        waiter: W,
        now: Timestamp,
    ) -> Ticket {
        let put = WaitingPut { demand, deadline: now + self.budget.max_wait, waiter };
        let ticket = self.queue.push(client, demand.commitment(now), put);
        if let Some(surplus) = self.queue.surplus(client).cloned() {
            let displaced = self.turn_away(&surplus, now);
            self.displaced.extend(displaced);
        }
        ticket
    }

    /// Refuses a put, if it still waits. The driver does so once `max_wait` has passed.
    pub(super) fn turn_away(&mut self, ticket: &Ticket, now: Timestamp) -> Option<(W, Refusal)> {
        let put = self.queue.remove(ticket)?;
        Some((put.waiter, self.refuse(&ticket.client, &put.demand, now)))
    }

    /// Withdraws a put whose caller has gone, if it still waits.
    pub(super) fn leave(&mut self, ticket: &Ticket) -> Option<W> {
        self.queue.remove(ticket).map(|put| put.waiter)
    }

    pub(super) fn step(&mut self, now: Timestamp) -> Step<W> {
        if let Some((waiter, refusal)) = self.displaced.pop_front() {
            return Step::Decided(waiter, Err(refusal));
        }
        let Some((ticket, &WaitingPut { demand, deadline, .. })) = self.queue.first() else {
            return Step::Idle;
        };
        let ticket = ticket.clone();
        let verdict = match self.occupancy.wait(&demand, now) {
            Duration::ZERO => Ok(self.grant(&ticket.client, &demand, now)),
            // A put that cannot make its deadline must not hold up the others until then.
            wait if wait > deadline.since(now) => Err(self.refuse(&ticket.client, &demand, now)),
            wait => return Step::Sleep(wait),
        };
        Step::Decided(self.leave(&ticket).expect("the first put is in the queue"), verdict)
    }

    pub(super) fn hold(&mut self, bytes: u64, until: Timestamp, now: Timestamp) {
        self.occupancy.add(bytes.cast_signed(), until, now);
    }

    pub(super) fn release(&mut self, bytes: u64, until: Timestamp, now: Timestamp) {
        self.occupancy.add(-bytes.cast_signed(), until, now);
    }

    /// Frees the room of a grant. Its client stays charged.
    pub(super) fn give_back(&mut self, room: Room, now: Timestamp) {
        if room.bytes != 0 {
            self.occupy(Room { bytes: -room.bytes, ..room }, now);
        }
    }

    /// Leaves the room of a grant taken, until [`Self::reassign`].
    pub(super) fn keep(&mut self, room: Room, now: Timestamp) {
        self.occupancy.note_borrowed(room.bytes, room.until, now);
        if let Some(from) = room.from {
            self.occupancy.note_borrowed(-room.bytes, from, now);
        }
    }

    /// What is held, the turns and the waiting puts stay as they are.
    pub(super) fn reassign(&mut self, budget: Budget, now: Timestamp) {
        self.budget = budget;
        self.queue.set_allowance(budget.largest_commitment());
        self.occupancy.reassign(budget, now);
    }

    fn grant(&mut self, client: &Client, demand: &Demand, now: Timestamp) -> Room {
        self.queue.charge(client, demand.commitment(now), now);
        let room = Room {
            bytes: demand.bytes.cast_signed(),
            from: Some(demand.covered_until).filter(|&covered_until| covered_until > now),
            until: now + demand.ttl,
        };
        self.occupy(room, now);
        room
    }

    fn occupy(&mut self, room: Room, now: Timestamp) {
        self.occupancy.add(room.bytes, room.until, now);
        if let Some(from) = room.from {
            self.occupancy.add(-room.bytes, from, now);
        }
    }

    fn refuse(&mut self, client: &Client, demand: &Demand, now: Timestamp) -> Refusal {
        self.queue.count_refusal(client);
        // A full node gives out its budget's worth of byte-seconds every second.
        let backlog = byte_seconds(self.queue.backlog(client, demand.commitment(now)));
        let for_turn = Duration::try_from_secs_f64(backlog / self.budget.bytes as f64);
        let wait = self.occupancy.wait(demand, now).max(for_turn.unwrap_or(Duration::MAX));
        Refusal { retry_after: wait.min(self.budget.max_ttl).max(SHORTEST_RETRY) }
    }
}
