//! What clients asked and were told, in true time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use keyquay_node::{Error, Timestamp};

use super::checkers::linearizable::Exchange;
use crate::world::EPOCH;

/// An entry: a value under a key, with its secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub key: u64,
    pub secret: u64,
    pub value: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Interval {
    pub(crate) fn precedes(self, other: Self) -> bool {
        self.end < other.start
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        !self.precedes(other) && !other.precedes(self)
    }
}

/// In seconds since the trial began.
impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, end] = [self.start, self.end].map(|time| time.since(EPOCH).as_secs_f64());
        write!(f, "{start:.3}..{end:.3}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Answered, and not degraded.
    Acknowledged,
    /// Answered with an error which promises that nothing changed.
    Refused,
    /// It may take effect at any time, or never.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Put,
    /// `PUT`: a put that ends the earlier puts of every value with its secret.
    Replace,
    Remove,
}

/// What the answer to a write said of its entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reply {
    Nothing,
    LivesFor(Duration),
    WasThere(bool),
    /// A remove outranked the put.
    TurnedAway {
        blocked: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Write {
    pub verb: Verb,
    pub name: Name,
    pub during: Interval,
    /// For a remove, the time for which it turns puts away.
    pub ttl: Duration,
    pub outcome: Outcome,
    pub reply: Reply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All the key's values.
    Whole,
    /// One event of a watch.
    Part,
    Degraded,
}

/// A run through the pages of a key, a wait, or a key as it was restored from an export.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Get {
    pub key: u64,
    pub during: Interval,
    /// Each with the expiry that it was shown with.
    pub values: Vec<(Name, Timestamp)>,
    pub scope: Scope,
}

/// A write of something that has one state at a time: the signed record, or a key's block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Setting<T> {
    pub state: T,
    pub during: Interval,
    pub outcome: Outcome,
}

/// The state in which an answer that was not degraded found it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Reading<T> {
    pub state: T,
    pub during: Interval,
}

/// An entry of the group, or the signed record that has rivals. Without a value, a remove or none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record {
    pub slot: usize,
    pub seq: u64,
    pub value: Option<u8>,
}

impl Record {
    /// A record may give way only to one that ranks higher.
    pub(crate) fn rank(self) -> (u64, bool) {
        (self.seq, self.value.is_none())
    }
}

/// What a watcher believes of a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Belief {
    pub key: u64,
    pub values: BTreeSet<Name>,
    /// It was told of a put that it knew, or of the end of a value that it did not.
    pub contradicted: bool,
}

/// A join or a refresh in the namespace, or a leave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Visit {
    pub member: u64,
    pub leaves: bool,
    pub during: Interval,
    pub succeeded: bool,
}

/// A time in which nodes could not tell which clocks were right.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WrongClocks {
    pub during: Interval,
    pub fast: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct History {
    pub writes: Vec<Write>,
    pub gets: Vec<Get>,
    pub beliefs: Vec<Belief>,
    pub signed_puts: Vec<Setting<u64>>,
    pub signed_gets: Vec<Reading<Option<u64>>>,
    pub records: Vec<Setting<Record>>,
    pub records_met: Vec<Reading<Record>>,
    /// The group as its watcher has it, and as it was listed at the end.
    pub group_belief: Vec<Record>,
    pub last_group: Vec<Record>,
    /// By key.
    pub claims: BTreeMap<u64, Vec<Exchange>>,
    pub blocks: Vec<Setting<bool>>,
    pub blocks_met: Vec<Reading<bool>>,
    pub visits: Vec<Visit>,
    pub listings: Vec<Reading<BTreeSet<u64>>>,
    /// The errors of gateways that were ready when they were asked.
    pub errors: Vec<Reading<Error>>,
    /// Why a new node did not take a row of an export.
    pub restore_errors: Vec<Reading<Error>>,
    /// Each runs from a storm's first fault until the ring has recovered.
    pub troubles: Vec<Interval>,
    /// Those of the troubles in which some replica may have had no room.
    pub shortages: Vec<Interval>,
    pub wrong_clocks: Vec<WrongClocks>,
}

impl History {
    pub(crate) fn wrong_clocks_at(&self, during: Interval) -> Option<&WrongClocks> {
        self.wrong_clocks.iter().find(|wrong| wrong.during.overlaps(during))
    }

    /// Whether a majority has whatever a get showed at this time. A full replica cannot be given it.
    pub(crate) fn had_room(&self, during: Interval) -> bool {
        !self.shortages.iter().any(|shortage| shortage.overlaps(during))
    }

    pub(crate) fn may_be_blocked(&self, during: Interval) -> bool {
        let is_lifted = |block: &Setting<bool>| {
            self.blocks.iter().any(|it| {
                (it.state, it.outcome) == (false, Outcome::Acknowledged)
                    && block.during.precedes(it.during)
                    && it.during.precedes(during)
            })
        };
        self.blocks.iter().any(|it| it.state && !during.precedes(it.during) && !is_lifted(it))
    }

    pub(crate) fn was_fast(&self, during: Interval) -> bool {
        self.wrong_clocks.iter().any(|wrong| wrong.fast && wrong.during.overlaps(during))
    }
}
