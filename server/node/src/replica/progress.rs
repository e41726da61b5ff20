//! How far repair and hand-off have got, and what holds them up.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::transfer::TransferError;
use crate::placement::View;

#[derive(Default)]
pub(crate) struct Progress {
    caught_up_with: AtomicU64,
    pub(super) repair: Obstacle,
    pub(super) handoff: Obstacle,
}

impl Progress {
    /// Whether this node has repaired itself from all its neighbours since it started or the
    /// owners changed. Until then it cannot know that its disk is not an old one, or that a new neighbour
    /// has not brought data of its own.
    pub(crate) fn has_caught_up(&self, view: &View) -> bool {
        self.caught_up_with.load(Ordering::Relaxed) == view.ownership
    }

    pub(super) fn note_caught_up(&self, view: &View) {
        self.caught_up_with.store(view.ownership, Ordering::Relaxed);
    }

    /// Whether copies that belong here do not fit.
    pub(crate) fn is_short_of_room(&self) -> bool {
        self.repair.is_want_of_room() || self.handoff.is_want_of_room()
    }
}

/// What stopped the last round of a job. It is logged when it changes.
#[derive(Default)]
pub(super) struct Obstacle(Mutex<Option<TransferError>>);

impl Obstacle {
    /// Takes the failures of one round. Want of room is the one that matters most.
    pub(super) fn report(&self, job: &str, failures: Vec<TransferError>) {
        let worst = failures.into_iter().max_by_key(TransferError::is_want_of_room);
        let text = |obstacle: Option<TransferError>| obstacle.map(|it| it.to_string());
        match (text(std::mem::replace(&mut self.0.lock(), worst)), text(worst)) {
            (before, Some(cause)) if before.as_ref() != Some(&cause) => {
                tracing::warn!("{job} is held up: {cause}");
            }
            (Some(_), None) => tracing::info!("{job} is no longer held up"),
            _ => {}
        }
    }

    pub(super) fn is_want_of_room(&self) -> bool {
        self.0.lock().is_some_and(|obstacle| obstacle.is_want_of_room())
    }
}
