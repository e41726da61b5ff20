//! How far an HTTP connection has come with its current request, and so what it may wait for.
//!
//! hyper owns the socket and the bodies while it runs, and says nothing of its progress. It is
//! therefore given thin wrappers of both, which note in one shared place what passes through them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::Upgrade;
use super::connection::Connection;
use super::request_body::RequestBody;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Between requests.
    Idle,
    /// A request's headers are due.
    Head,
    /// The service has the request.
    Answering,
    /// The same, for a client that shut its sending side as soon as it had asked.
    AnsweringHalfClosed,
    /// The reply has begun. A watch stays here for as long as it likes.
    Replying,
}

struct State {
    connection: Connection,
    phase: Phase,
    since: Instant,
    upgrade: Option<Upgrade>,
}

impl State {
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.since = Instant::now();
        self.connection.permit.connection.set_busy(!matches!(phase, Phase::Idle | Phase::Head));
    }
}

/// A handle on a connection and its progress. Only the connection's own task takes the lock.
#[derive(Clone)]
pub(super) struct Exchange(Arc<Mutex<State>>);

impl Exchange {
    pub(super) fn new(connection: Connection) -> Self {
        let state = State { connection, phase: Phase::Head, since: Instant::now(), upgrade: None };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Once hyper has finished: the connection and its next protocol, if the last reply named one.
    pub(super) fn into_upgrade(self) -> Result<(Upgrade, Connection), Self> {
        let Some(upgrade) = self.0.lock().upgrade.take() else { return Err(self) };
        Ok((upgrade, Arc::try_unwrap(self.0).map_err(Self)?.into_inner().connection))
    }

    /// Notes that a request's headers are in, and puts its body, if it has one, on the clock.
    pub(super) fn begin_request(&self, body: Incoming) -> Option<RequestBody> {
        let mut state = self.0.lock();
        state.enter(Phase::Answering);
        let permit = &state.connection.permit;
        let (connection, deadline) = (&permit.connection, state.since + permit.limits().body);
        (!body.is_end_stream()).then(|| RequestBody::new(body, Arc::clone(connection), deadline))
    }

    /// Notes that the reply has begun. It is over when hyper drops the body returned.
    pub(super) fn begin_reply(self, body: Body, upgrade: Option<Upgrade>) -> ReplyBody {
        let mut state = self.0.lock();
        (state.phase, state.upgrade) = (Phase::Replying, upgrade);
        drop(state);
        ReplyBody { body, exchange: self }
    }

    /// When to give up on the client, if it is the client that is being waited for.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let state = self.0.lock();
        let limits = state.connection.permit.limits();
        match state.phase {
            Phase::Idle => Some(state.since + limits.idle),
            Phase::Head => Some(state.since + limits.head),
            Phase::Answering | Phase::AnsweringHalfClosed | Phase::Replying => None,
        }
    }

    pub(super) fn is_awaiting_head(&self) -> bool {
        self.0.lock().phase == Phase::Head
    }

    /// Whether the client has left without its reply. If not, the task is woken when it may have.
    ///
    /// On the wire, leaving looks just like shutting only the sending side, as some old clients do.
    /// They do it at once, though, and never to watch a key.
    pub(super) fn has_hung_up(&self, cx: &mut Context<'_>) -> bool {
        let mut state = self.0.lock();
        if !matches!(state.phase, Phase::Answering | Phase::Replying)
            || !state.connection.has_ended(cx)
        {
            return false;
        }
        let is_prompt = state.since.elapsed() < state.connection.permit.limits().half_close;
        if state.phase == Phase::Answering && is_prompt {
            state.phase = Phase::AnsweringHalfClosed;
            return false;
        }
        true
    }
}

impl AsyncRead for Exchange {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        ready!(Pin::new(&mut state.connection).poll_read(cx, buffer))?;
        if state.phase == Phase::Idle {
            state.enter(Phase::Head);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Exchange {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().connection).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().connection).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().connection.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().connection).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().connection).poll_shutdown(cx)
    }
}

/// A reply's body, which marks its connection idle when it is done with.
pub(super) struct ReplyBody {
    body: Body,
    exchange: Exchange,
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.exchange.0.lock().enter(Phase::Idle);
    }
}
