//! Following a group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keyquay_protocol::PublicKey;

use super::{Group, GroupEntry};
use crate::events::RawEvent;
use crate::reconnect::Subject;
use crate::request::Gateway;
use crate::{Error, Event, Feed};

impl Group {
    /// Follows the group as [`Client::watch`](crate::Client::watch) does a key. A writer's new
    /// entry is an [`Event::Put`], which takes the place of its last.
    pub fn watch(&self) -> Feed<Event<GroupEntry>> {
        let (entries, is_ready, pending) = Default::default();
        let reported = Reported { group: self.clone(), entries, is_ready, pending };
        self.client.follow(self.path("watch-group"), reported)
    }
}

struct Reported {
    group: Group,
    entries: BTreeMap<PublicKey, GroupEntry>,
    is_ready: bool,
    pending: VecDeque<Event<GroupEntry>>,
}

impl Subject for Reported {
    type Event = Event<GroupEntry>;
    type Item = GroupEntry;

    /// Twice what a gateway lets one watch, since it may report the new before the old have gone.
    const LIMIT: (usize, &'static str) = (2 * 10_000, "entries");

    fn read(&self, gateway: &Gateway, event: &RawEvent) -> Result<Option<Self::Event>, Error> {
        let Some(kind) = Event::named(&event.name) else { return Ok(None) };
        Ok(self.group.check(gateway, gateway.parse(&event.data)?)?.map(kind))
    }

    fn added_by(event: Self::Event) -> Option<GroupEntry> {
        if let Event::Put(entry) = event { Some(entry) } else { None }
    }

    fn report(&mut self, event: Self::Event) {
        let news = match event {
            Event::Put(entry) => {
                // A gateway cannot take a writer back to an earlier entry.
                let is_newer = |known: &GroupEntry| entry.seq >= known.seq && entry != *known;
                let is_news =
                    entry.is_live() && self.entries.get(&entry.writer).is_none_or(is_newer);
                self.entries.extend(is_news.then(|| (entry.writer, entry.clone())));
                is_news.then_some(Event::Put(entry))
            }
            Event::Ready => (!std::mem::replace(&mut self.is_ready, true)).then_some(Event::Ready),
            Event::Remove(entry) => self.entries.remove(&entry.writer).map(Event::Remove),
            Event::Expire(entry) => self.entries.remove(&entry.writer).map(Event::Expire),
        };
        self.pending.extend(news);
    }

    fn catch_up(&mut self, current: Vec<GroupEntry>) {
        let present: BTreeSet<PublicKey> = current.iter().map(|entry| entry.writer).collect();
        current.into_iter().for_each(|entry| self.report(Event::Put(entry)));
        let gone = self.entries.extract_if(.., |writer, _| !present.contains(writer));
        self.pending.extend(gone.map(|(_, entry)| {
            if entry.is_live() { Event::Remove(entry) } else { Event::Expire(entry) }
        }));
        self.report(Event::Ready);
    }

    fn next_pending(&mut self) -> Option<Self::Event> {
        self.pending.pop_front()
    }

    fn count(&self) -> usize {
        self.entries.len()
    }
}
