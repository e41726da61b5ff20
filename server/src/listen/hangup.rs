//! Ending a client's work from outside, to have its descriptor or its memory back.

use std::sync::{Arc, OnceLock};

use tokio::task::AbortHandle;

#[derive(Clone)]
pub(crate) enum Hangup {
    /// Closes a connection, by ending the task that owns it.
    Connection(Arc<OnceLock<AbortHandle>>),
    /// Ends one of the many calls on a socket.
    Call(Arc<dyn Fn() + Send + Sync>),
}

impl Default for Hangup {
    fn default() -> Self {
        Self::Connection(Arc::default())
    }
}

impl Hangup {
    /// Names a connection's task. Until then the connection cannot be closed.
    pub(crate) fn assign(&self, task: AbortHandle) {
        if let Self::Connection(owner) = self {
            owner.get_or_init(|| task);
        }
    }

    pub(super) fn is_assigned(&self) -> bool {
        matches!(self, Self::Connection(owner) if owner.get().is_some())
    }

    pub(crate) fn close(&self) {
        match self {
            Self::Connection(owner) => owner.get().into_iter().for_each(AbortHandle::abort),
            Self::Call(end) => end(),
        }
    }
}
