//! Rooms: who is here now, and messages between them.
//!
//! A task [attends](attend) the room: it keeps the stream open, at whichever gateway will have it,
//! and writes down in the [`journal`] what the caller has yet to read.

mod attend;
mod codec;
mod journal;

use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::FutureExt as _;
use keyquay_protocol::json::{self, DoneReply, RoomReply, StateRequest};
use keyquay_protocol::{AnyJson, Invalid, Key, MemberId, Secret};
use reqwest::Method;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::attend::Attendance;
use crate::encryption::Place;
use crate::gateways::backoff;
use crate::request::Request;
use crate::{Client, Consistency, Error, random_secret};

/// A member of a room.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RoomMember {
    /// Its id.
    pub id: MemberId,
    /// What it shows of itself.
    pub state: AnyJson,
}

impl From<json::RoomMember> for RoomMember {
    fn from(json::RoomMember { id, state }: json::RoomMember) -> Self {
        Self { id, state }
    }
}

/// Something that happened in a room.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum RoomEvent {
    /// A member is there. For one that was there already, it has connected again.
    Enter(RoomMember),
    /// The members that were there at the start, the caller included, have all been reported. It
    /// comes once.
    Ready,
    /// A member has changed its state.
    State(RoomMember),
    /// A member has gone.
    Leave(MemberId),
    /// A message has come.
    Message {
        /// The member who sent it, or `None` for a sender that is not in the room.
        from: Option<MemberId>,
        /// What was sent. [`AnyJson::parse`] reads it.
        data: AnyJson,
    },
    /// Messages may have been missed. Who came and went meanwhile is still reported.
    Gap,
}

impl Client {
    /// Enters a room as a new member, who shows `state` to the others: any JSON up to 1 KiB.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// use keyquay_client::RoomEvent;
    ///
    /// let room = client.enter_room("lobby", "Ann").await?;
    /// room.send("hello, all").await?;
    /// while let Some(event) = room.next().await {
    ///     match event {
    ///         Ok(RoomEvent::Enter(member)) => println!("{} is here", member.state),
    ///         Ok(RoomEvent::Message { data, .. }) => println!("{data}"),
    ///         Ok(_) => {}
    ///         Err(error) => eprintln!("{error}"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enter_room(
        &self,
        key: impl Into<Key>,
        state: impl Serialize,
    ) -> Result<Room, Error> {
        self.enter_room_as(key, &random_secret(), state).await
    }

    /// The same, as the member that has `secret`. Wherever else that member is in the room, it is
    /// put out with [`ErrorCode::Replaced`](crate::ErrorCode::Replaced).
    pub async fn enter_room_as(
        &self,
        key: impl Into<Key>,
        secret: &Secret,
        state: impl Serialize,
    ) -> Result<Room, Error> {
        let place = self.place(key);
        let state = codec::state(&place, secret, &state)?;
        Room::open(self, place, Some(secret.clone()), state).await
    }

    /// Follows a room without being a member. What it sends is from nobody.
    pub async fn watch_room(&self, key: impl Into<Key>) -> Result<Room, Error> {
        Room::open(self, self.place(key), None, AnyJson::default()).await
    }

    /// The members of a room, in id order.
    pub async fn room_members(&self, key: impl Into<Key>) -> Result<Vec<RoomMember>, Error> {
        let place = self.place(key);
        let reply: RoomReply = self.call(Request::get(format!("rooms/{}", place.key))).await?;
        Ok(codec::members(&place, reply).into_iter().map(RoomMember::from).collect())
    }

    /// Sends a message to a room from outside it. Like [`Room::send`], it never sends it twice.
    pub async fn send_to_room(
        &self,
        key: impl Into<Key>,
        data: impl Serialize,
    ) -> Result<(), Error> {
        let request = &codec::message(&self.place(key), None, None, &data)?;
        // An inner error ends the failover.
        let unless_in_doubt = |outcome: Result<DoneReply, Error>| match outcome {
            Err(error) if !error.may_have_written() => Err(error),
            outcome => Ok(outcome.map(drop)),
        };
        self.with_failover(|it| it.fetch(request, self.timeout).map(unless_in_doubt)).await?
    }
}

/// A seat in a room, which is kept until the last clone is dropped.
///
/// If the connection breaks, it enters again as the same member, at the next gateway, whether or
/// not it is being read. It then reports a [gap](RoomEvent::Gap), and who has come and gone.
/// A member who is missing then has six seconds to come back too, before it is reported to leave.
#[derive(Clone)]
#[must_use = "the room is left when this is dropped"]
pub struct Room {
    attendance: Arc<Attendance>,
    /// Its task ends when this says so, or is dropped.
    is_leaving: Arc<watch::Sender<bool>>,
}

impl Room {
    async fn open(
        client: &Client,
        place: Place,
        secret: Option<Secret>,
        state: AnyJson,
    ) -> Result<Self, Error> {
        let attendance = Arc::new(Attendance::new(client.clone(), place, secret, state));
        let stream = attendance.connect().await?;
        let (is_leaving, told_to_leave) = watch::channel(false);
        tokio::spawn(Arc::clone(&attendance).attend(stream, told_to_leave));
        Ok(Self { attendance, is_leaving: Arc::new(is_leaving) })
    }

    /// The caller's own id, unless it only watches.
    pub fn id(&self) -> Option<MemberId> {
        let Attendance { place, secret, .. } = &*self.attendance;
        secret.as_ref().map(|secret| MemberId::of(place.key, secret))
    }

    /// The members as last heard of, in id order, however many events are still unread.
    pub fn members(&self) -> Vec<RoomMember> {
        self.attendance.journal.borrow().members()
    }

    /// The next event. Dropping the future loses nothing.
    ///
    /// While no gateway can serve the room it yields [transient](Error::is_transient) errors. After
    /// any other error it has left the room, and gives `None`. A caller that is 8 MiB behind loses
    /// the messages that it has not read, and gets a gap.
    pub async fn next(&self) -> Option<Result<RoomEvent, Error>> {
        let journal = &self.attendance.journal;
        let mut changes = journal.subscribe();
        loop {
            let mut next = None;
            journal.send_if_modified(|journal| {
                next = journal.read();
                false
            });
            match next {
                Some(next) => return next,
                None => changes.changed().await.ok()?,
            }
        }
    }

    /// Sends `data` to everyone else in the room: any JSON up to about 64 KiB.
    ///
    /// A message comes after those whose `send` had finished. It waits for a connection that is
    /// being mended, but is never sent twice: after an error that
    /// [may have written](Error::may_have_written), it may or may not arrive.
    pub async fn send(&self, data: impl Serialize) -> Result<(), Error> {
        let Attendance { place, secret, .. } = &*self.attendance;
        self.call(&codec::message(place, secret.as_ref(), None, &data)?, false).await
    }

    /// The same, to one member. It fails with the code `not_found` if that is not in the room.
    pub async fn send_to(&self, member: MemberId, data: impl Serialize) -> Result<(), Error> {
        let Attendance { place, secret, .. } = &*self.attendance;
        self.call(&codec::message(place, secret.as_ref(), Some(member), &data)?, false).await
    }

    /// Changes what the caller shows of itself.
    pub async fn set_state(&self, state: impl Serialize) -> Result<(), Error> {
        let Attendance { place, secret, state: latest, .. } = &*self.attendance;
        let only_watches = Invalid::Malformed { field: "a state", expected: "a member's" };
        let secret = secret.as_ref().ok_or(only_watches)?;
        let state = codec::state(place, secret, &state)?;
        latest.send_replace(state.clone());
        let body = StateRequest { state, secret: None, secret_base64: Some(base64(secret)) };
        let path = format!("rooms/{}", place.key);
        self.call(&Request::write(Method::PUT, path, &body, Consistency::Quorum), true).await
    }

    /// Leaves the room, for every clone, and waits until the gateway knows. Dropping it only does
    /// not wait.
    pub async fn leave(self) {
        self.is_leaving.send_replace(true);
        timeout(self.attendance.client.timeout, self.is_leaving.closed()).await.ok();
    }

    /// Makes a call on the stream's own socket, trying again where that can do no harm.
    async fn call(&self, request: &Request, is_safe_to_repeat: bool) -> Result<(), Error> {
        let Attendance { client, connection, .. } = &*self.attendance;
        let deadline = Instant::now() + client.timeout;
        let mut failures = 0;
        loop {
            let mut connection = connection.subscribe();
            let open = timeout_at(deadline, connection.wait_for(Option::is_some)).await;
            let open = open.ok().and_then(|open| open.ok()?.clone());
            let lost = || client.gateways.preferred().unreachable(ErrorKind::TimedOut);
            let outcome = match open.ok_or_else(lost)??.start(request) {
                Ok(call) => call.gateway().clone().within(client.timeout, call.finish()).await,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return Ok(()) };
            let pause = error.retry_after().filter(|_| error.is_throttling()).unwrap_or_default()
                + backoff(failures);
            let may_repeat = is_safe_to_repeat || !error.may_have_written();
            if !(error.is_transient() && may_repeat) || Instant::now() + pause > deadline {
                return Err(error);
            }
            sleep(pause).await;
            failures += 1;
        }
    }
}

impl fmt::Debug for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Room").field("id", &self.id()).finish_non_exhaustive()
    }
}

fn base64(secret: &Secret) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, secret.expose())
}
