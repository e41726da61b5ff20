//! What gateways and the hubs of rooms say to each other.

use keyquay_protocol::NodeId;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use crate::model::{Client, Message, Presence, RoomError, RoomEvent, RoomId, Spans, Timestamp};

/// A gateway begins afresh with a hub. The reply is the session's number.
#[derive(Debug, Encode, Decode)]
pub(crate) struct OpenSession {
    #[n(0)]
    pub gateway: NodeId,
    /// The same in every copy of one request.
    #[n(1)]
    pub nonce: u64,
}

/// Says whose a batch is. It is sent until it is answered, and the next waits for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Label {
    #[n(0)]
    pub from: NodeId,
    #[n(1)]
    pub session: u64,
    /// Higher than that of the session's batch before.
    #[n(2)]
    pub serial: u64,
}

/// What a gateway asks of a hub. Even an empty batch keeps the session alive.
#[derive(Debug, Encode, Decode)]
pub(crate) struct RoomOps {
    #[n(0)]
    pub label: Label,
    /// Attachments to rooms that the gateway now seeks at another hub.
    #[n(1)]
    pub moved: Vec<(RoomId, u64)>,
    #[n(2)]
    pub rooms: Vec<(RoomId, Vec<Op>)>,
}

/// For each room of a batch, what became of its first ops. The rest must be sent again later.
pub(crate) type Outcomes = Vec<Vec<Result<Done, RoomError>>>;

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum Op {
    /// Asks for the room's news, under this number.
    #[n(0)]
    Attach(#[n(0)] u64),
    #[n(1)]
    Detach,
    /// The answer comes with the news, so that it has its place among them.
    #[n(2)]
    Enter(#[n(0)] Seat),
    #[n(3)]
    Leave(#[n(0)] u64),
    #[n(4)]
    SetState(#[n(0)] Presence),
    #[n(5)]
    Send(#[n(0)] Message),
    #[n(6)]
    List,
}

/// One stream's place in a room.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Seat {
    /// Given by its gateway.
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub client: Client,
    /// `None` for a watcher.
    #[n(2)]
    pub member: Option<Presence>,
    #[n(3)]
    pub is_sole_member: bool,
    /// When a hub first let it in, if one has.
    #[n(4)]
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, Encode, Decode)]
pub(crate) struct Done {
    /// How many members were sent it.
    #[n(0)]
    pub audience: usize,
    /// For a list.
    #[n(1)]
    pub members: Vec<Presence>,
}

/// What a hub tells a gateway, by room and attachment. The reply says whether the session lasts.
#[derive(Debug, Encode, Decode)]
pub(crate) struct RoomNews {
    #[n(0)]
    pub label: Label,
    #[n(1)]
    pub rooms: Vec<(RoomId, u64, Vec<News>)>,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum News {
    #[n(0)]
    Event(#[n(0)] RoomEvent),
    /// All the members. Messages may have been missed before it.
    #[n(1)]
    List(#[n(0)] Vec<Presence>),
    /// The seat with this number.
    #[n(2)]
    Admitted(#[n(0)] u64, #[n(1)] Timestamp),
    #[n(3)]
    Ejected(#[n(0)] u64, #[n(1)] RoomError),
}

/// A hub asks which keys' rooms it may keep.
#[derive(Debug, Encode, Decode)]
pub(crate) struct RollCall {
    #[n(0)]
    pub hub: NodeId,
    /// The session that the asked node has at the hub, as the hub sees it.
    #[n(1)]
    pub session: Option<u64>,
    /// If so, it will call again soon unless it has failed.
    #[n(2)]
    pub has_rooms: bool,
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct Support {
    /// For the length of a lease, the sender will support no other hub for these.
    #[cbor(n(0), encode_with = "encode_spans", decode_with = "decode_spans")]
    pub keys: Spans,
    /// The hub knows of every member that the sender has in those rooms.
    #[n(1)]
    pub has_reported: bool,
}

fn encode_spans<C, W: encode::Write>(
    spans: &Spans,
    encoder: &mut Encoder<W>,
    _: &mut C,
) -> Result<(), encode::Error<W::Error>> {
    encoder.bytes(&postcard::to_stdvec(spans).expect("spans always encode"))?.ok()
}

fn decode_spans<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Spans, decode::Error> {
    postcard::from_bytes(decoder.bytes()?).map_err(decode::Error::custom)
}
