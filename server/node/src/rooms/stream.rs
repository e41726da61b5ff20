//! One member's or watcher's end of a room.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use super::Rooms;
use super::backlog::{Backlog, Item};
use crate::model::{Presence, RoomError, RoomEvent, RoomId};

/// How far a stream may fall behind before it loses messages.
pub(super) const MAX_BACKLOG_BYTES: usize = 1 << 20;

/// Counts the memory that all of a gateway's backlogs take.
pub(super) type Meter = Arc<AtomicUsize>;

/// An event, which all the streams of a room at one gateway share.
pub struct Delivery {
    event: RoomEvent,
    encoded: OnceLock<Bytes>,
    meter: Option<Meter>,
}

impl Delivery {
    pub(super) fn new(event: RoomEvent, meter: &Meter) -> Arc<Self> {
        let delivery = Self { event, encoded: OnceLock::new(), meter: Some(Arc::clone(meter)) };
        meter.fetch_add(delivery.memory_bytes(), Relaxed);
        Arc::new(delivery)
    }

    /// What has happened.
    pub fn event(&self) -> &RoomEvent {
        &self.event
    }

    /// The event in the room's protocol. Only the first stream to ask has to `encode` it.
    pub fn encoded(&self, encode: impl FnOnce(&RoomEvent) -> Bytes) -> &Bytes {
        self.encoded.get_or_init(|| encode(&self.event))
    }

    fn memory_bytes(&self) -> usize {
        2 * self.event.bytes()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.meter.as_ref().map(|meter| meter.fetch_sub(self.memory_bytes(), Relaxed));
    }
}

impl Item for Arc<Delivery> {
    fn event(&self) -> Option<&RoomEvent> {
        Some(&self.event)
    }

    fn bytes(&self) -> usize {
        self.event.bytes()
    }

    fn gap() -> Self {
        Self::new(Delivery { event: RoomEvent::Gap, encoded: OnceLock::new(), meter: None })
    }
}

/// What waits for one stream.
pub(super) struct Inbox {
    /// The members at the moment of its admission, until they are asked for.
    pub admission: Option<Vec<Presence>>,
    pub end: Option<RoomError>,
    /// The stream's, while it has nothing to read.
    pub waker: Option<Waker>,
    backlog: Backlog<Arc<Delivery>>,
    meter: Meter,
}

impl Inbox {
    pub(super) fn new(meter: &Meter) -> Arc<Mutex<Self>> {
        let (backlog, meter) = (Backlog::default(), Arc::clone(meter));
        Arc::new(Mutex::new(Self { admission: None, end: None, waker: None, backlog, meter }))
    }

    pub(super) fn with_backlog<T>(
        &mut self,
        change: impl FnOnce(&mut Backlog<Arc<Delivery>>) -> T,
    ) -> T {
        let before = self.backlog.queue_bytes();
        let changed = change(&mut self.backlog);
        let after = self.backlog.queue_bytes();
        if after != before {
            self.meter.fetch_add(after.wrapping_sub(before), Relaxed);
        }
        changed
    }

    fn end_or_wait<T>(&mut self, cx: &Context<'_>) -> Poll<Result<T, RoomError>> {
        self.waker = Some(cx.waker().clone());
        self.end.map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.with_backlog(std::mem::take);
    }
}

/// A seat in a room, and the events that come to it. Dropping it leaves the room.
pub struct RoomStream {
    rooms: Arc<Rooms>,
    room: RoomId,
    seat: u64,
    inbox: Arc<Mutex<Inbox>>,
}

impl RoomStream {
    pub(super) fn new(
        rooms: Arc<Rooms>,
        room: RoomId,
        seat: u64,
        inbox: Arc<Mutex<Inbox>>,
    ) -> Self {
        Self { rooms, room, seat, inbox }
    }

    /// Waits to be let in, and gives the members as they were then, in id order. The events are all
    /// that has happened since. Call it once, before anything else. Cancel-safe.
    pub async fn admitted(&mut self) -> Result<Vec<Presence>, RoomError> {
        poll_fn(|cx| {
            let mut inbox = self.inbox.lock();
            inbox.admission.take().map_or_else(|| inbox.end_or_wait(cx), |it| Poll::Ready(Ok(it)))
        })
        .await
    }

    /// The next event, or why there will be no more. Cancel-safe.
    pub async fn next(&mut self) -> Result<Arc<Delivery>, RoomError> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// The same, for a caller that is not a future.
    pub fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Result<Arc<Delivery>, RoomError>> {
        let mut inbox = self.inbox.lock();
        let next = inbox.with_backlog(Backlog::pop);
        next.map_or_else(|| inbox.end_or_wait(cx), |delivery| Poll::Ready(Ok(delivery)))
    }
}

impl Drop for RoomStream {
    fn drop(&mut self) {
        self.rooms.with(|it, now| it.gateway.leave(self.room, self.seat, now));
    }
}
