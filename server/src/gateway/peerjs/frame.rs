//! PeerJS's frames, in and out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::gateway::failure::Failure;
use crate::gateway::signaling::parse;

pub(super) const OPEN: &[u8] = br#"{"type":"OPEN"}"#;
pub(super) const ID_TAKEN: &[u8] = br#"{"type":"ID-TAKEN","payload":{"msg":"ID is taken"}}"#;

/// Stands between the frames of one letter. No JSON text holds it.
const SEPARATOR: u8 = 0;

pub(crate) enum Frame {
    Heartbeat,
    Relay(Letter),
    /// One that only a server may send, that has no recipient, or that is of a later version.
    Other,
}

/// One or more frames for another peer.
pub(crate) struct Letter {
    pub(crate) dst: String,
    /// As that peer is to get it.
    pub(crate) text: Vec<u8>,
    /// Whether it waits for a peer that is not there.
    pub(super) is_kept: bool,
}

impl Letter {
    /// Adds `next` if it goes the same way, and says whether it does.
    pub(super) fn append(&mut self, next: &Self) -> bool {
        let fits = (&self.dst, self.is_kept) == (&next.dst, next.is_kept);
        if fits {
            self.text.push(SEPARATOR);
            self.text.extend_from_slice(&next.text);
        }
        fits
    }
}

/// The frames in a letter's `text`.
pub(super) fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr_iter(SEPARATOR, text).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

#[derive(Deserialize)]
struct Incoming<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    dst: Option<&'a RawValue>,
    payload: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Outgoing<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    src: &'a str,
    dst: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a RawValue>,
}

impl Outgoing<'_> {
    fn encode(&self) -> Vec<u8> {
        let payload_bytes = self.payload.map_or(0, |payload| payload.get().len());
        let mut text = Vec::with_capacity(64 + self.src.len() + self.dst.len() + payload_bytes);
        serde_json::to_writer(&mut text, self).expect("a Vec takes any text");
        text
    }
}

impl Frame {
    /// Reads a frame of the peer `src`, whatever it says of its sender.
    pub(crate) fn parse(text: &str, src: &str) -> Result<Self, Failure> {
        let Incoming { kind, dst, payload } = parse(text)?;
        let (is_kept, dst) = match (&*kind, dst) {
            ("HEARTBEAT", _) => return Ok(Self::Heartbeat),
            ("OFFER" | "ANSWER" | "CANDIDATE", Some(dst)) => (true, dst.get()),
            ("LEAVE" | "EXPIRE", Some(dst)) => (false, dst.get()),
            _ => return Ok(Self::Other),
        };
        // The client passes on whatever it was asked to call, a number too.
        let dst: String = serde_json::from_str(dst).unwrap_or_else(|_| dst.to_owned());
        let text = Outgoing { kind: &kind, src, dst: &dst, payload }.encode();
        Ok(Self::Relay(Letter { dst, text, is_kept }))
    }
}

/// Tells `sender` that there is no peer `absent`.
pub(super) fn expire(absent: &str, sender: &str) -> Vec<u8> {
    Outgoing { kind: "EXPIRE", src: absent, dst: sender, payload: None }.encode()
}

pub(super) fn error(failure: &Failure) -> String {
    json!({ "type": "ERROR", "payload": { "msg": failure.problem.detail } }).to_string()
}
