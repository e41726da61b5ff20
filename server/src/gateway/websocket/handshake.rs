//! The request that opens a WebSocket, and the reply that accepts it.

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use keyquay_protocol::ErrorCode;
use tungstenite::handshake::derive_accept_key;

use crate::gateway::failure::Failure;

pub(super) fn accept(Parts { headers, .. }: &Parts) -> Result<Response, Failure> {
    let is_upgrade = lists(headers, header::UPGRADE, "websocket")
        && lists(headers, header::CONNECTION, "upgrade")
        && lists(headers, header::SEC_WEBSOCKET_VERSION, "13");
    let Some(key) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_upgrade) else {
        return Err(Failure::invalid(
            "this route takes a WebSocket, version 13; a proxy in front of it must pass on the \
             headers Upgrade and Connection",
        ));
    };
    if has_basic_credentials(headers) && is_from_another_origin(headers) {
        let detail = "a page of another origin may not open a socket with Basic credentials, which \
                      a browser adds unasked; give the token as ?access_token=";
        return Err(Failure::new(ErrorCode::Unauthorized, detail));
    }
    let headers = [
        (header::CONNECTION, "Upgrade".to_owned()),
        (header::UPGRADE, "websocket".to_owned()),
        (header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes())),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

fn lists(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(word))
}

fn has_basic_credentials(headers: &HeaderMap) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).map(|it| it.as_bytes().trim_ascii());
    credentials.and_then(|it| it.get(..5)).is_some_and(|it| it.eq_ignore_ascii_case(b"basic"))
}

/// The scheme cannot be compared, since a proxy may have ended TLS.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    text(header::ORIGIN).is_some_and(|origin| {
        let hosts = origin.split_once("://").map(|(_, host)| host).zip(text(header::HOST));
        hosts.is_none_or(|(theirs, ours)| !theirs.eq_ignore_ascii_case(ours))
    })
}
