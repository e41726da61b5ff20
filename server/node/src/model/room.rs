//! The nouns of rooms.

use std::time::Duration;

use bytes::Bytes;
use keyquay_protocol::{ErrorCode, Key, MemberId, Problem};
use minicbor::{Decode, Encode};

use super::Client;

/// The most members and watchers in one room.
pub const ROOM_SEATS: usize = 1024;

/// Names a room. Rooms of different protocols have nothing to do with each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct RoomId {
    /// Where on the ring it lives, and what the operator blocks it by.
    #[n(0)]
    pub key: Key,
    /// Whose it is.
    #[n(1)]
    pub protocol: RoomProtocol,
}

/// A protocol that is built on rooms. The ring only compares the numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct RoomProtocol(u8);

impl RoomProtocol {
    /// The JSON API.
    pub const JSON: Self = Self(0);
    /// PeerJS, with a room for each id.
    pub const PEERJS: Self = Self(1);
    /// y-webrtc, with a room for each topic.
    pub const Y_WEBRTC: Self = Self(2);
}

impl RoomId {
    /// The rooms of every protocol at `key`.
    pub(crate) fn all_at(key: Key) -> std::ops::RangeInclusive<Self> {
        let at = |number| Self { key, protocol: RoomProtocol(number) };
        at(u8::MIN)..=at(u8::MAX)
    }
}

/// A member of a room.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Presence {
    /// Chosen by the protocol, which must see to it that nobody can pass as another.
    #[n(0)]
    pub id: MemberId,
    /// What the others are shown of it. The ring does not look into this.
    #[cbor(n(1), with = "opaque")]
    pub state: Bytes,
}

impl Presence {
    /// About what it takes in a list.
    pub fn bytes(&self) -> usize {
        RoomEvent::OVERHEAD_BYTES + self.state.len()
    }
}

/// What is sent to a room.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Message {
    /// Whose messages are dropped together, for a reader who falls behind.
    #[n(0)]
    pub client: Client,
    /// The member who sends it, and who does not get it back.
    #[n(1)]
    pub from: Option<MemberId>,
    /// The one member who is to get it.
    #[n(2)]
    pub to: Option<MemberId>,
    /// The ring does not look into this.
    #[cbor(n(3), with = "opaque")]
    pub data: Bytes,
}

/// What happens in a room.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum RoomEvent {
    /// A member has entered.
    #[n(0)]
    Enter {
        /// Who.
        #[n(0)]
        member: Presence,
        /// False for one that was in the list already, and has come again on a new stream.
        #[n(1)]
        is_new: bool,
    },
    /// A member has changed its state.
    #[n(1)]
    State(#[n(0)] Presence),
    /// A member has left.
    #[n(2)]
    Leave(#[n(0)] MemberId),
    /// A message has come.
    #[n(3)]
    Message(#[n(0)] Message),
    /// Messages may have been missed.
    #[n(4)]
    Gap,
}

impl RoomEvent {
    /// What any event takes, in memory and on the wire, beside its data.
    pub const OVERHEAD_BYTES: usize = 96;

    /// About what it takes to queue or send it.
    pub fn bytes(&self) -> usize {
        Self::OVERHEAD_BYTES
            + match self {
                Self::Enter { member, .. } | Self::State(member) => member.state.len(),
                Self::Message(message) => message.data.len(),
                Self::Leave(_) | Self::Gap => 0,
            }
    }
}

/// Why a call to a room has failed, or a stream has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Encode, Decode)]
#[cbor(index_only)]
pub enum RoomError {
    /// The room cannot be reached now. Nothing was sent.
    #[error("this gateway cannot reach the room now; try again, or at another gateway")]
    #[n(0)]
    Unavailable,
    /// The node that kept the room did not answer.
    #[error("the node that keeps the room did not answer; the call may or may not have been done")]
    #[n(1)]
    OutcomeUnknown,
    /// The operator has blocked the key.
    #[error("the operator has blocked this key")]
    #[n(2)]
    Blocked,
    /// The caller was turned away, or put out for a newcomer.
    #[error("the room is full; it holds {ROOM_SEATS} members and watchers")]
    #[n(3)]
    Full,
    /// The same member has entered on another stream.
    #[error("this member has entered the room again, on another stream")]
    #[n(4)]
    Replaced,
    /// A room for one has another member.
    #[error("another member has this room")]
    #[n(5)]
    Taken,
    /// The caller is not a member.
    #[error("the member with this secret is not in the room")]
    #[n(6)]
    NoSender,
    /// The message is for someone who is not a member.
    #[error("the member named by `to` is not in the room")]
    #[n(7)]
    NoRecipient,
}

impl RoomError {
    /// The code under which the JSON API reports it.
    pub fn code(self) -> ErrorCode {
        match self {
            Self::Unavailable => ErrorCode::Unavailable,
            Self::OutcomeUnknown => ErrorCode::OutcomeUnknown,
            Self::Blocked => ErrorCode::Blocked,
            Self::Full | Self::Taken => ErrorCode::OverCapacity,
            Self::Replaced => ErrorCode::Replaced,
            Self::NoSender | Self::NoRecipient => ErrorCode::NotFound,
        }
    }

    /// How long to wait before trying again, where that is more than a moment.
    pub fn retry_after(self) -> Option<Duration> {
        matches!(self, Self::Full).then_some(Duration::from_secs(5))
    }
}

impl From<RoomError> for Problem {
    fn from(error: RoomError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

mod opaque {
    use bytes::Bytes;
    use minicbor::decode::Error as DecodeError;
    use minicbor::encode::{Error as EncodeError, Write};
    use minicbor::{Decoder, Encoder};

    pub(super) fn encode<C, W: Write>(
        bytes: &Bytes,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), EncodeError<W::Error>> {
        encoder.bytes(bytes)?.ok()
    }

    pub(super) fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Bytes, DecodeError> {
        decoder.bytes().map(Bytes::copy_from_slice)
    }
}
