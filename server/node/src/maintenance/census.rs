//! The census: each member's figures, gathered by a wave's echoes and spread by its announcement.
//!
//! Only what the member list cannot tell travels with the wave. Each node adds the rest itself.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use keyquay_protocol::NodeId;
use keyquay_protocol::json::{Census, CensusMember};
use serde::{Deserialize, Serialize};

use super::canary::Ledger;
use super::lease::Term;
use crate::circle::{Spans, WHOLE, first_key};
use crate::ring::{Member, Replicas, View};
use crate::{Node, Timestamp};

/// What the members of one subtree of a wave say of themselves.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    members: BTreeMap<NodeId, Figures>,
    /// The leader alone fills in these two.
    taken_at: Timestamp,
    canary: Option<Ledger>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Figures {
    ready: bool,
    records: u64,
    stored_bytes: u64,
    capacity_bytes: u64,
    clock_offset_ms: i64,
}

impl Tally {
    pub(super) fn add(&mut self, subtree: Self) {
        self.members.extend(subtree.members);
    }
}

/// The tally of a wave that won, and the member list as it stood then.
pub(super) struct Count {
    term: Term,
    tally: Tally,
    pub view: Arc<View>,
    /// Worked out when first asked for, which on most nodes is never.
    census: OnceLock<Census>,
}

impl Count {
    pub(super) fn reached(&self, member: &Member) -> bool {
        self.tally.members.contains_key(&member.id)
    }

    pub(super) fn is_majority(&self) -> bool {
        2 * self.view.voters.iter().filter(|member| self.reached(member)).count()
            > self.view.voters.len()
    }

    /// The replicas of each range of keys, all the way round the circle.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Replicas> {
        let segments = self.view.segments(&Spans::from_iter([WHOLE]));
        segments.into_iter().map(|span| self.view.replicas(first_key(&span)))
    }

    fn to_census(&self) -> Census {
        let members: Vec<_> = self.view.ring.iter().map(|member| self.describe(member)).collect();
        let total = |figure: fn(&CensusMember) -> u64| {
            members.iter().map(figure).fold(0, u64::saturating_add)
        };
        let is_short = |replicas: &Replicas| {
            let copies =
                replicas.seats.iter().filter(|seat| seat.holds && self.reached(&seat.member));
            copies.count() < self.view.copies()
        };
        Census {
            leader: self.term.leader,
            epoch: self.term.epoch,
            taken_at: self.tally.taken_at.as_secs(),
            records: total(|member| member.records),
            stored_bytes: total(|member| member.stored_bytes),
            capacity_bytes: total(|member| member.capacity_bytes),
            under_replicated_ranges: self.ranges().filter(is_short).count(),
            canary: self.tally.canary.as_ref().map(Ledger::report),
            members,
        }
    }

    fn describe(&self, member: &Member) -> CensusMember {
        let figures = self.tally.members.get(&member.id).copied().unwrap_or_default();
        CensusMember {
            id: member.id,
            public_url: member.public_url.clone(),
            up: self.reached(member),
            ready: figures.ready,
            records: figures.records,
            stored_bytes: figures.stored_bytes,
            capacity_bytes: figures.capacity_bytes,
            clock_offset_ms: figures.clock_offset_ms,
        }
    }
}

impl Node {
    /// The latest census to have reached this node; `None` until one has.
    pub fn census(&self) -> Option<Census> {
        let count = self.maintenance.census.lock().clone()?;
        Some(count.census.get_or_init(|| count.to_census()).clone())
    }

    /// The latest count, if it was this node that took it.
    pub(super) fn own_count(&self) -> Option<Arc<Count>> {
        self.maintenance.census.lock().clone().filter(|count| count.term.leader == self.id())
    }

    pub(super) fn own_tally(&self) -> Tally {
        let figures = Figures {
            ready: self.readiness().is_ok(),
            records: self.table.records(self.now()),
            stored_bytes: self.table.stored_bytes(),
            capacity_bytes: self.config.capacity_bytes,
            clock_offset_ms: self.clock.offset_ms(),
        };
        Tally { members: [(self.id(), figures)].into(), ..Tally::default() }
    }

    pub(super) fn leaders_tally(&self) -> Tally {
        let canary = self.maintenance.canary.lock().clone();
        Tally { taken_at: self.now(), canary, ..self.own_tally() }
    }

    pub(super) fn record_census(&self, term: Term, tally: Tally) {
        if term.leader != self.id() {
            self.maintenance.canary.lock().clone_from(&tally.canary);
        }
        let count = Count { term, tally, view: self.membership.view(), census: OnceLock::new() };
        *self.maintenance.census.lock() = Some(Arc::new(count));
    }
}

#[cfg(test)]
impl Tally {
    pub(super) fn of_full_nodes(count: u8) -> Self {
        let figures = Figures {
            ready: true,
            records: 5_000_000,
            stored_bytes: 8 << 30,
            capacity_bytes: 8 << 30,
            clock_offset_ms: -500,
        };
        let members = (0..count).map(|byte| (NodeId::from_bytes([byte; 20]), figures)).collect();
        Self { members, ..Self::default() }
    }
}
