//! The hub's side: the rooms that are kept here, and the sessions of the gateways that use them.

mod room;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{Key, NodeId};
use tokio::time::Instant;

use self::room::{MAX_BACKLOG_BYTES, Room};
use super::BATCH_BYTES;
use super::backlog::{Item as _, trim};
use super::lease::Lease;
use super::line::Line;
use super::map::Map;
use super::rota::Rota;
use crate::cluster::RingClock;
use crate::host::Clock as _;
use crate::model::{Presence, RoomError, RoomId};
use crate::table::Table;
use crate::wire::{Done, Label, Op, OpenSession, Outcomes, RoomNews, RoomOps};

/// How long a member keeps its seat after the last word from its gateway. That is its time to
/// enter again at another.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Hub {
    me: NodeId,
    pub lease: Lease,
    pub messages: u64,
    table: Arc<Table>,
    clock: Arc<RingClock>,
    most_backlog_bytes: usize,
    last_number: u64,
    rooms: BTreeMap<RoomId, Box<Room>>,
    sessions: BTreeMap<NodeId, Session>,
    /// The rooms with seats that will lapse, or with news that have not been sent.
    unsettled: BTreeSet<RoomId>,
}

struct Session {
    number: u64,
    nonce: u64,
    last_heard: Instant,
    /// The serial of the latest batch of ops, and the reply, in case that was lost.
    last_ops: (u64, Outcomes),
    with_news: Rota,
    news: Line<RoomNews>,
}

impl Session {
    fn is_due(&self, now: Instant) -> bool {
        self.news.is_due(!self.with_news.is_empty(), now)
    }
}

impl Hub {
    pub(super) fn new(
        me: NodeId,
        lease: Lease,
        table: Arc<Table>,
        clock: Arc<RingClock>,
        most_backlog_bytes: usize,
        last_number: u64,
    ) -> Self {
        let (rooms, sessions, unsettled) = Default::default();
        let messages = 0;
        Self {
            me,
            lease,
            messages,
            table,
            clock,
            most_backlog_bytes,
            last_number,
            rooms,
            sessions,
            unsettled,
        }
    }

    pub(super) fn rooms(&self) -> usize {
        self.rooms.len()
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.rooms.is_empty() && self.sessions.is_empty() && !self.lease.is_in_use(now)
    }

    pub(super) fn session_of(&self, gateway: NodeId) -> Option<u64> {
        self.sessions.get(&gateway).map(|session| session.number)
    }

    /// Suspends the rooms that the lease no longer covers.
    pub(super) fn shrink_lease(&mut self, map: &Map, now: Instant) {
        if self.lease.shrink(map, now) {
            self.follow_lease();
        }
    }

    /// The same, and then opens those that it has come to cover.
    pub(super) fn review_lease(&mut self, map: &Map, now: Instant) {
        self.shrink_lease(map, now);
        if self.lease.extend(map, now) {
            self.follow_lease();
        }
    }

    fn follow_lease(&mut self) {
        for id in Vec::from_iter(self.rooms.keys().copied()) {
            let is_open = self.lease.covers(id.key);
            self.change(id, |room| room.set_open(is_open));
        }
    }

    pub(super) fn heed_block(&mut self, key: Key) {
        let rooms = Vec::from_iter(self.rooms.range(RoomId::all_at(key)).map(|(id, _)| *id));
        if !rooms.is_empty() && self.table.block_on(key).blocked {
            rooms.into_iter().for_each(|id| self.change(id, Room::eject_all));
        }
    }

    pub(super) fn open_session(&mut self, request: &OpenSession, now: Instant) -> u64 {
        let OpenSession { gateway, nonce } = *request;
        if self.sessions.get(&gateway).is_some_and(|session| session.nonce != nonce) {
            self.end_session(gateway);
        }
        self.lease.note_use(now);
        self.last_number += 1;
        let session = self.sessions.entry(gateway).or_insert_with(|| Session {
            number: self.last_number,
            nonce,
            last_heard: now,
            last_ops: Default::default(),
            with_news: Rota::default(),
            news: Line::new(now),
        });
        session.number
    }

    fn end_session(&mut self, gateway: NodeId) {
        let Some(Session { last_heard, .. }) = self.sessions.remove(&gateway) else { return };
        for id in Vec::from_iter(self.rooms.keys().copied()) {
            self.change(id, |room| room.detach(gateway, None, last_heard + GRACE));
        }
    }

    /// Does what a gateway asks, or gives `None` if the batch is not of its current session.
    pub(super) fn apply(&mut self, batch: &RoomOps, now: Instant) -> Option<Outcomes> {
        let Label { from: gateway, session, serial } = batch.label;
        let session = self.sessions.get_mut(&gateway).filter(|it| it.number == session)?;
        session.last_heard = now;
        if serial <= session.last_ops.0 {
            // Nobody waits for the reply to a batch before the last.
            return Some(session.last_ops.1.clone());
        }
        self.lease.note_use(now);
        for &(id, attachment) in &batch.moved {
            self.change(id, |room| room.detach(gateway, Some(attachment), now + GRACE));
        }
        let mut listed_bytes = 0;
        let rooms = batch.rooms.iter();
        let outcomes: Outcomes = rooms
            .map(|(id, ops)| self.apply_to(*id, gateway, ops, &mut listed_bytes, now))
            .collect();
        let kept = if gateway == self.me { Vec::new() } else { outcomes.clone() };
        self.sessions.get_mut(&gateway)?.last_ops = (serial, kept);
        Some(outcomes)
    }

    /// Does `ops` up to the first that must wait.
    fn apply_to(
        &mut self,
        id: RoomId,
        gateway: NodeId,
        ops: &[Op],
        listed_bytes: &mut usize,
        now: Instant,
    ) -> Vec<Result<Done, RoomError>> {
        let (is_blocked, stamp) = (self.table.block_on(id.key).blocked, self.clock.now());
        let mut messages = 0;
        let outcomes = self.change(id, |room| {
            let outcomes = ops.iter().map_while(|op| {
                match op {
                    Op::Attach(number) => room.attach(gateway, *number),
                    Op::Detach => room.detach(gateway, None, now + GRACE),
                    Op::Leave(seat) => room.leave(gateway, *seat),
                    Op::Enter(seat) if is_blocked => {
                        room.refuse(gateway, seat.number, RoomError::Blocked);
                    }
                    Op::Enter(seat) if room.is_open() || seat.since.is_some() => {
                        room.enter(gateway, seat, stamp);
                    }
                    _ if is_blocked => return Some(Err(RoomError::Blocked)),
                    Op::SetState(member) if room.is_open() => return Some(room.set_state(member)),
                    Op::Send(message) if room.is_open() => {
                        return Some(room.send(message).inspect(|_| messages += 1));
                    }
                    Op::List if room.is_open() && *listed_bytes < BATCH_BYTES => {
                        let members = room.members();
                        *listed_bytes += members.iter().map(Presence::bytes).sum::<usize>();
                        return Some(Ok(Done { audience: 0, members }));
                    }
                    Op::Enter(_) | Op::SetState(_) | Op::Send(_) | Op::List => return None,
                }
                Some(Ok(Done::default()))
            });
            outcomes.collect()
        });
        self.messages += messages;
        outcomes
    }

    /// Changes a room, which exists for as long as it has anything in it.
    fn change<T>(&mut self, id: RoomId, change: impl FnOnce(&mut Room) -> T) -> T {
        let is_open = self.lease.covers(id.key);
        let room = self.rooms.entry(id).or_insert_with(|| Box::new(Room::new(is_open)));
        let changed = change(room);
        let mut is_unsettled = room.has_absentees();
        for gateway in room.gateways_with_news() {
            is_unsettled |= gateway != self.me;
            self.sessions.get_mut(&gateway).into_iter().for_each(|it| it.with_news.add(id));
        }
        if room.is_vacant() {
            self.rooms.remove(&id);
        } else if is_unsettled {
            self.unsettled.insert(id);
        }
        changed
    }

    /// The gateways that should be called now.
    pub(super) fn due(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let due = self.sessions.iter().filter(move |(_, session)| session.is_due(now));
        due.map(|(gateway, _)| *gateway).filter(|gateway| *gateway != self.me)
    }

    /// Begins a call to `gateway`, if one is due. The rooms share a batch equally.
    pub(super) fn next_news(&mut self, gateway: NodeId, now: Instant) -> Option<Arc<RoomNews>> {
        let session = self.sessions.get_mut(&gateway).filter(|session| session.is_due(now))?;
        self.last_number += 1;
        let label = Label { from: self.me, session: session.number, serial: self.last_number };
        let waiting = &mut session.with_news;
        Some(session.news.call(label.serial, now, || {
            let (mut rooms, mut bytes, turns) = (Vec::new(), 0, waiting.len());
            for _ in 0..turns {
                let Some(id) = waiting.take_next() else { break };
                let attachment = self.rooms.get_mut(&id).and_then(|it| it.attachment_of(gateway));
                let Some(attachment) = attachment else { continue };
                let (mut news, share_end) = (Vec::new(), bytes + BATCH_BYTES.div_ceil(turns));
                while bytes < share_end
                    && let Some(item) = attachment.backlog.pop()
                {
                    bytes += item.bytes();
                    news.push(item);
                }
                if !attachment.backlog.is_empty() {
                    waiting.add(id);
                }
                rooms.push((id, attachment.number, news));
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            RoomNews { label, rooms }
        }))
    }

    /// Ends that call. The reply, if there was one, says whether the gateway knows the session.
    pub(super) fn answered(
        &mut self,
        gateway: NodeId,
        label: Label,
        reply: Option<bool>,
        now: Instant,
    ) {
        let Some(session) = self.sessions.get_mut(&gateway) else { return };
        if session.news.end(label.serial, reply.is_some(), now).is_some() && reply == Some(false) {
            self.end_session(gateway);
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        let is_over = |(gateway, session): &(&NodeId, &Session)| {
            let last_sign = session.news.waits_since().unwrap_or(now).min(session.last_heard);
            // A node that was stopped for a while has not lost touch with itself.
            last_sign + GRACE <= now && (**gateway != self.me || self.rooms.is_empty())
        };
        for gateway in Vec::from_iter(self.sessions.iter().filter(is_over).map(|(id, _)| *id)) {
            self.end_session(gateway);
        }
        let unsettled = std::mem::take(&mut self.unsettled);
        let tidy = |room: &mut Room| room.drop_absentees(now).backlog_bytes();
        let backlog_bytes: usize = unsettled.iter().map(|id| self.change(*id, tidy)).sum();
        if backlog_bytes > self.most_backlog_bytes {
            trim(MAX_BACKLOG_BYTES, self.most_backlog_bytes / 2, |size| {
                let shed = |room: &mut Room| room.shed(size).backlog_bytes();
                unsettled.iter().map(|id| self.change(*id, shed)).sum()
            });
        }
    }
}
