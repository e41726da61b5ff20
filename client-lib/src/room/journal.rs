//! Who is in a room, and the events that will bring the caller's idea of that up to date.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use keyquay_protocol::{AnyJson, MemberId, json};
use tokio::time::Instant;

use super::{RoomEvent, RoomMember};
use crate::Error;

const MAX_UNREAD_BYTES: usize = 8 << 20;

/// How long a member is still shown that a new connection's list lacks. It may have lost the same
/// gateway, and only be slower to find another.
const DOUBT: Duration = Duration::from_secs(6);

type Members = BTreeMap<MemberId, AnyJson>;

#[derive(Default)]
pub(super) struct Journal {
    members: Members,
    /// Those of them that the gateway does not list, and when each is given up.
    doubts: BTreeMap<MemberId, Instant>,
    /// The members according to the events that have been read.
    told: Members,
    unread: VecDeque<Result<RoomEvent, Error>>,
    unread_bytes: usize,
    has_connected: bool,
    has_told_ready: bool,
    is_over: bool,
}

impl Journal {
    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    pub(super) fn members(&self) -> Vec<RoomMember> {
        self.members.iter().map(member).collect()
    }

    /// Takes the list with which a new connection begins.
    pub(super) fn catch_up(&mut self, members: Vec<json::RoomMember>) {
        let mut members: Members = members.into_iter().map(|it| (it.id, it.state)).collect();
        self.doubts.retain(|id, _| !members.contains_key(id));
        for (id, state) in &self.members {
            members.entry(*id).or_insert_with(|| {
                self.doubts.entry(*id).or_insert(Instant::now() + DOUBT);
                state.clone()
            });
        }
        let is_first = !std::mem::replace(&mut self.has_connected, true);
        let events = (!is_first).then_some(RoomEvent::Gap).into_iter();
        let events = events.chain(differences(&self.members, &members));
        events.chain(is_first.then_some(RoomEvent::Ready)).for_each(|event| self.write(event));
    }

    /// The member who is the first to be given up, and when.
    pub(super) fn next_doubt(&self) -> Option<(MemberId, Instant)> {
        self.doubts.iter().map(|(id, until)| (*id, *until)).min_by_key(|(_, until)| *until)
    }

    pub(super) fn write(&mut self, event: RoomEvent) {
        // Strangers come and go unreported in an encrypted room.
        let event = match event {
            RoomEvent::Leave(id) if !self.members.contains_key(&id) => return,
            RoomEvent::State(it) if !self.members.contains_key(&it.id) => RoomEvent::Enter(it),
            event => event,
        };
        if let RoomEvent::Enter(RoomMember { id, .. }) | RoomEvent::Leave(id) = &event {
            self.doubts.remove(id);
        }
        apply(&mut self.members, &event);
        self.push(event);
        if self.unread_bytes > MAX_UNREAD_BYTES {
            (self.unread, self.unread_bytes) = Default::default();
            let events = differences(&self.told, &self.members).into_iter();
            let events = events.chain((!self.has_told_ready).then_some(RoomEvent::Ready));
            events.chain([RoomEvent::Gap]).for_each(|event| self.push(event));
        }
    }

    /// Reports a failure that will pass. One is enough for a caller who is not reading.
    pub(super) fn note_failure(&mut self, error: &Error) {
        if error.is_transient() && !matches!(self.unread.back(), Some(Err(_))) {
            self.unread.push_back(Err(error.clone()));
        }
    }

    pub(super) fn end(&mut self, error: Option<Error>) {
        self.unread.extend(error.map(Err));
        self.is_over = true;
    }

    /// What the caller's next read gives, or `None` if it must wait.
    pub(super) fn read(&mut self) -> Option<Option<Result<RoomEvent, Error>>> {
        let next = self.unread.pop_front();
        if let Some(Ok(event)) = &next {
            self.unread_bytes -= bytes(event);
            self.has_told_ready |= *event == RoomEvent::Ready;
            apply(&mut self.told, event);
        }
        (next.is_some() || self.is_over).then_some(next)
    }

    fn push(&mut self, event: RoomEvent) {
        self.unread_bytes += bytes(&event);
        self.unread.push_back(Ok(event));
    }
}

fn member((id, state): (&MemberId, &AnyJson)) -> RoomMember {
    RoomMember { id: *id, state: state.clone() }
}

fn apply(members: &mut Members, event: &RoomEvent) {
    match event {
        RoomEvent::Enter(it) | RoomEvent::State(it) => members.insert(it.id, it.state.clone()),
        RoomEvent::Leave(id) => members.remove(id),
        _ => None,
    };
}

/// The events that turn `old` into `new`.
fn differences(old: &Members, new: &Members) -> Vec<RoomEvent> {
    let gone = old.keys().filter(|id| !new.contains_key(id)).map(|id| RoomEvent::Leave(*id));
    let changed = new.iter().filter_map(|entry @ (id, state)| match old.get(id) {
        None => Some(RoomEvent::Enter(member(entry))),
        Some(known) => (known != state).then(|| RoomEvent::State(member(entry))),
    });
    gone.chain(changed).collect()
}

fn bytes(event: &RoomEvent) -> usize {
    size_of::<Result<RoomEvent, Error>>()
        + match event {
            RoomEvent::Enter(member) | RoomEvent::State(member) => member.state.as_str().len(),
            RoomEvent::Message { data, .. } => data.as_str().len(),
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(who: u8, state: u8) -> json::RoomMember {
        json::RoomMember {
            id: MemberId::from_bytes([who; 16]),
            state: AnyJson::of(&state).unwrap(),
        }
    }

    fn read_all(journal: &mut Journal) -> Vec<RoomEvent> {
        std::iter::from_fn(|| journal.read()).map(|next| next.unwrap().unwrap()).collect()
    }

    #[test]
    fn a_new_connection_reports_a_gap_and_only_what_differs() {
        let mut journal = Journal::default();
        journal.catch_up(vec![listed(1, 0), listed(2, 0), listed(3, 0)]);
        assert_eq!(
            read_all(&mut journal)[2..],
            [RoomEvent::Enter(listed(3, 0).into()), RoomEvent::Ready]
        );
        journal.catch_up(vec![listed(2, 0), listed(3, 9), listed(4, 0)]);
        let (changed, new) = (listed(3, 9).into(), listed(4, 0).into());
        let expected = [RoomEvent::Gap, RoomEvent::State(changed), RoomEvent::Enter(new)];
        assert_eq!(read_all(&mut journal), expected);

        // The one who is missing is in doubt until it has come again.
        assert_eq!((journal.size(), journal.next_doubt().unwrap().0), (4, listed(1, 0).id));
        journal.write(RoomEvent::Enter(listed(1, 0).into()));
        assert_eq!(journal.next_doubt(), None);
    }

    #[test]
    fn a_caller_who_does_not_read_loses_messages_and_still_learns_who_is_there() {
        let mut journal = Journal::default();
        journal.catch_up(vec![listed(1, 0), listed(2, 0)]);
        journal.read();
        journal.write(RoomEvent::Leave(listed(1, 0).id));
        let data = AnyJson::of(&"x".repeat(MAX_UNREAD_BYTES)).unwrap();
        journal.write(RoomEvent::Message { from: None, data });
        let (gone, there) =
            (RoomEvent::Leave(listed(1, 0).id), RoomEvent::Enter(listed(2, 0).into()));
        assert_eq!(read_all(&mut journal), [gone, there, RoomEvent::Ready, RoomEvent::Gap]);
    }
}
