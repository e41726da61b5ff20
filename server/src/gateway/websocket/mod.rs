//! A WebSocket for any protocol: the upgrade, pings, bounds, and charging its memory to its client.
//!
//! A protocol calls [`accept`], and is given a [`WebSocket`]. Each time that its task is woken it
//! takes what [`WebSocket::poll_receive`] has, puts frames in the [`Outbox`], and last of all calls
//! [`WebSocket::poll_upkeep`], which sends them. An idle socket has no buffers.

mod decoder;
mod handshake;
mod outbox;

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::http::request::Parts;
use axum::response::Response;
use keyquay_protocol::{ErrorCode, MAX_FRAME_BYTES};
use tokio::io::{AsyncRead as _, AsyncWriteExt as _, ReadBuf, copy, sink};
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tungstenite::protocol::frame::coding::{CloseCode, Control, OpCode};

pub(crate) use self::decoder::{Decoder, Received, Violation};
pub(super) use self::outbox::Outbox;
use super::failure::Failure;
use super::session::Session;
use crate::listen::{Connection, Upgrade};
use crate::scheduler::Hold;

/// What an idle socket takes. Its buffers are charged in steps of the same size.
const SOCKET_BYTES: usize = 4 << 10;

const READ_BYTES: usize = 16 << 10;

/// Well inside the minute after which proxies give up on a silent connection.
const PING_AFTER: Duration = Duration::from_secs(30);
const MAX_SILENCE: Duration = Duration::from_secs(45);

/// How long a client has to take the last frames, and close its end.
const PARTING: Duration = Duration::from_secs(1);

/// Reads and frames that bring no message, before other tasks get their turn.
const IDLE_STEPS: usize = 32;

/// Why a socket is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The client has closed it, or the protocol is done.
    Normal,
    /// The node is stopping. Frames can still be sent.
    Stopping,
    /// The client has sent what is no WebSocket.
    Violation(Violation),
    /// The node is short of memory, and this client holds the most.
    OverShare,
    /// For a protocol that has no frame in which to say so.
    Failed(ErrorCode),
    /// The connection has failed, or the client has fallen silent or stopped reading.
    Lost,
}

/// Answers an upgrade request, and has `serve` run on the socket. Call it in [`Session::call`].
pub(super) fn accept<F>(
    session: &Session,
    head: &Parts,
    serve: impl FnOnce(WebSocket) -> F + Send + 'static,
) -> Result<Response, Failure>
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut response = handshake::accept(head)?;
    let (mut held, unsent) = (session.new_hold(), session.new_hold());
    held.socket(SOCKET_BYTES)?;
    response.extensions_mut().insert(Upgrade::to(|connection, stop| {
        serve(WebSocket {
            connection,
            stopped: Some(Box::pin(stop.cancelled_owned())),
            decoder: Decoder::default(),
            outbox: Outbox::default(),
            last_heard: Instant::now(),
            timer: Box::pin(sleep(PING_AFTER)),
            is_listening: true,
            has_pinged: false,
            held: (held, 0),
            unsent: (unsent, 0),
        })
    }));
    Ok(response)
}

pub(super) struct WebSocket {
    connection: Connection,
    /// `None` once that has been reported.
    stopped: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    decoder: Decoder,
    outbox: Outbox,
    last_heard: Instant,
    timer: Pin<Box<Sleep>>,
    /// Whether all that has come has been read. Otherwise silence is not the client's fault.
    is_listening: bool,
    has_pinged: bool,
    /// Each with the number of steps that it is charged for.
    held: (Hold, usize),
    unsent: (Hold, usize),
}

impl WebSocket {
    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// The client's next message, or what is wrong with it. Waits while the outbox is full.
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<String, Failure>, Ending>> {
        self.is_listening = false;
        ready!(self.outbox.poll_room(cx));
        for _ in 0..IDLE_STEPS {
            let message = match self.decoder.next_frame().map_err(Ending::Violation)? {
                Some(Received::Text(text)) => Ok(text),
                Some(Received::NotText) => Err(Failure::invalid("a frame must be text, in UTF-8")),
                Some(Received::TooLarge) => {
                    let detail = format!("the frame is over the limit of {MAX_FRAME_BYTES} bytes");
                    Err(Failure::new(ErrorCode::TooLarge, detail))
                }
                Some(Received::Close) => return Poll::Ready(Err(Ending::Normal)),
                Some(Received::Ping(payload)) => {
                    self.outbox.push(OpCode::Control(Control::Pong), &[&payload]);
                    continue;
                }
                Some(Received::Nothing) => continue,
                None => {
                    ready!(self.poll_read(cx))?;
                    continue;
                }
            };
            return Poll::Ready(Ok(message));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>> {
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = Pin::new(&mut self.connection).poll_read(cx, &mut buffer);
        self.is_listening = read.is_pending();
        if ready!(read).is_err() || buffer.filled().is_empty() {
            return Poll::Ready(Err(Ending::Lost));
        }
        self.decoder.feed(buffer.filled());
        self.last_heard = Instant::now();
        if std::mem::take(&mut self.has_pinged) {
            self.timer.as_mut().reset(self.last_heard + PING_AFTER);
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the outbox, pings, and charges the client for the socket's buffers and for the
    /// `kept_bytes` that the protocol has for it. Ready when the socket should be closed.
    pub(super) fn poll_upkeep(&mut self, cx: &mut Context<'_>, kept_bytes: usize) -> Poll<Ending> {
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            if !self.is_listening {
                self.last_heard = self.last_heard.max(now - PING_AFTER);
            }
            if now >= self.last_heard + MAX_SILENCE {
                return Poll::Ready(Ending::Lost);
            }
            self.has_pinged = now >= self.last_heard + PING_AFTER;
            if self.has_pinged {
                self.outbox.push(OpCode::Control(Control::Ping), &[]);
            }
            let wait = if self.has_pinged { MAX_SILENCE } else { PING_AFTER };
            self.timer.as_mut().reset(self.last_heard + wait);
        }
        if let Poll::Ready(Err(_)) = self.outbox.poll_flush(cx, Pin::new(&mut self.connection)) {
            return Poll::Ready(Ending::Lost);
        }

        let (hold, steps) = &mut self.unsent;
        if has_changed(steps, self.outbox.bytes()) {
            hold.reply(*steps * SOCKET_BYTES);
        }
        let (hold, steps) = &mut self.held;
        if has_changed(steps, self.decoder.bytes() + kept_bytes)
            && hold.socket((1 + *steps) * SOCKET_BYTES).is_err()
        {
            return Poll::Ready(Ending::OverShare);
        }
        match self.stopped.take_if(|stopped| stopped.as_mut().poll(cx).is_ready()) {
            Some(_) => Poll::Ready(Ending::Stopping),
            None => Poll::Pending,
        }
    }

    /// Sends what is left and says why it closes, if the client is there to hear it.
    pub(super) async fn close(&mut self, ending: Ending) {
        let (code, reason) = match ending {
            Ending::Normal => (CloseCode::Normal, ""),
            Ending::Stopping => (CloseCode::Away, "the node is shutting down"),
            Ending::Violation(Violation::Malformed) => (CloseCode::Protocol, "a malformed frame"),
            Ending::Violation(Violation::FarTooLarge) => (CloseCode::Size, "a frame is too large"),
            Ending::OverShare => (CloseCode::Again, "the node is short of memory"),
            Ending::Failed(error) => match error.status() {
                400 => (CloseCode::Invalid, error.as_str()),
                413 => (CloseCode::Size, error.as_str()),
                429 | 500.. => (CloseCode::Again, error.as_str()),
                _ => (CloseCode::Policy, error.as_str()),
            },
            Ending::Lost => return,
        };
        let Self { connection, outbox, .. } = self;
        let payload: [&[u8]; 2] = [&u16::from(code).to_be_bytes(), reason.as_bytes()];
        outbox.push(OpCode::Control(Control::Close), &payload);
        // Closing over unread bytes would send a reset, which can destroy the last frames.
        let parting = async {
            poll_fn(|cx| outbox.poll_flush(cx, Pin::new(&mut *connection))).await?;
            connection.shutdown().await?;
            copy(connection, &mut sink()).await
        };
        timeout(PARTING, parting).await.ok();
    }
}

/// Brings `steps` up to date with `bytes`.
fn has_changed(steps: &mut usize, bytes: usize) -> bool {
    std::mem::replace(steps, bytes / SOCKET_BYTES) != *steps
}
