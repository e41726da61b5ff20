//! Cutting a stream of bytes into server-sent events, in bounded memory.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// Above the largest entry, even if every byte of its value needs an escape.
const MAX_EVENT_BYTES: usize = 64 * 1024;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct RawEvent {
    pub(crate) name: Vec<u8>,
    pub(crate) data: Vec<u8>,
    /// How long to wait before connecting again, which a stream cannot say in a header.
    pub(crate) retry: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
#[error("it sent an event of over {MAX_EVENT_BYTES} bytes")]
pub(crate) struct Oversized;

#[derive(Default)]
pub(crate) struct Decoder {
    line: Vec<u8>,
    partial: RawEvent,
    complete: VecDeque<RawEvent>,
}

impl Decoder {
    pub(crate) fn feed(&mut self, chunk: &[u8]) -> Result<(), Oversized> {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() + self.partial.data.len() > MAX_EVENT_BYTES {
                return Err(Oversized);
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<RawEvent> {
        self.complete.pop_front()
    }

    fn end_line(&mut self) {
        let line = self.line.trim_ascii_end();
        if let Some(name) = line.strip_prefix(b"event:") {
            self.partial.name = name.trim_ascii_start().to_vec();
        } else if let Some(data) = line.strip_prefix(b"data:") {
            // The data is JSON, to which the breaks between its lines mean nothing.
            self.partial.data.extend_from_slice(data.trim_ascii_start());
        } else if let Some(millis) = line.strip_prefix(b"retry:") {
            let millis = String::from_utf8_lossy(millis).trim().parse::<u32>();
            self.partial.retry = millis.ok().map(|millis| Duration::from_millis(millis.into()));
        } else if line.is_empty() && self.partial != RawEvent::default() {
            self.complete.push_back(mem::take(&mut self.partial));
        }
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream =
            b":\n\nevent: put\r\ndata: [1,\r\ndata: 2]\r\n\r\nretry: 30\nevent:ready\n\nevent: x";
        for size in 1..stream.len() {
            let mut decoder = Decoder::default();
            stream.chunks(size).for_each(|chunk| decoder.feed(chunk).unwrap());
            let put = RawEvent { name: "put".into(), data: "[1,2]".into(), retry: None };
            let retry = Some(Duration::from_millis(30));
            let ready = RawEvent { name: "ready".into(), data: Vec::new(), retry };
            assert_eq!([decoder.pop(), decoder.pop()], [Some(put), Some(ready)]);
            assert_eq!(decoder.pop(), None);
        }
    }

    #[test]
    fn neither_a_line_nor_an_event_may_go_on_for_ever() {
        for piece in [&b"aaaaaaaaaa"[..], b"data:aaaaaaaaaa\n"] {
            let mut decoder = Decoder::default();
            assert!((0..7000).any(|_| decoder.feed(piece).is_err()));
        }
    }
}
