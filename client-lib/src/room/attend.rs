//! Keeping a room's stream open, at one gateway after another.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::json::{EnterRequest, RoomReply};
use keyquay_protocol::{AnyJson, Invalid, Secret};
use reqwest::Method;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::journal::Journal;
use super::{RoomEvent, base64, codec};
use crate::encryption::Place;
use crate::gateways::backoff;
use crate::request::{Gateway, Request};
use crate::socket::{Call, Socket};
use crate::{Client, Consistency, Error};

/// A connection that lasts this long was a sound one, and the next is made without a pause.
const SOUND: Duration = Duration::from_secs(1);

/// A full room, and as many again whose leaving is in doubt, both at the gateway and here.
const MAX_MEMBERS: usize = 3 * 1024;

pub(super) struct Attendance {
    pub(super) client: Client,
    pub(super) place: Place,
    /// `None` for a watcher.
    pub(super) secret: Option<Secret>,
    /// As the gateway is given it.
    pub(super) state: watch::Sender<AnyJson>,
    pub(super) journal: watch::Sender<Journal>,
    /// The stream's socket, or why there will be none. `None` while one is being sought.
    pub(super) connection: watch::Sender<Option<Result<Arc<Socket>, Error>>>,
}

impl Attendance {
    pub(super) fn new(
        client: Client,
        place: Place,
        secret: Option<Secret>,
        state: AnyJson,
    ) -> Self {
        let (state, journal) = (watch::Sender::new(state), watch::Sender::default());
        Self { client, place, secret, state, journal, connection: watch::Sender::new(None) }
    }

    /// Opens the stream, and catches up with the list that it begins with.
    pub(super) async fn connect(&self) -> Result<Call, Error> {
        let attempt = |gateway| self.connect_to(gateway);
        let (stream, reply) = self.client.with_failover(attempt).await?;
        let members = codec::members(&self.place, reply);
        self.journal.send_modify(|journal| journal.catch_up(members));
        self.connection.send_replace(Some(Ok(Arc::clone(stream.socket()))));
        Ok(stream)
    }

    async fn connect_to(&self, gateway: &Gateway) -> Result<(Call, RoomReply), Error> {
        let request = match &self.secret {
            None => Request::get(format!("watch-room/{}", self.place.key)),
            Some(secret) => {
                let state = Some(self.state.borrow().clone());
                let body =
                    EnterRequest { state, secret: None, secret_base64: Some(base64(secret)) };
                let path = format!("enter-room/{}", self.place.key);
                Request::write(Method::POST, path, &body, Consistency::Quorum)
            }
        };
        let opening = async {
            let mut stream = gateway.socket().await?.start(&request)?;
            let first = stream.next_event().await?;
            if first.name != b"ready" {
                return Err(gateway.bad_reply("it reported a change before it was ready"));
            }
            Ok((stream, gateway.parse(&first.data)?))
        };
        gateway.within(self.client.timeout, opening).await
    }

    /// Follows `stream` and its successors, until the caller leaves or is put out for good.
    pub(super) async fn attend(self: Arc<Self>, stream: Call, mut told: watch::Receiver<bool>) {
        let mut stream = Some(stream);
        let end = tokio::select! {
            error = self.follow(&mut stream) => Some(error),
            _ = told.wait_for(|is_leaving| *is_leaving) => None,
        };
        let left = Invalid::Malformed { field: "the room", expected: "one that has not been left" };
        self.connection.send_replace(Some(Err(end.clone().unwrap_or(left.into()))));
        self.journal.send_modify(|journal| journal.end(end));
        if let Some(stream) = stream {
            stream.cancel();
            stream.finish().await.ok();
        }
    }

    async fn follow(&self, stream: &mut Option<Call>) -> Error {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let error = match stream {
                Some(open) => {
                    let error = self.read(open).await;
                    if !error.is_throttling() {
                        self.client.gateways.pass_over(open.gateway());
                    }
                    failures = if began.elapsed() > SOUND { 0 } else { failures + 1 };
                    error
                }
                None => match self.connect().await {
                    Ok(open) => {
                        *stream = Some(open);
                        continue;
                    }
                    Err(error) => {
                        self.journal.send_modify(|journal| journal.note_failure(&error));
                        failures += 1;
                        error
                    }
                },
            };
            *stream = None;
            self.connection.send_replace(None);
            if !error.is_transient() {
                return error;
            }
            // The others see it leave if it is away for long, so only a 429 is waited out.
            let asked = error.retry_after().filter(|_| error.is_throttling()).unwrap_or_default();
            sleep(asked + if failures == 0 { Duration::ZERO } else { backoff(failures - 1) }).await;
        }
    }

    /// Writes the stream's events down, until it fails.
    async fn read(&self, stream: &mut Call) -> Error {
        loop {
            let doubt = self.journal.borrow().next_doubt();
            let next = async {
                let raw = stream.next_event().await?;
                codec::event(&self.place, stream.gateway(), &raw)
            };
            let next = match doubt {
                Some((member, until)) => {
                    timeout_at(until, next).await.unwrap_or(Ok(Some(RoomEvent::Leave(member))))
                }
                None => next.await,
            };
            match next {
                Ok(Some(event)) => self.journal.send_modify(|journal| journal.write(event)),
                Ok(None) => {}
                Err(error) => return error,
            }
            if self.journal.borrow().size() > MAX_MEMBERS {
                return stream.gateway().bad_reply(format!("it sent over {MAX_MEMBERS} members"));
            }
        }
    }
}
