//! A gateway's session with one hub: opening it, its batches both ways, and starting afresh.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::time::Instant;

use super::Gateway;
use crate::model::RoomId;
use crate::rooms::BATCH_BYTES;
use crate::rooms::line::Line;
use crate::rooms::rota::Rota;
use crate::wire::{Label, OpenSession, Outcomes, RoomNews, RoomOps};

/// How often a quiet session is kept alive.
const RENEWAL: Duration = Duration::from_secs(2);

/// A session whose hub has not answered for this long is given up, as is one without rooms.
const PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Link {
    pub rooms: usize,
    pub with_ops: Rota,
    moved: Vec<(RoomId, u64)>,
    last_use: Instant,
    nonce: u64,
    opening: Line<OpenSession>,
    session: Option<u64>,
    ops: Line<RoomOps>,
    /// The hub seems to have lost the session, which a batch will show.
    is_doubted: bool,
    /// The serial of the latest batch of news.
    last_news: u64,
}

impl Link {
    fn new(nonce: u64, rooms: usize, now: Instant) -> Self {
        Self {
            rooms,
            with_ops: Rota::default(),
            moved: Vec::new(),
            last_use: now,
            nonce,
            opening: Line::new(now),
            session: None,
            ops: Line::new(now),
            is_doubted: false,
            last_news: 0,
        }
    }

    pub(super) fn remove_room(&mut self, id: RoomId, attachment: Option<u64>) {
        self.rooms -= 1;
        self.moved.extend(attachment.map(|attachment| (id, attachment)));
    }

    fn is_due(&self, now: Instant) -> bool {
        if self.session.is_none() {
            return self.rooms > 0 && self.opening.is_due(true, now);
        }
        let has_work = !self.with_ops.is_empty() || !self.moved.is_empty() || self.is_doubted;
        self.ops.is_due(has_work || self.ops.last_progress() + RENEWAL <= now, now)
    }
}

impl Gateway {
    pub(super) fn link_to(&mut self, hub: NodeId, now: Instant) -> &mut Link {
        let nonce = self.next_number();
        let link = self.links.entry(hub).or_insert_with(|| Link::new(nonce, 0, now));
        link.last_use = now;
        link
    }

    /// The hubs that should be called now.
    pub(in crate::rooms) fn due(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let due = self.links.iter().filter(move |(_, link)| link.is_due(now));
        due.map(|(hub, _)| *hub).filter(|hub| *hub != self.me)
    }

    /// Begins a call that opens a session with `hub`, if one is due.
    pub(in crate::rooms) fn next_opening(
        &mut self,
        hub: NodeId,
        now: Instant,
    ) -> Option<Arc<OpenSession>> {
        let link = self.links.get_mut(&hub).filter(|it| it.session.is_none() && it.is_due(now))?;
        let (gateway, nonce) = (self.me, link.nonce);
        Some(link.opening.call(nonce, now, || OpenSession { gateway, nonce }))
    }

    /// Ends that call.
    pub(in crate::rooms) fn opened(
        &mut self,
        hub: NodeId,
        nonce: u64,
        session: Option<u64>,
        now: Instant,
    ) {
        if let Some(link) = self.links.get_mut(&hub)
            && link.opening.end(nonce, session.is_some(), now).is_some()
        {
            link.session = session;
        }
    }

    /// Begins a call to `hub` in its session, if one is due. The rooms share a batch equally.
    pub(in crate::rooms) fn next_ops(&mut self, hub: NodeId, now: Instant) -> Option<Arc<RoomOps>> {
        let link = self.links.get_mut(&hub).filter(|link| link.is_due(now))?;
        self.last_number += 1;
        let label = Label { from: self.me, session: link.session?, serial: self.last_number };
        let Link { with_ops, moved, ops, is_doubted, .. } = link;
        *is_doubted = false;
        Some(ops.call(label.serial, now, || {
            let (mut rooms, mut bytes, turns) = (Vec::new(), 0, with_ops.len());
            while bytes < BATCH_BYTES
                && let Some(id) = with_ops.take_next()
            {
                let room = self.rooms.get_mut(&id);
                if let Some(room) = room.filter(|it| it.hub == hub && it.has_ops_to_send()) {
                    let (ops, size) = room.send(label.serial, BATCH_BYTES.div_ceil(turns));
                    bytes += size;
                    rooms.push((id, ops));
                }
            }
            RoomOps { label, moved: std::mem::take(moved), rooms }
        }))
    }

    /// Ends that call. The reply, if there was one, is `None` from a hub that has lost the session.
    pub(in crate::rooms) fn answered(
        &mut self,
        hub: NodeId,
        label: Label,
        reply: Option<Option<Outcomes>>,
        now: Instant,
    ) {
        let link = self.links.get_mut(&hub);
        let Some(batch) = link.and_then(|it| it.ops.end(label.serial, reply.is_some(), now)) else {
            return;
        };
        let Some(outcomes) = reply.flatten() else { return self.start_afresh(hub, now) };
        for ((id, _), outcomes) in batch.rooms.iter().zip(outcomes) {
            if outcomes.is_empty() {
                // It is suspended. The next tick tries again, or news of it will.
                self.rooms
                    .get_mut(id)
                    .into_iter()
                    .for_each(|it| it.finish(label.serial, Vec::new()));
            } else {
                self.change(*id, now, |room, _| room.finish(label.serial, outcomes));
            }
        }
    }

    /// Takes a hub's news, and says whether they are of the current session.
    pub(in crate::rooms) fn hear(&mut self, batch: &RoomNews, now: Instant) -> bool {
        let Label { from: hub, session, serial } = batch.label;
        let Some(link) = self.links.get_mut(&hub).filter(|it| it.session == Some(session)) else {
            return false;
        };
        if serial > link.last_news {
            link.last_news = serial;
            for (id, attachment, news) in &batch.rooms {
                self.change(*id, now, |room, post| {
                    if room.attachment == Some(*attachment) {
                        room.hear(news, post, now);
                    }
                });
            }
        }
        true
    }

    /// Whether `hub`, which takes the session to be this one, has heard of all the members here.
    pub(in crate::rooms) fn has_reported_to(&mut self, hub: NodeId, session: Option<u64>) -> bool {
        let Some(link) = self.links.get_mut(&hub).filter(|link| link.rooms > 0) else {
            return true;
        };
        link.is_doubted |= link.session != session;
        let mut rooms = self.unsettled.iter().filter_map(|id| self.rooms.get(id));
        link.session == session && !rooms.any(|room| room.hub == hub && room.has_unreported_seats())
    }

    pub(super) fn tend_links(&mut self, now: Instant) {
        let is_past = |since: Instant| since + PATIENCE <= now;
        self.links.retain(|_, link| {
            if link.rooms > 0 {
                link.last_use = now;
            }
            !is_past(link.last_use)
        });
        let lost =
            self.links.iter().filter(|(_, link)| link.ops.waits_since().is_some_and(is_past));
        for hub in Vec::from_iter(lost.map(|(hub, _)| *hub)) {
            self.start_afresh(hub, now);
        }
    }

    fn start_afresh(&mut self, hub: NodeId, now: Instant) {
        let nonce = self.next_number();
        let link = self.link_to(hub, now);
        *link = Link::new(nonce, link.rooms, now);
        let rooms = self.rooms.iter().filter(|(_, room)| room.hub == hub);
        for id in Vec::from_iter(rooms.map(|(id, _)| *id)) {
            self.start_over(id, hub, now);
        }
    }
}
