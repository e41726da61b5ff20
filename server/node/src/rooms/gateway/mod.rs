//! The gateway's side: the rooms that its clients use, and its sessions with their hubs.

mod audience;
mod link;
mod post;
mod room;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::link::Link;
use self::post::Post;
use self::room::{Reply, Room};
use super::RoomFigures;
use super::backlog::trim;
use super::map::Map;
use super::stream::{Inbox, MAX_BACKLOG_BYTES};
use crate::model::{RoomError, RoomId};
use crate::wire::{Op, Seat};

pub(super) struct Gateway {
    me: NodeId,
    pub post: Post,
    most_backlog_bytes: usize,
    /// Seats, attachments and batches are numbered from a start that differs at each restart.
    last_number: u64,
    rooms: BTreeMap<RoomId, Box<Room>>,
    links: BTreeMap<NodeId, Link>,
    /// The rooms that may have a deadline to meet.
    unsettled: BTreeSet<RoomId>,
    is_closed: bool,
}

impl Gateway {
    pub(super) fn new(me: NodeId, most_backlog_bytes: usize, last_number: u64) -> Self {
        let (post, rooms, links, unsettled, is_closed) = Default::default();
        Self { me, post, most_backlog_bytes, last_number, rooms, links, unsettled, is_closed }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.links.is_empty()
    }

    pub(super) fn figures(&self) -> RoomFigures {
        RoomFigures { backlog_bytes: self.post.meter.load(Relaxed), ..self.post.figures }
    }

    pub(super) fn size_of(&self, id: RoomId) -> Option<usize> {
        let room = self.rooms.get(&id).filter(|room| !room.audience.is_empty())?;
        Some(room.audience.members())
    }

    /// Asks for the seat that `numbered` makes. Gives its number, and where the answer will be.
    pub(super) fn enter(
        &mut self,
        map: &Map,
        id: RoomId,
        numbered: impl FnOnce(u64) -> Seat,
        now: Instant,
    ) -> (u64, Arc<Mutex<Inbox>>) {
        let (number, inbox) = (self.next_number(), Inbox::new(&self.post.meter));
        if self.is_closed || !self.open(map, id, now) {
            self.post.end(&inbox, RoomError::Unavailable);
            return (number, inbox);
        }
        self.change(id, now, |room, post| {
            if room.attachment.is_none() {
                room.attach(number, now);
            }
            let seat = numbered(number);
            room.push(Op::Enter(seat.clone()), None, now);
            room.audience.add(seat, Arc::clone(&inbox), post);
        });
        (number, inbox)
    }

    pub(super) fn leave(&mut self, id: RoomId, seat: u64, now: Instant) {
        self.change(id, now, |room, post| room.leave(seat, post, now));
    }

    pub(super) fn ask(&mut self, map: &Map, id: RoomId, op: Op, reply: Reply, now: Instant) {
        if self.open(map, id, now) {
            self.change(id, now, |room, _| room.push(op, Some(reply), now));
        } else {
            reply.send(Err(RoomError::Unavailable)).ok();
        }
    }

    pub(super) fn close(&mut self, now: Instant) {
        self.is_closed = true;
        for id in Vec::from_iter(self.rooms.keys().copied()) {
            self.change(id, now, |room, post| room.audience.remove_all(post));
        }
    }

    /// Takes each room whose hub has changed to its new one.
    pub(super) fn follow(&mut self, map: &Map, now: Instant) {
        let moved = self.rooms.iter().filter(|(id, room)| map.hub_of(id.key) != Some(room.hub));
        for (id, old, attachment) in
            Vec::from_iter(moved.map(|(id, it)| (*id, it.hub, it.attachment)))
        {
            self.link_to(old, now).remove_room(id, attachment);
            if let Some(hub) = map.hub_of(id.key) {
                self.link_to(hub, now).rooms += 1;
                self.start_over(id, hub, now);
            } else if let Some(mut room) = self.rooms.remove(&id) {
                room.fail(&mut self.post, now);
            }
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.tend_links(now);
        for id in std::mem::take(&mut self.unsettled) {
            self.change(id, now, |room, post| room.tick(post, now));
        }
        if self.post.meter.load(Relaxed) > self.most_backlog_bytes {
            trim(MAX_BACKLOG_BYTES, self.most_backlog_bytes / 2, |size| {
                for inbox in self.rooms.values().flat_map(|room| room.audience.inboxes()) {
                    let has_shed =
                        inbox.lock().with_backlog(|it| it.bytes() > size && it.shed(size));
                    self.post.figures.gaps += u64::from(has_shed);
                }
                self.post.meter.load(Relaxed)
            });
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Sees to it that the room exists here, unless the map has no hub for it.
    fn open(&mut self, map: &Map, id: RoomId, now: Instant) -> bool {
        if !self.rooms.contains_key(&id) {
            let Some(hub) = map.hub_of(id.key) else { return false };
            self.link_to(hub, now).rooms += 1;
            self.rooms.insert(id, Box::new(Room::new(id, hub)));
        }
        true
    }

    fn start_over(&mut self, id: RoomId, hub: NodeId, now: Instant) {
        let attachment = self.next_number();
        self.change(id, now, |room, _| room.start_over(hub, attachment, now));
    }

    /// Changes a room if it exists, and has any ops that it then has sent.
    fn change(&mut self, id: RoomId, now: Instant, change: impl FnOnce(&mut Room, &mut Post)) {
        let Some(room) = self.rooms.get_mut(&id) else { return };
        change(room, &mut self.post);
        room.detach_if_empty(now);
        let link = self.links.get_mut(&room.hub).expect("a link outlasts its rooms");
        if room.has_ops_to_send() {
            link.with_ops.add(id);
        }
        self.tidy(id);
    }

    fn tidy(&mut self, id: RoomId) {
        match self.rooms.get(&id) {
            Some(room) if room.is_vacant() => {
                self.links.get_mut(&room.hub).into_iter().for_each(|it| it.remove_room(id, None));
                self.rooms.remove(&id);
                self.unsettled.remove(&id);
            }
            Some(room) if room.is_unsettled() => _ = self.unsettled.insert(id),
            _ => {}
        }
    }
}
