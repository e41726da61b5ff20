//! A running node, which can be killed, or paused as SIGSTOP does.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use keyquay_node::Node;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub(crate) struct Process {
    pub node: Node,
    pub(super) is_upgraded: bool,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    killed: CancellationToken,
    /// While it is paused, the tasks that would have run.
    held: Mutex<Option<Vec<Waker>>>,
}

impl Process {
    pub(super) fn new(node: Node, is_upgraded: bool) -> Self {
        Self { node, is_upgraded, signals: Arc::default() }
    }

    pub(super) fn kill(&self) {
        self.signals.killed.cancel();
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let mut held = self.signals.held.lock();
        if paused {
            held.get_or_insert_default();
        } else {
            held.take().into_iter().flatten().for_each(Waker::wake);
        }
    }

    /// Runs `work` in this process. It takes no step during a pause, and none after a kill.
    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        // Boxed, since a node's futures are large and would be copied at each layer of this.
        let mut work = Box::pin(work);
        async move {
            let mut killed = pin!(self.signals.killed.cancelled());
            poll_fn(|context| {
                if killed.as_mut().poll(context).is_ready() {
                    return Poll::Ready(None);
                }
                if let Some(held) = &mut *self.signals.held.lock() {
                    held.push(context.waker().clone());
                    return Poll::Pending;
                }
                work.as_mut().poll(context).map(Some)
            })
            .await
        }
    }
}
