//! What PeerJS and y-webrtc share: a socket whose frames become calls, and are never answered.
//!
//! Their clients send nothing twice, and cannot be told to wait. So a call that is over its client's
//! limit waits here, and once enough do, the socket is not read.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use keyquay_protocol::{ContentHash, ErrorCode, Key};
use serde::Deserialize;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::failure::Failure;
use super::pipeline::{CALL_BYTES, FRAMES_AT_ONCE, Interruption, MAX_UNANSWERED, Pipeline, Place};
use super::session::{Cost, Operation, Session};
use super::websocket::{Ending, Outbox, WebSocket};
use crate::scheduler::{BYTES_PER_UNIT, Scarce};

/// How long a call goes on trying while its client is over the rate limit, and how often at most.
const PATIENCE: Duration = Duration::from_secs(20);
const MIN_PAUSE: Duration = Duration::from_millis(20);

/// How often a client that is not being read hears that the socket is alive.
const REASSURE_AFTER: Duration = Duration::from_secs(10);

/// How long the calls in hand may take once the socket has ended.
const AFTER_END: Duration = Duration::from_millis(500);

/// Turns one socket's frames into calls.
pub(super) trait Translator {
    /// What to send to a client that gives up on a silent server.
    const REASSURANCE: Option<&[u8]> = None;

    fn take(&mut self, frame: Result<String, Failure>, calls: &mut Calls);

    /// Starts what it has held back, since no more frames are being read for now.
    fn flush(&mut self, _: &mut Calls) {}
}

/// The calls under way on one socket. The first to fail ends it.
pub(super) struct Calls {
    pub(super) session: Arc<Session>,
    pub(super) outbox: Outbox,
    pipeline: Arc<Pipeline>,
    running: FuturesUnordered<BoxFuture<'static, Result<(), Failure>>>,
}

impl Calls {
    /// Starts a call that holds so many `bytes`, with a session of its own.
    pub(super) fn start<F>(&mut self, bytes: usize, call: impl FnOnce(Session) -> F) -> Arc<Place>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let place = self.pipeline.add(CALL_BYTES + bytes);
        // Boxed, or the future below would keep room for it twice.
        let (call, own) = (Box::pin(call(self.session.for_call(&place))), Arc::clone(&place));
        let running = async move {
            let outcome = match select(call, pin!(own.interruption())).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right((Interruption::Cancelled, _)) => Ok(()),
                Either::Right((Interruption::CutOff { .. }, _)) => Err(Scarce::Memory.into()),
            };
            own.leave_line();
            own.stop_counting();
            outcome
        };
        self.running.push(running.boxed());
        place
    }

    /// Charges and records a frame of so many `bytes` that needs nothing more done.
    pub(super) fn note(&mut self, protocol: &'static str, name: &'static str, bytes: usize) {
        let operation = operation(protocol, name, bytes);
        self.start(0, async move |session| {
            session.in_order(operation, "", || async { Ok(()) }).await
        });
    }

    /// The same for a sign of life, which no rate limit counts unless it is padded.
    pub(super) fn note_heartbeat(&mut self, protocol: &'static str, bytes: usize) {
        if bytes > 64 {
            return self.note(protocol, "heartbeat", bytes);
        }
        let operation = Operation { protocol, name: "heartbeat", cost: Cost::Free };
        self.start(0, async move |session| session.call(operation, "", async { Ok(()) }).await);
    }

    /// Ends the socket for a frame that cannot be taken, after those that came before it.
    pub(super) fn refuse(&mut self, protocol: &'static str, failure: Failure) {
        self.start(0, async move |session| {
            session.line_up().await;
            Err(session.refuse(protocol, failure).await)
        });
    }

    /// Ready when one has failed.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        loop {
            match self.running.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(()))) => {}
                Poll::Ready(Some(Err(failure))) => return Poll::Ready(failure),
                Poll::Ready(None) | Poll::Pending => return Poll::Pending,
            }
        }
    }

    fn is_full(&self) -> bool {
        self.pipeline.unanswered() >= MAX_UNANSWERED
    }
}

pub(super) struct Conversation {
    socket: WebSocket,
    calls: Calls,
    /// Runs while the socket is not being read.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Conversation {
    pub(super) fn new(socket: WebSocket, session: Arc<Session>) -> Self {
        let (outbox, (pipeline, running)) = (socket.outbox().clone(), Default::default());
        Self { socket, calls: Calls { session, outbox, pipeline, running }, stall: None }
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.calls.outbox
    }

    /// Gives frames to `translator`, until the socket ends or a call fails.
    pub(super) fn poll<T: Translator>(
        &mut self,
        cx: &mut Context<'_>,
        translator: &mut T,
    ) -> Poll<Result<Ending, Failure>> {
        let Self { socket, calls, stall } = self;
        let (mut has_more_to_read, mut ending) = (true, None);
        for _ in 0..FRAMES_AT_ONCE {
            if calls.is_full() {
                break;
            }
            let Poll::Ready(frame) = socket.poll_receive(cx) else {
                has_more_to_read = false;
                break;
            };
            match frame {
                Ok(frame) => translator.take(frame, calls),
                Err(reason) => {
                    ending = Some(reason);
                    break;
                }
            }
        }
        translator.flush(calls);
        if let Some(ending) = ending {
            return Poll::Ready(Ok(ending));
        }
        let was_full = calls.is_full();
        if let Poll::Ready(failure) = calls.poll(cx) {
            return Poll::Ready(Err(failure));
        }
        if has_more_to_read && !calls.is_full() {
            cx.waker().wake_by_ref();
        }
        if !has_more_to_read {
            *stall = None;
        } else if let Some(frame) = T::REASSURANCE.filter(|_| was_full) {
            let timer = stall.get_or_insert_with(|| Box::pin(sleep(REASSURE_AFTER)));
            while timer.as_mut().poll(cx).is_ready() {
                calls.outbox.send(&[frame]);
                timer.as_mut().reset(Instant::now() + REASSURE_AFTER);
            }
        }
        socket.poll_upkeep(cx, calls.pipeline.bytes()).map(Ok)
    }

    /// Does what the client sent before it went, if that is quick, and leaves every room.
    pub(super) async fn settle(&mut self) {
        let Self { calls, .. } = self;
        let settled = poll_fn(|cx| {
            let is_over = calls.poll(cx).is_ready() || calls.pipeline.unanswered() == 0;
            if is_over { Poll::Ready(()) } else { Poll::Pending }
        });
        timeout(AFTER_END, settled).await.ok();
        self.calls.running.clear();
    }

    pub(super) async fn close(&mut self, end: Result<Ending, Failure>) {
        self.socket.close(end.unwrap_or_else(|failure| Ending::Failed(failure.code()))).await;
    }
}

impl Session {
    /// Makes a call after those that its socket made before, and waits out the rate limit.
    pub(super) async fn in_order<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        operation: Operation,
        subject: &str,
        work: impl Fn() -> F,
    ) -> Result<T, Failure> {
        self.line_up().await;
        let mut deadline = None;
        loop {
            let outcome = self.call(operation, subject, work()).await;
            let limit = outcome.as_ref().err().filter(|it| it.code() == ErrorCode::RateLimited);
            let pause = limit.and_then(Failure::retry_after).filter(|_| {
                Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + PATIENCE)
            });
            let Some(pause) = pause else {
                self.leave_line();
                return outcome;
            };
            drop(outcome);
            sleep(pause.max(MIN_PAUSE)).await;
        }
    }
}

/// The call for a frame of so many `bytes`.
pub(super) fn operation(protocol: &'static str, name: &'static str, bytes: usize) -> Operation {
    Operation { protocol, name, cost: Cost::Units(1 + bytes / BYTES_PER_UNIT) }
}

/// Reads a frame's fields. The message leaves out what was sent.
pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Failure> {
    let frame = serde_json::from_str(text).ok().filter(|_| text.trim_start().starts_with('{'));
    frame.ok_or_else(|| Failure::invalid("a frame must be a JSON object with a type"))
}

/// The key of the room that `names` stand for. Only the last may hold a zero byte.
pub(super) fn key_of(names: &[&[u8]]) -> Key {
    Key::of_immutable(ContentHash::of(names.join(&0)))
}
