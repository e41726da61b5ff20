//! A pkarr relay, which pkarr, pubky and iroh use: `GET` and `PUT` of `/pkarr/{key}`.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use keyquay_node::Consistency;
use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{ErrorCode, PublicKey, Value};

use super::Gateway;
use super::failure::Failure;
use super::json::wrong_method;
use super::session::{Cost, Operation, Session};

const PROTOCOL: &str = "pkarr";
const GET: Operation = Operation { protocol: PROTOCOL, name: "get", cost: Cost::SMALL };
/// It checks a signature, reads and writes.
const PUT: Operation = Operation { protocol: PROTOCOL, name: "put", cost: Cost::Units(3) };

const PAYLOAD_TYPE: &str = "application/pkarr.org/relays#payload";

/// `key` is the rest of the path.
pub(super) async fn answer(
    gateway: Arc<Gateway>,
    key: &str,
    mut head: Parts,
    body: Body,
) -> Response {
    let session = Session::over_http(gateway, &mut head);
    // A client whose relay's address ends in a slash sends two.
    let (key, subject) = (key.trim_start_matches('/'), head.uri.path());
    match head.method {
        Method::GET | Method::HEAD => session.call(GET, subject, get(&session, key)).await,
        Method::PUT => {
            let body = session.read_body(body).await;
            session.call(PUT, subject, async { put(&session, key, body?).await }).await
        }
        _ => {
            let refusal = session.refuse(PROTOCOL, wrong_method(&head)).await;
            Ok(([(header::ALLOW, "GET,HEAD,PUT")], refusal).into_response())
        }
    }
    .into_response()
}

async fn get(session: &Session, key: &str) -> Result<Response, Failure> {
    let public_key = parse_key(key).map_err(Failure::invalid)?;
    let packet = session.node().get_pkarr(&session.caller(Consistency::Quorum), public_key).await?;
    let packet = packet.ok_or(Failure::new(ErrorCode::NotFound, "this key has no packet"))?;
    Ok(([(header::CONTENT_TYPE, PAYLOAD_TYPE)], packet.payload().to_vec()).into_response())
}

async fn put(session: &Session, key: &str, body: Vec<u8>) -> Result<Response, Failure> {
    let public_key = parse_key(key).map_err(Failure::invalid)?;
    if body.len() > Packet::MAX_PAYLOAD_BYTES {
        let detail = format!("a packet is at most {} bytes", Packet::MAX_PAYLOAD_BYTES);
        return Err(Failure::new(ErrorCode::TooLarge, detail));
    }
    let packet = Packet::new(public_key, Value::new(body)?)?;
    simple_dns::Packet::parse(packet.message())
        .map_err(|_| Failure::invalid("what is signed must be a DNS message"))?;
    session.node().put_pkarr(&session.caller(Consistency::Quorum), packet).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Reads a key in either letter case, as it is also a name in the DNS.
pub(crate) fn parse_key(text: &str) -> Result<PublicKey, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let bytes = z32::decode(text.as_bytes()).ok().and_then(|bytes| bytes.first_chunk().copied());
    let bytes = bytes.filter(|bytes: &[u8; 32]| z32::encode(bytes) == text);
    bytes.map(PublicKey::from_bytes).ok_or("a pkarr key must be 52 characters of z-base-32")
}
