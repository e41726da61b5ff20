//! Walking the overlay to a key's root.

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

    /// The path from this node to the closest node to `key` that is up.
    pub(crate) async fn route(&self, key: Key, mode: RouteMode) -> Result<RouteReply, Error> {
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
        let replicas = self.0.view().replicas(key).owners().map(|owner| owner.id).collect();
        Ok(RouteReply { root: path[path.len() - 1], replicas, path })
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
