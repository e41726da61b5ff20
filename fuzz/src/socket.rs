//! What a client sends on a WebSocket: its frames, and the calls in them.

use keyquay::fuzzing::{read_frame, read_messages};

/// The first byte says where the rest is cut into reads, which must make no difference.
pub fn bytes(input: &[u8]) {
    let Some((piece, input)) = input.split_first() else { return };
    let whole = read_messages([input]);
    assert_eq!(read_messages(input.chunks(usize::from(*piece).max(1))), whole);
    whole.into_iter().flatten().for_each(|text| frame(text.as_bytes()));
}

/// A frame that is taken must be a JSON object, and its body must reach the route as JSON.
pub fn frame(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Some(request) = read_frame(text) else { return };
    assert!(text.trim_start_matches('\u{feff}').trim_ascii_start().starts_with('{'));
    assert!(request.uri().path().starts_with('/') && request.uri().authority().is_none());
    let body = axum::body::to_bytes(request.into_body(), usize::MAX);
    let body = futures_util::FutureExt::now_or_never(body).unwrap().unwrap();
    let json: keyquay_protocol::AnyJson = serde_json::from_slice(&body).unwrap();
    assert!(!json.as_str().contains(['\r', '\n']), "it would break an event in two");
}
