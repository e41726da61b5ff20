//! The allocator behind a lock, with a task that drives it for as long as anyone waits.
//!
//! The waiters do not drive it themselves: one whose future went unpolled, behind a stalled
//! connection, would then stop the queue for everyone.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::allocator::{Allocator, Room, Step};
use super::queue::Ticket;
use super::terms::{Budget, Demand, Refusal};
use crate::host::Clock;
use crate::model::{Client, Ranking, Timestamp};
use crate::table::Listener;

type Waiter = oneshot::Sender<Result<Reservation, Refusal>>;

/// Shares a node's storage fairly among its clients.
pub(crate) struct Admission {
    clock: Arc<dyn Clock>,
    state: Mutex<State>,
    /// Tells the driver that the first put, or the room for it, may have changed.
    changed: Notify,
}

struct State {
    allocator: Allocator<Waiter>,
    is_driven: bool,
}

impl Admission {
    /// An allocator with nothing held.
    pub(crate) fn new(budget: Budget, clock: Arc<dyn Clock>) -> Arc<Self> {
        let state = State { allocator: Allocator::new(budget, clock.now()), is_driven: false };
        Arc::new(Self { clock, state: Mutex::new(state), changed: Notify::new() })
    }

    /// Waits until it is `client`'s turn and `demand` fits. Dropping the future leaves the queue.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        client: &Client,
        demand: Demand,
    ) -> Result<Reservation, Refusal> {
        let (place, mut verdict, max_wait) = {
            let mut state = self.state.lock();
            let now = self.clock.now();
            if let Some(verdict) = state.allocator.decide_at_once(client, &demand, now) {
                return verdict.map(|room| self.reserve(room));
            }
            let (waiter, verdict) = oneshot::channel();
            let ticket = state.allocator.enqueue(client, demand, waiter, now);
            if std::mem::replace(&mut state.is_driven, true) {
                self.changed.notify_one();
            } else {
                tokio::spawn(Arc::clone(self).drive());
            }
            (QueueGuard { admission: self, ticket }, verdict, state.allocator.budget().max_wait)
        };

        let verdict = match timeout(max_wait, &mut verdict).await {
            Ok(verdict) => verdict,
            Err(_) => match self.change(|allocator, now| allocator.turn_away(&place.ticket, now)) {
                Some((_, refusal)) => return Err(refusal),
                // Decided at the last moment: the verdict is on its way.
                None => verdict.await,
            },
        };
        verdict.unwrap_or(Err(Refusal { retry_after: max_wait }))
    }

    /// Moves to a new place in the ring: sets the budget, and frees what was kept for other roots.
    pub(crate) fn reassign(&self, budget: Budget) {
        self.change(|allocator, now| allocator.reassign(budget, now));
    }

    /// The `most` clients that were lately given the most, heaviest first.
    pub(crate) fn heaviest(&self, most: usize) -> Ranking {
        self.state.lock().allocator.heaviest(most, self.clock.now())
    }

    /// How many puts are waiting.
    pub(crate) fn waiting(&self) -> usize {
        self.state.lock().allocator.waiting()
    }

    /// Makes a change that may let a waiting put in.
    fn change<T>(&self, apply: impl FnOnce(&mut Allocator<Waiter>, Timestamp) -> T) -> T {
        let mut state = self.state.lock();
        if state.is_driven {
            self.changed.notify_one();
        }
        apply(&mut state.allocator, self.clock.now())
    }

    async fn drive(self: Arc<Self>) {
        loop {
            let step = {
                let mut state = self.state.lock();
                let step = state.allocator.step(self.clock.now());
                state.is_driven = !matches!(step, Step::Idle);
                step
            };
            match step {
                // If the waiter has gone, the reservation is dropped here and gives its room back.
                Step::Decided(waiter, verdict) => {
                    _ = waiter.send(verdict.map(|room| self.reserve(room)));
                }
                Step::Sleep(wait) => _ = timeout(wait, self.changed.notified()).await,
                Step::Idle => return,
            }
        }
    }

    fn reserve(self: &Arc<Self>, room: Room) -> Reservation {
        Reservation { admission: Arc::clone(self), room: Some(room) }
    }
}

impl Listener for Admission {
    fn hold(&self, bytes: u64, until: Timestamp) {
        self.state.lock().allocator.hold(bytes, until, self.clock.now());
    }

    fn release(&self, bytes: u64, until: Timestamp) {
        self.change(|allocator, now| allocator.release(bytes, until, now));
    }
}

/// A put's place in the queue, which it gives up when dropped.
struct QueueGuard<'a> {
    admission: &'a Admission,
    ticket: Ticket,
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        self.admission.change(|allocator, _| allocator.leave(&self.ticket));
    }
}

/// The room of an admitted put, which is given back on drop.
///
/// [Hold](Admission::hold) the row first and drop this afterwards. The other way round, a waiting
/// put can take the same room in between.
#[must_use]
pub(crate) struct Reservation {
    admission: Arc<Admission>,
    room: Option<Room>,
}

impl Reservation {
    /// Leaves the room taken until the put's time ends or the ring changes, for a row of which this
    /// node is not the root.
    pub(crate) fn keep(mut self) {
        if let Some(room) = self.room.take() {
            self.admission.change(|allocator, now| allocator.keep(room, now));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(room) = self.room {
            self.admission.change(|allocator, now| allocator.give_back(room, now));
        }
    }
}

impl std::fmt::Debug for Reservation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reservation").field(&self.room).finish()
    }
}
