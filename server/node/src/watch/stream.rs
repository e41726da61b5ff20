//! A watch: the differences between one reading of a key and the next.
//!
//! A watcher holds only the last reading that it was told of, so one that falls behind skips
//! ahead, queues nothing and delays nobody.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use keyquay_protocol::{Key, MAX_PAGE_ENTRIES};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::topics::Subscription;
use super::{RENEWAL, pause_after_reading};
use crate::{Caller, Consistency, Entry, Error, Node, Query};

/// Something that happened to a watched key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A value is there that was not. A refresh is no event.
    Put(Entry),
    /// The values that were there at the start have all been given.
    Ready,
    /// A value was removed.
    Remove(Entry),
    /// A value's time ran out.
    Expire(Entry),
}

/// One reading of a key.
pub(super) struct Snapshot {
    entries: Vec<Entry>,
    degraded: bool,
    /// The count of hints before it was read.
    hints: u64,
    read_at: Instant,
    /// When a value expires or the lease is due.
    good_until: Instant,
}

/// A key's values, and then the changes to them.
pub struct Watch {
    subscription: Subscription,
    told: Arc<Snapshot>,
    events: VecDeque<Event>,
    /// A reading without a majority ends the watch, so that its client tries elsewhere.
    needs_quorum: bool,
    failed: bool,
}

impl Node {
    /// Starts to watch `key`.
    pub async fn watch(&self, caller: &Caller, key: Key) -> Result<Watch, Error> {
        let subscription = self.subscribe(&caller.client, key)?;
        let needs_quorum = caller.consistency == Consistency::Quorum;
        let consistency = if needs_quorum { Consistency::Quorum } else { Consistency::Available };
        let told = Box::pin(subscription.read(consistency)).await?;
        let events = told.entries.iter().cloned().map(Event::Put).chain([Event::Ready]).collect();
        Ok(Watch { subscription, told, events, needs_quorum, failed: false })
    }
}

impl Watch {
    /// The next event. The watch ends after an error, and when the node shuts down. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event, Error>> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(Ok(event));
            }
            let Subscription { node, topic, .. } = &self.subscription;
            if !self.failed && !node.topics.have_ended() {
                timeout_at(self.told.good_until, topic.hints.after(self.told.hints)).await.ok();
            }
            if self.failed || node.topics.have_ended() {
                return None;
            }
            // Boxed so that an idle watch is small.
            match Box::pin(self.subscription.reading_after(&self.told)).await {
                Ok(reading) if !(reading.degraded && self.needs_quorum) => {
                    self.catch_up_with(reading);
                }
                outcome => {
                    self.failed = true;
                    return Some(Err(outcome.err().unwrap_or(Error::Unavailable)));
                }
            }
        }
    }

    fn catch_up_with(&mut self, reading: Arc<Snapshot>) {
        let now = self.subscription.node.now();
        let ended = self.told.missing_from(&reading).map(|entry| {
            if entry.expires_at <= now { Event::Expire(entry) } else { Event::Remove(entry) }
        });
        // New values first, so that a replaced value never leaves the key looking empty.
        self.events = reading.missing_from(&self.told).map(Event::Put).chain(ended).collect();
        self.told = reading;
    }
}

impl Snapshot {
    fn missing_from(&self, other: &Self) -> impl Iterator<Item = Entry> {
        let theirs: BTreeSet<_> = other.entries.iter().map(Entry::id).collect();
        self.entries.iter().filter(move |entry| !theirs.contains(&entry.id())).cloned()
    }
}

impl Subscription {
    /// A reading later than `told`: another watcher's, if that is still good.
    async fn reading_after(&self, told: &Snapshot) -> Result<Arc<Snapshot>, Error> {
        let hints = self.topic.hints.count();
        let mut latest = self.topic.latest.lock().await;
        if let Some(shared) = latest.as_ref() {
            if shared.hints >= hints
                && shared.read_at > told.read_at
                && shared.good_until > Instant::now()
            {
                return Ok(Arc::clone(shared));
            }
            let earliest = shared.read_at + pause_after_reading(shared.entries.len());
            if earliest > Instant::now() {
                sleep_until(earliest).await;
            }
        }
        Ok(Arc::clone(latest.insert(self.read(Consistency::Available).await?)))
    }

    async fn read(&self, consistency: Consistency) -> Result<Arc<Snapshot>, Error> {
        let (hints, read_at) = (self.topic.hints.count(), Instant::now());
        let query = Query { limit: MAX_PAGE_ENTRIES, ..Query::new(self.key) };
        let page = self.node.read_page(&query, consistency, true).await?;
        if page.cursor.is_some() {
            return Err(Error::TooLargeToWatch);
        }
        let now = self.node.now();
        let lives = page.entries.iter().map(|entry| entry.expires_at.since(now));
        // Jitter keeps watchers that began together from renewing together for ever.
        let good_for = lives.fold(self.node.jitter(RENEWAL), Ord::min);
        Ok(Arc::new(Snapshot {
            entries: page.entries,
            degraded: page.degraded,
            hints,
            read_at,
            good_until: Instant::now() + good_for,
        }))
    }
}
