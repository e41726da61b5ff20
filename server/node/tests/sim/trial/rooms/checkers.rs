//! What was sent to rooms and what their streams were told, and whether that keeps the promises.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use keyquay_node::{Presence, RoomError, RoomId};
use keyquay_protocol::MemberId;

/// Times are ticks of one counter, so they give only the order of things.
#[derive(Default)]
pub(super) struct Log {
    pub now: u64,
    pub is_over: bool,
    /// A message is the time at which it was sent.
    pub sent: BTreeMap<u64, Sent>,
    pub visits: Vec<Visit>,
    /// Each change of state: when it was asked for, and when it was known to be done.
    pub changes: BTreeMap<Bytes, (u64, u64)>,
}

pub(super) struct Sent {
    pub room: RoomId,
    pub sender: u64,
    pub answer: Option<(u64, Result<(), RoomError>)>,
}

/// One stream.
pub(super) struct Visit {
    pub room: RoomId,
    pub own: Option<Presence>,
    pub asked: u64,
    pub admitted: u64,
    pub heard: Vec<Heard>,
    pub members: BTreeMap<MemberId, Bytes>,
    pub is_open: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Heard {
    Message(u64),
    Gap,
}

impl Log {
    pub(super) fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    /// `listed` is what the rooms now say of their members.
    pub(super) fn broken_promises(&self, listed: &BTreeMap<RoomId, Vec<Presence>>) -> Vec<String> {
        let mut broken = Vec::new();
        for (number, visit) in self.visits.iter().enumerate() {
            let faults = [self.wrong_message(visit), self.silent_loss(visit)];
            broken.extend(faults.into_iter().flatten().map(|it| format!("stream {number} {it}")));
        }
        for (room, listed) in listed {
            let open = || self.visits.iter().filter(|visit| visit.room == *room && visit.is_open);
            let mut truth =
                Vec::from_iter(open().filter_map(|visit| self.true_state(visit, listed)));
            truth.sort_by_key(|member| member.id);
            let shown = open().map(|visit| {
                visit
                    .members
                    .clone()
                    .into_iter()
                    .map(|(id, state)| Presence { id, state })
                    .collect()
            });
            for list in shown.chain([listed.clone()]).filter(|list| *list != truth) {
                broken.push(format!("a list is {list:?}, and the truth {truth:?}"));
            }
        }
        broken
    }

    /// A stream's own state, unless the room shows one that another with its secret set meanwhile.
    fn true_state(&self, visit: &Visit, listed: &[Presence]) -> Option<Presence> {
        let own = visit.own.as_ref()?;
        let asked = self.changes.get(&own.state).map_or(visit.asked, |(asked, _)| *asked);
        let overlapped = |it: &&Presence| {
            it.id == own.id && self.changes.get(&it.state).is_some_and(|(_, done)| *done > asked)
        };
        Some(listed.iter().find(overlapped).unwrap_or(own).clone())
    }

    fn acknowledged_at(&self, message: u64) -> Option<u64> {
        self.sent[&message].answer.and_then(|(at, outcome)| outcome.ok().map(|()| at))
    }

    fn wrong_message(&self, visit: &Visit) -> Option<String> {
        let mut latest = BTreeMap::new();
        visit.heard.iter().find_map(|heard| {
            let Heard::Message(message) = *heard else { return None };
            let Sent { room, sender, answer } = self.sent[&message];
            let is_refused = |error| error != RoomError::OutcomeUnknown;
            let fault = match latest.insert(sender, message) {
                Some(earlier) if earlier == message => "twice",
                Some(earlier) if earlier > message => "out of order",
                _ if room != visit.room => "from another room",
                _ if answer.is_some_and(|(_, it)| it.is_err_and(is_refused)) => "though refused",
                _ if self.acknowledged_at(message).is_some_and(|at| at < visit.asked) => "replayed",
                _ => return None,
            };
            Some(format!("got {message} {fault}"))
        })
    }

    /// A message that is missed needs a gap after all that came before it, and before all that came
    /// after it, whoever sent those.
    fn silent_loss(&self, visit: &Visit) -> Option<String> {
        let messages = visit.heard.iter().enumerate().filter_map(|(place, heard)| match heard {
            Heard::Message(message) => Some((place, *message)),
            Heard::Gap => None,
        });
        let (messages, end) =
            (Vec::from_iter(messages), visit.is_open.then_some(visit.heard.len()));
        let got = BTreeSet::from_iter(messages.iter().map(|(_, message)| *message));
        let last = if visit.is_open { self.now } else { *got.last()? }.max(visit.admitted);
        let due = self.sent.range(visit.admitted..=last).filter(|(_, it)| it.room == visit.room);
        due.filter(|(message, _)| !got.contains(message)).find_map(|(&missed, _)| {
            self.acknowledged_at(missed)?;
            let precedes = |first: u64, second: u64| {
                let is_in_one_run = self.sent[&first].sender == self.sent[&second].sender;
                self.acknowledged_at(first)
                    .is_some_and(|at| at < second || is_in_one_run && first < second)
            };
            let place = |&(place, _): &(usize, u64)| place;
            let from = messages.iter().rfind(|(_, it)| precedes(*it, missed)).map_or(0, place);
            let to = messages.iter().find(|(_, it)| precedes(missed, *it)).map(place).or(end)?;
            let is_told = visit.heard.get(from..to).is_some_and(|it| it.contains(&Heard::Gap));
            (!is_told).then(|| format!("missed {missed} without a gap"))
        })
    }
}

#[test]
fn each_broken_promise_is_noticed() {
    use Heard::{Gap, Message};

    let (room, own) = (crate::rooms::room(0), crate::rooms::member(0, 0));
    let judge = |heard: &[Heard], listed: &[Presence]| {
        let sent = |at, outcome| (at, Sent { room, sender: 0, answer: Some((at, outcome)) });
        let acknowledged = [1, 10, 20, 30].map(|at| sent(at, Ok(())));
        let sent =
            acknowledged.into_iter().chain([sent(40, Err(RoomError::Unavailable))]).collect();
        let (members, heard) = ([(own.id, own.state.clone())].into(), heard.to_vec());
        let own = Some(own.clone());
        let visits =
            vec![Visit { room, own, asked: 2, admitted: 3, heard, members, is_open: true }];
        let log = Log { now: 50, is_over: true, sent, visits, ..Log::default() };
        log.broken_promises(&[(room, listed.to_vec())].into()).concat()
    };
    let [a, b, c] = [10, 20, 30].map(Message);
    let listed = [own.clone()];
    assert_eq!(judge(&[a, b, c], &listed) + &judge(&[a, Gap, c], &listed), "");
    for (heard, words) in [
        (&[a, b, b, c][..], "twice"),
        (&[a, c, b], "out of order"),
        (&[Message(1), a, b, c], "replayed"),
        (&[a, b, c, Message(40)], "though refused"),
        (&[Gap, a, c], "missed 20"),
        (&[a, c, Gap], "missed 20"),
        (&[a, b], "missed 30"),
    ] {
        assert!(judge(heard, &listed).contains(words), "{heard:?}");
    }
    assert!(judge(&[a, b, c], &[]).contains("the truth"));
}
