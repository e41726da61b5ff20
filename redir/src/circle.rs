//! A namespace's members in memory, and which keys fall to each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use keyquay_protocol::{Address, Key};
use rangemap::{RangeInclusiveSet, StepFns};

use crate::Registration;
use crate::geometry::{self, FIRST_KEY, LAST_KEY};

/// Members round the circle of ids. Of those that share an id, the lowest address comes first, so
/// that all who have the same members give the same answers.
#[derive(Debug, Clone, Default)]
pub struct Circle(BTreeMap<Key, BTreeSet<Address>>);

impl Circle {
    /// Adds a member.
    pub fn insert(&mut self, member: &Registration) {
        self.0.entry(member.id()).or_default().insert(member.address().clone());
    }

    /// Takes a member out.
    pub fn remove(&mut self, member: &Registration) {
        let addresses = self.0.entry(member.id()).or_default();
        addresses.remove(member.address());
        if addresses.is_empty() {
            self.0.remove(&member.id());
        }
    }

    /// Every member once, beginning with the one that is responsible for `key`.
    pub fn from(&self, key: Key) -> impl Iterator<Item = Registration> {
        self.0.range(key..).chain(self.0.range(..key)).flat_map(|(id, addresses)| {
            addresses.iter().map(|address| Registration::new(address.clone(), Some(*id)))
        })
    }

    /// The keys for which `address` is responsible, under any of its ids.
    pub fn share_of(&self, address: &str) -> Share {
        let is_owner = |addresses: &BTreeSet<Address>| {
            addresses.first().is_some_and(|first| first.as_str() == address)
        };
        let (mut share, mut next) = (Share::default(), Some(FIRST_KEY));
        // The lowest member also has the keys above the highest.
        let round = self.0.first_key_value().map(|(_, addresses)| (&LAST_KEY, addresses));
        for (id, addresses) in self.0.iter().chain(round) {
            if let Some(first) = next.filter(|_| is_owner(addresses)) {
                share.0.insert(first..=*id);
            }
            next = geometry::after(*id);
        }
        share
    }
}

/// Some of the keys.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Share(RangeInclusiveSet<Key, Steps>);

impl Share {
    /// Whether `key` is one of them.
    pub fn contains(&self, key: impl Into<Key>) -> bool {
        self.0.contains(&key.into())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys as ranges, in order. None wraps round, and no two touch.
    pub fn ranges(&self) -> impl Iterator<Item = &RangeInclusive<Key>> {
        self.0.iter()
    }

    /// The keys that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        other.ranges().for_each(|range| rest.0.remove(range.clone()));
        rest
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.ranges()).finish()
    }
}

#[derive(Clone, PartialEq, Eq)]
struct Steps;

impl StepFns<Key> for Steps {
    fn add_one(key: &Key) -> Key {
        geometry::after(*key).unwrap_or(LAST_KEY)
    }

    fn sub_one(key: &Key) -> Key {
        geometry::before(*key).unwrap_or(FIRST_KEY)
    }
}
