//! PeerJS's server, under `/peerjs/`.
//!
//! Each id is a room for one. Its holder is the member, and whoever has a frame for it sends that
//! to the room. The application's key may be a token, so no path is logged.

pub(crate) mod frame;
mod holder;
mod sender;

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::{IntoResponse as _, Response};
use keyquay_node::{Client, RoomId, RoomProtocol};
use keyquay_protocol::{ContentHash, ErrorCode};

use super::failure::Failure;
use super::session::{Cost, Operation, Session};
use super::signaling::{key_of, operation};
use super::{Gateway, websocket};

const PROTOCOL: &str = "peerjs";

/// The key of an application that names none.
pub(crate) const DEFAULT_KEY: &str = "peerjs";

/// The ids of one application.
#[derive(Clone, Copy)]
pub(crate) struct Space(ContentHash);

impl Space {
    pub(crate) fn of_key(key: &str) -> Self {
        // PeerJS escapes nothing, so a plus sign in a query arrives as a space.
        Self(ContentHash::of(["key ", &key.replace(' ', "+")].concat()))
    }

    /// That of a token's holder, which stays the same when the token is changed.
    pub(crate) fn of_client(client: &Client) -> Self {
        Self(ContentHash::of(client.to_string()))
    }

    pub(crate) fn room(self, id: &str) -> RoomId {
        let key = key_of(&[b"keyquay/v1/peerjs", self.0.as_bytes(), id.as_bytes()]);
        RoomId { key, protocol: RoomProtocol::PEERJS }
    }
}

/// `rest` follows `/peerjs/`. An application that sets no `path` lacks one `peerjs` in it.
pub(super) async fn answer(gateway: Arc<Gateway>, rest: &str, mut head: Parts) -> Response {
    if matches!(rest, "" | "peerjs") {
        return connect(gateway, head).await.into_response();
    }
    let (key, route) = rest.rsplit_once('/').unwrap_or((DEFAULT_KEY, rest));
    let (session, _) = open_session(gateway, key, &mut head);
    let (name, reply) = match route {
        "id" => ("id", Ok(hex::encode(rand::random::<[u8; 16]>()))),
        "peers" => ("peers", Err(Failure::new(ErrorCode::Unauthorized, "ids are not listed"))),
        _ => {
            let detail = "no such route; give PeerJS the path /peerjs";
            ("unknown", Err(Failure::new(ErrorCode::NotFound, detail)))
        }
    };
    session.call(operation(PROTOCOL, name, 0), "", async { reply }).await.into_response()
}

async fn connect(gateway: Arc<Gateway>, mut head: Parts) -> Result<Response, Failure> {
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let [key, id, token] = ["key", "id", "token"].map(|wanted| {
        let found = form_urlencoded::parse(query).find(|(name, _)| name == wanted);
        found.map(|(_, value)| value.into_owned()).unwrap_or_default()
    });
    // PeerJS escapes nothing, and a token may be base64.
    let (session, space) = open_session(gateway, &key.replace(' ', "+"), &mut head);
    let claim = holder::Claim::new(space, &key, id, &token);
    let owner = Arc::clone(&session);
    let serve = move |socket| holder::serve(socket, owner, claim);
    // Free, since a page learns why it is refused only from a frame. The claim is what is charged.
    let upgrade = Operation { protocol: PROTOCOL, name: "socket", cost: Cost::Free };
    session.call(upgrade, "", async { websocket::accept(&session, &head, serve) }).await
}

fn open_session(gateway: Arc<Gateway>, key: &str, head: &mut Parts) -> (Arc<Session>, Space) {
    match gateway.access.holder(key) {
        Some(client) => (Session::with_token(gateway, head, Some(key)), Space::of_client(&client)),
        None => (Session::over_http(gateway, head), Space::of_key(key)),
    }
}
