//! What members say to each other. No I/O.
//!
//! A message is a number for its kind, and a body in CBOR with numbered fields. So that a ring can
//! be upgraded one node at a time:
//!
//! - A new field takes the next number and is an `Option`. Older nodes skip it.
//! - A new message takes the next kind. Older nodes say [`Reply::Unsupported`] to a request, which
//!   is no vote and says nothing about the link, and ignore a notice.
//! - No number is used again, and no field changes its type.

mod leader;
mod membership;
mod operator;
mod replication;
mod rooms;
#[cfg(test)]
mod tests;
mod transfer;

use bytes::Bytes;
pub(crate) use leader::*;
pub(crate) use membership::*;
use minicbor::{Decode, Encode};
pub(crate) use operator::*;
pub(crate) use replication::*;
pub(crate) use rooms::*;
use serde::{Deserialize, Serialize};
pub(crate) use transfer::*;

use crate::model::{UnknownKind, Usage};

/// Gives each request its kind, and its type of reply.
macro_rules! requests {
    ($($kind:literal: $request:ty => $reply:ty,)+) => {$(
        impl Call for $request {
            const KIND: u16 = $kind;
            type Reply = $reply;
        }
    )+};
}

/// Gives each notice its kind.
macro_rules! notices {
    ($($kind:literal: $notice:ty,)+) => {$(
        impl OneWay for $notice {
            const KIND: u16 = $kind;
        }
    )+};
}

requests! {
    0: Ping => Pong,
    1: Relay => Relayed,
    2: SwapMembers => Result<SwapMembers, Refusal>,
    3: RouteRequest => Route,
    4: AdmitRequest => AdmitReply,
    5: ReadRequest => ReplicaReply,
    6: WriteRequest => ReplicaReply,
    7: RenewLeases => Renewed,
    8: Compare => Result<Comparison, Refusal>,
    9: Fetch => Result<Batch, Refusal>,
    10: Offer => Result<Fetch, Refusal>,
    11: Batch => Result<Delivered, Refusal>,
    12: WhoLeads => LeaderInfo,
    13: LookFor => Sighting,
    14: OpenSession => u64,
    15: RoomOps => Option<Outcomes>,
    16: RoomNews => bool,
    17: RollCall => Support,
    18: CompareShared => Result<bool, Refusal>,
    19: ListRows => RowList,
    20: ListBlocks => BlockList,
    21: WhoUsesMost => Usage,
    22: DigestBans => u64,
    23: Scan => Result<Scanned, Refusal>,
}

notices! {
    0: Relay,
    1: SwimPacket,
    2: MembersChanged,
    3: RowChanged,
    4: WaveMessage,
    5: Unwell,
}

pub(crate) trait Message: Encode<()> + for<'b> Decode<'b, ()> + Send + Sync {}

impl<T: Encode<()> + for<'b> Decode<'b, ()> + Send + Sync> Message for T {}

/// A message that is answered.
pub(crate) trait Call: Message {
    const KIND: u16;
    type Reply: Message;
}

/// A message that is not.
pub(crate) trait OneWay: Message {
    const KIND: u16;
}

/// A request, as the transport carries it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Which request it is.
    pub kind: u16,
    /// Its fields.
    pub body: Bytes,
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The fields of the request's type of reply.
    Body(Bytes),
    /// The request is from a later release. Nothing was done.
    Unsupported,
}

/// A message that is not answered, as the transport carries it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    /// Which notice it is.
    pub kind: u16,
    /// Its fields.
    pub body: Bytes,
}

/// One end could not read what the other said.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Unsupported;

impl From<UnknownKind> for Unsupported {
    fn from(_: UnknownKind) -> Self {
        Self
    }
}

impl Request {
    pub(crate) fn new<C: Call>(call: &C) -> Self {
        Self { kind: C::KIND, body: encode(call) }
    }

    /// Whether it may wait in the fair queue, and so should be withdrawn if its caller gives up.
    pub fn may_queue(&self) -> bool {
        self.kind == AdmitRequest::KIND
    }
}

impl Reply {
    pub(crate) fn to<C: Call>(reply: &C::Reply) -> Self {
        Self::Body(encode(reply))
    }

    pub(crate) fn read<C: Call>(&self) -> Result<C::Reply, Unsupported> {
        match self {
            Self::Body(body) => decode(body),
            Self::Unsupported => Err(Unsupported),
        }
    }
}

impl Notice {
    pub(crate) fn new<N: OneWay>(notice: &N) -> Self {
        Self { kind: N::KIND, body: encode(notice) }
    }
}

pub(crate) fn decode<M: Message>(body: &[u8]) -> Result<M, Unsupported> {
    minicbor::decode(body).map_err(|_| Unsupported)
}

fn encode(message: &impl Message) -> Bytes {
    // Room for a typical row, so that the common messages are not moved as they grow.
    let mut body = Vec::with_capacity(512);
    minicbor::encode(message, &mut body).expect("a message always encodes");
    body.into()
}
