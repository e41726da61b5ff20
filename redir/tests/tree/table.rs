//! A table in memory, with a clock that moves only when told, that counts what it is asked.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use keyquay_protocol::{Digest, Key, MAX_PAGE_ENTRIES, Secret, Ttl, Value};
use keyquay_redir::{Entry, Page, Table};

/// The table's refusal of a write.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Full;

pub(crate) struct State {
    pub(crate) keys: HashMap<Key, BTreeMap<(Value, Option<Digest>), Instant>>,
    pub(crate) now: Instant,
    /// How many more puts and removes it takes.
    pub(crate) writes_left: usize,
    pub(crate) gets: usize,
    pub(crate) entries_read: usize,
    pub(crate) puts: usize,
}

pub(crate) struct Memory(Mutex<State>);

impl Memory {
    pub(crate) fn new() -> Self {
        let (keys, now) = (HashMap::new(), Instant::now());
        Self(Mutex::new(State {
            keys,
            now,
            writes_left: usize::MAX,
            gets: 0,
            entries_read: 0,
            puts: 0,
        }))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no test panics while holding the table")
    }

    /// Gives way once first, so that a test can interleave operations request by request.
    async fn take_turn(&self) -> MutexGuard<'_, State> {
        let mut gave_way = false;
        poll_fn(|_| match std::mem::replace(&mut gave_way, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        self.state()
    }
}

impl Table for Memory {
    type Error = Full;
    type Cursor = usize;

    async fn get(&self, key: Key, cursor: Option<usize>) -> Result<Page<usize>, Full> {
        let state = &mut *self.take_turn().await;
        let (now, skipped) = (state.now, cursor.unwrap_or(0));
        state.gets += 1;
        let held = state.keys.get(&key).into_iter().flatten();
        let mut live = held.filter(|(_, expires_at)| **expires_at > now).skip(skipped).map(
            |((value, secret_hash), expires_at)| {
                let whole_seconds = Duration::from_secs((*expires_at - now).as_secs());
                Entry::new(value.clone(), *secret_hash, whole_seconds)
            },
        );
        let entries: Vec<_> = live.by_ref().take(MAX_PAGE_ENTRIES).collect();
        state.entries_read += entries.len();
        Ok(Page::new(entries, live.next().map(|_| skipped + MAX_PAGE_ENTRIES), false))
    }

    async fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Option<Ttl>, Full> {
        let state = &mut *self.take_turn().await;
        state.writes_left = state.writes_left.checked_sub(1).ok_or(Full)?;
        state.puts += 1;
        let held = state.keys.entry(key).or_default();
        let expires_at = held.entry((value, secret_hash)).or_insert(state.now);
        *expires_at = (state.now + ttl.as_duration()).max(*expires_at);
        Ok(Some(ttl))
    }

    async fn remove(&self, key: Key, value: Value, secret: &Secret) -> Result<(), Full> {
        let mut state = self.take_turn().await;
        state.writes_left = state.writes_left.checked_sub(1).ok_or(Full)?;
        state.keys.entry(key).or_default().remove(&(value, Some(secret.digest())));
        Ok(())
    }
}

/// Lets an operation make one more request.
pub(crate) fn step<F: Future + ?Sized>(operation: Pin<&mut F>) -> Poll<F::Output> {
    operation.poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs an operation on a table in memory from start to end.
pub(crate) fn run<F: Future>(operation: F) -> F::Output {
    let mut operation = pin!(operation);
    loop {
        if let Poll::Ready(output) = step(operation.as_mut()) {
            return output;
        }
    }
}
