//! Checks of the ring itself: its disks, its census and its leader.

use std::time::Duration;

use keyquay_node::{Node, NotReady, Slot, Store as _, Timestamp};
use keyquay_protocol::json::{Census, CensusMember, NotRetired};

use crate::world::World;

impl World {
    /// Whether the members are those that run, and every row that is not about to expire is on
    /// exactly three disks, byte for byte.
    pub(crate) fn has_converged(&self) -> bool {
        let hosts = self.running();
        let is_current = |census: Census| {
            census.members.len() == hosts.len() && census.under_replicated_ranges == 0
        };
        if !self.is_settled() || !self.nodes().iter().all(|it| it.census().is_some_and(is_current))
        {
            return false;
        }
        let lasting = Slot { forget_at: self.now() + Duration::from_secs(12), serial: 0 };
        let copies = hosts.iter().flat_map(|host| self.hosts[*host].disk.scan(lasting));
        let mut copies: Vec<_> = copies.map(|(slot, row)| (slot.forget_at, row)).collect();
        copies.sort();
        copies.chunk_by(|one, next| one == next).all(|same| same.len() == 3)
    }

    pub(crate) fn has_retired_the_dead(&self) -> bool {
        self.nodes().iter().all(|node| node.known_members() <= self.running().len())
    }

    pub(crate) fn has_room(&self) -> bool {
        let has_room = |node: &Node| 2 * node.status().stored_bytes < node.config().capacity_bytes;
        self.nodes().iter().all(has_room)
    }

    /// Does as an operator must for a zone that will not come back.
    pub(crate) async fn forget_lost_zones(&self) {
        let node = self.nodes().remove(0);
        for member in node.census().into_iter().flat_map(|census| census.members) {
            if member.not_retired == Some(NotRetired::ZoneDown) {
                node.forget(member.id, false).await.ok();
            }
        }
    }

    /// Whether all the nodes follow one of themselves.
    pub(crate) fn has_one_leader(&self) -> bool {
        let nodes = self.nodes();
        nodes
            .iter()
            .any(|leader| nodes.iter().all(|node| node.status().leader == Some(leader.id())))
    }

    /// Whether a census taken after `since` gives a true reason for all that the ring lacks.
    pub(crate) fn has_accounted_for_losses(&self, since: Timestamp) -> bool {
        // The zone that is lost may be the whole ring, which leaves nobody to give an account.
        if self.nodes().iter().all(|node| node.readiness() == Err(NotReady::Seeking)) {
            return true;
        }
        self.nodes().iter().any(|node| {
            // A node goes by its peers' last time, even if that was wrong and they have all died.
            let is_astray = matches!(node.readiness(), Err(NotReady::ClockAstray { .. }));
            let now = if is_astray { node.now() } else { self.now() };
            node.census().is_some_and(|census| {
                let taken_at = Timestamp::from_secs(census.taken_at);
                now - self.now().since(since) < taken_at && taken_at < now && is_explained(&census)
            })
        })
    }

    /// What each node says of itself and of the ring.
    pub(crate) fn describe(&self) -> String {
        let describe = |host: usize| {
            let node = self.node(host);
            let (readiness, status) = (node.readiness(), node.status());
            let (id, members, records) = (status.id, status.members, status.records);
            let leader = status.leader.map(|id| id.to_string());
            format!(
                "\n  host {host}, {id}: {readiness:?}, {members} members, {records} records, led by {leader:?}"
            )
        };
        let census = self.nodes().iter().filter_map(|it| it.census()).max_by_key(|it| it.taken_at);
        self.running().into_iter().map(describe).chain([format!("\n  {census:?}")]).collect()
    }
}

/// Time alone ends the other two reasons for not retiring a member, so they explain nothing.
fn is_explained(census: &Census) -> bool {
    let down: Vec<_> = census.members.iter().filter(|member| !member.up).collect();
    let is_short_of_room = census.members.iter().any(|member| member.short_of_room);
    let has_true_reason = |member: &&CensusMember| match member.not_retired {
        Some(NotRetired::NoMajority) => {
            down.len() >= census.members.iter().filter(|it| it.ready).count()
        }
        // A hand-off that cannot end shows that it went down before another's copies were remade.
        Some(NotRetired::MightLoseWrites) => {
            down.len() > 1 || is_short_of_room || census.handoff.is_some()
        }
        Some(NotRetired::ZoneDown) => {
            census.members.iter().all(|it| !it.up || it.zone != member.zone)
        }
        _ => false,
    };
    down.iter().all(has_true_reason)
        && (census.under_replicated_ranges == 0
            || census.members.len() < 3
            || !down.is_empty()
            || is_short_of_room)
}
