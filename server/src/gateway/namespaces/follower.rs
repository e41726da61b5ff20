//! The task that follows one namespace for all who watch it at this gateway.

use std::collections::BTreeSet;
use std::time::Duration;

use keyquay_node::{Event, WatchSet};
use keyquay_protocol::{ErrorCode, Key};
use keyquay_redir::{Step, Tracker};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::roll::Roll;
use crate::gateway::failure::Failure;

/// What it takes to follow a key, even one that is empty.
const KEY_BYTES: usize = 4 << 10;

/// The pause after catching up, so that a stream of newcomers cannot keep the replicas busy.
const PAUSE_PER_KEY: Duration = Duration::from_micros(20);

/// A newcomer's wish to be told once the roll has every join and leave made before it came.
pub(super) type Arrival = oneshot::Sender<()>;

/// What the watchers see.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) roll: Roll,
    pub(super) degraded: bool,
    /// Why the follower has stopped, unless that is because the node is shutting down.
    pub(super) failure: Option<Failure>,
    /// The memory of the keys that have been read, and the keys that are being read.
    pub(super) key_bytes: usize,
    pub(super) loading: BTreeSet<Key>,
}

pub(super) struct Follower {
    pub(super) tracker: Tracker,
    pub(super) keys: WatchSet,
    pub(super) shared: watch::Sender<Shared>,
}

impl Follower {
    /// Runs until no watcher is left to hold the other end of `arrivals`, or the node shuts down.
    pub(super) async fn run(
        &mut self,
        arrivals: &mut mpsc::UnboundedReceiver<Arrival>,
    ) -> Result<(), Failure> {
        let (mut arrived, mut caught_up, mut rested_at) = (Vec::new(), Vec::new(), Instant::now());
        // The keys are read after the first has arrived, so it need not catch up.
        caught_up.extend(arrivals.recv().await);
        loop {
            self.take_steps()?;
            if self.tracker.is_complete() {
                caught_up.drain(..).for_each(|arrival: Arrival| _ = arrival.send(()));
            }
            tokio::select! {
                arrival = arrivals.recv() => match arrival {
                    Some(arrival) => {
                        // Those who gave up waiting are no longer counted against any limit.
                        if arrived.len() == arrived.capacity() {
                            arrived.retain(|it: &Arrival| !it.is_closed());
                        }
                        arrived.push(arrival);
                    }
                    None => return Ok(()),
                },
                key = self.keys.changed() => match key {
                    Some(key) => self.take_events(key)?,
                    None => return Ok(()),
                },
                () = sleep_until(rested_at), if !arrived.is_empty() && caught_up.is_empty() => {
                    self.keys.catch_up().await?;
                    Vec::from_iter(self.keys.keys()).into_iter().try_for_each(|key| self.take_events(key))?;
                    caught_up.append(&mut arrived);
                    rested_at = Instant::now() + PAUSE_PER_KEY * self.keys.keys().len() as u32;
                }
            }
        }
    }

    fn take_events(&mut self, key: Key) -> Result<(), Failure> {
        for event in self.keys.take_events(key)? {
            match event {
                Event::Put(entry) => self.tracker.put(key, &entry.value, entry.secret_hash),
                Event::Remove(entry) | Event::Expire(entry) => {
                    self.tracker.remove(key, &entry.value, entry.secret_hash);
                }
                Event::Ready => {
                    self.tracker.loaded(key);
                    self.shared.send_if_modified(|shared| {
                        shared.loading.remove(&key);
                        false
                    });
                }
            }
        }
        Ok(())
    }

    /// Does what the tracker asks, and wakes the watchers only if the members have changed.
    fn take_steps(&mut self) -> Result<(), Failure> {
        let steps = std::iter::from_fn(|| self.tracker.next_step().transpose());
        let steps = (steps.collect::<Result<Vec<_>, _>>())
            .map_err(|limit| Failure::new(ErrorCode::TooLarge, limit.to_string()))?;
        let has_news = steps.iter().any(|step| matches!(step, Step::Join(_) | Step::Leave(_)));
        self.shared.send_if_modified(|shared| {
            for step in steps {
                match step {
                    Step::Watch(key) => {
                        self.keys.watch(key);
                        shared.loading.insert(key);
                    }
                    Step::Unwatch(key) => self.keys.unwatch(key),
                    Step::Join(member) => shared.roll.join(member),
                    Step::Leave(member) => shared.roll.leave(member),
                }
            }
            shared.key_bytes = self.keys.bytes() + KEY_BYTES * self.keys.keys().len();
            shared.degraded = self.keys.is_degraded();
            has_news
        });
        Ok(())
    }
}
