//! The member list, as a map that merges: the higher version of each member's record wins.
//!
//! Only a member edits its own record, with one exception: anyone may mark it gone, which outranks
//! every version of that life. A member that learns it is gone begins the next life, holding nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyquay_protocol::NodeId;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::model::{Spans, Timestamp, leading_u64};

/// How long a member is remembered as gone, so that a node that slept cannot bring it back.
const REMEMBER_GONE: Duration = Duration::from_secs(30 * 24 * 3600);

const BUCKETS: usize = 16;

pub(crate) type Members = Vec<Arc<Member>>;

/// The stages of a life, in the order of their encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Looking for a ring.
    Seeking,
    /// All its seeds have answered, and none is in a ring: it would found one with them.
    Founding,
    /// It has a place and takes writes, but has not yet copied all its ranges.
    Joining,
    Serving,
    /// It has given up its place, and is handing over what it holds.
    Leaving,
    /// It has left or been retired. The record's version is the time.
    Gone,
    /// Between joining and serving: it is about to hold a range, so nobody may drop it unasked.
    Claiming,
}

impl Stage {
    pub(crate) fn is_in_ring(self) -> bool {
        matches!(self, Self::Joining | Self::Claiming | Self::Serving | Self::Leaving)
    }

    pub(crate) fn is_joining(self) -> bool {
        matches!(self, Self::Joining | Self::Claiming)
    }

    pub(crate) fn is_outside(self) -> bool {
        matches!(self, Self::Seeking | Self::Founding)
    }
}

/// One member's record. Its encoding is part of the storage format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: NodeId,
    pub life: u32,
    /// Taken from the clock, so that a node restored from a backup does not use one twice.
    pub version: Timestamp,
    pub stage: Stage,
    pub address: String,
    pub public_url: String,
    /// The keys for which it has pulled what earlier replicas held, and so counts in reads.
    pub holds: Spans,
    /// Its [`Site`], and then the fields that later releases add. They are kept and passed on as
    /// they are: the list's digest would not notice if they were stripped.
    #[serde(skip)]
    pub extension: Bytes,
}

/// What a member says of its machine, by which it is given keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub capacity_bytes: u64,
    /// Empty if it names none.
    pub zone: String,
}

impl Site {
    pub(crate) fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a site always encodes").into()
    }
}

impl Member {
    /// `None` for a record of storage format 1, until its member has started again.
    pub(crate) fn site(&self) -> Option<Site> {
        postcard::from_bytes(&self.extension).ok()
    }

    pub(crate) fn zone(&self) -> String {
        self.site().map(|site| site.zone).unwrap_or_default()
    }

    /// The first record of a node that is in no ring yet.
    pub(crate) fn new(id: NodeId, address: &str) -> Self {
        Self {
            id,
            life: 0,
            version: Timestamp::ZERO,
            stage: Stage::Seeking,
            address: address.to_owned(),
            public_url: String::new(),
            holds: Spans::new(),
            extension: Bytes::new(),
        }
    }

    /// Whether it has a place, and nothing depends on it yet. It counts towards no majority of the
    /// ring, and is dropped if it goes down.
    pub(crate) fn is_newcomer(&self) -> bool {
        self.stage == Stage::Joining && self.holds.is_empty()
    }

    /// The record that ends this life.
    pub(crate) fn gone(&self, now: Timestamp) -> Self {
        Self { version: now, stage: Stage::Gone, holds: Spans::new(), ..self.clone() }
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        let rank = |member: &Self| (member.life, member.stage == Stage::Gone, member.version);
        rank(self) > rank(other)
    }

    /// Stands for this member in this life, in fingerprints.
    pub(crate) fn tag(&self) -> u64 {
        leading_u64(self.id.as_bytes()).wrapping_add(self.life.into())
    }

    /// The long gone are dropped, as are those who seek a ring once there is one: they will join it.
    fn is_needless(&self, has_ring: bool, now: Timestamp) -> bool {
        match self.stage {
            Stage::Gone => self.version + REMEMBER_GONE < now,
            stage => has_ring && stage.is_outside(),
        }
    }

    fn bucket(&self) -> usize {
        usize::from(self.id.as_bytes()[0]) % BUCKETS
    }
}

/// A digest in parts, so that two lists that differ need send only a part of their members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct RosterDigest([u32; BUCKETS]);

impl RosterDigest {
    pub(crate) fn short(&self) -> u32 {
        self.0.iter().fold(0, |sum, part| sum ^ part)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster(BTreeMap<NodeId, Arc<Member>>);

impl Roster {
    pub(crate) fn get(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.0.get(&id)
    }

    /// Every record, in id order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.0.values()
    }

    pub(crate) fn set(&mut self, member: impl Into<Arc<Member>>) {
        let member = member.into();
        self.0.insert(member.id, member);
    }

    /// Whether merging `member` would change anything.
    pub(crate) fn is_news(&self, member: &Member, now: Timestamp) -> bool {
        match self.get(member.id) {
            Some(known) => member.outranks(known),
            None => !member.is_needless(self.has_ring(), now),
        }
    }

    pub(crate) fn has_ring(&self) -> bool {
        self.iter().any(|member| member.stage.is_in_ring())
    }

    pub(crate) fn prune(&mut self, now: Timestamp) {
        let has_ring = self.has_ring();
        // A node that is left alone remembers that it once had company.
        if self.iter().filter(|member| member.stage != Stage::Gone).nth(1).is_some() {
            self.0.retain(|_, member| !member.is_needless(has_ring, now));
        }
    }

    pub(crate) fn digest(&self) -> RosterDigest {
        let mut digest = RosterDigest::default();
        for member in self.iter() {
            // Fibonacci hashing: the high half depends on every bit.
            let mixed =
                (member.tag() ^ member.version.as_micros()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            digest.0[member.bucket()] ^= (mixed >> 32) as u32;
        }
        digest
    }

    /// Whether it has no record but one, not even of a member that is gone.
    pub(crate) fn is_solitary(&self) -> bool {
        self.0.len() < 2
    }

    /// The members that a list with digest `theirs` may not have as they are here.
    pub(crate) fn differing(&self, theirs: RosterDigest) -> Members {
        let ours = self.digest();
        let differs = |member: &&Arc<Member>| ours.0[member.bucket()] != theirs.0[member.bucket()];
        self.iter().filter(differs).cloned().collect()
    }
}
