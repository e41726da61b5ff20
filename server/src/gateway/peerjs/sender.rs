//! The frames that one peer sends. Those for one recipient go once each, in order, and a recipient
//! who is not there holds up no other. Those that are read together, as an offer and its
//! candidates often are, travel as one call.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use keyquay_node::{RoomEvent, RoomId};
use keyquay_protocol::ErrorCode;
use tokio::sync::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

use super::frame::{self, Frame, Letter};
use super::{PROTOCOL, Space};
use crate::gateway::failure::Failure;
use crate::gateway::session::{Operation, Session};
use crate::gateway::signaling::{Calls, Translator, operation};
use crate::scheduler::BYTES_PER_UNIT;

/// How long a frame waits for its recipient to come.
const WAIT: Duration = Duration::from_secs(5);

/// The frames for one recipient take this in turn. It holds when that recipient was given up.
type Lane = Mutex<Option<Instant>>;

pub(super) struct Sender {
    space: Space,
    id: Arc<str>,
    lanes: Vec<(RoomId, Weak<Lane>)>,
    /// What the next frame may yet join, and the bytes that were read for it.
    unsent: Option<(Letter, usize)>,
}

impl Translator for Sender {
    fn take(&mut self, frame: Result<String, Failure>, calls: &mut Calls) {
        let bytes = frame.as_ref().map_or(0, String::len);
        let frame = frame.and_then(|text| Frame::parse(&text, &self.id));
        if let (Some((unsent, read)), Ok(Frame::Relay(letter))) = (&mut self.unsent, &frame)
            && *read + bytes < BYTES_PER_UNIT
            && unsent.append(letter)
        {
            *read += bytes;
            return;
        }
        self.flush(calls);
        match frame {
            Ok(Frame::Relay(letter)) => self.unsent = Some((letter, bytes)),
            Ok(Frame::Heartbeat) => calls.note_heartbeat(PROTOCOL, bytes),
            Ok(Frame::Other) => calls.note(PROTOCOL, "unknown", bytes),
            Err(failure) => calls.refuse(PROTOCOL, failure),
        }
    }

    fn flush(&mut self, calls: &mut Calls) {
        if let Some((letter, read_bytes)) = self.unsent.take() {
            self.relay(letter, read_bytes, calls);
        }
    }
}

impl Sender {
    pub(super) fn new(space: Space, id: Arc<str>) -> Self {
        Self { space, id, lanes: Vec::new(), unsent: None }
    }

    fn relay(
        &mut self,
        Letter { dst, text, is_kept }: Letter,
        read_bytes: usize,
        calls: &mut Calls,
    ) {
        let (room, arrived) = (self.space.room(&dst), Instant::now());
        let (lane, id) = (self.lane_to(room), Arc::clone(&self.id));
        let (owner, outbox) = (Arc::clone(&calls.session), calls.outbox.clone());
        calls.start(dst.len() + text.len(), async move |session| {
            // Or the runtime could make it give way before it has taken its place.
            let mut given_up = unconstrained(lane.lock()).await;
            if given_up.is_some_and(|moment| arrived <= moment) {
                return Ok(());
            }
            // A frame's unknown fields are dropped, but were work to read.
            let operation = operation(PROTOCOL, "relay", read_bytes.max(text.len()));
            let post = Post { session, operation, room, dst, data: text.into() };
            let mut sent = post.send().await;
            if is_kept && matches!(sent, Ok(false)) {
                sent = Box::pin(post.send_on_arrival(&owner)).await;
            }
            // One that may have arrived is neither sent again, nor reported as lost.
            let is_lost = !sent.unwrap_or_else(|it| it.code() == ErrorCode::OutcomeUnknown);
            if is_kept && is_lost {
                *given_up = Some(Instant::now());
                outbox.send(&[&frame::expire(&post.dst, &id)]);
            }
            Ok(())
        });
    }

    fn lane_to(&mut self, room: RoomId) -> Arc<Lane> {
        self.lanes.retain(|(_, lane)| lane.strong_count() > 0);
        self.lanes.shrink_to(2 * self.lanes.len() + 4);
        let found = self.lanes.iter().find(|(to, _)| *to == room);
        found.and_then(|(_, lane)| lane.upgrade()).unwrap_or_else(|| {
            let lane = Arc::default();
            self.lanes.push((room, Arc::downgrade(&lane)));
            lane
        })
    }
}

/// One letter on its way.
struct Post {
    session: Session,
    operation: Operation,
    room: RoomId,
    dst: String,
    data: Bytes,
}

impl Post {
    /// Says whether the recipient was there.
    async fn send(&self) -> Result<bool, Failure> {
        let Self { session, operation, room, dst, data } = self;
        let send = || session.send_to_room(*room, None, None, data.clone());
        Ok(session.in_order(*operation, dst, send).await? > 0)
    }

    /// The socket's `owner` watches the room, so that this frame still counts as under way.
    async fn send_on_arrival(&self, owner: &Arc<Session>) -> Result<bool, Failure> {
        let deadline = Instant::now() + WAIT;
        let (mut seat, members) = owner.enter_room(self.room, None, false).await?;
        let mut may_be_there = !members.is_empty();
        loop {
            if may_be_there && self.send().await? {
                return Ok(true);
            }
            match timeout_at(deadline, seat.next()).await {
                Ok(event) if Instant::now() < deadline => {
                    may_be_there =
                        matches!(event?.event(), RoomEvent::Enter { .. } | RoomEvent::Gap);
                }
                // A holder whose gateway was out of touch comes back without an event.
                _ => return self.send().await,
            }
        }
    }
}
