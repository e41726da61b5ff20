//! A set of members in id order: what one tree node holds, or all that an operation has seen.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::{Address, Digest, Key};

use crate::Member;
use crate::geometry::{FIRST_KEY, LAST_KEY, Span};

/// How long a member with this `life` left may go without a refresh. One is due by half-way, and a
/// second is taken off because a table rounds lives down.
pub(crate) fn until_refresh(life: Duration) -> Duration {
    (life / 2).saturating_sub(Duration::from_secs(1))
}

/// What tells apart the entries with one id: a member that moved, or restarted with a new secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub(crate) address: Address,
    pub(crate) secret_hash: Option<Digest>,
}

/// For each id, its claims and the time that each had left when it was read.
#[derive(Debug, Default)]
pub(crate) struct Roster(BTreeMap<Key, BTreeMap<Claim, Duration>>);

impl Roster {
    /// Adds a claim. If it is known already, the longer life wins.
    pub(crate) fn insert(&mut self, id: Key, claim: Claim, life: Duration) {
        let known = self.0.entry(id).or_default().entry(claim).or_default();
        *known = life.max(*known);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (id, claim, life) in other.claims(FIRST_KEY..=LAST_KEY) {
            self.insert(id, claim.clone(), life);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn life_of(&self, id: Key, claim: &Claim) -> Option<Duration> {
        self.0.get(&id)?.get(claim).copied()
    }

    /// The claims to the ids in `span`, in order, and their lives.
    pub(crate) fn claims(&self, span: Span) -> impl Iterator<Item = (Key, &Claim, Duration)> {
        let ids = self.0.range(span);
        ids.flat_map(|(id, claims)| claims.iter().map(|(claim, life)| (*id, claim, *life)))
    }

    /// Whether a claim is here for at least `time`. Any is here for no time.
    pub(crate) fn keeps(&self, id: Key, claim: &Claim, time: Duration) -> bool {
        self.life_of(id, claim).unwrap_or_default() >= time
    }

    /// The members with this id, one for each address, the latest to expire first. The reading
    /// began `age` ago.
    pub(crate) fn members(&self, id: Key, age: Duration) -> Vec<Member> {
        let member = |(claim, life): (&Claim, &Duration)| Member {
            id,
            address: claim.address.clone(),
            ttl: life.saturating_sub(age),
        };
        let mut members: Vec<_> = self.0.get(&id).into_iter().flatten().map(member).collect();
        members.dedup_by(|next, kept| {
            let same = next.address == kept.address;
            if same {
                kept.ttl = kept.ttl.max(next.ttl);
            }
            same
        });
        members.sort_by_key(|member| Reverse(member.ttl));
        members
    }

    pub(crate) fn ids(&self, span: Span) -> impl DoubleEndedIterator<Item = Key> {
        self.0.range(span).map(|(id, _)| *id)
    }

    /// The smallest id at or above `key`, without wrapping round.
    pub(crate) fn at_or_above(&self, key: Key) -> Option<Key> {
        self.ids(key..=LAST_KEY).next()
    }

    /// Whether `span` holds an id below `key` and one above it.
    pub(crate) fn surrounds(&self, key: Key, span: Span) -> bool {
        let mut ids = self.ids(span);
        ids.next().is_some_and(|low| low < key) && ids.next_back().is_some_and(|high| high > key)
    }
}
