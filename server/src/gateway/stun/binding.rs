//! The answer to one datagram, as RFC 8489 has it. No reply is over 64 bytes.

use std::net::SocketAddr;

use stun_types::attribute::{
    AttributeType, ErrorCode, Fingerprint, MessageIntegrity, MessageIntegritySha256, Nonce,
    PasswordAlgorithm, Realm, UnknownAttributes, Userhash, Username, XorMappedAddress,
};
use stun_types::message::{BINDING, Message, MessageClass, MessageWriteVec, StunWriteError};
use stun_types::prelude::*;

/// Credentials, which a server that asks for none passes over.
const IGNORED: [AttributeType; 7] = [
    Username::TYPE,
    Userhash::TYPE,
    Realm::TYPE,
    Nonce::TYPE,
    PasswordAlgorithm::TYPE,
    MessageIntegrity::TYPE,
    MessageIntegritySha256::TYPE,
];

const MOST_UNKNOWN_NAMED: usize = 2;

pub(crate) struct Answer {
    /// Only a well-formed request gets one, so that two servers cannot be set to answer each other.
    pub(crate) reply: Option<Vec<u8>>,
    pub(crate) is_refusal: bool,
}

pub(crate) fn answer(datagram: &[u8], source: SocketAddr) -> Answer {
    let message = Message::from_bytes(datagram).ok();
    let Some(request) = message.filter(|message| message.has_class(MessageClass::Request)) else {
        return Answer { reply: None, is_refusal: true };
    };
    let reply = reply(&request, source).ok();
    let is_refusal = !reply.as_ref().is_some_and(|reply| reply.has_class(MessageClass::Success));
    Answer { reply: reply.map(MessageWriteVec::finish), is_refusal }
}

fn reply(request: &Message<'_>, source: SocketAddr) -> Result<MessageWriteVec, StunWriteError> {
    let refusal = |code, reason| {
        let mut reply = Message::builder_error(request, MessageWriteVec::new());
        reply.add_attribute(&ErrorCode::new(code, reason)?).map(|()| reply)
    };
    let kinds = request.iter_attributes().map(|(_, attribute)| attribute.get_type());
    let unknown = kinds.filter(|kind| kind.comprehension_required() && !IGNORED.contains(kind));
    let unknown: Vec<_> = unknown.take(MOST_UNKNOWN_NAMED).collect();

    let mut reply;
    if !request.has_method(BINDING) {
        reply = refusal(ErrorCode::BAD_REQUEST, "Bad Request")?;
    } else if !unknown.is_empty() {
        reply = refusal(ErrorCode::UNKNOWN_ATTRIBUTE, "Unknown Attribute")?;
        reply.add_attribute(&UnknownAttributes::new(&unknown))?;
    } else {
        reply = Message::builder_success(request, MessageWriteVec::new());
        reply.add_attribute(&XorMappedAddress::new(source, request.transaction_id()))?;
    }
    if request.has_attribute(Fingerprint::TYPE) {
        reply.add_fingerprint()?;
    }
    Ok(reply)
}
