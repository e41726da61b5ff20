//! A first-come, first-served queue for each row that anyone is waiting on.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::model::RowId;

/// Each queue has a `T`, which whoever is at its head may use, and leave for those behind.
#[derive(Default)]
pub(crate) struct Queues<T>(Mutex<BTreeMap<RowId, Queue<T>>>);

#[derive(Default)]
struct Queue<T> {
    head: Arc<tokio::sync::Mutex<T>>,
    length: usize,
}

/// The head of a queue, which is given up on drop.
pub(crate) struct Head<T> {
    shared: OwnedMutexGuard<T>,
    _place: Place<T>,
}

struct Place<T> {
    queues: Arc<Queues<T>>,
    id: RowId,
}

impl<T: Default> Queues<T> {
    /// Waits for those who came earlier. Dropping the future leaves the queue.
    pub(crate) async fn head_of(self: &Arc<Self>, id: RowId) -> Head<T> {
        let head = {
            let mut queues = self.0.lock();
            let queue = queues.entry(id).or_default();
            queue.length += 1;
            Arc::clone(&queue.head)
        };
        let place = Place { queues: Arc::clone(self), id };
        Head { shared: head.lock_owned().await, _place: place }
    }
}

impl<T> Drop for Place<T> {
    fn drop(&mut self) {
        let mut queues = self.queues.0.lock();
        if let Some(queue) = queues.get_mut(&self.id) {
            queue.length -= 1;
            if queue.length == 0 {
                queues.remove(&self.id);
            }
        }
    }
}

impl<T> Deref for Head<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.shared
    }
}

impl<T> DerefMut for Head<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.shared
    }
}
