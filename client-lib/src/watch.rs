//! Following a key across connections. Each new connection starts with the whole set of values,
//! which is compared with what the caller has been told, so that only differences are reported.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::time::Duration;

use futures_util::stream;
use keyquay_protocol::{Digest, Key, Problem};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, sleep};

use crate::encryption::Place;
use crate::events::Decoder;
use crate::gateways::backoff;
use crate::request::{Gateway, Request};
use crate::{Client, Entry, Error, Feed};

/// A gateway sends something this often even when nothing happens.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A gateway lets one watch 10,000 values, and when all are replaced at once it may report the new
/// before the old have gone.
const MAX_ENTRIES: usize = 2 * 10_000;

/// Something that happened to a watched key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The key has a value that it did not have.
    Put(Entry),
    /// The values that were there at the start have all been reported. It comes once.
    Ready,
    /// A value was removed.
    Remove(Entry),
    /// A value ran out. One that went while the watch was reconnecting counts as expired if the
    /// life it was first seen with had ended, and otherwise as removed.
    Expire(Entry),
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
        let watch = Watch {
            client: self.clone(),
            request: Request::read(format!("watch/{}", place.key), self.consistency),
            place,
            connection: None,
            pause: Duration::ZERO,
            failures: 0,
            reported: Reported::default(),
        };
        Feed::new(stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            let event = watch.next().await;
            let goes_on = event.as_ref().err().is_none_or(Error::is_transient);
            Some((event, goes_on.then_some(watch)))
        }))
    }
}

struct Watch {
    client: Client,
    request: Request,
    place: Place,
    connection: Option<Connection>,
    /// How long to wait before connecting.
    pause: Duration,
    /// Connections in a row that failed or did not last.
    failures: u32,
    reported: Reported,
}

impl Watch {
    async fn next(&mut self) -> Result<Event, Error> {
        loop {
            while let Some(event) = self.reported.pending.pop_front() {
                if let Some(event) = event.opened(&self.place) {
                    return Ok(event);
                }
            }
            let Some(connection) = &mut self.connection else {
                self.connect().await.inspect_err(|error| self.back_off(error))?;
                continue;
            };
            match connection.next().await {
                Ok(event) => self.reported.report(event),
                Err(error) if error.is_transient() => {
                    if connection.opened_at.elapsed() > HEARTBEAT {
                        self.failures = 0;
                    }
                    if !error.is_throttling() {
                        self.client.gateways.pass_over(&connection.gateway);
                    }
                    self.connection = None;
                    self.back_off(&error);
                }
                Err(error) => return Err(error),
            }
            if self.reported.entries.len() > MAX_ENTRIES {
                return Err(too_many(self.client.gateways.preferred()));
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Error> {
        sleep(self.pause).await;
        let open = |gateway| Connection::open(gateway, &self.request, self.client.timeout);
        let (connection, entries) = self.client.with_failover(open).await?;
        self.connection = Some(connection);
        self.reported.catch_up(entries);
        Ok(())
    }

    fn back_off(&mut self, error: &Error) {
        self.pause = error.retry_after().unwrap_or_default() + backoff(self.failures);
        self.failures = self.failures.saturating_add(1);
    }
}

struct Connection {
    gateway: Gateway,
    response: Response,
    decoder: Decoder,
    opened_at: Instant,
    /// After this long without even a heartbeat, the connection is taken for dead.
    longest_silence: Duration,
}

impl Connection {
    /// Connects, and reads the values that the key has now.
    async fn open(
        gateway: &Gateway,
        request: &Request,
        timeout: Duration,
    ) -> Result<(Self, Vec<Entry>), Error> {
        let response = gateway.within(timeout, gateway.open(request)).await?;
        let kind = response.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Err(gateway.bad_reply("its reply is not a stream of events"));
        }
        let mut connection = Self {
            gateway: gateway.clone(),
            response,
            decoder: Decoder::default(),
            opened_at: Instant::now(),
            longest_silence: HEARTBEAT + timeout,
        };
        let mut entries = Vec::new();
        while entries.len() <= MAX_ENTRIES {
            match connection.next().await? {
                Event::Put(entry) => entries.push(entry),
                Event::Ready => return Ok((connection, entries)),
                _ => return Err(gateway.bad_reply("it reported a change before it was ready")),
            }
        }
        Err(too_many(gateway))
    }

    async fn next(&mut self) -> Result<Event, Error> {
        let gateway = &self.gateway;
        loop {
            while let Some(event) = self.decoder.pop() {
                let entry = || gateway.parse(&event.data).map(Entry::from_json);
                return match &event.name[..] {
                    b"put" => entry().map(Event::Put),
                    b"ready" => Ok(Event::Ready),
                    b"remove" => entry().map(Event::Remove),
                    b"expire" => entry().map(Event::Expire),
                    b"error" => {
                        let problem: Problem = gateway.parse(&event.data)?;
                        Err(Error::Refused { problem, retry_after: event.retry })
                    }
                    // A later release may send other kinds.
                    _ => continue,
                };
            }
            let chunk =
                async { self.response.chunk().await.map_err(|error| gateway.broken(error)) };
            let chunk = gateway.within(self.longest_silence, chunk).await?;
            let chunk = chunk.ok_or_else(|| gateway.no_reply(ErrorKind::UnexpectedEof))?;
            self.decoder.feed(&chunk).map_err(|oversized| gateway.bad_reply(oversized))?;
        }
    }
}

fn too_many(gateway: &Gateway) -> Error {
    gateway.bad_reply(format!("it sent over {MAX_ENTRIES} values to watch"))
}

/// The hashes of an entry's value and secret.
type Identity = (Digest, Option<Digest>);

fn identity(entry: &Entry) -> Identity {
    (entry.value.digest(), entry.secret_hash)
}

/// The key as the caller will believe it to be, once it has read the pending events.
#[derive(Default)]
struct Reported {
    /// Each with the time at which it was to expire when first seen.
    entries: BTreeMap<Identity, (Entry, Instant)>,
    is_ready: bool,
    pending: VecDeque<Event>,
}

impl Reported {
    /// Passes `event` on if it is news.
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
