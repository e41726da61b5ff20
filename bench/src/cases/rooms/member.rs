//! A member of a room, on a WebSocket of its own, in Keyquay's dialect or that of NATS.
//!
//! It shares its cores with what it measures, so it keeps no buffer and parses no JSON.

use std::cell::{Cell, RefCell};
use std::io::{Cursor, ErrorKind};
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use memchr::memmem::Finder;
use tokio::net::TcpStream;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::load::http::Connection;

/// Marks the start of a message's text. The time at which it was sent follows.
const MARK: &str = "sent@";
const STAMP_DIGITS: usize = 12;
pub(super) const MESSAGE_BYTES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Keyquay,
    Nats,
}

pub(super) struct Member {
    dialect: Dialect,
    stream: TcpStream,
    room: String,
    secret: String,
    last_id: Cell<u64>,
    /// The start of a frame, and of a line of NATS's, whose rest has not come.
    partial: RefCell<(Vec<u8>, Vec<u8>)>,
}

/// What a server has said.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Heard {
    Admitted,
    /// With the time at which it was sent.
    Message(u64),
    /// Keyquay has taken a message.
    Taken,
}

impl Member {
    /// Connects as the client at `source`, and enters `room`.
    pub(super) async fn enter(
        dialect: Dialect,
        source: Ipv4Addr,
        port: u16,
        room: String,
    ) -> Result<Self> {
        let mut connection = Connection::open_from(source, port).await?;
        let path = if dialect == Dialect::Keyquay { "/v1/socket" } else { "/" };
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
        connection
            .write(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{upgrade}\r\n\r\n"))
            .await?;
        let (stream, early) = connection.upgraded().await?;
        let (secret, partial) = (format!("{:032x}", rand::random::<u128>()), (early, Vec::new()));
        let member =
            Self { dialect, stream, room, secret, last_id: 0.into(), partial: partial.into() };
        member.enter_also(&member.room).await?;
        Ok(member)
    }

    /// Enters one more room on the same socket.
    pub(super) async fn enter_also(&self, room: &str) -> Result<()> {
        let (id, secret) = (self.next_id(), &self.secret);
        let request = match self.dialect {
            Dialect::Keyquay => format!(
                r#"{{"id":{id},"method":"POST","path":"/v1/enter-room/{room}","body":{{"secret":"{secret}"}}}}"#
            ),
            Dialect::Nats => {
                format!(
                    "CONNECT {{\"verbose\":false,\"echo\":false}}\r\nSUB {room} {id}\r\nPING\r\n"
                )
            }
        };
        self.write(&frame(OpCode::Data(Data::Text), request.as_bytes())).await?;
        let mut is_admitted = false;
        while !is_admitted {
            self.listen(|heard| is_admitted |= heard == Heard::Admitted).await?;
        }
        Ok(())
    }

    /// Sends so many messages to its room in one write, each saying that it was sent at `stamp`.
    pub(super) async fn say(&self, stamp: u64, count: usize) -> Result<()> {
        let Self { room, secret, .. } = self;
        let text = format!("{:x<MESSAGE_BYTES$}", format!("{MARK}{stamp:0STAMP_DIGITS$}"));
        let frames = (0..count).flat_map(|_| {
            let request = match self.dialect {
                Dialect::Keyquay => format!(
                    r#"{{"id":{},"method":"POST","path":"/v1/rooms/{room}","body":{{"secret":"{secret}","data":"{text}"}}}}"#,
                    self.next_id()
                ),
                Dialect::Nats => format!("PUB {room} {MESSAGE_BYTES}\r\n{text}\r\n"),
            };
            frame(OpCode::Data(Data::Text), request.as_bytes())
        });
        self.write(&frames.collect::<Vec<u8>>()).await
    }

    /// Waits for bytes, and tells `hear` what they bring. It fails at any refusal, and at a gap.
    pub(super) async fn listen(&self, mut hear: impl FnMut(Heard)) -> Result<()> {
        thread_local!(static SPACE: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]));
        let mut answers = Vec::new();
        // Unlike `try_read`, this saves the system call that finds nothing more.
        std::future::poll_fn(|cx| {
            SPACE.with_borrow_mut(|space| {
                let count = loop {
                    std::task::ready!(self.stream.poll_read_ready(cx))?;
                    let mut count = 0;
                    let read = self.stream.try_io(tokio::io::Interest::READABLE, || {
                        count = rustix::io::read(&self.stream, &mut space[..])?;
                        let is_drained = (1..space.len()).contains(&count);
                        if is_drained { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
                    });
                    match read {
                        Err(error) if error.kind() == ErrorKind::WouldBlock && count == 0 => {}
                        Err(error) if count == 0 => Err(error)?,
                        _ => break count,
                    }
                };
                std::task::Poll::Ready(self.take(&space[..count], &mut answers, &mut hear))
            })
        })
        .await?;
        self.write(&answers).await
    }

    fn take(
        &self,
        bytes: &[u8],
        answers: &mut Vec<u8>,
        hear: &mut impl FnMut(Heard),
    ) -> Result<()> {
        ensure!(!bytes.is_empty(), "the server closed a socket");
        let (unread, line) = &mut *self.partial.borrow_mut();
        let joined = (!unread.is_empty()).then(|| [unread, bytes].concat());
        let mut rest = joined.as_deref().unwrap_or(bytes);
        while let Some((opcode, payload)) = next_frame(&mut rest)? {
            match (opcode, self.dialect) {
                (OpCode::Control(Control::Ping), _) => {
                    answers.extend(frame(OpCode::Control(Control::Pong), payload));
                }
                (OpCode::Control(_), _) => bail!("the server closed a socket"),
                (OpCode::Data(_), Dialect::Keyquay) => {
                    from_keyquay(payload)?.into_iter().for_each(&mut *hear)
                }
                (OpCode::Data(_), Dialect::Nats) => {
                    line.extend_from_slice(payload);
                    let whole = memchr::memrchr(b'\n', line).map_or(0, |end| end + 1);
                    for one in line[..whole].split_inclusive(|byte| *byte == b'\n') {
                        if one == b"PING\r\n" {
                            answers.extend(frame(OpCode::Data(Data::Text), b"PONG\r\n"));
                        }
                        from_nats(one)?.into_iter().for_each(&mut *hear);
                    }
                    *line = line[whole..].to_vec();
                }
            }
        }
        *unread = rest.to_vec();
        Ok(())
    }

    async fn write(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.stream.try_write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.stream.writable().await?
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn next_id(&self) -> u64 {
        self.last_id.replace(self.last_id.get() + 1)
    }
}

/// A mask of zeros changes nothing here, and a server must apply it like any other.
fn frame(opcode: OpCode, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(payload.len() + 14);
    let header = FrameHeader { opcode, mask: Some([0; 4]), ..FrameHeader::default() };
    header.format(payload.len() as u64, &mut frame).expect("a Vec takes any bytes");
    frame.extend_from_slice(payload);
    frame
}

fn next_frame<'a>(bytes: &mut &'a [u8]) -> Result<Option<(OpCode, &'a [u8])>> {
    let mut cursor = Cursor::new(*bytes);
    let Some((header, length)) = FrameHeader::parse(&mut cursor)? else { return Ok(None) };
    let split = bytes[cursor.position() as usize..].split_at_checked(length as usize);
    Ok(split.map(|(payload, rest)| {
        *bytes = rest;
        (header.opcode, payload)
    }))
}

fn from_keyquay(frame: &[u8]) -> Result<Option<Heard>> {
    let after_id = &frame[memchr::memchr(b',', frame).unwrap_or(0)..];
    let is = |start: &str| after_id.starts_with(start.as_bytes());
    Ok(if is(r#","event":"message""#) {
        Some(message(after_id)?)
    } else if is(r#","status":200,"body":{}"#) {
        Some(Heard::Taken)
    } else if is(r#","event":"ready""#) {
        Some(Heard::Admitted)
    } else if is(r#","event":"enter""#) || is(r#","event":"leave""#) {
        None
    } else {
        bail!("Keyquay said {}", String::from_utf8_lossy(frame))
    })
}

fn from_nats(line: &[u8]) -> Result<Option<Heard>> {
    ensure!(!line.starts_with(b"-ERR"), "NATS said {}", String::from_utf8_lossy(line));
    Ok(match line {
        b"PONG\r\n" => Some(Heard::Admitted),
        _ if line.starts_with(MARK.as_bytes()) => Some(message(line)?),
        _ => None,
    })
}

fn message(bytes: &[u8]) -> Result<Heard> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MARK));
    let text = FINDER.find(bytes).and_then(|start| bytes.get(start..start + MESSAGE_BYTES));
    let Some(text) = text.filter(|text| text.ends_with(b"x")) else {
        bail!("a message is cut short")
    };
    Ok(Heard::Message(str::from_utf8(&text[MARK.len()..][..STAMP_DIGITS])?.parse()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_message_counts_and_a_gap_or_a_refusal_fails_the_run() {
        let text = format!("{:x<100}", "sent@000000000042");
        let event =
            |text: &str| format!(r#"{{"id":0,"event":"message","data":{{"data":"{text}"}}}}"#);
        assert_eq!(from_keyquay(event(&text).as_bytes()).unwrap(), Some(Heard::Message(42)));
        assert_eq!(from_nats(format!("{text}\r\n").as_bytes()).unwrap(), Some(Heard::Message(42)));
        for frame in
            [&event(&text[..99]), r#"{"id":0,"event":"gap","data":{}}"#, r#"{"id":1,"status":429}"#]
        {
            assert!(from_keyquay(frame.as_bytes()).is_err(), "{frame}");
        }
        assert!(from_nats(b"-ERR 'Slow Consumer'\r\n").is_err());
    }
}
