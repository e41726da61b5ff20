//! One room at its hub: who has a seat, and what each gateway has yet to be told.
//!
//! A room that the hub's lease does not cover is *suspended*. It takes note of the members that
//! gateways bring and take away, and tells nobody until it opens.

use std::collections::BTreeMap;

use keyquay_protocol::{MemberId, NodeId};
use tokio::time::Instant;

use crate::model::{Message, Name, Presence, ROOM_SEATS, RoomError, RoomEvent, Timestamp};
use crate::rooms::backlog::{Backlog, Item};
use crate::wire::{Done, News, Seat};

/// How far a gateway may fall behind in one room before it loses messages.
pub(super) const MAX_BACKLOG_BYTES: usize = 4 << 20;

/// A seat's gateway, and its number there.
type SeatId = (NodeId, u64);

pub(super) struct Room {
    is_open: bool,
    seats: BTreeMap<SeatId, Box<Occupant>>,
    members: BTreeMap<MemberId, SeatId>,
    /// Seats whose gateway is out of touch, and when each lapses.
    absentees: BTreeMap<SeatId, Instant>,
    attachments: Vec<Attachment>,
}

struct Occupant {
    network: Name,
    member: Option<Presence>,
    since: Timestamp,
}

pub(super) struct Attachment {
    gateway: NodeId,
    pub number: u64,
    pub backlog: Backlog<News>,
}

impl Item for News {
    fn event(&self) -> Option<&RoomEvent> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Event(event) => event.bytes(),
            Self::List(members) => members.iter().map(Presence::bytes).sum(),
            Self::Admitted(..) | Self::Ejected(..) => RoomEvent::OVERHEAD_BYTES,
        }
    }

    fn gap() -> Self {
        Self::Event(RoomEvent::Gap)
    }
}

/// Gateways.
impl Room {
    pub(super) fn new(is_open: bool) -> Self {
        let (seats, members, absentees, attachments) = Default::default();
        Self { is_open, seats, members, absentees, attachments }
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.seats.is_empty() && self.attachments.is_empty()
    }

    pub(super) fn set_open(&mut self, is_open: bool) {
        if !std::mem::replace(&mut self.is_open, is_open) && is_open {
            self.tell_all(News::List(self.members()));
        }
    }

    pub(super) fn attach(&mut self, gateway: NodeId, number: u64) {
        self.attachments.retain(|attachment| attachment.gateway != gateway);
        self.attachments.reserve_exact(1);
        self.attachments.push(Attachment { gateway, number, backlog: Backlog::default() });
        if self.is_open {
            self.tell(gateway, News::List(self.members()));
        }
    }

    /// Ends the gateway's attachment, or only the one with this `number`. Its seats are kept
    /// `until` then, for their members to come back to.
    pub(super) fn detach(&mut self, gateway: NodeId, number: Option<u64>, until: Instant) {
        if self.attachment_of(gateway).is_some_and(|it| number.is_none_or(|n| n == it.number)) {
            self.attachments.retain(|attachment| attachment.gateway != gateway);
            for (id, _) in self.seats.range((gateway, 0)..=(gateway, u64::MAX)) {
                self.absentees.entry(*id).or_insert(until);
            }
        }
    }

    pub(super) fn attachment_of(&mut self, gateway: NodeId) -> Option<&mut Attachment> {
        self.attachments.iter_mut().find(|attachment| attachment.gateway == gateway)
    }

    pub(super) fn gateways_with_news(&self) -> impl Iterator<Item = NodeId> {
        self.attachments.iter().filter(|it| !it.backlog.is_empty()).map(|it| it.gateway)
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.attachments.iter().map(|attachment| attachment.backlog.bytes()).sum()
    }

    pub(super) fn shed(&mut self, most_bytes: usize) -> &Self {
        for Attachment { backlog, .. } in &mut self.attachments {
            if backlog.bytes() > most_bytes {
                backlog.shed(most_bytes);
            }
        }
        self
    }

    fn tell(&mut self, gateway: NodeId, news: News) {
        self.attachment_of(gateway).map(|it| it.backlog.push(news, MAX_BACKLOG_BYTES));
    }

    fn tell_all(&mut self, news: News) {
        if self.is_open {
            for attachment in &mut self.attachments {
                attachment.backlog.push(news.clone(), MAX_BACKLOG_BYTES);
            }
        }
    }
}

/// Seats.
impl Room {
    pub(super) fn members(&self) -> Vec<Presence> {
        self.members.values().filter_map(|seat| self.seats[seat].member.clone()).collect()
    }

    /// Seats a newcomer, or one that a hub has seated before, and tells its gateway how it went.
    pub(super) fn enter(&mut self, gateway: NodeId, seat: &Seat, now: Timestamp) {
        let id = (gateway, seat.number);
        self.absentees.remove(&id);
        let since = match self.seats.get(&id) {
            Some(occupant) => Ok(occupant.since),
            None => self.seat(id, seat, now),
        };
        match since {
            Ok(since) if seat.since.is_none() => {
                self.tell(gateway, News::Admitted(seat.number, since));
            }
            Ok(_) => {}
            Err(error) => self.refuse(gateway, seat.number, error),
        }
    }

    fn seat(&mut self, id: SeatId, seat: &Seat, now: Timestamp) -> Result<Timestamp, RoomError> {
        let own = seat.member.as_ref().and_then(|member| self.members.get(&member.id)).copied();
        let since = seat.since.unwrap_or_else(|| {
            own.map_or(now, |replaced| now.max(self.seats[&replaced].since.next()))
        });
        let is_there = |other: &SeatId| !self.absentees.contains_key(other);
        if own.is_some_and(|other| is_there(&other) && self.seats[&other].since > since) {
            return Err(RoomError::Replaced);
        }
        let rival = self.members.values().find(|it| Some(**it) != own).copied();
        if let Some(rival) = rival.filter(|_| seat.is_sole_member) {
            if is_there(&rival) && (seat.since.is_none() || self.seats[&rival].since <= since) {
                return Err(RoomError::Taken);
            }
            self.eject(rival, RoomError::Taken);
        }

        let network = seat.client.network().name;
        if let Some(replaced) = own {
            self.vacate(replaced);
            self.refuse(replaced.0, replaced.1, RoomError::Replaced);
        } else if self.seats.len() >= ROOM_SEATS {
            let newest = self.making_way_for(&network).ok_or(RoomError::Full)?;
            self.eject(newest, RoomError::Full);
        }
        self.seats.insert(id, Box::new(Occupant { network, member: seat.member.clone(), since }));
        if let Some(member) = seat.member.clone() {
            self.members.insert(member.id, id);
            self.tell_all(News::Event(RoomEvent::Enter { member, is_new: own.is_none() }));
        }
        Ok(since)
    }

    /// The newest seat of the network that has the most, if that is two more than `network` has.
    fn making_way_for(&self, network: &Name) -> Option<SeatId> {
        let mut networks = BTreeMap::<&Name, (usize, Option<(Timestamp, SeatId)>)>::new();
        for (id, occupant) in &self.seats {
            let (count, newest) = networks.entry(&occupant.network).or_default();
            (*count, *newest) = (*count + 1, Some((occupant.since, *id)).max(*newest));
        }
        let own = networks.get(network).map_or(0, |(count, _)| *count);
        let (_, newest) = networks.into_values().max().filter(|(most, _)| *most >= own + 2)?;
        newest.map(|(_, id)| id)
    }

    pub(super) fn refuse(&mut self, gateway: NodeId, seat: u64, error: RoomError) {
        self.tell(gateway, News::Ejected(seat, error));
    }

    pub(super) fn leave(&mut self, gateway: NodeId, seat: u64) {
        if let Some(member) = self.vacate((gateway, seat)) {
            self.tell_all(News::Event(RoomEvent::Leave(member)));
        }
    }

    fn eject(&mut self, (gateway, seat): SeatId, error: RoomError) {
        self.refuse(gateway, seat, error);
        self.leave(gateway, seat);
    }

    /// For a room that the operator has blocked.
    pub(super) fn eject_all(&mut self) {
        let seats = Vec::from_iter(self.seats.keys().copied());
        seats.iter().for_each(|(gateway, seat)| self.refuse(*gateway, *seat, RoomError::Blocked));
        seats.into_iter().for_each(|(gateway, seat)| self.leave(gateway, seat));
    }

    fn vacate(&mut self, id: SeatId) -> Option<MemberId> {
        self.absentees.remove(&id);
        let member = self.seats.remove(&id)?.member?.id;
        self.members.remove(&member).map(|_| member)
    }

    pub(super) fn has_absentees(&self) -> bool {
        !self.absentees.is_empty()
    }

    pub(super) fn drop_absentees(&mut self, now: Instant) -> &Self {
        let lapsed = self.absentees.iter().filter(|(_, until)| **until <= now);
        for (gateway, seat) in Vec::from_iter(lapsed.map(|(id, _)| *id)) {
            self.leave(gateway, seat);
        }
        self
    }
}

/// What members say.
impl Room {
    pub(super) fn set_state(&mut self, member: &Presence) -> Result<Done, RoomError> {
        let seat = self.members.get(&member.id).and_then(|seat| self.seats.get_mut(seat));
        seat.ok_or(RoomError::NoSender)?.member = Some(member.clone());
        self.tell_all(News::Event(RoomEvent::State(member.clone())));
        Ok(Done { audience: self.members.len(), members: Vec::new() })
    }

    pub(super) fn send(&mut self, message: &Message) -> Result<Done, RoomError> {
        if message.from.is_some_and(|sender| !self.members.contains_key(&sender)) {
            return Err(RoomError::NoSender);
        }
        let news = News::Event(RoomEvent::Message(message.clone()));
        let Some(recipient) = message.to else {
            self.tell_all(news);
            // A member whose gateway is out of touch is not reached.
            let absent = self.absentees.keys().filter(|seat| self.seats[seat].member.is_some());
            let passed_over = absent.count() + usize::from(message.from.is_some());
            let audience = self.members.len().saturating_sub(passed_over);
            return Ok(Done { audience, members: Vec::new() });
        };
        let seat = *self.members.get(&recipient).ok_or(RoomError::NoRecipient)?;
        if self.absentees.contains_key(&seat) {
            return Err(RoomError::Unavailable);
        }
        self.tell(seat.0, news);
        Ok(Done { audience: 1, members: Vec::new() })
    }
}
