//! What the calls of one socket, which run side by side, know of each other.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::coop::unconstrained;

/// With this many calls under way that are no streams or waits, nothing more is read.
pub(super) const MAX_UNANSWERED: usize = 256;

/// What a call takes until it is answered, beside its frame.
pub(super) const CALL_BYTES: usize = 2 << 10;

/// Frames read before the other sockets get their turn.
pub(super) const FRAMES_AT_ONCE: usize = 32;

#[derive(Default)]
pub(super) struct Pipeline {
    /// Calls that must take effect in order hold this until they have. It is first come, first
    /// served.
    line: Arc<tokio::sync::Mutex<()>>,
    unanswered: AtomicUsize,
    bytes: AtomicUsize,
}

impl Pipeline {
    /// The calls under way, but for streams and waits.
    pub(super) fn unanswered(&self) -> usize {
        self.unanswered.load(Relaxed)
    }

    /// The memory of those calls.
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Takes on a call that needs so many `bytes`.
    pub(super) fn add(self: &Arc<Self>, bytes: usize) -> Arc<Place> {
        self.unanswered.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        let state = Mutex::new(State { counted_bytes: Some(bytes), ..State::default() });
        Arc::new(Place { pipeline: Arc::clone(self), state })
    }
}

/// Why a call is ended before it has finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    Cancelled,
    /// The node wants its memory back.
    CutOff {
        was_lasting: bool,
    },
}

/// One call's place in a pipeline.
pub(super) struct Place {
    pipeline: Arc<Pipeline>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once it has been answered, or has turned out to be a stream or a wait.
    counted_bytes: Option<usize>,
    in_line: Option<OwnedMutexGuard<()>>,
    has_lined_up: bool,
    is_cancelled: bool,
    is_cut_off: bool,
    waker: Option<Waker>,
}

impl Place {
    /// Waits for the calls that lined up before it.
    pub(super) async fn line_up(&self) {
        self.state.lock().has_lined_up = true;
        // Or the runtime could make it give way before it has taken its place.
        let guard = unconstrained(Arc::clone(&self.pipeline.line).lock_owned()).await;
        self.state.lock().in_line = Some(guard);
    }

    pub(super) fn has_lined_up(&self) -> bool {
        self.state.lock().has_lined_up
    }

    pub(super) fn leave_line(&self) {
        self.state.lock().in_line = None;
    }

    /// Notes that it keeps no other call from being read: it lasts, or it is over.
    pub(super) fn stop_counting(&self) {
        if let Some(bytes) = self.state.lock().counted_bytes.take() {
            self.pipeline.unanswered.fetch_sub(1, Relaxed);
            self.pipeline.bytes.fetch_sub(bytes, Relaxed);
        }
    }

    /// Ends it if it is, or becomes, a stream or a wait. Any other call gets its true answer.
    pub(super) fn cancel(&self) {
        self.interrupt(|state| state.is_cancelled = true);
    }

    pub(super) fn cut_off(&self) {
        self.interrupt(|state| state.is_cut_off = true);
    }

    fn interrupt(&self, how: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        how(&mut state);
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// To be polled each time that the call has been, since that is when it may become lasting.
    pub(super) async fn interruption(&self) -> Interruption {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            let is_lasting = state.counted_bytes.is_none();
            if state.is_cut_off {
                return Poll::Ready(Interruption::CutOff { was_lasting: is_lasting });
            } else if state.is_cancelled && is_lasting {
                return Poll::Ready(Interruption::Cancelled);
            }
            state.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            Poll::Pending
        })
        .await
    }
}
