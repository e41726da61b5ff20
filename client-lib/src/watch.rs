//! Following a key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::TryStreamExt as _;
use keyquay_protocol::{Digest, Key};
use tokio::time::Instant;

use crate::encryption::Place;
use crate::events::RawEvent;
use crate::reconnect::Subject;
use crate::request::Gateway;
use crate::{Client, Entry, Error, Feed};

/// Something that happened to a watched key, or with [`GroupEntry`](crate::GroupEntry) to a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<T = Entry> {
    /// The key has a value that it did not have.
    Put(T),
    /// The values that were there at the start have all been reported. It comes once.
    Ready,
    /// A value was removed.
    Remove(T),
    /// A value ran out. One that went while the watch was reconnecting counts as expired if the
    /// life it was first seen with had ended, and otherwise as removed.
    Expire(T),
}

impl<T> Event<T> {
    /// The kind that a stream calls `name`.
    pub(crate) fn named(name: &[u8]) -> Option<fn(T) -> Self> {
        match name {
            b"put" => Some(Self::Put),
            b"remove" => Some(Self::Remove),
            b"expire" => Some(Self::Expire),
            _ => None,
        }
    }
}

impl Event {
    /// `None` if it concerns a value that a stranger added to an encrypted key.
    fn opened(self, place: &Place) -> Option<Self> {
        match self {
            Self::Put(entry) => entry.opened(place).map(Self::Put),
            Self::Ready => Some(Self::Ready),
            Self::Remove(entry) => entry.opened(place).map(Self::Remove),
            Self::Expire(entry) => entry.opened(place).map(Self::Expire),
        }
    }
}

impl Client {
    /// Follows a key: its values as [`Event::Put`], then [`Event::Ready`], then each change. A
    /// refresh is not a change.
    ///
    /// If the connection breaks, or its gateway loses touch with the ring, the watch goes to the
    /// next gateway and reports only what differs. While none can serve it, it yields
    /// [transient](Error::is_transient) errors, and carries on if it is read again. Any other error
    /// ends it.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// use keyquay_client::Event;
    ///
    /// let mut watch = client.watch("peers");
    /// while let Some(event) = watch.next().await {
    ///     match event {
    ///         Ok(Event::Put(entry)) => println!("hello, {:?}", entry.value),
    ///         Ok(Event::Remove(entry) | Event::Expire(entry)) => println!("bye, {:?}", entry.value),
    ///         Ok(_) => {}
    ///         Err(error) => eprintln!("{error}"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch(&self, key: impl Into<Key>) -> Feed<Event> {
        let place = self.place(key);
        let events = self.follow(format!("watch/{}", place.key), Reported::default());
        Feed::new(events.try_filter_map(move |event| std::future::ready(Ok(event.opened(&place)))))
    }
}

/// The hashes of an entry's value and secret.
type Identity = (Digest, Option<Digest>);

fn identity(entry: &Entry) -> Identity {
    (entry.value.digest(), entry.secret_hash)
}

#[derive(Default)]
struct Reported {
    /// Each with the time at which it was to expire when first seen.
    entries: BTreeMap<Identity, (Entry, Instant)>,
    is_ready: bool,
    pending: VecDeque<Event>,
}

impl Subject for Reported {
    type Event = Event;
    type Item = Entry;

    /// A gateway lets one watch 10,000 values, and when all are replaced at once it may report the
    /// new before the old have gone.
    const LIMIT: (usize, &'static str) = (2 * 10_000, "values");

    fn read(&self, gateway: &Gateway, event: &RawEvent) -> Result<Option<Event>, Error> {
        let Some(kind) = Event::named(&event.name) else { return Ok(None) };
        Ok(Some(kind(Entry::from_json(gateway.parse(&event.data)?))))
    }

    fn added_by(event: Event) -> Option<Entry> {
        if let Event::Put(entry) = event { Some(entry) } else { None }
    }

    fn report(&mut self, event: Event) {
        let is_news = match &event {
            Event::Put(entry) => {
                let known = (entry.clone(), Instant::now() + entry.ttl);
                self.entries.insert(identity(entry), known).is_none()
            }
            Event::Ready => !std::mem::replace(&mut self.is_ready, true),
            Event::Remove(entry) | Event::Expire(entry) => {
                self.entries.remove(&identity(entry)).is_some()
            }
        };
        self.pending.extend(is_news.then_some(event));
    }

    /// Puts go first, so that a value that was replaced is not seen to leave the key empty.
    fn catch_up(&mut self, current: Vec<Entry>) {
        let present: BTreeSet<_> = current.iter().map(identity).collect();
        current.into_iter().for_each(|entry| self.report(Event::Put(entry)));
        let gone = self.entries.extract_if(.., |identity, _| !present.contains(identity));
        self.pending.extend(gone.map(|(_, (entry, expires_at))| {
            let ttl = Duration::from_secs((expires_at - Instant::now()).as_secs());
            match expires_at > Instant::now() {
                true => Event::Remove(Entry { ttl, ..entry }),
                false => Event::Expire(Entry { ttl, ..entry }),
            }
        }));
        self.report(Event::Ready);
    }

    fn next_pending(&mut self) -> Option<Event> {
        self.pending.pop_front()
    }

    fn count(&self) -> usize {
        self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use keyquay_protocol::Value;

    use super::*;

    fn entry(value: &str, ttl_secs: u64) -> Entry {
        let (value, ttl) = (Value::new(value).unwrap(), Duration::from_secs(ttl_secs));
        Entry { value, ttl, secret_hash: None }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_connection_reports_only_what_differs() {
        let mut reported = Reported::default();
        reported.catch_up(vec![entry("stays", 60), entry("removed", 60), entry("expires", 5)]);
        assert_eq!(reported.pending.drain(..).next_back(), Some(Event::Ready));

        tokio::time::advance(Duration::from_secs(10)).await;
        reported.catch_up(vec![entry("new", 60), entry("stays", 600)]);
        assert_eq!(reported.pending.pop_front(), Some(Event::Put(entry("new", 60))));
        assert_eq!(reported.pending.len(), 2);
        assert!(reported.pending.contains(&Event::Remove(entry("removed", 50))));
        assert!(reported.pending.contains(&Event::Expire(entry("expires", 0))));
    }

    #[tokio::test]
    async fn the_same_value_under_two_secrets_is_two_entries() {
        let twin = Entry { secret_hash: Some(Digest::of("secret")), ..entry("red", 60) };
        let mut reported = Reported::default();
        reported.report(Event::Put(entry("red", 60)));
        reported.report(Event::Remove(twin.clone()));
        reported.report(Event::Put(twin.clone()));
        assert_eq!(reported.pending, [Event::Put(entry("red", 60)), Event::Put(twin)]);
    }
}
