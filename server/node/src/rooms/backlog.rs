//! Events that wait for a reader, and what is dropped when there are too many.
//!
//! Messages go, the heaviest sender's first, and a gap takes their place. Comings and goings are
//! only condensed, so that the reader's list of members still comes out true.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keyquay_protocol::MemberId;

use crate::model::{Name, RoomEvent};

/// What a backlog holds.
pub(super) trait Item {
    /// `None` for what must never be dropped, nor have anything condensed across it.
    fn event(&self) -> Option<&RoomEvent>;
    fn bytes(&self) -> usize;
    fn gap() -> Self;
}

pub(super) struct Backlog<T> {
    items: VecDeque<T>,
    bytes: usize,
    /// What the last shedding had to leave. The next waits until that has doubled.
    kept_bytes: usize,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), bytes: 0, kept_bytes: 0 }
    }
}

impl<T: Item> Backlog<T> {
    /// An empty backlog keeps no more room than this.
    const IDLE_CAPACITY: usize = 8;

    /// Adds `item`, and says whether messages were dropped to keep within `limit_bytes`.
    pub(super) fn push(&mut self, item: T, limit_bytes: usize) -> bool {
        self.bytes += item.bytes();
        self.items.push_back(item);
        self.bytes > limit_bytes.max(2 * self.kept_bytes) && self.shed(limit_bytes / 2)
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.items.pop_front()?;
        self.bytes -= item.bytes();
        self.kept_bytes = self.kept_bytes.min(self.bytes);
        if self.items.is_empty() {
            self.items.shrink_to(Self::IDLE_CAPACITY);
        }
        Some(item)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory of the queue itself, beyond what an idle one has.
    pub(super) fn queue_bytes(&self) -> usize {
        self.items.capacity().saturating_sub(Self::IDLE_CAPACITY) * size_of::<T>()
    }

    /// Leaves no more than `most_bytes` of messages, and says whether it has dropped any.
    pub(super) fn shed(&mut self, most_bytes: usize) -> bool {
        let mut is_dropped = self.outdated();
        let last_lost = self.mark_heaviest(most_bytes, &mut is_dropped);
        let items = std::mem::take(&mut self.items).into_iter().zip(is_dropped).enumerate();
        let mut follows_gap = false;
        for (index, (item, is_dropped)) in items {
            let item = match is_dropped {
                true if last_lost.contains(&index) => T::gap(),
                true => continue,
                false => item,
            };
            let is_gap = item.event() == Some(&RoomEvent::Gap);
            if !(std::mem::replace(&mut follows_gap, is_gap) && is_gap) {
                self.items.push_back(item);
            }
        }
        self.bytes = self.items.iter().map(T::bytes).sum();
        self.kept_bytes = self.bytes;
        !last_lost.is_empty()
    }

    /// Marks all the messages of the heaviest senders, and gives the place of each one's last.
    fn mark_heaviest(&self, most_bytes: usize, is_dropped: &mut [bool]) -> BTreeSet<usize> {
        let mut senders = BTreeMap::<&Name, (usize, Vec<usize>)>::new();
        for (index, item) in self.items.iter().enumerate() {
            if let Some(RoomEvent::Message(message)) = item.event() {
                let (bytes, places) = senders.entry(&message.client.name).or_default();
                *bytes += item.bytes();
                places.push(index);
            }
        }
        let mut senders = Vec::from_iter(senders.into_values());
        senders.sort_unstable();
        let mut left_bytes: usize = senders.iter().map(|(bytes, _)| bytes).sum();
        let mut last_lost = BTreeSet::new();
        while left_bytes > most_bytes
            && let Some((bytes, places)) = senders.pop()
        {
            left_bytes -= bytes;
            places.iter().for_each(|index| is_dropped[*index] = true);
            last_lost.extend(places.last());
        }
        last_lost
    }

    /// Marks the comings and goings that later ones have made needless.
    fn outdated(&self) -> Vec<bool> {
        /// What follows for one member.
        #[derive(Default)]
        struct Later {
            has_event: bool,
            has_entry: bool,
            leave: Option<usize>,
        }

        let mut is_dropped = vec![false; self.items.len()];
        let mut members = BTreeMap::<MemberId, Later>::new();
        for (index, item) in self.items.iter().enumerate().rev() {
            match item.event() {
                None => members.clear(),
                Some(RoomEvent::State(member)) => {
                    let later = members.entry(member.id).or_default();
                    is_dropped[index] = std::mem::replace(&mut later.has_event, true);
                }
                Some(RoomEvent::Leave(id)) => {
                    let later = Later { has_event: true, has_entry: false, leave: Some(index) };
                    members.insert(*id, later);
                }
                Some(RoomEvent::Enter { member, is_new }) => {
                    let later = members.entry(member.id).or_default();
                    if !is_new {
                        is_dropped[index] = later.has_entry || later.leave.is_some();
                    } else if let Some(leave) = later.leave.take() {
                        (is_dropped[index], is_dropped[leave]) = (true, true);
                    }
                    (later.has_event, later.has_entry) = (true, true);
                }
                Some(RoomEvent::Message(_) | RoomEvent::Gap) => {}
            }
        }
        is_dropped
    }
}

/// Frees memory for a whole node: has `shed_to` cut every backlog down to ever smaller sizes,
/// until it reports that they take no more than `most_bytes` together.
pub(super) fn trim(limit_bytes: usize, most_bytes: usize, mut shed_to: impl FnMut(usize) -> usize) {
    let sizes = (1..).map(|step| limit_bytes >> (2 * step));
    for size in sizes.take_while(|size| *size >= 1024) {
        if shed_to(size) <= most_bytes {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::model::{Client, Message, Presence};

    impl Item for RoomEvent {
        fn event(&self) -> Option<&RoomEvent> {
            Some(self)
        }

        fn bytes(&self) -> usize {
            self.bytes()
        }

        fn gap() -> Self {
            Self::Gap
        }
    }

    fn message(sender: u8, bytes: usize) -> RoomEvent {
        let client = Client::from_ip([10, 0, 0, sender].into());
        RoomEvent::Message(Message { client, from: None, to: None, data: vec![0; bytes].into() })
    }

    #[test]
    fn the_heaviest_senders_messages_go_first_and_leave_one_gap() {
        let mut backlog = Backlog::default();
        for event in [message(1, 10), message(2, 900), message(2, 900), message(1, 20)] {
            assert!(!backlog.push(event, 3000));
        }
        assert!(backlog.push(message(2, 900), 3000));
        let left = Vec::from_iter(std::iter::from_fn(|| backlog.pop()));
        assert_eq!(left, [message(1, 10), message(1, 20), RoomEvent::Gap]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_reader_who_falls_behind_ends_with_the_true_list(
            steps in prop::collection::vec((0..4u8, 0..4u8, any::<u8>()), 0..400),
        ) {
            let (mut backlog, mut truth, mut seen) =
                (Backlog::default(), BTreeMap::new(), BTreeMap::new());
            let mut read = |event| match event {
                RoomEvent::Enter { member, .. } => _ = seen.insert(member.id, member.state),
                RoomEvent::State(member) => assert!(seen.insert(member.id, member.state).is_some()),
                RoomEvent::Leave(id) => assert!(seen.remove(&id).is_some()),
                other => panic!("{other:?}"),
            };
            for (action, who, state) in steps {
                let id = MemberId::from_bytes([who; 16]);
                let member = Presence { id, state: vec![state].into() };
                let event = match (action, truth.contains_key(&id)) {
                    (0, is_in) => RoomEvent::Enter { member: member.clone(), is_new: !is_in },
                    (1, true) => RoomEvent::State(member.clone()),
                    (2, true) => RoomEvent::Leave(id),
                    _ => {
                        backlog.pop().into_iter().for_each(&mut read);
                        continue;
                    }
                };
                if action == 2 { truth.remove(&id) } else { truth.insert(id, member.state) };
                backlog.push(event, 500);
                prop_assert!(backlog.items.len() <= 2 * 4 * 4 + 1);
                if state < 64 {
                    backlog.shed(0);
                }
            }
            std::iter::from_fn(|| backlog.pop()).for_each(read);
            prop_assert_eq!(seen, truth);
        }
    }
}
