//! What this node knows of its link to each other member.
//!
//! A member is *down* when our own calls fail and the failure detector, which asks others too,
//! does not vouch for it. If only our calls fail, the link is broken and requests are relayed.

use std::collections::BTreeMap;
use std::time::Duration;

use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::host::Signal;
use crate::placement::View;

/// How the last call went. The better sorts first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    Open,
    /// It failed at once, so trying again is cheap.
    Refused,
    /// It timed out, so only probes try again.
    Silent,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LinkState {
    pub reach: Reach,
    /// The smoothed time of a ping.
    pub round_trip: Option<Duration>,
    pub down_since: Option<Instant>,
    /// The room that it has left, from when it refuses a write until it has plenty again.
    pub free_bytes: Option<u32>,
    pub(super) vouched_for: bool,
    pub last_reply: Option<Instant>,
    pub(super) last_probe: Option<Instant>,
}

impl LinkState {
    pub(crate) fn is_up(&self) -> bool {
        self.down_since.is_none()
    }

    /// A number of round trips, but at least `floor`.
    pub(crate) fn round_trips(&self, count: u32, floor: Duration) -> Duration {
        (self.round_trip.unwrap_or_default() * count).max(floor)
    }
}

#[derive(Default)]
pub(crate) struct Reachability {
    links: Mutex<BTreeMap<NodeId, LinkState>>,
    /// Raised when a link opens or breaks, or the detector changes its mind.
    pub changed: Signal,
}

impl Reachability {
    /// A link never tried is presumed open, as is a node's link to itself.
    pub(crate) fn to(&self, member: NodeId) -> LinkState {
        self.links.lock().get(&member).copied().unwrap_or_default()
    }

    /// How many members count towards a majority of the ring, and how many of those are up.
    pub(crate) fn attendance(&self, view: &View) -> (usize, usize) {
        let links = self.links.lock();
        let down = links.iter().filter(|(_, link)| !link.is_up());
        let down = down.filter(|(id, _)| view.voters.iter().any(|voter| voter.id == **id)).count();
        (view.voters.len(), view.voters.len() - down)
    }

    /// Whether most of the ring is up, as seen from here.
    pub(crate) fn see_majority(&self, view: &View) -> bool {
        let (members, up) = self.attendance(view);
        2 * up > members
    }

    pub(super) fn update(&self, member: NodeId, change: impl FnOnce(&mut LinkState)) {
        let mut links = self.links.lock();
        let link = links.entry(member).or_default();
        let before = *link;
        change(link);
        if (link.reach, link.vouched_for) == (before.reach, before.vouched_for) {
            return;
        }
        let up = link.reach == Reach::Open || link.vouched_for;
        link.down_since = (!up).then(|| before.down_since.unwrap_or_else(Instant::now));
        drop(links);
        match (before.is_up(), up) {
            (true, false) => tracing::warn!(%member, "member is down"),
            (false, true) => tracing::info!(%member, "member is up"),
            _ => {}
        }
        self.changed.raise();
    }

    pub(super) fn retain(&self, mut keep: impl FnMut(NodeId) -> bool) {
        self.links.lock().retain(|id, _| keep(*id));
    }
}
