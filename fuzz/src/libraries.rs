//! What other projects' clients send: PeerJS's and y-webrtc's frames, STUN, and pkarr's packets.

use axum::body::Body;
use axum::extract::Request;
use ed25519_dalek::{Signer as _, SigningKey};
use keyquay::fuzzing;
use serde_json::Value;

use crate::gateway::with_gateway;

/// Whatever is passed on is an object that names its true sender.
pub fn frame(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let sender = "\"true\" sender";
    if let Some(relayed) = fuzzing::peerjs_frame(text, sender) {
        #[derive(serde::Deserialize)]
        struct Relayed {
            src: String,
        }
        assert_eq!(serde_json::from_slice::<Relayed>(&relayed).unwrap().src, sender);
    }
    // The frame goes out as it came, so its readers must find in it the topic that we did.
    if let Some(topic) = fuzzing::y_webrtc_topic(text)
        && let Ok(frame) = serde_json::from_str::<Value>(text)
    {
        assert_eq!(frame["topic"], topic);
    }
}

/// A reply is small, belongs to its request, and would get no reply itself.
pub fn stun(input: &[u8]) {
    let Some(reply) = fuzzing::stun(input) else { return };
    assert!(reply.len() <= 64);
    assert_eq!(reply[4..20], input[4..20]);
    assert_eq!(fuzzing::stun(&reply), None);
}

/// The input is signed, or it would never reach the DNS parser.
pub fn pkarr(message: &[u8]) {
    let key = SigningKey::from_bytes(&[1; 32]);
    let signed = [format!("3:seqi1e1:v{}:", message.len()).as_bytes(), message].concat();
    let body = [&key.sign(&signed).to_bytes()[..], &1_u64.to_be_bytes(), message].concat();
    let path = format!("/pkarr/{}", z32::encode(key.verifying_key().as_bytes()));
    let request = Request::put(path).body(Body::from(body)).unwrap();
    with_gateway(async |gateway| {
        let status = gateway.http(request).await.status().as_u16();
        assert!([204, 400, 409, 413].contains(&status), "{status}");
    });
}
