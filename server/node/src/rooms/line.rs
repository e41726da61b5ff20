//! One direction of a session: batches go one at a time, and each until it is answered.

use std::sync::Arc;

use tokio::time::Instant;

use super::TICK;

pub(super) struct Line<B> {
    /// With its serial.
    unanswered: Option<(u64, Arc<B>)>,
    is_calling: bool,
    /// Set after a call that has failed.
    retry_at: Option<Instant>,
    /// When the line last had an answer, or nothing to wait for.
    last_progress: Instant,
}

impl<B> Line<B> {
    pub(super) fn new(now: Instant) -> Self {
        Self { unanswered: None, is_calling: false, retry_at: None, last_progress: now }
    }

    /// Whether to call now, given whether there is anything new to send.
    pub(super) fn is_due(&self, has_work: bool, now: Instant) -> bool {
        !self.is_calling && self.retry_at.map_or(has_work, |retry_at| retry_at <= now)
    }

    /// Begins a call: with the batch that went unanswered, or else with a new one.
    pub(super) fn call(&mut self, serial: u64, now: Instant, new: impl FnOnce() -> B) -> Arc<B> {
        (self.is_calling, self.retry_at) = (true, None);
        let (_, batch) = self.unanswered.get_or_insert_with(|| {
            self.last_progress = now;
            (serial, Arc::new(new()))
        });
        Arc::clone(batch)
    }

    /// Ends the call with this `serial`, and gives its batch back if it has been answered.
    pub(super) fn end(&mut self, serial: u64, is_answered: bool, now: Instant) -> Option<Arc<B>> {
        self.unanswered.as_ref().filter(|(sent, _)| *sent == serial)?;
        self.is_calling = false;
        if !is_answered {
            self.retry_at = Some(now + TICK);
            return None;
        }
        self.last_progress = now;
        self.unanswered.take().map(|(_, batch)| batch)
    }

    /// Since when it has waited for an answer, if it is waiting.
    pub(super) fn waits_since(&self) -> Option<Instant> {
        self.unanswered.as_ref().map(|_| self.last_progress)
    }

    pub(super) fn last_progress(&self) -> Instant {
        self.last_progress
    }
}
