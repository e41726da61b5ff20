//! From a client's bytes to its WebSocket messages (RFC 6455).
//!
//! tungstenite reads the frames' headers. Its own reader would keep a buffer for each idle socket,
//! as large as its largest message, and could only close a socket whose message is too large.

use std::io::Cursor;

use bytes::{Buf as _, BytesMut};
use keyquay_protocol::MAX_FRAME_BYTES;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const MAX_CONTROL_BYTES: u64 = 125;

/// A message that is too large is skipped. Past this size, that is not worth the work.
const MAX_SKIPPED_BYTES: u64 = 16 << 20;

/// What one frame has brought.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Received {
    Text(String),
    /// A message that is binary, or not UTF-8.
    NotText,
    /// A message that is over the limit.
    TooLarge,
    Ping(Vec<u8>),
    Close,
    /// A pong, or a part of a message.
    Nothing,
}

/// Why nothing more can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Violation {
    Malformed,
    FarTooLarge,
}

#[derive(Default)]
pub(crate) struct Decoder {
    unread: BytesMut,
    /// The data frame whose header has been read, and how much of it is still to come.
    frame: Option<(FrameHeader, u64)>,
    message: Option<Partial>,
}

struct Partial {
    is_text: bool,
    /// Of all its frames whose headers have come.
    length: u64,
    bytes: Vec<u8>,
}

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The memory that it takes, which is none between messages.
    pub(crate) fn bytes(&self) -> usize {
        self.unread.capacity() + self.message.as_ref().map_or(0, |it| it.bytes.capacity())
    }

    /// What the next frame brings, or `None` until more has been fed.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Received>, Violation> {
        let received = if self.frame.is_some() { Ok(self.payload()) } else { self.header() };
        if self.unread.is_empty() || matches!(received, Ok(None)) {
            self.unread = BytesMut::from(&self.unread[..]);
        }
        received
    }

    fn header(&mut self) -> Result<Option<Received>, Violation> {
        let mut cursor = Cursor::new(&self.unread[..]);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| Violation::Malformed)?;
        let Some((header, length)) = parsed else { return Ok(None) };
        let header_bytes = cursor.position() as usize;
        let is_plain = !(header.rsv1 || header.rsv2 || header.rsv3);
        let mut mask = header.mask.filter(|_| is_plain).ok_or(Violation::Malformed)?;

        let message = match (header.opcode, &mut self.message) {
            (OpCode::Control(kind), _) if header.is_final && length <= MAX_CONTROL_BYTES => {
                let end = header_bytes + length as usize;
                let Some(payload) = self.unread.get(header_bytes..end) else { return Ok(None) };
                let mut payload = payload.to_vec();
                unmask(&mut payload, &mut mask);
                self.unread.advance(end);
                return Ok(Some(match kind {
                    Control::Ping => Received::Ping(payload),
                    Control::Close => Received::Close,
                    Control::Pong | Control::Reserved(_) => Received::Nothing,
                }));
            }
            (OpCode::Data(Data::Continue), Some(message)) => message,
            (OpCode::Data(kind @ (Data::Text | Data::Binary)), message @ None) => message
                .insert(Partial { is_text: kind == Data::Text, length: 0, bytes: Vec::new() }),
            _ => return Err(Violation::Malformed),
        };
        message.length = message.length.saturating_add(length);
        if message.length > MAX_SKIPPED_BYTES {
            return Err(Violation::FarTooLarge);
        }
        self.unread.advance(header_bytes);
        self.frame = Some((header, length));
        Ok(self.payload())
    }

    fn payload(&mut self) -> Option<Received> {
        let ((header, to_come), message) = self.frame.as_mut().zip(self.message.as_mut())?;
        let arrived = self.unread.len().min(*to_come as usize);
        let is_too_large = message.length > MAX_FRAME_BYTES as u64;
        if is_too_large {
            message.bytes = Vec::new();
        } else {
            let start = message.bytes.len();
            message.bytes.extend_from_slice(&self.unread[..arrived]);
            unmask(&mut message.bytes[start..], header.mask.get_or_insert_default());
        }
        self.unread.advance(arrived);
        *to_come -= arrived as u64;

        let (header, _) = self.frame.take_if(|(_, to_come)| *to_come == 0)?;
        Some(match self.message.take_if(|_| header.is_final) {
            None => Received::Nothing,
            Some(_) if is_too_large => Received::TooLarge,
            Some(Partial { is_text: false, .. }) => Received::NotText,
            Some(whole) => String::from_utf8(whole.bytes).map_or(Received::NotText, Received::Text),
        })
    }
}

/// Leaves `mask` turned so that it fits the bytes that follow.
fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(*mask).for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tungstenite::protocol::frame::Frame;

    use super::*;

    fn frame(opcode: OpCode, is_final: bool, payload: &[u8]) -> Vec<u8> {
        let header =
            FrameHeader { is_final, opcode, mask: Some([1, 2, 3, 4]), ..Default::default() };
        let mut bytes = Vec::new();
        Frame::from_payload(header, payload.to_vec().into()).format(&mut bytes).unwrap();
        bytes
    }

    fn decode(bytes: &[u8], piece: usize) -> Result<Vec<Received>, Violation> {
        let (mut decoder, mut all) = (Decoder::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            decoder.feed(piece);
            while let Some(received) = decoder.next_frame()? {
                all.extend(Some(received).filter(|it| *it != Received::Nothing));
            }
        }
        assert_eq!(decoder.bytes(), 0);
        Ok(all)
    }

    const TEXT: OpCode = OpCode::Data(Data::Text);
    const MORE: OpCode = OpCode::Data(Data::Continue);
    const PING: OpCode = OpCode::Control(Control::Ping);

    #[test]
    fn a_message_over_the_limit_is_skipped_whole_and_the_next_is_read() {
        let half = vec![b'x'; MAX_FRAME_BYTES / 2];
        let bytes = [
            [frame(TEXT, false, &half), frame(MORE, true, &half)].concat(),
            [frame(TEXT, false, &half), frame(MORE, false, &half), frame(MORE, true, b"x")]
                .concat(),
            frame(TEXT, true, b"\xff"),
            frame(TEXT, true, b"ok"),
        ];
        let largest = Received::Text("x".repeat(MAX_FRAME_BYTES));
        let expected =
            [largest, Received::TooLarge, Received::NotText, Received::Text("ok".into())];
        assert_eq!(decode(&bytes.concat(), 1001).unwrap(), expected);
    }

    #[test]
    fn frames_that_break_the_protocol_end_it() {
        for bytes in [
            b"\x81\x02ok".to_vec(),
            frame(MORE, true, b"of nothing"),
            [frame(TEXT, false, b"one"), frame(TEXT, true, b"another")].concat(),
            frame(PING, false, b""),
            frame(PING, true, &[0; 126]),
        ] {
            assert_eq!(decode(&bytes, 7), Err(Violation::Malformed));
        }
        assert_eq!(
            decode(&[&b"\x81\xff"[..], &[0xff; 12]].concat(), 7),
            Err(Violation::FarTooLarge)
        );
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn a_message_is_the_same_however_it_is_cut_up(
            text in ".{0,300}", cut in any::<prop::sample::Index>(), piece in 1..200usize,
        ) {
            let (first, rest) = text.as_bytes().split_at(cut.index(text.len() + 1));
            let bytes = [frame(TEXT, false, first), frame(PING, true, b"hi"), frame(MORE, true, rest)];
            let expected = vec![Received::Ping(b"hi".into()), Received::Text(text)];
            prop_assert_eq!(decode(&bytes.concat(), piece), Ok(expected));
        }
    }
}
