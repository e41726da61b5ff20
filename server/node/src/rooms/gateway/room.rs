//! One room at a gateway: its streams, and the ops that are on their way to its hub.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use keyquay_protocol::NodeId;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::audience::Audience;
use super::post::Post;
use crate::model::{Message, RoomError, RoomEvent, RoomId};
use crate::wire::{Done, News, Op};

/// How long a call waits for its room, which is enough for a dead hub to be replaced.
const CALL_PATIENCE: Duration = Duration::from_secs(8);

/// The same, once its caller has gone.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(1);

/// How long streams stay open while no hub has their room open.
const STREAM_PATIENCE: Duration = Duration::from_secs(20);

pub(in crate::rooms) type Reply = oneshot::Sender<Result<Done, RoomError>>;

pub(super) struct Room {
    pub hub: NodeId,
    pub audience: Audience,
    /// The number under which the hub sends it news, for as long as it has streams.
    pub attachment: Option<u64>,
    /// Since when it has waited for that hub's list of members, if it does.
    awaits_list: Option<Instant>,
    queue: VecDeque<Queued>,
    /// The serial of the batch that has the first ops of the queue, and how many.
    in_flight: Option<(u64, usize)>,
}

struct Queued {
    op: Op,
    reply: Option<Reply>,
    since: Instant,
}

impl Queued {
    fn answer(&mut self, outcome: Result<Done, RoomError>) {
        self.reply.take().map(|reply| reply.send(outcome));
    }

    fn bytes(&self) -> usize {
        RoomEvent::OVERHEAD_BYTES
            + match &self.op {
                Op::Enter(seat) => seat.member.as_ref().map_or(0, |member| member.state.len()),
                Op::SetState(member) => member.state.len(),
                Op::Send(message) => message.data.len(),
                Op::Attach(_) | Op::Detach | Op::Leave(_) | Op::List => 0,
            }
    }

    /// The seat that this asks for, if it has never had one.
    fn newcomer(&self) -> Option<u64> {
        let Op::Enter(seat) = &self.op else { return None };
        seat.since.is_none().then_some(seat.number)
    }
}

impl Room {
    pub(super) fn new(id: RoomId, hub: NodeId) -> Self {
        let (audience, queue) = (Audience::new(id), VecDeque::new());
        Self { hub, audience, attachment: None, awaits_list: None, queue, in_flight: None }
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.audience.is_empty() && self.queue.is_empty()
    }

    /// Whether it has a deadline to meet.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.queue.is_empty() || self.awaits_list.is_some() || self.audience.has_doubts()
    }

    pub(super) fn has_ops_to_send(&self) -> bool {
        !self.queue.is_empty() && self.in_flight.is_none()
    }

    /// Whether it has members that its hub has yet to hear of.
    pub(super) fn has_unreported_seats(&self) -> bool {
        let is_returning = |it: &Queued| matches!(&it.op, Op::Enter(seat) if seat.since.is_some());
        self.queue.iter().any(is_returning)
    }

    pub(super) fn push(&mut self, op: Op, reply: Option<Reply>, now: Instant) {
        self.queue.push_back(Queued { op, reply, since: now });
    }

    pub(super) fn attach(&mut self, number: u64, now: Instant) {
        (self.attachment, self.awaits_list) = (Some(number), Some(now));
        self.push(Op::Attach(number), None, now);
    }

    pub(super) fn detach_if_empty(&mut self, now: Instant) {
        if self.audience.is_empty() && self.attachment.take().is_some() {
            self.awaits_list = None;
            self.push(Op::Detach, None, now);
        }
    }

    pub(super) fn leave(&mut self, seat: u64, post: &mut Post, now: Instant) {
        if self.audience.remove(seat, RoomError::Unavailable, post) {
            // If it is taken back, a hub that has seen it once still gets the `Leave`.
            let unsent = self.in_flight.map_or(0, |(_, count)| count)..self.queue.len();
            let entry = unsent.rev().find(|index| self.queue[*index].newcomer() == Some(seat));
            entry.map(|index| self.queue.remove(index));
            self.push(Op::Leave(seat), None, now);
        }
    }

    pub(super) fn hear(&mut self, news: &[News], post: &mut Post, now: Instant) {
        for news in news {
            self.awaits_list.take_if(|_| matches!(news, News::List(_)));
            self.audience.hear(news, post, now);
        }
    }

    /// The first ops of the queue, up to the one that reaches `most_bytes`, and their size.
    pub(super) fn send(&mut self, serial: u64, most_bytes: usize) -> (Vec<Op>, usize) {
        let mut bytes = 0;
        let fits = |queued: &&Queued| {
            let is_within = bytes < most_bytes;
            bytes += if is_within { queued.bytes() } else { 0 };
            is_within
        };
        let ops = Vec::from_iter(self.queue.iter().take_while(fits).map(|it| it.op.clone()));
        self.in_flight = Some((serial, ops.len()));
        (ops, bytes)
    }

    /// Answers the calls that the hub has done. The others stay in the queue.
    pub(super) fn finish(&mut self, serial: u64, outcomes: Vec<Result<Done, RoomError>>) {
        if self.in_flight.take_if(|(sent, _)| *sent == serial).is_none() {
            return;
        }
        for outcome in outcomes {
            let Some(mut queued) = self.queue.pop_front() else { break };
            let outcome = match (&queued.op, outcome) {
                (Op::Send(Message { to: Some(to), .. }), Err(RoomError::NoRecipient))
                    if self.audience.doubts(*to) =>
                {
                    Err(RoomError::Unavailable)
                }
                (Op::SetState(member), Ok(done)) => {
                    self.audience.keep_state(member);
                    Ok(done)
                }
                (_, outcome) => outcome,
            };
            queued.answer(outcome);
        }
        if self.queue.is_empty() {
            self.queue.shrink_to(2);
        }
    }

    /// Begins again in another session, perhaps with another hub, by bringing it the members.
    ///
    /// A message that was on its way is not sent again, since it may have been delivered.
    pub(super) fn start_over(&mut self, hub: NodeId, attachment: u64, now: Instant) {
        let in_flight = self.in_flight.take().map_or(0, |(_, count)| count);
        let mut kept = VecDeque::new();
        for (index, mut queued) in std::mem::take(&mut self.queue).into_iter().enumerate() {
            match &queued.op {
                Op::Send(_) | Op::SetState(_) if index < in_flight => {
                    queued.answer(Err(RoomError::OutcomeUnknown));
                }
                Op::Attach(_) | Op::Detach => {}
                Op::Enter(_) if queued.newcomer().is_none() => {}
                _ => kept.push_back(queued),
            }
        }
        self.hub = hub;
        let seats = BTreeSet::from_iter(self.audience.seats().map(|it| (it.number, it.since)));
        let still_waits = |number| seats.contains(&(number, None));
        kept.retain(|queued| queued.newcomer().is_none_or(still_waits));
        if self.attachment.is_some() {
            let waited_since = self.awaits_list;
            self.attach(attachment, now);
            self.awaits_list = waited_since.or(self.awaits_list);
            let queued = BTreeSet::from_iter(kept.iter().filter_map(Queued::newcomer));
            let seats = self.audience.seats().filter(|seat| !queued.contains(&seat.number));
            let mut seats = Vec::from_iter(seats.cloned());
            // A newcomer waits for the room to open, which waits for those who were in it.
            seats.sort_by_key(|seat| seat.since.is_none());
            seats.into_iter().for_each(|seat| self.push(Op::Enter(seat), None, now));
        }
        self.queue.append(&mut kept);
    }

    /// For a gateway that has lost the ring.
    pub(super) fn fail(&mut self, post: &mut Post, now: Instant) {
        self.audience.remove_all(post);
        self.start_over(self.hub, 0, now);
        self.queue.drain(..).for_each(|mut queued| queued.answer(Err(RoomError::Unavailable)));
    }

    pub(super) fn tick(&mut self, post: &mut Post, now: Instant) {
        if self.awaits_list.is_some_and(|since| since + STREAM_PATIENCE <= now) {
            self.audience.remove_all(post);
        }
        self.audience.settle_doubts(post, now);
        let mut unsent = self.queue.split_off(self.in_flight.map_or(0, |(_, count)| count));
        unsent.retain_mut(|queued| {
            let patience = match &queued.reply {
                Some(reply) if reply.is_closed() => ORPHAN_PATIENCE,
                None if queued.newcomer().is_none() => return true,
                _ => CALL_PATIENCE,
            };
            if now < queued.since + patience {
                return true;
            }
            queued.answer(Err(RoomError::Unavailable));
            let Some(seat) = queued.newcomer() else { return false };
            // A hub may have seated it in an earlier session.
            queued.op = Op::Leave(seat);
            self.audience.remove(seat, RoomError::Unavailable, post)
        });
        self.queue.append(&mut unsent);
    }
}
