//! States and messages on their way to a room and from it, with or without encryption.

use keyquay_protocol::json::{self, RoomLeave, RoomMessage, RoomReply, SendRequest};
use keyquay_protocol::{AnyJson, Invalid, MAX_BODY_BYTES, MemberId, Secret};
use reqwest::Method;
use serde::Serialize;

use super::{RoomEvent, base64};
use crate::encryption::{Place, Purpose};
use crate::events::RawEvent;
use crate::request::{Gateway, Request};
use crate::{Consistency, Error};

/// The state of the member with `secret`, as the gateway is given it.
pub(super) fn state(
    place: &Place,
    secret: &Secret,
    state: &impl Serialize,
) -> Result<AnyJson, Invalid> {
    let state = within("state", state, place.json_limit(AnyJson::MAX_STATE_BYTES))?;
    place.seal_json(Purpose::State(MemberId::of(place.key, secret)), state)
}

pub(super) fn message(
    place: &Place,
    secret: Option<&Secret>,
    to: Option<MemberId>,
    data: &impl Serialize,
) -> Result<Request, Invalid> {
    let secret_base64 = secret.map(base64);
    // A frame that is too large gets an answer that names no call.
    let other_bytes = 96 + secret_base64.as_ref().map_or(0, String::len);
    let data = within("data", data, place.json_limit(MAX_BODY_BYTES - other_bytes))?;
    let from = secret.map(|secret| MemberId::of(place.key, secret));
    let data = place.seal_json(Purpose::Message(from), data)?;
    let body = SendRequest { data, to, secret: None, secret_base64 };
    Ok(Request::write(Method::POST, format!("rooms/{}", place.key), &body, Consistency::Quorum))
}

fn within(field: &'static str, value: &impl Serialize, limit: usize) -> Result<AnyJson, Invalid> {
    let json = AnyJson::of(value)?;
    let bytes = json.as_str().len();
    if bytes > limit { Err(Invalid::TooLarge { field, bytes, limit }) } else { Ok(json) }
}

/// The members who are not strangers.
pub(super) fn members(place: &Place, reply: RoomReply) -> Vec<json::RoomMember> {
    reply.members.into_iter().filter_map(|listed| member(place, listed)).collect()
}

fn member(
    place: &Place,
    json::RoomMember { id, state }: json::RoomMember,
) -> Option<json::RoomMember> {
    Some(json::RoomMember { id, state: place.open_json(Purpose::State(id), state)? })
}

/// `None` for a stranger's message, and for a kind that a later release has added.
pub(super) fn event(
    place: &Place,
    gateway: &Gateway,
    event: &RawEvent,
) -> Result<Option<RoomEvent>, Error> {
    Ok(match &event.name[..] {
        name @ (b"enter" | b"state") => {
            let listed: json::RoomMember = gateway.parse(&event.data)?;
            let kind = if name == b"enter" { RoomEvent::Enter } else { RoomEvent::State };
            // A member is there only for as long as its state can be read.
            let gone = RoomEvent::Leave(listed.id);
            Some(member(place, listed).map_or(gone, |member| kind(member.into())))
        }
        b"leave" => Some(RoomEvent::Leave(gateway.parse::<RoomLeave>(&event.data)?.id)),
        b"message" => {
            let RoomMessage { from, data } = gateway.parse(&event.data)?;
            let data = place.open_json(Purpose::Message(from), data);
            data.map(|data| RoomEvent::Message { from, data })
        }
        b"gap" => Some(RoomEvent::Gap),
        _ => None,
    })
}
