//! The frames that a socket has yet to send. They lie in one buffer, and leave in one write.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

/// With more than this unsent, streams wait. Their events then stay where they can be dropped.
const AMPLE_BYTES: usize = 64 << 10;

/// With this much, nothing more is read.
const FULL_BYTES: usize = 1 << 20;

/// Clones share it. They must all be used in the socket's own task, which then flushes it.
#[derive(Clone, Default)]
pub(in crate::gateway) struct Outbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    buffer: Vec<u8>,
    sent_bytes: usize,
    waiters: Vec<Waker>,
}

impl State {
    fn unsent(&self) -> &[u8] {
        &self.buffer[self.sent_bytes..]
    }
}

impl Outbox {
    /// Queues a text frame that is made of `parts`. Says whether there is ample to send now.
    pub(in crate::gateway) fn send(&self, parts: &[&[u8]]) -> bool {
        self.push(OpCode::Data(Data::Text), parts)
    }

    pub(super) fn push(&self, opcode: OpCode, parts: &[&[u8]]) -> bool {
        let mut state = self.0.lock();
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        state.buffer.reserve(header.len(length as u64) + length);
        header.format(length as u64, &mut state.buffer).expect("a Vec takes any bytes");
        parts.iter().for_each(|part| state.buffer.extend_from_slice(part));
        state.unsent().len() > AMPLE_BYTES
    }

    /// For a stream that has been told that there is ample. It may then send one more event
    /// whatever the others have done meanwhile, so a busy stream starves no other.
    pub(in crate::gateway) async fn drained(&self) {
        let mut has_waited = false;
        poll_fn(|cx| {
            let limit =
                if std::mem::replace(&mut has_waited, true) { FULL_BYTES } else { AMPLE_BYTES };
            self.poll_below(limit, cx)
        })
        .await;
    }

    /// Ready unless it is full.
    pub(in crate::gateway) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll_below(FULL_BYTES, cx)
    }

    fn poll_below(&self, limit_bytes: usize, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.unsent().len() <= limit_bytes {
            return Poll::Ready(());
        }
        if !state.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            state.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// The memory that it takes, which is none once it has been flushed.
    pub(super) fn bytes(&self) -> usize {
        self.0.lock().buffer.capacity()
    }

    pub(super) fn poll_flush(
        &self,
        cx: &mut Context<'_>,
        mut connection: Pin<&mut impl AsyncWrite>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        while !state.unsent().is_empty() {
            match ready!(connection.as_mut().poll_write(cx, state.unsent()))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                bytes => state.sent_bytes += bytes,
            }
            if state.sent_bytes >= state.unsent().len() {
                (state.buffer, state.sent_bytes) = (state.unsent().to_vec(), 0);
            }
            if state.unsent().len() <= AMPLE_BYTES {
                std::mem::take(&mut state.waiters).into_iter().for_each(Waker::wake);
            }
        }
        Poll::Ready(Ok(()))
    }
}
