//! One room's streams at a gateway, and the list of members that they have been shown.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyquay_protocol::MemberId;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::post::Post;
use crate::model::{Message, Presence, RoomError, RoomEvent, RoomId};
use crate::rooms::stream::Inbox;
use crate::wire::{News, Seat};

/// How long a member that a new hub has not heard of is still shown. Its gateway may have died
/// together with the old hub, and it may be on its way to another.
const DOUBT: Duration = Duration::from_secs(6);

pub(super) struct Audience {
    room: RoomId,
    streams: BTreeMap<u64, Box<Stream>>,
    members: BTreeMap<MemberId, Bytes>,
    /// Members that the hub does not list, and when each is given up.
    doubts: BTreeMap<MemberId, Instant>,
}

struct Stream {
    /// It has `since` from when it is admitted, and gets events only then.
    seat: Seat,
    inbox: Arc<Mutex<Inbox>>,
}

impl Stream {
    fn id(&self) -> Option<MemberId> {
        self.seat.member.as_ref().map(|member| member.id)
    }

    fn is_meant_by(&self, Message { from, to, .. }: &Message) -> bool {
        let id = self.id();
        (to.is_none() || *to == id) && (from.is_none() || *from != id)
    }
}

impl Audience {
    pub(super) fn new(room: RoomId) -> Self {
        Self { room, streams: BTreeMap::new(), members: BTreeMap::new(), doubts: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(super) fn members(&self) -> usize {
        self.members.len()
    }

    pub(super) fn seats(&self) -> impl DoubleEndedIterator<Item = &Seat> {
        self.streams.values().map(|stream| &stream.seat)
    }

    pub(super) fn inboxes(&self) -> impl Iterator<Item = &Mutex<Inbox>> {
        self.streams.values().map(|stream| &*stream.inbox)
    }

    pub(super) fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    pub(super) fn doubts(&self, member: MemberId) -> bool {
        self.doubts.contains_key(&member)
    }

    pub(super) fn add(&mut self, seat: Seat, inbox: Arc<Mutex<Inbox>>, post: &mut Post) {
        *count_of(&seat, post) += 1;
        self.streams.insert(seat.number, Box::new(Stream { seat, inbox }));
    }

    /// Ends a stream, and says whether it was there.
    pub(super) fn remove(&mut self, seat: u64, error: RoomError, post: &mut Post) -> bool {
        let Some(stream) = self.streams.remove(&seat) else { return false };
        *count_of(&stream.seat, post) -= 1;
        post.end(&stream.inbox, error);
        if self.streams.is_empty() {
            *self = Self::new(self.room);
        }
        true
    }

    pub(super) fn remove_all(&mut self, post: &mut Post) {
        while let Some(seat) = self.streams.keys().next().copied() {
            self.remove(seat, RoomError::Unavailable, post);
        }
    }

    pub(super) fn hear(&mut self, news: &News, post: &mut Post, now: Instant) {
        match news {
            News::Event(event) => self.take_event(event.clone(), post),
            News::List(members) => self.take_list(members, post, now),
            News::Admitted(seat, since) => {
                let stream = self.streams.get_mut(seat).filter(|it| it.seat.since.is_none());
                let Some(stream) = stream else { return };
                stream.seat.since = Some(*since);
                let members = self.members.iter();
                let members = members.map(|(id, state)| Presence { id: *id, state: state.clone() });
                post.tell(&stream.inbox, |inbox| inbox.admission = Some(members.collect()));
            }
            News::Ejected(seat, error) => _ = self.remove(*seat, *error, post),
        }
    }

    /// Notes the state with which a member of this gateway's would be brought to a new hub.
    pub(super) fn keep_state(&mut self, member: &Presence) {
        let is_theirs =
            |it: &&mut Box<Stream>| it.id() == Some(member.id) && it.seat.since.is_some();
        for stream in self.streams.values_mut().filter(is_theirs) {
            stream.seat.member = Some(member.clone());
        }
    }

    pub(super) fn settle_doubts(&mut self, post: &mut Post, now: Instant) {
        let given_up = self.doubts.iter().filter(|(_, until)| **until <= now);
        for member in Vec::from_iter(given_up.map(|(member, _)| *member)) {
            self.take_event(RoomEvent::Leave(member), post);
        }
    }

    fn take_event(&mut self, mut event: RoomEvent, post: &mut Post) {
        match &mut event {
            RoomEvent::Enter { member, is_new } => {
                self.doubts.remove(&member.id);
                *is_new = self.members.insert(member.id, member.state.clone()).is_none();
            }
            RoomEvent::State(member) => {
                let Some(state) = self.members.get_mut(&member.id) else { return };
                state.clone_from(&member.state);
                self.keep_state(member);
            }
            RoomEvent::Leave(member) => {
                self.doubts.remove(member);
                if self.members.remove(member).is_none() {
                    return;
                }
            }
            RoomEvent::Message(_) | RoomEvent::Gap => {}
        }
        let message = if let RoomEvent::Message(it) = &event { Some(it.clone()) } else { None };
        let readers = self.streams.values().filter(|stream| {
            stream.seat.since.is_some() && message.as_ref().is_none_or(|it| stream.is_meant_by(it))
        });
        post.deliver(self.room, event, readers.map(|stream| &*stream.inbox));
    }

    /// Tells the streams of a gap, and of how `listed` differs from what they have been shown.
    fn take_list(&mut self, listed: &[Presence], post: &mut Post, now: Instant) {
        if self.seats().all(|seat| seat.since.is_none()) {
            self.members = listed.iter().map(|it| (it.id, it.state.clone())).collect();
            return self.doubts.clear();
        }
        self.take_event(RoomEvent::Gap, post);
        for member in self.members.keys() {
            self.doubts.entry(*member).or_insert(now + DOUBT);
        }
        for member in listed.iter().cloned() {
            self.doubts.remove(&member.id);
            match self.members.get(&member.id) {
                None => self.take_event(RoomEvent::Enter { member, is_new: true }, post),
                Some(state) if *state == member.state => {}
                Some(_) => self.take_event(RoomEvent::State(member), post),
            }
        }
    }
}

fn count_of<'a>(seat: &Seat, post: &'a mut Post) -> &'a mut usize {
    if seat.member.is_some() { &mut post.figures.members } else { &mut post.figures.watchers }
}
