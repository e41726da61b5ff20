//! A followed namespace's members, and their recent comings and goings. No I/O.
//!
//! As with a watched key, the changes are numbered, and a watcher is only a number.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use keyquay_node::Error;
use keyquay_protocol::{Address, Digest};
use keyquay_redir::{Registration, Tracker};

/// What a member, or the memory of one, takes here and in the tracker besides its address.
const MEMBER_BYTES: usize = 512;
const COPIES_OF_AN_ADDRESS: usize = 4;

/// Something that happened to a namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Event {
    Join(Registration),
    /// The members that were there at the start have all been given.
    Ready,
    Leave(Registration),
}

enum Change {
    /// With the number of its leave, if there has been one.
    Join(Registration, Option<u64>),
    Leave(Registration),
}

/// The members' addresses, each once and sorted.
pub(crate) struct Addresses {
    pub(crate) list: Vec<Address>,
    pub(crate) version: Digest,
}

#[derive(Default)]
pub(super) struct Roll {
    /// Each with the number of its join.
    members: BTreeMap<Registration, u64>,
    changes: BTreeMap<u64, Change>,
    last_change: u64,
    /// The numbers of the join and the leave of each member that has left.
    departures: VecDeque<[u64; 2]>,
    forgotten_up_to: u64,
    /// How many ids each address has.
    weights: BTreeMap<Address, usize>,
    /// Made for the first who asks after a change.
    addresses: OnceLock<Arc<Addresses>>,
    pub(super) bytes: usize,
}

/// How far one watcher has read.
pub(super) struct Bookmark {
    began: u64,
    told: u64,
    is_ready: bool,
}

impl Roll {
    pub(super) fn join(&mut self, member: Registration) {
        let weight = self.weights.entry(member.address().clone()).or_default();
        *weight += 1;
        if *weight == 1 {
            self.addresses.take();
        }
        self.bytes += bytes_of(&member);
        let joined = self.record(Change::Join(member.clone(), None));
        self.members.insert(member, joined);
    }

    pub(super) fn leave(&mut self, member: Registration) {
        let Some(joined) = self.members.remove(&member) else { return };
        let weight = self.weights.entry(member.address().clone()).or_insert(1);
        *weight -= 1;
        if *weight == 0 {
            self.weights.remove(member.address());
            self.addresses.take();
        }
        let left = self.record(Change::Leave(member.clone()));
        self.changes.insert(joined, Change::Join(member, Some(left)));
        self.departures.push_back([joined, left]);

        // As many are kept as there may be members, so that a whole namespace can end at once.
        if self.departures.len() > Tracker::MAX_MEMBERS
            && let Some([joined, left]) = self.departures.pop_front()
            && let Some(Change::Leave(member)) = self.changes.remove(&left)
        {
            self.changes.remove(&joined);
            self.bytes -= bytes_of(&member);
            self.forgotten_up_to = left;
        }
    }

    fn record(&mut self, change: Change) -> u64 {
        self.last_change += 1;
        self.changes.insert(self.last_change, change);
        self.last_change
    }

    pub(super) fn addresses(&self) -> Arc<Addresses> {
        Arc::clone(self.addresses.get_or_init(|| {
            let list = Vec::from_iter(self.weights.keys().cloned());
            let digests = list.iter().flat_map(|address| *Digest::of(address.as_str()).as_bytes());
            Arc::new(Addresses { version: Digest::of(Vec::from_iter(digests)), list })
        }))
    }

    /// The place of a watcher who begins now.
    pub(super) fn bookmark(&self) -> Bookmark {
        Bookmark { began: self.last_change, told: 0, is_ready: false }
    }

    /// The event at `bookmark`, which is moved past it.
    pub(super) fn read(&self, bookmark: &mut Bookmark) -> Result<Option<Event>, Error> {
        let Bookmark { began, told, is_ready } = bookmark;
        if self.forgotten_up_to > (*told).max(*began) {
            return Err(Error::FellBehind);
        }
        for (&number, change) in self.changes.range(*told + 1..) {
            if number > *began && !*is_ready {
                break;
            }
            *told = number;
            match change {
                Change::Join(member, left) if left.is_none_or(|left| left > *began) => {
                    return Ok(Some(Event::Join(member.clone())));
                }
                Change::Leave(member) if number > *began => {
                    return Ok(Some(Event::Leave(member.clone())));
                }
                Change::Join(..) | Change::Leave(_) => {}
            }
        }
        Ok((!std::mem::replace(is_ready, true)).then_some(Event::Ready))
    }
}

fn bytes_of(member: &Registration) -> usize {
    MEMBER_BYTES + COPIES_OF_AN_ADDRESS * member.address().as_str().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(address: &str) -> Registration {
        Registration::new(address.parse().unwrap(), None)
    }

    #[test]
    fn a_slow_watcher_is_told_the_members_at_its_start_and_then_each_change() {
        let (mut roll, [gone, goes, comes]) = (Roll::default(), ["a", "b", "c"].map(member));
        roll.join(gone.clone());
        roll.join(goes.clone());
        roll.leave(gone);
        let mut bookmark = roll.bookmark();
        roll.join(comes.clone());
        roll.leave(goes.clone());
        let events = Vec::from_iter(std::iter::from_fn(|| roll.read(&mut bookmark).unwrap()));
        let expected =
            [Event::Join(goes.clone()), Event::Ready, Event::Join(comes), Event::Leave(goes)];
        assert_eq!(events, expected);
    }

    #[test]
    fn churn_takes_bounded_memory_and_ends_only_a_watch_that_reads_nothing() {
        let mut roll = Roll::default();
        let (mut idle, mut busy) = (roll.bookmark(), roll.bookmark());
        for _ in 0..2 * Tracker::MAX_MEMBERS {
            roll.join(member("a"));
            roll.leave(member("a"));
            while roll.read(&mut busy).unwrap().is_some() {}
        }
        assert_eq!(roll.bytes, Tracker::MAX_MEMBERS * bytes_of(&member("a")));
        assert_eq!(roll.changes.len(), 2 * Tracker::MAX_MEMBERS);
        assert_eq!(roll.read(&mut idle), Err(Error::FellBehind));
    }
}
