//! Shares the node's time and memory between networks, and then between their clients.
//!
//! A call takes a [`Turn`] before it works, and a [`Hold`] on what it keeps in memory. [`turns`]
//! decides who works next, [`holds`] who must let go, and both keep their figures in [`accounts`].
//! [`pace`] charges for deliveries to rooms, and [`budget`] says how much memory there is.
//! The disk is shared by the node's admission.

mod accounts;
mod budget;
mod holds;
mod pace;
mod report;
#[cfg(test)]
mod tests;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::Key;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, sleep, timeout};

use self::accounts::{Accounts, Usage};
pub(crate) use self::accounts::{Payer, Scarce};
pub(crate) use self::budget::Budget;
use self::holds::{Held, Holds};
pub(crate) use self::report::Load;
pub(crate) use self::turns::{BYTES_PER_UNIT, Task};
use self::turns::{Grant, Turns};
use crate::listen::Hangup;

/// The longest that a call waits for its turn.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(10);

/// The more keys are watched, the less often each is looked at, so that idle ones cost little.
const MIN_TIME_BETWEEN_CHECKS: Duration = Duration::from_millis(250);
const TIME_PER_KEY_CHECKED: Duration = Duration::from_micros(200);
const IGNORED_CHANGE_BYTES: usize = 4 << 10;

/// The open connections, whose memory is the same that holds are made from.
pub(crate) trait Connections: Send + Sync {
    fn count(&self) -> usize;

    /// Closes an idle one of a network that has more than `most`, and says whether there was one.
    fn close_idle(&self, most: usize) -> bool;
}

/// For a gateway that has no sockets.
#[cfg(any(test, feature = "fuzzing"))]
impl Connections for () {
    fn count(&self) -> usize {
        0
    }

    fn close_idle(&self, _: usize) -> bool {
        false
    }
}

/// Shared by every public listener.
pub(crate) struct Scheduler {
    budget: Budget,
    connections: Arc<dyn Connections>,
    state: Mutex<State>,
    /// One for each job that may run beside the runtime.
    threads: Arc<Semaphore>,
}

struct State {
    accounts: Accounts,
    turns: Turns,
    holds: Holds,
    next_id: u64,
    refused_for_work: u64,
    refused_for_memory: u64,
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn refuse(&mut self, scarce: Scarce) -> Scarce {
        match scarce {
            Scarce::Work => self.refused_for_work += 1,
            _ => self.refused_for_memory += 1,
        }
        scarce
    }
}

impl Scheduler {
    pub(crate) fn new(
        budget: Budget,
        cores: usize,
        connections: Arc<dyn Connections>,
    ) -> Arc<Self> {
        let state = State {
            accounts: Accounts::new(Instant::now()),
            turns: Turns::new(cores, budget.for_reads()),
            holds: Holds::default(),
            next_id: 0,
            refused_for_work: 0,
            refused_for_memory: 0,
        };
        Arc::new(Self {
            budget,
            connections,
            state: Mutex::new(state),
            threads: Arc::new(Semaphore::new(cores)),
        })
    }

    /// Waits until `payer` may do `task`, or says what it has waited too long for.
    pub(crate) async fn turn(self: &Arc<Self>, payer: &Payer, task: Task) -> Result<Turn, Scarce> {
        let now = Instant::now();
        let grant = {
            let State { accounts, turns, .. } = &mut *self.state.lock();
            accounts.age(now);
            turns.try_grant(accounts, payer, task, now)
        };
        let turn = match grant {
            Some(grant) => Turn::new(self, payer, task, grant),
            // Boxed, so that a call that need not wait does not pay for the size of this.
            None => Box::pin(self.queue(payer, task)).await?,
        };
        if turn.grant.gives_way {
            // A call that never waits for a peer would be over before the next one asked for a
            // turn, and then the runtime's queue would decide, not ours.
            yield_now().await;
        }
        Ok(turn)
    }

    async fn queue(self: &Arc<Self>, payer: &Payer, task: Task) -> Result<Turn, Scarce> {
        let mut ticket = {
            let mut state = self.state.lock();
            let id = state.new_id();
            let State { accounts, turns, .. } = &mut *state;
            let granted = turns.enqueue(accounts, payer, id, task);
            Ticket { scheduler: self, payer, id, granted }
        };
        match timeout(MAX_QUEUE_TIME, &mut ticket.granted).await {
            Ok(Ok(grant)) => Ok(Turn::new(self, payer, task, grant)),
            _ => {
                let mut state = self.state.lock();
                let State { accounts, turns, .. } = &mut *state;
                let scarce = turns.obstacle(accounts, payer, task);
                Err(state.refuse(scarce.unwrap_or(Scarce::Work)))
            }
        }
    }

    /// Runs a `job` of a millisecond or more beside the runtime, which goes on serving meanwhile.
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = Arc::clone(&self.threads).acquire_owned().await;
        let job = spawn_blocking(move || (job(), permit).0);
        match job.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(done) => done,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// A hold on nothing yet. If memory is needed back, `hangup` closes its connection.
    pub(crate) fn hold(self: &Arc<Self>, payer: &Payer, hangup: &Hangup) -> Hold {
        Hold { scheduler: Arc::clone(self), payer: payer.clone(), hangup: hangup.clone(), id: None }
    }

    /// Keeps up with the watched keys, which grow whether or not their watchers are reading, and
    /// with the room that new connections take. It never returns.
    pub(crate) async fn follow_watched_keys(&self, bytes_of: impl Fn(Key) -> usize) {
        loop {
            let keys = self.state.lock().holds.watched();
            let pause = MIN_TIME_BETWEEN_CHECKS.max(TIME_PER_KEY_CHECKED * keys.len() as u32);
            for (key, held_bytes) in keys {
                let bytes = bytes_of(key);
                if bytes.abs_diff(held_bytes) > IGNORED_CHANGE_BYTES {
                    let State { accounts, holds, .. } = &mut *self.state.lock();
                    holds.resize(accounts, key, bytes);
                }
            }
            self.make_room(&mut self.state.lock(), None);
            sleep(pause).await;
        }
    }

    /// Cuts off the heaviest until the holds fit. Gives up if that comes to `asker`.
    fn make_room(&self, state: &mut State, asker: Option<&Payer>) -> bool {
        let State { accounts, turns, holds, .. } = state;
        while holds.bytes() > self.budget.for_holds(self.connections.count()) {
            let Some((heaviest, largest)) = holds::largest_of_heaviest(accounts) else { break };
            // A network whose idle connections take more than that goes first.
            let held_bytes = accounts.of(&heaviest).network_usage.held_bytes;
            if self.connections.close_idle(held_bytes / Budget::of_connections(1)) {
                continue;
            }
            if asker.is_some_and(|asker| asker.client == heaviest.client) {
                return false;
            }
            holds.cut_off(accounts, &heaviest, largest);
            turns.dispatch(accounts, &heaviest);
        }
        true
    }
}

/// A place in the queue, which a caller that hangs up gives back.
struct Ticket<'a> {
    scheduler: &'a Scheduler,
    payer: &'a Payer,
    id: u64,
    granted: oneshot::Receiver<Grant>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let State { accounts, turns, .. } = &mut *self.scheduler.state.lock();
        turns.dequeue(accounts, self.payer, self.id);
        let unused = self.granted.try_recv().map_or(Usage::default(), |grant| grant.usage);
        accounts.change(self.payer, unused, Usage::default());
        turns.dispatch(accounts, self.payer);
    }
}

/// Leave to work, until it is dropped.
pub(crate) struct Turn {
    scheduler: Arc<Scheduler>,
    payer: Payer,
    grant: Grant,
    /// What was charged for a page in advance.
    estimate: Option<usize>,
    cost: usize,
}

impl Turn {
    fn new(scheduler: &Arc<Scheduler>, payer: &Payer, task: Task, grant: Grant) -> Self {
        let estimate = matches!(task, Task::Page { .. }).then_some(grant.usage.work);
        Self { scheduler: Arc::clone(scheduler), payer: payer.clone(), grant, estimate, cost: 1 }
    }

    /// The work that it was granted for.
    pub(crate) fn units(&self) -> usize {
        self.grant.usage.work
    }

    /// Notes that the page has turned out to cost at least this many units of work.
    pub(crate) fn costs(&mut self, units: usize) {
        self.cost = self.cost.max(units);
    }

    /// Lets the network's next call work, since this one is only waiting. Its memory stays reserved.
    pub(crate) fn pause(&mut self) {
        let State { accounts, turns, .. } = &mut *self.scheduler.state.lock();
        let paused = Usage { work: 0, ..self.grant.usage };
        accounts.change(&self.payer, std::mem::replace(&mut self.grant.usage, paused), paused);
        turns.dispatch(accounts, &self.payer);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let State { accounts, turns, .. } = &mut *self.scheduler.state.lock();
        if let Some(estimate) = self.estimate {
            turns::settle(accounts.of(&self.payer), estimate, self.cost);
        }
        accounts.change(&self.payer, self.grant.usage, Usage::default());
        turns.dispatch(accounts, &self.payer);
    }
}

/// Memory that counts as a client's, until this is dropped.
pub(crate) struct Hold {
    scheduler: Arc<Scheduler>,
    payer: Payer,
    hangup: Hangup,
    id: Option<u64>,
}

impl Hold {
    /// Holds `bytes` for a request, unless memory is short and this client holds the most.
    pub(crate) fn request(&mut self, bytes: usize) -> Result<(), Scarce> {
        self.set(Held::Request { bytes })
    }

    /// Likewise for following `key`, whose reading of `key_bytes` all its watchers share.
    pub(crate) fn watch(&mut self, key: Key, key_bytes: usize) -> Result<(), Scarce> {
        self.set(Held::Watch { key, key_bytes })
    }

    /// Likewise for a stream that shares nothing.
    pub(crate) fn stream(&mut self, bytes: usize) -> Result<(), Scarce> {
        self.set(Held::Stream { bytes })
    }

    /// Likewise for a WebSocket.
    pub(crate) fn socket(&mut self, bytes: usize) -> Result<(), Scarce> {
        self.set(Held::Socket { bytes })
    }

    /// Holds a reply, which it is too late to refuse.
    pub(crate) fn reply(&mut self, bytes: usize) {
        self.set(Held::Reply { bytes }).ok();
    }

    fn set(&mut self, held: Held) -> Result<(), Scarce> {
        let mut state = self.scheduler.state.lock();
        let id = *self.id.get_or_insert_with(|| state.new_id());
        let State { accounts, holds, .. } = &mut *state;
        holds.insert(accounts, &self.payer, id, held, self.hangup.clone());
        let Usage { streams, sockets, .. } = accounts.of(&self.payer).account.usage;
        let can_be_refused = match held {
            Held::Reply { .. } => None,
            // To lose one stream is better than to lose a socket with all of them.
            Held::Socket { .. } if streams > 0 => None,
            _ => Some(&self.payer),
        };
        let most = self.payer.client.most_watches();
        let scarce = if streams > most {
            Scarce::Streams(most)
        } else if sockets > most {
            Scarce::Sockets(most)
        } else if self.scheduler.make_room(&mut state, can_be_refused) {
            return Ok(());
        } else {
            Scarce::Memory
        };
        let State { accounts, holds, .. } = &mut *state;
        holds.remove(accounts, &self.payer, id);
        Err(state.refuse(scarce))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let State { accounts, turns, holds, .. } = &mut *self.scheduler.state.lock();
        holds.remove(accounts, &self.payer, id);
        turns.dispatch(accounts, &self.payer);
    }
}
