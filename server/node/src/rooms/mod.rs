//! Rooms: who is here now, and messages between them. Nothing here touches a disk.
//!
//! A room is kept by its [`hub`], the first of its key's owners that is up, which seats the members
//! and puts the room's events in one order. Each [`gateway`] with streams in the room attaches to
//! it there, is sent each event once, and hands it to its own streams. A gateway and a hub talk in
//! a session of numbered batches, one at a time each way, so nothing is repeated or overtaken, and
//! a ping never has more than a batch ahead of it.
//!
//! When the [`map`] of who is up changes, gateways bring their members to the new hub. That serves
//! a room only under a [`lease`] from a majority of the ring, so two hubs never serve it at once.
//! A stream is told of a gap whenever its room has moved or stood still, and when it has fallen so
//! far behind that its [`backlog`] dropped messages.
//!
//! All that is [`state`] behind one lock, and does no I/O. The [`courier`] carries its messages.

mod absence;
mod backlog;
mod courier;
mod gateway;
mod hub;
mod lease;
mod line;
mod map;
mod rota;
mod state;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::Key;
use parking_lot::Mutex;
use serde::Serialize;
pub use stream::{Delivery, RoomStream};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::Instant;

use self::state::State;
use crate::cluster::{Peers, RingClock};
use crate::host::Signal;
use crate::model::{Client, Message, Presence, RoomError, RoomId};
use crate::table::Table;
use crate::wire::{Done, Op, Seat};

/// How often deadlines are looked at, and what has failed is tried again.
const TICK: Duration = Duration::from_millis(100);

/// A batch ends once it has this much in it.
const BATCH_BYTES: usize = 256 << 10;

/// Someone who is about to enter or watch a room.
#[derive(Debug, Clone)]
pub struct Entrant {
    /// Whose network the seat counts against, when the room is full.
    pub client: Client,
    /// `None` for a watcher.
    pub member: Option<Presence>,
    /// Makes it a room for one: this fails with [`RoomError::Taken`] if another member is in it.
    pub is_sole_member: bool,
}

/// What one node has to do with rooms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct RoomFigures {
    /// The rooms of which it is the hub.
    pub rooms: usize,
    /// The members whose streams it serves.
    pub members: usize,
    /// Likewise the watchers.
    pub watchers: usize,
    /// Messages that its rooms have taken.
    pub messages: u64,
    /// Messages queued for its streams, one for each stream.
    pub deliveries: u64,
    /// Gaps of which its streams have been told.
    pub gaps: u64,
    /// The memory of the events that its streams have not read yet.
    pub backlog_bytes: usize,
}

/// A node's rooms. Calls for one room take effect in the order in which they are made, whether or
/// not their futures are polled.
pub struct Rooms {
    peers: Arc<Peers>,
    state: Mutex<State>,
    errand_due: Signal,
    wake_due: Signal,
}

impl Rooms {
    pub(crate) fn new(
        peers: Arc<Peers>,
        table: Arc<Table>,
        clock: Arc<RingClock>,
        backlog_bytes: usize,
        first_number: u64,
    ) -> Self {
        let state = Mutex::new(State::new(&peers, table, clock, backlog_bytes, first_number));
        Self { peers, state, errand_due: Signal::default(), wake_due: Signal::default() }
    }

    /// Asks for a seat, which is kept until the stream is dropped.
    pub fn enter(self: &Arc<Self>, room: RoomId, entrant: Entrant) -> RoomStream {
        let Entrant { client, member, is_sole_member } = entrant;
        let seat = |number| Seat { number, client, member, is_sole_member, since: None };
        let (number, inbox) = self.with(|it, now| it.gateway.enter(&it.map, room, seat, now));
        RoomStream::new(Arc::clone(self), room, number, inbox)
    }

    /// Sends a message, and gives the number of members that it went to.
    pub fn send(
        &self,
        room: RoomId,
        message: Message,
    ) -> impl Future<Output = Result<usize, RoomError>> + use<> {
        self.ask(room, Op::Send(message), |done| done.audience)
    }

    /// Changes a member's state, and gives the number of members who are told.
    pub fn set_state(
        &self,
        room: RoomId,
        member: Presence,
    ) -> impl Future<Output = Result<usize, RoomError>> + use<> {
        self.ask(room, Op::SetState(member), |done| done.audience)
    }

    /// The members of a room, in id order.
    pub fn members(
        &self,
        room: RoomId,
    ) -> impl Future<Output = Result<Vec<Presence>, RoomError>> + use<> {
        self.ask(room, Op::List, |done| done.members)
    }

    /// How many members a room has, if it has a stream at this gateway.
    pub fn size_of(&self, room: RoomId) -> Option<usize> {
        self.state.lock().gateway.size_of(room)
    }

    /// For shutting down: ends every stream. Their members have some seconds to enter again at
    /// another gateway before they are seen to leave.
    pub fn close(&self) {
        self.with(|it, now| it.gateway.close(now));
    }

    /// For the metrics and the dashboard.
    pub fn figures(&self) -> RoomFigures {
        let State { gateway, hub, .. } = &*self.state.lock();
        RoomFigures { rooms: hub.rooms(), messages: hub.messages, ..gateway.figures() }
    }

    /// Closes the rooms at `key`, if that is what the operator's latest word on it says.
    pub(crate) fn heed_block(&self, key: Key) {
        self.with(|it, _| it.hub.heed_block(key));
    }

    /// Wakes the streams of large rooms, a few at a time. Woken all at once, they would stand in
    /// the runtime's queue ahead of everything else. It also lets each write carry more events.
    pub(crate) async fn wake_streams(&self) -> ! {
        loop {
            let seen = self.wake_due.count();
            let wakers = self.state.lock().gateway.post.next_to_wake();
            if wakers.is_empty() {
                self.wake_due.after(seen).await;
            } else {
                wakers.into_iter().for_each(std::task::Waker::wake);
                yield_now().await;
            }
        }
    }

    fn ask<T>(
        &self,
        room: RoomId,
        op: Op,
        part: fn(Done) -> T,
    ) -> impl Future<Output = Result<T, RoomError>> + use<T> {
        let (reply, outcome) = oneshot::channel();
        self.with(|it, now| it.gateway.ask(&it.map, room, op, reply, now));
        async move { outcome.await.unwrap_or(Err(RoomError::OutcomeUnknown)).map(part) }
    }

    /// Changes the state, does all that follows from that within this node, and wakes the tasks
    /// that see to the rest.
    fn with<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.catch_up(&self.peers, now);
        let changed = change(&mut state, now);
        state.serve_self(now);
        let (needs_courier, wakers) = (state.needs_courier(now), state.gateway.post.take_wakers());
        let has_more_to_wake = state.gateway.post.has_more_to_wake();
        drop(state);
        wakers.into_iter().for_each(std::task::Waker::wake);
        if needs_courier {
            self.errand_due.raise();
        }
        if has_more_to_wake {
            self.wake_due.raise();
        }
        changed
    }
}
