//! One open connection, run by one task: read frames, work on answers, write what is queued.
//!
//! Answers are futures of this task, not tasks of their own. When a flush releases a hundred of them,
//! that is one wake-up, and their replies leave in one write.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, AbortRegistration, Abortable};
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::NodeId;
use tokio::io::AsyncWrite;

use super::Endpoint;
use super::frame::{CallId, Frames, Header};
use super::link::Link;
use super::links::Links;
use super::tls::Stream;
use super::watchdog::{Alarm, Watchdog};

/// Frames read before answers and writing get their turn.
const FRAMES_PER_TURN: usize = 256;

/// Calls worked on at once. Any more get no reply.
const MAX_ANSWERS: usize = 1 << 15;

/// A buffer that has grown past this is not kept for reuse.
const KEPT_BUFFER_BYTES: usize = 128 << 10;

/// Carries `link` over `frames` until the connection fails, or both ends have retired it.
pub(super) async fn run<E: Endpoint>(
    endpoint: &E,
    links: &Links<E>,
    member: NodeId,
    link: Arc<Link<E::Reply>>,
    frames: Frames<Stream>,
) {
    let mut answers = FuturesUnordered::new();
    let mut connection = Connection {
        endpoint,
        links,
        member,
        link,
        frames,
        withdrawals: HashMap::new(),
        sending: Vec::new(),
        sent_bytes: 0,
        has_lingered: false,
        member_has_retired: false,
        watchdog: Watchdog::new(),
    };
    let outcome = poll_fn(|cx| {
        connection.receive(cx, |id, request, withdrawal| {
            let has_room = answers.len() < MAX_ANSWERS;
            if has_room {
                answers.push(answer(endpoint, id, request, withdrawal));
            }
            has_room
        })?;
        connection.work(cx, &mut answers)
    })
    .await;
    if let Err(error) = outcome {
        tracing::debug!(%member, %error, "lost the connection to a peer");
    }
    drop(connection);

    // A request that has arrived takes effect, whether or not its reply can be sent.
    while answers.next().await.is_some() {}
}

/// The reply to a call, or `None` if it was withdrawn.
async fn answer<E: Endpoint>(
    endpoint: &E,
    id: CallId,
    request: E::Request,
    withdrawal: Option<AbortRegistration>,
) -> (CallId, Option<E::Reply>) {
    let work = pin!(endpoint.answer(request));
    match withdrawal {
        Some(withdrawal) => (id, Abortable::new(work, withdrawal).await.ok()),
        None => (id, Some(work.await)),
    }
}

struct Connection<'a, E: Endpoint> {
    endpoint: &'a E,
    links: &'a Links<E>,
    member: NodeId,
    link: Arc<Link<E::Reply>>,
    frames: Frames<Stream>,
    withdrawals: HashMap<CallId, AbortHandle>,
    /// What was last taken from the link, and how much of it the stream has accepted.
    sending: Vec<u8>,
    sent_bytes: usize,
    has_lingered: bool,
    member_has_retired: bool,
    watchdog: Watchdog,
}

impl<E: Endpoint> Connection<'_, E> {
    /// Deals with the frames that have come. `take_on` starts an answer, if there is room for one.
    fn receive(
        &mut self,
        cx: &mut Context<'_>,
        mut take_on: impl FnMut(CallId, E::Request, Option<AbortRegistration>) -> bool,
    ) -> io::Result<()> {
        let partial_bytes = self.frames.read_buffer().len();
        let mut received = 0;
        while received < FRAMES_PER_TURN
            && let Poll::Ready(frame) = self.frames.poll_next_unpin(cx)
        {
            self.dispatch(&frame.ok_or(ErrorKind::UnexpectedEof)??, &mut take_on);
            received += 1;
        }
        if received == FRAMES_PER_TURN {
            cx.waker().wake_by_ref();
        }
        // On a slow line, part of a large frame is a sign of life too.
        if received > 0 || self.frames.read_buffer().len() != partial_bytes {
            self.watchdog.note_heard();
            self.link.note_heard();
        }
        Ok(())
    }

    /// What cannot be decoded is a later release's, and is passed over.
    fn dispatch(
        &mut self,
        frame: &[u8],
        take_on: &mut impl FnMut(CallId, E::Request, Option<AbortRegistration>) -> bool,
    ) {
        let Ok((header, body)) = postcard::take_from_bytes(frame) else { return };
        match header {
            Header::Call(id) => {
                let is_taken_on = postcard::from_bytes(body).is_ok_and(|request| {
                    let withdrawal =
                        E::is_withdrawable(&request).then(|| self.allow_withdrawal(id));
                    take_on(id, request, withdrawal)
                });
                if !is_taken_on {
                    self.withdrawals.remove(&id);
                    self.link.push(Header::NoReply(id));
                }
            }
            Header::Reply(id) => self.link.finish(id, postcard::from_bytes(body).ok()),
            Header::NoReply(id) => self.link.finish(id, None),
            Header::Withdraw(id) => {
                self.withdrawals.remove(&id).iter().for_each(AbortHandle::abort)
            }
            Header::Notice => {
                if let Ok(notice) = postcard::from_bytes(body) {
                    self.endpoint.hear(notice);
                }
            }
            Header::Ping(id) => self.link.push(Header::NoReply(id)),
            Header::Retire => {
                self.member_has_retired = true;
                self.links.detach(self.member, &self.link);
                self.link.retire();
            }
        }
    }

    fn allow_withdrawal(&mut self, id: CallId) -> AbortRegistration {
        let (handle, registration) = AbortHandle::new_pair();
        self.withdrawals.insert(id, handle);
        registration
    }

    /// Advances the answers and the writing. Ready when the connection has nothing left to do.
    fn work(
        &mut self,
        cx: &mut Context<'_>,
        answers: &mut FuturesUnordered<impl Future<Output = (CallId, Option<E::Reply>)>>,
    ) -> Poll<io::Result<()>> {
        loop {
            let is_paused = self.collect_replies(cx, answers);
            let is_written = self.poll_write(cx)?.is_ready();
            let outlook = self.link.look(cx.waker());

            // A lone notice owes nothing, or each last word would be followed by a ping.
            let is_owed = outlook.awaits_replies || outlook.unheard > 1 || outlook.is_retired;
            match self.watchdog.poll(cx, is_owed) {
                Some(Alarm::GiveUp) => return Poll::Ready(Err(ErrorKind::TimedOut.into())),
                Some(Alarm::Ping) => self.link.push(Header::Ping(CallId::default())),
                None if !is_written => return Poll::Pending,
                None if outlook.queued_bytes > 0 => ready!(self.poll_refill(cx)),
                None if is_paused => {}
                None if self.member_has_retired
                    && answers.is_empty()
                    && !outlook.awaits_replies =>
                {
                    return Poll::Ready(Ok(()));
                }
                None => return Poll::Pending,
            }
        }
    }

    /// Queues the replies that are ready, and says whether it stopped for want of room.
    fn collect_replies(
        &mut self,
        cx: &mut Context<'_>,
        answers: &mut FuturesUnordered<impl Future<Output = (CallId, Option<E::Reply>)>>,
    ) -> bool {
        if answers.is_empty() {
            return false;
        }
        let mut has_room = self.link.begin_answering();
        while has_room && let Poll::Ready(Some((id, reply))) = answers.poll_next_unpin(cx) {
            self.withdrawals.remove(&id);
            if let Some(reply) = reply {
                has_room = self.link.reply(id, &reply);
            }
        }
        if answers.is_empty() {
            self.link.end_answering();
        }
        !has_room
    }

    /// Takes what the link has queued, after letting the other ready tasks add to it. Otherwise the
    /// runtime would run this task straight after each caller, for a system call each.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.has_lingered = !self.has_lingered;
        if self.has_lingered {
            return pin!(tokio::task::yield_now()).poll(cx);
        }
        self.link.take_queued(&mut self.sending);
        Poll::Ready(())
    }

    /// Ready once all that was taken from the link is with the kernel.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.sending.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let mut stream = Pin::new(self.frames.get_mut());
        while let unsent @ [_, ..] = &self.sending[self.sent_bytes..] {
            match ready!(stream.as_mut().poll_write(cx, unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                bytes => self.sent_bytes += bytes,
            }
        }
        ready!(stream.poll_flush(cx))?;
        self.sent_bytes = 0;
        self.sending.clear();
        self.sending.shrink_to(KEPT_BUFFER_BYTES);
        Poll::Ready(Ok(()))
    }
}

/// However the task ends, no caller is left waiting, and nothing queues for a caller that is gone.
impl<E: Endpoint> Drop for Connection<'_, E> {
    fn drop(&mut self) {
        self.links.detach(self.member, &self.link);
        self.link.close();
        self.withdrawals.values().for_each(AbortHandle::abort);
    }
}
