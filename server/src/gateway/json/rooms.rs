//! Rooms: entering, watching, listing, messages and state.

use std::fmt::Write as _;

use axum::http::Method;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt as _, stream};
use keyquay_node::{Presence, RoomEvent, RoomId, RoomProtocol};
use keyquay_protocol::json::{self, DoneReply, EnterRequest, RoomReply, SendRequest, StateRequest};
use keyquay_protocol::{AnyJson, ErrorCode, MemberId, Secret};

use super::openapi::Shape;
use super::reply::{Reply, Written};
use super::{Call, Json, Route, body, events};
use crate::gateway::failure::Failure;
use crate::gateway::rooms::Seat;
use crate::gateway::session::Cost;

/// What the list of a full room takes.
const PAGES_IN_A_ROOM: usize = 4;

pub(super) fn routes() -> Vec<Route> {
    const SECRET: &[&str] = &["secret", "secret_base64"];
    let routes = [
        Route::with_body(Method::POST, "/v1/enter-room/{*key}", enter)
            .named(
                "enter_room",
                "Is a member of a room while it streams `ready`, and then each `enter`, `state`, \
                 `leave`, `message` and `gap`",
            )
            .body_optional()
            .allowing_one_of(SECRET)
            .failing(&[ErrorCode::OverCapacity, ErrorCode::Replaced]),
        Route::get("/v1/watch-room/{*key}", watch)
            .named("watch_room", "Streams the same events, without becoming a member")
            .failing(&[ErrorCode::OverCapacity]),
        Route::get("/v1/rooms/{*key}", list)
            .named("list_room", "Lists a room's members")
            .costing(Cost::Pages(PAGES_IN_A_ROOM)),
        Route::with_body(Method::POST, "/v1/rooms/{*key}", send)
            .named("send", "Sends a message to a room, or to one of its members")
            .allowing_one_of(SECRET)
            .failing(&[ErrorCode::OutcomeUnknown]),
        Route::with_body(Method::PUT, "/v1/rooms/{*key}", set_state)
            .named("set_state", "Changes what a member shows of itself")
            .needing_one_of(SECRET)
            .failing(&[ErrorCode::OutcomeUnknown]),
    ];
    let in_a_room =
        |route: Route| route.in_order().failing(&[ErrorCode::Blocked, ErrorCode::Unavailable]);
    routes.map(in_a_room).into()
}

async fn enter(call: Call, request: EnterRequest) -> Result<Events, Failure> {
    let secret = match optional_secret(request.secret, request.secret_base64)? {
        Some(secret) => secret,
        None => Secret::new(hex::encode(rand::random::<[u8; 16]>()))?,
    };
    let room = room(&call);
    let member = presence(room, &secret, request.state.unwrap_or_default())?;
    let secret = serde_json::Value::from(str::from_utf8(secret.expose()).ok());
    let fields = format!(r#""id":"{}","secret":{secret},"#, member.id);
    Events::open(&call, Some(member), &fields).await
}

async fn watch(call: Call) -> Result<Events, Failure> {
    Events::open(&call, None, "").await
}

async fn list(call: Call) -> Result<Written<RoomReply>, Failure> {
    let members = call.node().rooms().members(room(&call));
    call.session.leave_line();
    let mut text = "{".to_owned();
    spell_members(&mut text, &members.await?);
    Ok(Written::from_text(text + "}\n"))
}

async fn send(call: Call, request: SendRequest) -> Result<Json<DoneReply>, Failure> {
    let room = room(&call);
    let secret = optional_secret(request.secret, request.secret_base64)?;
    let from = secret.map(|secret| MemberId::of(room.key, &secret));
    call.session.send_to_room(room, from, request.to, request.data.into_string().into()).await?;
    Ok(Json(DoneReply {}))
}

async fn set_state(call: Call, request: StateRequest) -> Result<Json<DoneReply>, Failure> {
    let (room, secret) = (room(&call), body::secret(request.secret, request.secret_base64)?);
    call.session.set_state(room, presence(room, &secret, request.state)?).await?;
    Ok(Json(DoneReply {}))
}

fn room(call: &Call) -> RoomId {
    RoomId { key: call.key(), protocol: RoomProtocol::JSON }
}

/// Refuses the empty secret, which an unset shell variable gives.
fn optional_secret(
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Secret>, Failure> {
    match json::secret_from(text.as_deref(), base64.as_deref())? {
        Some(secret) if secret.expose().is_empty() => Err(Failure::invalid(
            "secret is empty, so anyone could speak as this member; leave it out, or give one",
        )),
        secret => Ok(secret),
    }
}

fn presence(room: RoomId, secret: &Secret, state: AnyJson) -> Result<Presence, Failure> {
    let state = state.for_state()?.into_string().into();
    Ok(Presence { id: MemberId::of(room.key, secret), state })
}

/// A room's stream, as server-sent events. All the streams of a room share each event's bytes.
struct Events {
    ready: Bytes,
    seat: Seat,
    is_on_a_socket: bool,
}

impl Events {
    /// `fields` are those of the `ready` event that come before the list.
    async fn open(call: &Call, member: Option<Presence>, fields: &str) -> Result<Self, Failure> {
        let (seat, members) = call.session.enter_room(room(call), member, false).await?;
        let mut ready = format!("event: ready\ndata: {{{fields}");
        spell_members(&mut ready, &members);
        let is_on_a_socket = call.session.is_on_a_socket();
        Ok(Self { ready: (ready + "}\n\n").into(), seat, is_on_a_socket })
    }
}

impl Reply for Events {
    const CONTENT_TYPE: &'static str = events::CONTENT_TYPE;

    fn shape() -> Shape {
        Shape::events(vec![
            ("ready", Shape::of::<json::RoomReady>()),
            ("enter", Shape::of::<json::RoomMember>()),
            ("state", Shape::of::<json::RoomMember>()),
            ("leave", Shape::of::<json::RoomLeave>()),
            ("message", Shape::of::<json::RoomMessage>()),
            ("gap", Shape::of::<DoneReply>()),
        ])
    }
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        let Self { ready, seat, is_on_a_socket } = self;
        let rest = stream::unfold(Some(seat), |seat| async move {
            let mut seat = seat?;
            Some(match seat.next().await {
                Ok(delivery) => (delivery.encoded(spell).clone(), Some(seat)),
                Err(failure) => (events::spell_failure(&failure), None),
            })
        });
        events::respond(stream::iter([ready]).chain(rest), is_on_a_socket)
    }
}

/// States and messages are JSON already, and on one line, so they are not parsed again.
fn spell(event: &RoomEvent) -> Bytes {
    let mut text = String::with_capacity(event.bytes());
    let out = &mut text;
    match event {
        RoomEvent::Enter { member, .. } => write!(out, "event: enter\ndata: {}", Spelled(member)),
        RoomEvent::State(member) => write!(out, "event: state\ndata: {}", Spelled(member)),
        RoomEvent::Leave(id) => write!(out, "event: leave\ndata: {{\"id\":\"{id}\"}}"),
        RoomEvent::Message(message) => {
            let data = as_text(&message.data);
            match message.from {
                Some(id) => {
                    write!(out, "event: message\ndata: {{\"from\":\"{id}\",\"data\":{data}}}")
                }
                None => write!(out, "event: message\ndata: {{\"from\":null,\"data\":{data}}}"),
            }
        }
        RoomEvent::Gap => write!(out, "event: gap\ndata: {{}}"),
    }
    .expect("a String takes any text");
    (text + "\n\n").into()
}

fn spell_members(text: &mut String, members: &[Presence]) {
    text.push_str("\"members\":[");
    for (index, member) in members.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(text, "{comma}{}", Spelled(member)).expect("a String takes any text");
    }
    text.push(']');
}

struct Spelled<'a>(&'a Presence);

impl std::fmt::Display for Spelled<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{{\"id\":\"{}\",\"state\":{}}}", self.0.id, as_text(&self.0.state))
    }
}

fn as_text(json: &[u8]) -> &str {
    str::from_utf8(json).expect("some gateway has read it as JSON")
}
