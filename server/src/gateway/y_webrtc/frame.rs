//! The frames that y-webrtc's client sends.

use std::borrow::Cow;

use keyquay_protocol::ErrorCode;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::gateway::failure::Failure;
use crate::gateway::signaling::parse;

/// Each is hashed, which the size of a frame does not pay for.
const MAX_TOPICS: usize = 1024;

pub(crate) enum Frame {
    Subscribe(Vec<String>),
    Unsubscribe(Vec<String>),
    /// To this topic.
    Publish(String),
    Ping,
    /// One that has no topic, or is of a later version.
    Other,
}

#[derive(Deserialize)]
struct Incoming<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    topic: Option<&'a RawValue>,
    topics: Option<Vec<&'a RawValue>>,
}

impl Frame {
    /// A topic that is not text is passed over, as by y-webrtc's own server.
    pub(crate) fn parse(text: &str) -> Result<Self, Failure> {
        let Incoming { kind, topic, topics } = parse(text)?;
        if topics.as_ref().is_some_and(|topics| topics.len() > MAX_TOPICS) {
            let detail = format!("a frame names at most {MAX_TOPICS} topics");
            return Err(Failure::new(ErrorCode::TooLarge, detail));
        }
        let as_text = |topic: &RawValue| serde_json::from_str::<String>(topic.get()).ok();
        let topics = || topics.into_iter().flatten().filter_map(as_text).collect();
        Ok(match &*kind {
            "subscribe" => Self::Subscribe(topics()),
            "unsubscribe" => Self::Unsubscribe(topics()),
            "publish" => topic.and_then(as_text).map_or(Self::Other, Self::Publish),
            "ping" => Self::Ping,
            _ => Self::Other,
        })
    }
}
