//! Putting events in streams' inboxes, and when those streams are woken.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::model::{RoomError, RoomEvent, RoomId};
use crate::rooms::RoomFigures;
use crate::rooms::rota::Rota;
use crate::rooms::stream::{Delivery, Inbox, MAX_BACKLOG_BYTES, Meter};

/// The most streams of one room that are woken at a time.
const WOKEN_AT_ONCE: usize = 16;

#[derive(Default)]
pub(in crate::rooms) struct Post {
    pub(super) meter: Meter,
    pub(super) figures: RoomFigures,
    /// To be woken as soon as the lock is given up.
    wakers: Vec<Waker>,
    /// Those of large rooms, which take turns.
    queued: BTreeMap<RoomId, VecDeque<Waker>>,
    rota: Rota,
}

impl Post {
    pub(super) fn deliver<'a>(
        &mut self,
        room: RoomId,
        event: RoomEvent,
        inboxes: impl Iterator<Item = &'a Mutex<Inbox>>,
    ) {
        let delivery = Delivery::new(event, &self.meter);
        let (mut streams, woken_before) = (0, self.wakers.len());
        for inbox in inboxes {
            let mut inbox = inbox.lock();
            let has_shed = inbox
                .with_backlog(|backlog| backlog.push(Arc::clone(&delivery), MAX_BACKLOG_BYTES));
            self.figures.gaps += u64::from(has_shed);
            self.wakers.extend(inbox.waker.take());
            streams += 1;
        }
        match delivery.event() {
            RoomEvent::Message(_) => self.figures.deliveries += streams,
            RoomEvent::Gap => self.figures.gaps += streams,
            _ => {}
        }
        if streams > WOKEN_AT_ONCE as u64 && self.wakers.len() > woken_before {
            self.queued.entry(room).or_default().extend(self.wakers.drain(woken_before..));
            self.rota.add(room);
        }
    }

    /// Changes an inbox, and wakes its stream.
    pub(super) fn tell(&mut self, inbox: &Mutex<Inbox>, change: impl FnOnce(&mut Inbox)) {
        let mut inbox = inbox.lock();
        change(&mut inbox);
        self.wakers.extend(inbox.waker.take());
    }

    pub(super) fn end(&mut self, inbox: &Mutex<Inbox>, error: RoomError) {
        self.tell(inbox, |inbox| inbox.end = Some(error));
    }

    pub(in crate::rooms) fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.wakers)
    }

    pub(in crate::rooms) fn has_more_to_wake(&self) -> bool {
        !self.rota.is_empty()
    }

    /// The next few streams of the large room whose turn it is.
    pub(in crate::rooms) fn next_to_wake(&mut self) -> Vec<Waker> {
        let Some(room) = self.rota.take_next() else { return Vec::new() };
        let mut queue = self.queued.remove(&room).unwrap_or_default();
        let wakers = queue.drain(..queue.len().min(WOKEN_AT_ONCE)).collect();
        if !queue.is_empty() {
            self.queued.insert(room, queue);
            self.rota.add(room);
        }
        wakers
    }
}
