//! All that a node knows of rooms, in both its roles, and how the two meet within one node.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyquay_protocol::NodeId;
use tokio::time::Instant;

use super::absence::Absence;
use super::gateway::Gateway;
use super::hub::Hub;
use super::map::Map;
use crate::cluster::{Peers, RingClock};
use crate::table::Table;

pub(super) struct State {
    pub me: NodeId,
    pub map: Map,
    pub absence: Absence,
    pub gateway: Gateway,
    pub hub: Hub,
    /// Whether the courier will look in by itself within a tick.
    pub is_ticking: bool,
}

impl State {
    pub(super) fn new(
        peers: &Peers,
        table: Arc<Table>,
        clock: Arc<RingClock>,
        backlog_bytes: usize,
        first_number: u64,
    ) -> Self {
        let (me, map, now) = (peers.id(), Map::new(peers, BTreeSet::new()), Instant::now());
        let knows_others = peers.view().others().next().is_some();
        let lease = super::lease::Lease::new(me, knows_others, now);
        let mut hub = Hub::new(me, lease, table, clock, backlog_bytes / 2, first_number);
        hub.review_lease(&map, now);
        let gateway = Gateway::new(me, backlog_bytes / 2, first_number);
        Self { me, map, absence: Absence::default(), gateway, hub, is_ticking: false }
    }

    /// Takes in who has come and gone, and whether the lease has lapsed. Nothing is done without.
    pub(super) fn catch_up(&mut self, peers: &Peers, now: Instant) {
        if !self.map.is_current(peers) {
            self.redraw_map(peers, now);
        } else if self.hub.lease.has_lapsed(now) {
            self.review_lease(now);
        }
    }

    /// Takes in which hubs have stopped calling the roll, or have begun again.
    pub(super) fn heed_absence(&mut self, peers: &Peers, now: Instant) {
        if self.absence.absent(now) != self.map.absent {
            self.redraw_map(peers, now);
        }
    }

    fn redraw_map(&mut self, peers: &Peers, now: Instant) {
        self.map = Map::new(peers, self.absence.absent(now));
        self.gateway.follow(&self.map, now);
        self.review_lease(now);
    }

    /// A hub's own members must be in before it opens a room, as everybody else's are.
    pub(super) fn review_lease(&mut self, now: Instant) {
        self.hub.shrink_lease(&self.map, now);
        self.serve_self(now);
        self.hub.review_lease(&self.map, now);
    }

    pub(super) fn tick(&mut self, peers: &Peers, now: Instant) {
        self.heed_absence(peers, now);
        self.review_lease(now);
        self.hub.tick(now);
        self.gateway.tick(now);
    }

    /// Carries all that this node's gateway and its own hub have for each other.
    pub(super) fn serve_self(&mut self, now: Instant) {
        let Self { me, gateway, hub, .. } = self;
        loop {
            if let Some(request) = gateway.next_opening(*me, now) {
                gateway.opened(*me, request.nonce, Some(hub.open_session(&request, now)), now);
            } else if let Some(ops) = gateway.next_ops(*me, now) {
                gateway.answered(*me, ops.label, Some(hub.apply(&ops, now)), now);
            } else if let Some(news) = hub.next_news(*me, now) {
                hub.answered(*me, news.label, Some(gateway.hear(&news, now)), now);
            } else {
                return;
            }
        }
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.gateway.is_idle() && self.hub.is_idle(now)
    }

    pub(super) fn needs_courier(&self, now: Instant) -> bool {
        (!self.is_ticking && !self.is_idle(now))
            || self.gateway.due(now).next().is_some()
            || self.hub.due(now).next().is_some()
            || (self.hub.lease.lacks_keys() && self.hub.lease.due(&self.map, now).next().is_some())
    }
}
