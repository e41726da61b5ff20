//! Which node is the hub of each key: the first of its owners that is up, as seen from here.

use std::collections::{BTreeMap, BTreeSet};

use keyquay_protocol::{Key, NodeId};

use crate::cluster::Peers;
use crate::model::{Edge, Span, Spans, first_key};
use crate::placement::{Members, Stage};

pub(super) struct Map {
    version: Version,
    /// Empty on a node that reaches no majority.
    cells: Vec<(Span, NodeId)>,
    /// The same, by hub.
    keys: BTreeMap<NodeId, Spans>,
    /// Those who count towards a majority of the ring, up or down.
    pub voters: Vec<NodeId>,
    /// Those that are nobody's hub and are not waited for, whatever the failure detector says.
    pub absent: BTreeSet<NodeId>,
    /// The other members that are up. The absent are among them, or two could shun each other.
    pub others: Vec<NodeId>,
}

/// Changes whenever the map may have.
type Version = (u64, u64, bool);

fn version(Peers { links, membership, .. }: &Peers) -> Version {
    (links.changed.count(), membership.changed.count(), membership.awaits_fellow())
}

/// The hub of keys whose owners are all down. Rooms need no disk, so any member will do.
fn stand_in(hubs: &Members, span: &Span) -> Option<NodeId> {
    let next = hubs.iter().find(|hub| hub.id.as_bytes() >= first_key(span).as_bytes());
    next.or(hubs.first()).map(|hub| hub.id)
}

impl Map {
    pub(super) fn new(peers: &Peers, absent: BTreeSet<NodeId>) -> Self {
        let version @ (.., awaits_fellow) = version(peers);
        let view = peers.view();
        let mut up: Members = view.ring.iter().filter(|it| peers.is_up(it)).cloned().collect();
        let others = up.iter().map(|member| member.id).filter(|id| *id != view.me.id).collect();
        up.retain(|member| !absent.contains(&member.id));
        let serving: Members = up.iter().filter(|it| it.stage == Stage::Serving).cloned().collect();
        let hubs = if serving.is_empty() { &up } else { &serving };
        let may_serve =
            view.me.stage.is_in_ring() && !awaits_fellow && peers.links.see_majority(&view);
        let is_hub = |id: &NodeId| hubs.binary_search_by_key(id, |hub| hub.id).is_ok();
        let cells = view.cells().filter(|_| may_serve).filter_map(|(span, owners)| {
            let first_owner = owners.map(|owner| owner.id).find(is_hub);
            Some((span.clone(), first_owner.or_else(|| stand_in(hubs, span))?))
        });
        let (cells, mut keys) = (Vec::from_iter(cells), BTreeMap::<NodeId, Spans>::new());
        cells.iter().for_each(|(span, hub)| keys.entry(*hub).or_default().insert(span.clone()));
        Self {
            version,
            cells,
            keys,
            absent,
            voters: view.voters.iter().map(|voter| voter.id).collect(),
            others,
        }
    }

    pub(super) fn is_current(&self, peers: &Peers) -> bool {
        self.version == version(peers)
    }

    pub(super) fn hub_of(&self, key: Key) -> Option<NodeId> {
        let index = self.cells.partition_point(|(span, _)| span.end <= Edge::At(key));
        self.cells.get(index).map(|(_, hub)| *hub)
    }

    pub(super) fn keys_of(&self, hub: NodeId) -> Spans {
        self.keys.get(&hub).cloned().unwrap_or_default()
    }
}
