//! Following something across connections. Each new connection starts with the whole of it, which
//! is compared with what the caller has been told, so that only differences are reported.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::stream;
use keyquay_protocol::Problem;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use tokio::time::{Instant, sleep};

use crate::events::{Decoder, RawEvent};
use crate::gateways::backoff;
use crate::request::{Gateway, Request};
use crate::socket::Call;
use crate::{Client, Error, Feed};

/// A gateway sends something this often even when nothing happens.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A set of things, as the caller will believe it to be once it has read the pending events.
pub(crate) trait Subject: Send + Sync + 'static {
    type Event: Send + 'static;
    /// One of the things.
    type Item: Send;

    /// The most things that an honest gateway reports, and what they are called.
    const LIMIT: (usize, &'static str);

    /// Reads an event other than `ready` and `error`. A later release may send unknown kinds.
    fn read(&self, gateway: &Gateway, event: &RawEvent) -> Result<Option<Self::Event>, Error>;

    /// What the event adds, if it is of the kind that adds something.
    fn added_by(event: Self::Event) -> Option<Self::Item>;

    /// Makes `event` pending, if it is news.
    fn report(&mut self, event: Self::Event);

    /// Reports how `current` differs, and the first time, that the caller now knows it all.
    fn catch_up(&mut self, current: Vec<Self::Item>);

    fn next_pending(&mut self) -> Option<Self::Event>;

    fn count(&self) -> usize;
}

impl Client {
    /// The events of the stream at `path`. Only an error that is not transient ends them.
    pub(crate) fn follow<S: Subject>(&self, path: String, reported: S) -> Feed<S::Event> {
        let watch = Watch {
            client: self.clone(),
            request: Request::read(path, self.consistency),
            connection: None,
            pause: Duration::ZERO,
            failures: 0,
            reported,
        };
        Feed::new(stream::unfold(Some(watch), |watch| async {
            let mut watch = watch?;
            let event = watch.next().await;
            let goes_on = event.as_ref().err().is_none_or(Error::is_transient);
            Some((event, goes_on.then_some(watch)))
        }))
    }
}

struct Watch<S> {
    client: Client,
    request: Request,
    connection: Option<Connection>,
    /// How long to wait before connecting.
    pause: Duration,
    /// Connections in a row that failed or did not last.
    failures: u32,
    reported: S,
}

impl<S: Subject> Watch<S> {
    async fn next(&mut self) -> Result<S::Event, Error> {
        loop {
            if let Some(event) = self.reported.next_pending() {
                return Ok(event);
            }
            let Some(connection) = &mut self.connection else {
                self.connect().await.inspect_err(|error| self.back_off(error))?;
                continue;
            };
            match connection.next(&self.reported).await {
                Ok(Some(event)) => self.reported.report(event),
                Ok(None) => {}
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
            if self.reported.count() > S::LIMIT.0 {
                return Err(too_many::<S>(self.client.gateways.preferred()));
            }
        }
    }

    async fn connect(&mut self) -> Result<(), Error> {
        sleep(self.pause).await;
        let open = |gateway| Connection::open(&self.client, gateway, &self.request, &self.reported);
        let (connection, current) = self.client.with_failover(open).await?;
        self.connection = Some(connection);
        self.reported.catch_up(current);
        Ok(())
    }

    fn back_off(&mut self, error: &Error) {
        self.pause = error.retry_after().unwrap_or_default() + backoff(self.failures);
        self.failures = self.failures.saturating_add(1);
    }
}

struct Connection {
    gateway: Gateway,
    source: Source,
    opened_at: Instant,
}

enum Source {
    /// After `longest_silence` without even a heartbeat, the connection is taken for dead.
    Http {
        response: Box<Response>,
        decoder: Decoder,
        longest_silence: Duration,
    },
    Socket(Call),
}

impl Source {
    async fn open(client: &Client, gateway: &Gateway, request: &Request) -> Result<Self, Error> {
        if client.shares_socket {
            return gateway.socket().await?.start(request).map(Self::Socket);
        }
        let response = Box::new(gateway.open(request).await?);
        let kind = response.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Err(gateway.bad_reply("its reply is not a stream of events"));
        }
        let longest_silence = HEARTBEAT + client.timeout;
        Ok(Self::Http { response, decoder: Decoder::default(), longest_silence })
    }

    async fn next(&mut self, gateway: &Gateway) -> Result<RawEvent, Error> {
        let (response, decoder, longest_silence) = match self {
            Self::Http { response, decoder, longest_silence } => {
                (response, decoder, *longest_silence)
            }
            Self::Socket(call) => return call.next_event().await,
        };
        loop {
            if let Some(event) = decoder.pop() {
                return Ok(event);
            }
            let chunk = async { response.chunk().await.map_err(|error| gateway.broken(error)) };
            let chunk = gateway.within(longest_silence, chunk).await?;
            let chunk = chunk.ok_or_else(|| gateway.no_reply(ErrorKind::UnexpectedEof))?;
            decoder.feed(&chunk).map_err(|oversized| gateway.bad_reply(oversized))?;
        }
    }
}

impl Connection {
    /// Connects, and reads what there is now.
    async fn open<S: Subject>(
        client: &Client,
        gateway: &Gateway,
        request: &Request,
        subject: &S,
    ) -> Result<(Self, Vec<S::Item>), Error> {
        let source = gateway.within(client.timeout, Source::open(client, gateway, request)).await?;
        let mut connection = Self { gateway: gateway.clone(), source, opened_at: Instant::now() };
        let mut current = Vec::new();
        while current.len() <= S::LIMIT.0 {
            let Some(event) = connection.next(subject).await? else {
                return Ok((connection, current));
            };
            let too_soon = || gateway.bad_reply("it reported a change before it was ready");
            current.push(S::added_by(event).ok_or_else(too_soon)?);
        }
        Err(too_many::<S>(gateway))
    }

    /// The next event, or `None` for `ready`.
    async fn next<S: Subject>(&mut self, subject: &S) -> Result<Option<S::Event>, Error> {
        let gateway = &self.gateway;
        loop {
            let event = self.source.next(gateway).await?;
            match &event.name[..] {
                b"ready" => return Ok(None),
                b"error" => {
                    let problem: Problem = gateway.parse(&event.data)?;
                    return Err(Error::Refused { problem, retry_after: event.retry });
                }
                _ if let Some(event) = subject.read(gateway, &event)? => return Ok(Some(event)),
                _ => {}
            }
        }
    }
}

fn too_many<S: Subject>(gateway: &Gateway) -> Error {
    let (most, things) = S::LIMIT;
    gateway.bad_reply(format!("it sent over {most} {things} to watch"))
}
