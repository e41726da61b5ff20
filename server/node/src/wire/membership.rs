//! Messages about the ring itself: who is there, and how to reach them.

use std::sync::Arc;

use bytes::Bytes;
use keyquay_protocol::{Key, NodeId};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use crate::model::{Blob, Timestamp};
use crate::placement::{Member, Members, RosterDigest};

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Ping {}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Pong {
    #[n(0)]
    pub clock: Timestamp,
    /// The short digest of the member list.
    #[n(1)]
    pub roster: u32,
    /// The clock has run for a good while without a step.
    #[n(2)]
    pub is_steady: bool,
    /// Room for more rows, counted up to a mebibyte.
    #[n(3)]
    pub free_bytes: u32,
    /// The time up to which it erases rows.
    #[n(4)]
    pub horizon: Timestamp,
}

/// Pass this request or notice on, as it is, to a member that I cannot reach.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Relay {
    #[n(0)]
    pub to: NodeId,
    #[n(1)]
    pub kind: u16,
    #[n(2)]
    pub body: Blob,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) enum Relayed {
    #[n(0)]
    Reply(#[n(0)] Blob),
    #[n(1)]
    Unsupported,
    #[n(2)]
    Unreachable,
}

/// Take these members, and send those in which your list then differs from this digest.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct SwapMembers {
    #[n(0)]
    pub members: MemberList,
    #[n(1)]
    pub digest: RosterDigest,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct MembersChanged {
    #[n(0)]
    pub members: MemberList,
}

/// A packet of the failure detector's.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct SwimPacket {
    #[n(0)]
    pub packet: Blob,
}

/// Name the next hop towards `key`, and if `recursive` all the rest.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct RouteRequest {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub recursive: bool,
    #[n(2)]
    pub hops_left: u8,
}

#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Route {
    /// `None` if a hop could not be reached.
    #[n(0)]
    pub hops: Option<Vec<NodeId>>,
}

/// Members' records, each as it is stored and then its extension.
#[derive(Debug, Clone, Default)]
pub(crate) struct MemberList(pub Members);

impl<C> Encode<C> for MemberList {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.array(self.0.len() as u64)?;
        for member in &self.0 {
            let mut record = postcard::to_stdvec(member).map_err(encode::Error::message)?;
            record.extend_from_slice(&member.extension);
            encoder.bytes(&record)?;
        }
        Ok(())
    }
}

impl<'b, C> Decode<'b, C> for MemberList {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        let members = decoder.array_iter::<Blob>()?.map(|record| {
            let Blob(record) = record?;
            let (member, rest) =
                postcard::take_from_bytes(&record).map_err(decode::Error::message)?;
            Ok(Arc::new(Member { extension: Bytes::copy_from_slice(rest), ..member }))
        });
        members.collect::<Result<_, _>>().map(Self)
    }
}
