//! Just enough keep-alive HTTP/1.1, for a client that shares its cores with what it measures.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

/// Longer than a put may wait its turn.
const PATIENCE: Duration = Duration::from_secs(20);

/// Far more than a page.
const MAX_REPLY_BYTES: usize = 4 << 20;

const READ_BYTES: usize = 4096;

/// How much of a wrong reply is shown.
const EXCERPT_BYTES: usize = 300;

pub(crate) fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

pub(crate) fn post(path: &str, body: &str) -> String {
    with_body("POST", path, body)
}

pub(crate) fn with_body(method: &str, path: &str, body: &str) -> String {
    let length = body.len();
    format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}")
}

/// Sends one request on a connection of its own, and reads the reply as JSON.
pub(crate) async fn fetch<T: DeserializeOwned>(port: u16, request: &str) -> Result<T> {
    Connection::open(port).await?.send(request).await?.json()
}

/// A connection to a port on loopback. After an error it is of no more use.
pub(crate) struct Connection {
    stream: TcpStream,
    received: Vec<u8>,
}

impl Connection {
    pub(crate) async fn open(port: u16) -> Result<Self> {
        Self::over(TcpSocket::new_v4()?, port).await
    }

    /// Connects as the client with the address `source`.
    pub(crate) async fn open_from(source: Ipv4Addr, port: u16) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        Self::over(socket, port).await
    }

    async fn over(socket: TcpSocket, port: u16) -> Result<Self> {
        let stream =
            timeout(PATIENCE, socket.connect((Ipv4Addr::LOCALHOST, port).into())).await??;
        stream.set_nodelay(true)?;
        Ok(Self { stream, received: Vec::new() })
    }

    pub(crate) async fn send(&mut self, request: &str) -> Result<Reply<'_>> {
        self.write(request).await?;
        let head = self.read_until(Head::of_whole_reply).await?;
        Ok(Reply { status: head.status, body: &self.received[head.length..] })
    }

    /// Reads a reply without keeping it, and gives its status.
    pub(crate) async fn skip_reply(&mut self) -> Result<u16> {
        thread_local!(static SINK: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]));
        let (head, body_length) = self.read_until(Head::with_body_length).await?;
        let mut left = (head.length + body_length).saturating_sub(self.received.len());
        while left > 0 {
            self.stream.readable().await?;
            match SINK.with_borrow_mut(|sink| self.stream.try_read(sink)) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(count) => left = left.saturating_sub(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(head.status)
    }

    /// Sends a request and leaves the reply unread, for one that is a stream.
    pub(crate) async fn write(&mut self, request: &str) -> Result<()> {
        self.received.clear();
        Ok(self.stream.write_all(request.as_bytes()).await?)
    }

    /// Reads a reply that switches protocols. Gives the stream, and what has come after the reply.
    pub(crate) async fn upgraded(mut self) -> Result<(TcpStream, Vec<u8>)> {
        let end = self.read_until(|received| Ok(memmem::find(received, b"\r\n\r\n"))).await?;
        ensure!(self.received.starts_with(b"HTTP/1.1 101"), "{}", excerpt(&self.received));
        Ok((self.stream, self.received[end + 4..].to_vec()))
    }

    /// Reads a stream until `text` has come.
    pub(crate) async fn hear(&mut self, text: &str) -> Result<()> {
        let heard = self.read_until(|received| Ok(memmem::find(received, text.as_bytes()))).await;
        heard.with_context(|| format!("expected {text:?}, not {}", excerpt(&self.received)))?;
        self.received.clear();
        Ok(())
    }

    async fn read_until<T>(&mut self, parse: impl Fn(&[u8]) -> Result<Option<T>>) -> Result<T> {
        let reading = async {
            loop {
                self.received.reserve(READ_BYTES);
                let count = self.stream.read_buf(&mut self.received).await?;
                ensure!(count > 0, "the server closed the connection");
                ensure!(self.received.len() <= MAX_REPLY_BYTES, "the reply is too long");
                if let Some(parsed) = parse(&self.received)? {
                    return Ok(parsed);
                }
            }
        };
        timeout(PATIENCE, reading).await.context("the server did not answer")?
    }
}

#[derive(Debug, PartialEq)]
struct Head {
    status: u16,
    length: usize,
}

impl Head {
    /// `None` until the body has come too.
    fn of_whole_reply(received: &[u8]) -> Result<Option<Self>> {
        let is_whole = |(head, length): &(Self, usize)| received.len() - head.length >= *length;
        Ok(Self::with_body_length(received)?.filter(is_whole).map(|(head, _)| head))
    }

    fn with_body_length(received: &[u8]) -> Result<Option<(Self, usize)>> {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut reply = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = reply.parse(received)? else { return Ok(None) };
        let mut headers = reply.headers.iter();
        let header = headers.find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let header = header.context("the reply has no Content-Length")?;
        let body_length: usize = str::from_utf8(header.value)?.parse()?;
        let status = reply.code.context("the reply has no status")?;
        Ok(Some((Self { status, length }, body_length)))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reply<'a> {
    pub(crate) status: u16,
    pub(crate) body: &'a [u8],
}

impl Reply<'_> {
    pub(crate) fn holds(self, text: &str) -> bool {
        memmem::find(self.body, text.as_bytes()).is_some()
    }

    /// Fails unless the status is 200.
    pub(crate) fn ok(self) -> Result<Self> {
        ensure!(self.status == 200, "status {}: {}", self.status, excerpt(self.body));
        Ok(self)
    }

    /// Fails unless the status is 200 and the body holds all that is `expected`.
    pub(crate) fn check(self, expected: &[impl AsRef<str>]) -> Result<()> {
        self.ok()?;
        for text in expected.iter().map(AsRef::as_ref) {
            ensure!(self.holds(text), "expected {text:?}, not {}", excerpt(self.body));
        }
        Ok(())
    }

    pub(crate) fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(self.ok()?.body).with_context(|| excerpt(self.body))
    }
}

fn excerpt(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_not_whole_before_its_last_byte() {
        let reply = b"HTTP/1.1 429 Slow\r\ncontent-LENGTH: 4\r\n\r\nbody";
        for length in 0..reply.len() {
            assert_eq!(Head::of_whole_reply(&reply[..length]).unwrap(), None);
        }
        let head = Head { status: 429, length: reply.len() - 4 };
        assert_eq!(Head::of_whole_reply(reply).unwrap(), Some(head));
    }

    #[test]
    fn a_reply_of_unknown_length_is_an_error() {
        assert!(Head::of_whole_reply(b"HTTP/1.1 200 OK\r\n\r\n").is_err());
    }

    #[test]
    fn a_right_reply_has_the_status_and_every_piece() {
        let reply = Reply { status: 200, body: b"one two" };
        assert!(reply.check(&["two", "one"]).is_ok());
        assert!(reply.check(&["one", "three"]).is_err());
        assert!(Reply { status: 503, ..reply }.check(&["one"]).is_err());
    }
}
