//! How a later release would speak: its messages have one more field, and it has one more request.

use bytes::Bytes;
use keyquay_node::{Notice, Reply, Request};

/// A kind that no release uses yet.
const NEW_KIND: u16 = 999;

/// The new field's number, which is past all of today's.
const NEW_FIELD: u8 = 15;

const PING: u16 = 0;

/// The requests whose reply is a choice: to admit, to read and to write.
const ANSWERED_BY_CHOICE: [u16; 3] = [4, 5, 6];

// CBOR's first bytes. A short array adds its length to its own.
const ARRAY: u8 = 0x80;
const NULL: u8 = 0xf6;
const TRUE: u8 = 0xf5;

pub(super) fn request(Request { kind, body }: Request) -> Request {
    Request { kind, body: with_new_field(&body, 0) }
}

pub(super) fn notice(Notice { kind, body }: Notice) -> Notice {
    Notice { kind, body: with_new_field(&body, 0) }
}

pub(super) fn reply(kind: u16, reply: Reply) -> Reply {
    match reply {
        Reply::Body(body) if kind == PING => Reply::Body(with_new_field(&body, 0)),
        // A choice is an array of its number and its fields.
        Reply::Body(body) if ANSWERED_BY_CHOICE.contains(&kind) => {
            Reply::Body(with_new_field(&body, 2))
        }
        reply => reply,
    }
}

/// The new request and the new notice, which go with each ping.
pub(super) fn sent_with(request: &Request) -> Option<(Request, Notice)> {
    let body = Bytes::from_static(&[ARRAY + 1, TRUE]);
    (request.kind == PING)
        .then(|| (Request { kind: NEW_KIND, body: body.clone() }, Notice { kind: NEW_KIND, body }))
}

/// Lengthens the array of fields that runs from `start` to the end of `body`.
fn with_new_field(body: &[u8], start: usize) -> Bytes {
    assert!((ARRAY..ARRAY + NEW_FIELD).contains(&body[start]), "no array of fields: {body:x?}");
    let mut longer = body.to_vec();
    longer[start] = ARRAY + NEW_FIELD + 1;
    longer.extend((body[start] - ARRAY..NEW_FIELD).map(|_| NULL).chain([TRUE]));
    longer.into()
}
