//! y-webrtc's signaling server, at `/y-webrtc`.
//!
//! Each topic is a room. Its subscribers are members, so that a publisher pays for all whom it
//! reaches. A client announces itself only when its socket opens, so whenever a message may have
//! been lost, the socket is closed.

pub(crate) mod frame;

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::response::{IntoResponse as _, Response};
use bytes::Bytes;
use futures_util::FutureExt as _;
use keyquay_node::{Presence, RoomEvent, RoomId, RoomProtocol};
use keyquay_protocol::{ErrorCode, Key, MemberId};
use tokio::time::sleep;

use self::frame::Frame;
use super::failure::Failure;
use super::pipeline::Place;
use super::rooms::Seat;
use super::session::Session;
use super::signaling::{Calls, Conversation, Translator, key_of, operation};
use super::websocket::{Ending, Outbox, WebSocket};
use super::{Gateway, websocket};
use crate::scheduler::Scarce;

const PROTOCOL: &str = "y-webrtc";

const PONG: &[u8] = br#"{"type":"pong"}"#;

/// The client reconnects the moment that its socket is closed, and would fail again as soon.
const PAUSE_BEFORE_CLOSING: Duration = Duration::from_secs(1);

pub(crate) fn room_of(topic: &str) -> RoomId {
    let key = key_of(&[b"keyquay/v1/y-webrtc", topic.as_bytes()]);
    RoomId { key, protocol: RoomProtocol::Y_WEBRTC }
}

pub(super) async fn answer(gateway: Arc<Gateway>, mut head: Parts) -> Response {
    let session = Session::over_http(gateway, &mut head);
    let owner = Arc::clone(&session);
    let accepting = async { websocket::accept(&session, &head, |socket| serve(socket, owner)) };
    session.call(operation(PROTOCOL, "socket", 0), "", accepting).await.into_response()
}

/// Not an `async fn`, which would keep room for the socket twice.
fn serve(socket: WebSocket, session: Arc<Session>) -> impl Future<Output = ()> {
    let (mut conversation, mut topics) = (Conversation::new(socket, session), Topics::default());
    async move {
        let end = poll_fn(|cx| conversation.poll(cx, &mut topics)).await;
        // Boxed, so that an idle socket does not keep room for it.
        Box::pin(close(&mut conversation, end)).await;
    }
}

async fn close(conversation: &mut Conversation, end: Result<Ending, Failure>) {
    conversation.settle().await;
    if let Err(failure) = &end {
        sleep(failure.retry_after().unwrap_or_default().max(PAUSE_BEFORE_CLOSING)).await;
    }
    conversation.close(end).await;
}

/// One socket's subscriptions, each with the call that serves it.
#[derive(Default)]
struct Topics(HashMap<Key, Arc<Place>>);

impl Translator for Topics {
    const REASSURANCE: Option<&[u8]> = Some(PONG);

    fn take(&mut self, frame: Result<String, Failure>, calls: &mut Calls) {
        let (frame, text) = match frame.and_then(|text| Ok((Frame::parse(&text)?, text))) {
            Ok(parsed) => parsed,
            Err(failure) => return calls.refuse(PROTOCOL, failure),
        };
        match frame {
            Frame::Publish(topic) => {
                calls.start(topic.len() + text.len(), |session| publish(session, topic, text));
            }
            Frame::Subscribe(topics) => self.subscribe(topics, text.len(), calls),
            Frame::Unsubscribe(topics) => {
                let places = topics.iter().filter_map(|topic| self.0.remove(&room_of(topic).key));
                places.for_each(|place| place.cancel());
                self.0.shrink_to(2 * self.0.len());
                calls.note(PROTOCOL, "unsubscribe", text.len());
            }
            Frame::Ping => {
                calls.outbox.send(&[PONG]);
                calls.note_heartbeat(PROTOCOL, text.len());
            }
            Frame::Other => calls.note(PROTOCOL, "unknown", text.len()),
        }
    }
}

impl Topics {
    fn subscribe(&mut self, topics: Vec<String>, bytes: usize, calls: &mut Calls) {
        calls.note(PROTOCOL, "subscribe", bytes);
        let most = calls.session.identity.client.most_watches();
        for topic in topics {
            let (room, outbox) = (room_of(&topic), calls.outbox.clone());
            if self.0.contains_key(&room.key) {
                continue;
            } else if self.0.len() == most {
                return calls.refuse(PROTOCOL, Scarce::Streams(most).into());
            }
            let place = calls.start(topic.len(), |session| {
                // Boxed, so that the session's room is given back once it has entered.
                listen(Box::pin(enter(session, topic)), outbox).map(unless_blocked)
            });
            self.0.insert(room.key, place);
        }
    }
}

async fn enter(session: Session, topic: String) -> Result<Seat, Failure> {
    let (session, id) = (Arc::new(session), MemberId::from_bytes(rand::random()));
    let member = || Some(Presence { id, state: Bytes::new() });
    let enter = || session.enter_room(room_of(&topic), member(), false);
    Ok(session.in_order(operation(PROTOCOL, "enter", 0), &topic, enter).await?.0)
}

async fn listen(
    entering: impl Future<Output = Result<Seat, Failure>>,
    outbox: Outbox,
) -> Result<(), Failure> {
    let mut seat = entering.await?;
    loop {
        let is_ample = match seat.next().await?.event() {
            RoomEvent::Message(message) => outbox.send(&[&message.data]),
            RoomEvent::Gap => {
                return Err(Failure::new(ErrorCode::Unavailable, "messages may have been lost"));
            }
            _ => false,
        };
        if is_ample {
            outbox.drained().await;
        }
    }
}

async fn publish(session: Session, topic: String, text: String) -> Result<(), Failure> {
    let (room, data) = (room_of(&topic), Bytes::from(text));
    let send = || session.send_to_room(room, None, None, data.clone());
    let sent = session.in_order(operation(PROTOCOL, "publish", data.len()), &topic, send).await;
    unless_blocked(sent.map(drop))
}

/// A blocked topic falls silent, and the page's other topics go on.
fn unless_blocked(outcome: Result<(), Failure>) -> Result<(), Failure> {
    outcome
        .or_else(|failure| if failure.code() == ErrorCode::Blocked { Ok(()) } else { Err(failure) })
}
