//! What is on its way to one member: frames not yet sent, and calls not yet answered.
//!
//! Callers encode straight into one buffer, which the connection takes whole. A link lasts no longer
//! than one connection, and exists before it, so that calls can queue while it is being dialled.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use keyquay_node::Unreachable;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::frame::{self, CallId, Header, Oversized};

/// Past this, or when the backlog has no room, calls fail and notices are dropped.
const MAX_CALLS: usize = 1 << 16;

/// Answers wait while this much is queued, so a member that reads slowly costs little memory.
const PAUSE_BYTES: usize = 1 << 20;

/// `R` is the type of a reply.
pub(super) struct Link<R>(Mutex<State<R>>);

struct State<R> {
    queued: Vec<u8>,
    backlog: Arc<Backlog>,
    /// The connection's task, while it has nothing to send.
    sleeper: Option<Waker>,
    last_call: CallId,
    calls: HashMap<CallId, oneshot::Sender<Option<R>>>,
    /// Calls and notices queued since the member was last heard from.
    unheard: usize,
    is_answering: bool,
    is_retired: bool,
    is_closed: bool,
}

/// What the connection needs to know of its link, taken in one look.
pub(super) struct Outlook {
    pub(super) queued_bytes: usize,
    pub(super) awaits_replies: bool,
    pub(super) unheard: usize,
    pub(super) is_retired: bool,
}

impl<R> Link<R> {
    pub(super) fn new(backlog: &Arc<Backlog>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            queued: Vec::new(),
            backlog: Arc::clone(backlog),
            sleeper: None,
            last_call: CallId::default(),
            calls: HashMap::new(),
            unheard: 0,
            is_answering: false,
            is_retired: false,
            is_closed: false,
        })))
    }

    /// Queues a call. If it `is_withdrawable`, dropping the result tells the member to stop.
    pub(super) fn call(
        self: &Arc<Self>,
        request: &impl Serialize,
        is_withdrawable: bool,
    ) -> Result<Call<R>, Unreachable> {
        self.begin(Header::Call, request, is_withdrawable)
    }

    /// Whether the member responds. If so, it has also read all that was queued before.
    pub(super) async fn ping(self: &Arc<Self>) -> bool {
        let Ok(mut ping) = self.begin(Header::Ping, &(), false) else { return false };
        ping.end().await.is_ok()
    }

    fn begin(
        self: &Arc<Self>,
        header: fn(CallId) -> Header,
        body: &impl Serialize,
        is_withdrawable: bool,
    ) -> Result<Call<R>, Unreachable> {
        let (sender, outcome) = oneshot::channel();
        let mut state = self.0.lock();
        let id = state.last_call.advance();
        state.offer(header(id), body)?;
        state.calls.insert(id, sender);
        wake(state);
        Ok(Call { link: Some(Arc::clone(self)), id, is_withdrawable, outcome })
    }

    pub(super) fn notify(&self, notice: &impl Serialize) {
        let mut state = self.0.lock();
        if state.offer(Header::Notice, notice).is_ok() {
            wake(state);
        }
    }

    /// Tells the member that no more calls will begin here. Those under way are finished.
    pub(super) fn retire(&self) {
        let mut state = self.0.lock();
        if !mem::replace(&mut state.is_retired, true) {
            state.push(Header::Retire);
            wake(state);
        }
    }

    /// Fails every call, now and from now on.
    pub(super) fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.is_answering = false;
        state.swap_queued(&mut Vec::new());
        let calls = mem::take(&mut state.calls);
        drop(state);
        drop(calls);
    }

    /// Whether calls from the member are being worked on.
    pub(super) fn is_answering(&self) -> bool {
        self.0.lock().is_answering
    }
}

/// The connection's side. It looks at the queue after each of these, so none needs to wake it.
impl<R> Link<R> {
    pub(super) fn push(&self, header: Header) {
        self.0.lock().push(header);
    }

    /// Queues a reply, and says whether there is room for more.
    pub(super) fn reply(&self, id: CallId, reply: &impl Serialize) -> bool {
        let mut state = self.0.lock();
        if let Err(error) = state.append(&(Header::Reply(id), reply)) {
            tracing::error!(%error, "cannot reply to a peer");
            state.push(Header::NoReply(id));
        }
        state.has_room_for_replies()
    }

    /// Hands a caller its outcome, unless it has given up.
    pub(super) fn finish(&self, id: CallId, reply: Option<R>) {
        let caller = self.0.lock().calls.remove(&id);
        if let Some(caller) = caller {
            caller.send(reply).ok();
        }
    }

    pub(super) fn note_heard(&self) {
        self.0.lock().unheard = 0;
    }

    /// Says whether there is room for a reply.
    pub(super) fn begin_answering(&self) -> bool {
        let mut state = self.0.lock();
        state.is_answering = true;
        state.has_room_for_replies()
    }

    pub(super) fn end_answering(&self) {
        self.0.lock().is_answering = false;
    }

    /// Exchanges the queue for `empty`.
    pub(super) fn take_queued(&self, empty: &mut Vec<u8>) {
        self.0.lock().swap_queued(empty);
    }

    /// If nothing is queued, `waker` is woken when something is.
    pub(super) fn look(&self, waker: &Waker) -> Outlook {
        let mut state = self.0.lock();
        state.sleeper = state.queued.is_empty().then(|| waker.clone());
        Outlook {
            queued_bytes: state.queued.len(),
            awaits_replies: !state.calls.is_empty(),
            unheard: state.unheard,
            is_retired: state.is_retired,
        }
    }
}

impl<R> State<R> {
    fn offer(&mut self, header: Header, body: &impl Serialize) -> Result<(), Unreachable> {
        if self.is_closed
            || !self.backlog.has_room_for(self.queued.len())
            || self.calls.len() >= MAX_CALLS
        {
            return Err(Unreachable);
        }
        self.append(&(header, body)).map_err(|error| {
            tracing::error!(%error, "cannot send to a peer");
            Unreachable
        })?;
        self.unheard += 1;
        Ok(())
    }

    fn push(&mut self, header: Header) {
        self.append(&header).expect("a header fits in a frame");
    }

    fn append(&mut self, message: &impl Serialize) -> Result<(), Oversized> {
        let before = self.queued.len();
        frame::append(&mut self.queued, message)?;
        self.backlog.resize(before, self.queued.len());
        Ok(())
    }

    fn swap_queued(&mut self, empty: &mut Vec<u8>) {
        self.backlog.resize(self.queued.len(), 0);
        mem::swap(&mut self.queued, empty);
    }

    fn has_room_for_replies(&self) -> bool {
        self.queued.len() < PAUSE_BYTES && self.backlog.has_room_for(self.queued.len())
    }
}

impl<R> Drop for State<R> {
    fn drop(&mut self) {
        self.swap_queued(&mut Vec::new());
    }
}

fn wake<R>(mut state: MutexGuard<'_, State<R>>) {
    let sleeper = state.sleeper.take();
    drop(state);
    if let Some(sleeper) = sleeper {
        sleeper.wake();
    }
}

/// A call under way.
pub(super) struct Call<R> {
    /// `None` once the call has ended, and there is nothing to take back.
    link: Option<Arc<Link<R>>>,
    id: CallId,
    is_withdrawable: bool,
    outcome: oneshot::Receiver<Option<R>>,
}

impl<R> Call<R> {
    /// The member's response, which may be that it has no reply.
    pub(super) async fn end(&mut self) -> Result<Option<R>, Unreachable> {
        let outcome = (&mut self.outcome).await;
        self.link = None;
        outcome.map_err(|_| Unreachable)
    }
}

impl<R> Drop for Call<R> {
    fn drop(&mut self) {
        let Some(link) = &self.link else { return };
        let mut state = link.0.lock();
        if state.calls.remove(&self.id).is_some() && self.is_withdrawable {
            state.push(Header::Withdraw(self.id));
            wake(state);
        } else if state.is_retired {
            // The connection may have been waiting only for this.
            wake(state);
        }
    }
}
