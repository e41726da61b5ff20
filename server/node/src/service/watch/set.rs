//! Many keys watched as one, for something that many clients share and pay for.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll, StreamExt as _};
use keyquay_protocol::Key;

use super::Event;
use super::reader::watched;
use super::topics::{Permit, Scope, Subscription, Topics};
use crate::cluster::RingClock;
use crate::coordinator::Coordinator;
use crate::host::Clock as _;
use crate::model::{Consistency, Error};
use crate::service::{Caller, Entry, Service};

/// Watches on any number of keys, which count against no client.
pub struct WatchSet {
    topics: Arc<Topics>,
    coordinator: Arc<Coordinator>,
    clock: Arc<RingClock>,
    consistency: Consistency,
    keys: BTreeMap<Key, Followed>,
    /// Each names its key whenever that may have events.
    wakeups: SelectAll<BoxStream<'static, Key>>,
    degraded: BTreeSet<Key>,
    bytes: usize,
}

struct Followed {
    subscription: Subscription,
    wakeups: AbortHandle,
    /// The numbers of the mirror's last change when it was first read, and of the last one told.
    began: Option<u64>,
    told: u64,
    owes_ready: bool,
    bytes: usize,
}

impl Service {
    /// A set with no keys yet.
    pub fn watch_set(&self, consistency: Consistency) -> WatchSet {
        let (topics, coordinator) = (Arc::clone(&self.topics), Arc::clone(&self.coordinator));
        let (clock, (keys, wakeups, degraded, bytes)) =
            (Arc::clone(&self.clock), Default::default());
        WatchSet { topics, coordinator, clock, consistency, keys, wakeups, degraded, bytes }
    }

    /// Counts `caller` as one watcher, for as long as it reads from a shared [`WatchSet`].
    pub fn take_permit(&self, caller: &Caller) -> Result<Permit, Error> {
        self.topics.take_permit(caller)
    }
}

impl WatchSet {
    /// Adds `key`, unless it is there. Either way, an [`Event::Ready`] will follow the events of
    /// all writes made before now.
    pub fn watch(&mut self, key: Key) {
        if let Some(followed) = self.keys.get_mut(&key) {
            followed.subscription.check();
            followed.owes_ready = true;
            return;
        }
        let subscription = self.topics.share(key, Scope::Values, self.consistency);
        let rounds =
            stream::unfold((Arc::clone(&subscription.topic), None), |(topic, seen)| async move {
                if let Some(seen) = seen {
                    topic.changed.after(seen).await;
                }
                let seen = Some(topic.changed.count());
                Some((topic.key, (topic, seen)))
            });
        let (rounds, wakeups) = stream::abortable(rounds);
        self.wakeups.push(rounds.boxed());
        let followed =
            Followed { subscription, wakeups, began: None, told: 0, owes_ready: true, bytes: 0 };
        self.keys.insert(key, followed);
    }

    /// Takes `key` out.
    pub fn unwatch(&mut self, key: Key) {
        if let Some(followed) = self.keys.remove(&key) {
            followed.wakeups.abort();
            self.degraded.remove(&key);
            self.bytes -= followed.bytes;
        }
    }

    /// The keys in the set.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Key> {
        self.keys.keys().copied()
    }

    /// The memory that the keys took when their events were last taken.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether any key was last read without a majority.
    pub fn is_degraded(&self) -> bool {
        !self.degraded.is_empty()
    }

    /// Waits for a key that may have events. Gives `None` if the set is empty, or the node is
    /// shutting down. Cancel-safe.
    pub async fn changed(&mut self) -> Option<Key> {
        self.wakeups.next().await.filter(|_| !self.topics.has_ended())
    }

    /// The events of `key` that have not been taken yet.
    pub fn take_events(&mut self, key: Key) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        let Some(followed) = self.keys.get_mut(&key) else { return Ok(events) };
        let Followed { subscription, began, told, owes_ready, bytes, .. } = followed;
        let taken = subscription.look(|mirror| {
            let (began, now) = (*began.get_or_insert(mirror.last_change()), self.clock.now());
            while let Some((number, event)) =
                mirror.change_after(*told, began, |row| Entry::of(row, now))?
            {
                *told = number;
                events.push(event);
            }
            *told = mirror.last_change();
            events.extend(mem::take(owes_ready).then_some(Event::Ready));
            self.bytes = self.bytes + mirror.bytes() - mem::replace(bytes, mirror.bytes());
            match mirror.degraded {
                true => self.degraded.insert(key),
                false => self.degraded.remove(&key),
            };
            Ok(())
        });
        taken?.unwrap_or(Ok(())).map(|()| events)
    }

    /// Waits until the events of all writes made before now can be taken. While nothing changes,
    /// that takes one message to each replica for hundreds of keys.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        let topics = self.keys.values().map(|followed| watched(&followed.subscription.topic));
        let verdicts = self.coordinator.renew(&Vec::from_iter(topics)).await;
        for (followed, _) in self.keys.values_mut().zip(verdicts).filter(|(_, is_true)| !is_true) {
            followed.subscription.check();
        }
        let reads = self.keys.values().map(|it| it.subscription.until(|_| Ok(Some(()))));
        let reads: Option<()> = try_join_all(reads).await?.into_iter().collect();
        reads.ok_or(Error::Unavailable)
    }
}
