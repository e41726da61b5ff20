//! The census: each member's figures, gathered by a wave's echoes and spread by its announcement.
//!
//! Only what the member list cannot tell travels with the wave. Each node adds the rest itself.

use std::sync::{Arc, OnceLock};

use keyquay_protocol::json::{Census, CensusMember, Handoff, NotRetired};

use super::Election;
use super::canary::Ledger;
use crate::cluster::Health;
use crate::host::Clock as _;
use crate::model::{RowKinds, share};
use crate::placement::{Member, Replicas, View};
use crate::replica::Progress;
use crate::table::Table;
use crate::wire::{Figures, Tally, Term};

/// Where this node's own figures come from.
pub(crate) struct Vitals {
    pub health: Health,
    pub table: Arc<Table>,
    pub progress: Arc<Progress>,
    pub row_kinds: RowKinds,
}

impl Vitals {
    fn figures(&self) -> Figures {
        Figures {
            ready: self.health.readiness().is_ok(),
            records: self.table.records(),
            stored_bytes: self.table.stored_bytes(),
            capacity_bytes: self.table.capacity_bytes(),
            clock_offset_ms: self.health.clock.offset_ms(),
            short_of_room: self.progress.is_short_of_room(),
            row_kinds: self.row_kinds,
        }
    }
}

fn is_well(figures: Figures) -> bool {
    figures.ready && !figures.short_of_room
}

/// The tally of a wave that won, and the member list as it stood then.
pub(super) struct Count {
    term: Term,
    tally: Tally,
    pub view: Arc<View>,
    handoff: Option<Handoff>,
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

    /// Why a member that was not reached may not be retired. If it is only `NotDue`, it may in time.
    pub(super) fn why_not_retire(&self, member: &Member) -> NotRetired {
        if !self.is_majority() {
            NotRetired::NoMajority
        } else if self.has_lost_zone_of(member) {
            NotRetired::ZoneDown
        } else if !self.view.at_risk_without(member, |it| self.reached(it), |_| false).is_empty() {
            NotRetired::MightLoseWrites
        } else if self.view.ranges().any(|range| self.is_being_copied(&range)) {
            NotRetired::Copying
        } else {
            NotRetired::NotDue
        }
    }

    /// Whether its whole zone is down, and held more than one node's copies are worth replacing.
    fn has_lost_zone_of(&self, member: &Member) -> bool {
        let (zone, zones) = (member.zone(), self.view.zones());
        zones.get(&zone).is_some_and(|members| {
            members.iter().all(|member| !self.reached(member))
                && (members.len() > 1 || zones.len() <= self.view.copies())
        })
    }

    /// A copy that cannot be made is not waited for: it has no room, or too few holders to come from.
    fn is_being_copied(&self, range: &Replicas) -> bool {
        let reached = || range.seats.iter().filter(|seat| self.reached(&seat.member));
        let mut lacking = reached().filter(|seat| seat.owns && !seat.holds);
        lacking.any(|seat| !self.figures(&seat.member).short_of_room)
            && range.is_quorum_of_holders(reached())
    }

    fn figures(&self, member: &Member) -> Figures {
        self.tally.members.get(&member.id).copied().unwrap_or_default()
    }

    fn to_census(&self) -> Census {
        let members: Vec<_> = self.view.ring.iter().map(|member| self.describe(member)).collect();
        let total = |figure: fn(&CensusMember) -> u64| {
            members.iter().map(figure).fold(0, u64::saturating_add)
        };
        let is_short = |range: &Replicas| {
            range.holders().filter(|seat| self.reached(&seat.member)).count()
                < self.view.wanted_copies()
        };
        Census {
            leader: self.term.leader,
            epoch: self.term.epoch,
            taken_at: self.tally.taken_at.as_secs(),
            records: total(|member| member.records),
            stored_bytes: total(|member| member.stored_bytes),
            capacity_bytes: total(|member| member.capacity_bytes),
            under_replicated_ranges: self.view.ranges().filter(is_short).count(),
            canary: self
                .tally
                .canary
                .as_ref()
                .and_then(Ledger::decode)
                .as_ref()
                .map(Ledger::report),
            usable_share: self.view.usable_share(),
            vital_zones: self.view.vital_zones(),
            handoff: self.handoff.clone(),
            members,
        }
    }

    fn describe(&self, member: &Member) -> CensusMember {
        let (figures, up) = (self.figures(member), self.reached(member));
        CensusMember {
            id: member.id,
            public_url: member.public_url.clone(),
            zone: member.zone(),
            share: self
                .view
                .owners()
                .find(|(it, _)| it.id == member.id)
                .map_or(0.0, |it| share(it.1)),
            up,
            ready: figures.ready,
            records: figures.records,
            stored_bytes: figures.stored_bytes,
            capacity_bytes: figures.capacity_bytes,
            clock_offset_ms: figures.clock_offset_ms,
            short_of_room: figures.short_of_room,
            row_kinds: figures.row_kinds.0,
            not_retired: (!up).then(|| self.why_not_retire(member)),
        }
    }
}

impl Election {
    /// The latest census to have reached this node; `None` until one has.
    pub(crate) fn census(&self) -> Option<Census> {
        let count = self.count.lock().clone()?;
        Some(count.census.get_or_init(|| count.to_census()).clone())
    }

    /// The latest count, if it was this node that took it.
    pub(super) fn own_count(&self) -> Option<Arc<Count>> {
        self.count.lock().clone().filter(|count| count.term.leader == self.peers.id())
    }

    /// Whether the last count found every member well, and nothing has changed since.
    pub(super) fn is_all_well(&self) -> bool {
        let view = self.peers.view();
        self.count.lock().as_ref().is_some_and(|count| {
            count.view.digest == view.digest
                && count.handoff.is_none()
                && view.ring.iter().all(|it| is_well(count.figures(it)) && self.peers.is_up(it))
        })
    }

    /// Whether this node was well at the last count, and is not now.
    pub(super) fn has_fallen_ill(&self) -> bool {
        let count = self.count.lock().clone();
        count.is_some_and(|it| is_well(it.figures(&it.view.me))) && !is_well(self.vitals.figures())
    }

    pub(super) fn own_tally(&self) -> Tally {
        Tally { members: [(self.peers.id(), self.vitals.figures())].into(), ..Tally::default() }
    }

    pub(super) fn leaders_tally(&self) -> Tally {
        let canary = self.canary.lock().as_ref().map(Ledger::encode);
        Tally { taken_at: self.clock.now(), canary, ..self.own_tally() }
    }

    pub(super) fn record_census(&self, term: Term, tally: Tally) {
        if term.leader != self.peers.id() {
            *self.canary.lock() = tally.canary.as_ref().and_then(Ledger::decode);
        }
        let view = self.peers.view();
        let handoff = self.handoff.lock().measure(&view, |id| tally.members.contains_key(&id));
        let count = Count { term, tally, view, handoff, census: OnceLock::new() };
        *self.count.lock() = Some(Arc::new(count));
    }
}
