//! Walking the overlay to a key's root, by that member's id.

use keyquay_protocol::json::RouteReply;
use keyquay_protocol::{Key, NodeId};

use super::Peers;
use crate::model::Error;
use crate::wire::{Route, RouteRequest};

/// Far more than any ring needs; it stops a walk among nodes whose member lists disagree.
const MAX_HOPS: u8 = 64;

/// Who does the walking.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RouteMode {
    /// Each hop forwards to the next.
    #[default]
    Recursive,
    /// The asker contacts each hop in turn.
    Iterative,
}

pub(crate) struct Router<'a>(pub &'a Peers);

impl Router<'_> {
    pub(crate) async fn answer(
        &self,
        RouteRequest { key, recursive, hops_left }: RouteRequest,
    ) -> Route {
        Route { hops: self.hops_from_here(key, recursive, hops_left).await.ok() }
    }

    /// The path from this node to the root of `key`, or to the owner that stands in for it.
    pub(crate) async fn route(&self, key: Key, mode: RouteMode) -> Result<RouteReply, Error> {
        let owners = self.0.view().replicas(key);
        let root = owners.owners().find(|it| self.0.is_up(it)).ok_or(Error::Unavailable)?.id;
        let key = Key::from(root);
        let recursive = mode == RouteMode::Recursive;
        let mut path = vec![self.0.id()];
        let mut ahead = self.hops_from_here(key, recursive, MAX_HOPS).await?;
        while let Some(&last) = ahead.last() {
            path.append(&mut ahead);
            if !recursive {
                let hops_left = MAX_HOPS.saturating_sub(path.len() as u8);
                ahead = self.hops_from(last, key, recursive, hops_left).await?;
            }
        }
        let replicas = owners.owners().map(|owner| owner.id).collect();
        let has_arrived = path.last() == Some(&root);
        has_arrived.then_some(RouteReply { root, replicas, path }).ok_or(Error::Unavailable)
    }

    /// The next hop, and if `recursive` all after it.
    async fn hops_from_here(
        &self,
        key: Key,
        recursive: bool,
        hops_left: u8,
    ) -> Result<Vec<NodeId>, Error> {
        let Some(next) = self.0.overlay().next_hop(key).map(|member| member.id) else {
            return Ok(Vec::new());
        };
        let hops_left = hops_left.checked_sub(1).ok_or(Error::Unavailable)?;
        let mut hops = vec![next];
        if recursive {
            hops.extend(self.hops_from(next, key, recursive, hops_left).await?);
        }
        Ok(hops)
    }

    async fn hops_from(
        &self,
        node: NodeId,
        key: Key,
        recursive: bool,
        hops_left: u8,
    ) -> Result<Vec<NodeId>, Error> {
        let view = self.0.view();
        let member = view.member(node).ok_or(Error::Unavailable)?;
        let route = self.0.call(member, &RouteRequest { key, recursive, hops_left }).await;
        route.ok().and_then(|route| route.hops).ok_or(Error::Unavailable)
    }
}
