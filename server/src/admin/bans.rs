//! Bans: the commands, and the loop that keeps this gateway up to date with those given elsewhere.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use ipnet::IpNet;
use keyquay_node::{Ban, Consistency, Error, Node, Prefix};
use tokio::time::sleep;

use super::Admin;
use super::commands::{Asked, parse};
use super::wire::{Done, Listed, SetBan};
use crate::access::{Access, parse_network};
use crate::gateway::{Failure, json_response};

/// With the time that a silent replica can take, this keeps a ban's way round the ring under 5 s.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// Has `access` keep out just the networks that are banned, and says whether a majority agreed.
pub(crate) async fn enforce_bans(node: &Node, access: &Access) -> bool {
    let has_majority = node.refresh_bans().await;
    let network = |Ban { network, .. }| IpNet::new(network.address, network.bits).ok();
    access.ban(node.bans().into_iter().filter_map(network).collect());
    has_majority
}

impl Admin {
    /// Goes on until the listeners close.
    pub(crate) async fn follow_bans(self: Arc<Self>) {
        let following = async {
            loop {
                tokio::join!(
                    enforce_bans(&self.node, &self.gateway.access),
                    sleep(REFRESH_INTERVAL)
                );
            }
        };
        self.closing.run_until_cancelled(following).await;
    }
}

pub(super) async fn set(
    State(admin): State<Arc<Admin>>,
    Asked(consistency): Asked,
    body: Bytes,
) -> Result<Response, Failure> {
    let SetBan { network, seconds } = parse(&body)?;
    let network = parse_network(&network).map_err(Failure::invalid)?;
    let prefix = Prefix { address: network.network(), bits: network.prefix_len() };
    if seconds == Some(0) {
        check_is_banned(&admin, network, prefix).await?;
    }
    let time = seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
    let degraded = admin.node.set_ban(prefix, time, consistency).await?.degraded;
    let did = if time.is_zero() { "lifted the ban on" } else { "banned" };
    tracing::info!(%network, seconds, degraded, "the operator {did} a network");
    enforce_bans(&admin.node, &admin.gateway.access).await;
    Ok(json_response(&Done { degraded }))
}

/// To lift nothing, and say that it was done, would leave the operator's client shut out.
async fn check_is_banned(admin: &Admin, network: IpNet, prefix: Prefix) -> Result<(), Failure> {
    let access = &admin.gateway.access;
    enforce_bans(&admin.node, access).await;
    let has_own_ban = admin.node.bans().iter().any(|ban| ban.network == prefix);
    if !has_own_ban && access.is_banned(network.network()) {
        let detail =
            format!("{network} has no ban of its own, and overlaps another; `bans` lists them");
        return Err(Failure::invalid(detail));
    }
    Ok(())
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Asked(consistency): Asked,
) -> Result<Response, Failure> {
    let degraded = !enforce_bans(&admin.node, &admin.gateway.access).await;
    if degraded && consistency == Consistency::Quorum {
        return Err(Error::Unavailable.into());
    }
    Ok(json_response(&Listed { items: admin.node.bans(), degraded }))
}
