//! Asking a gateway about itself, its ring and the caller.

use std::net::IpAddr;

use keyquay_protocol::json::{Census, Concern, WhoamiReply};
use keyquay_protocol::{Key, NodeId};
use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::{Client, Error};

/// One node's account of itself. It serializes as the JSON API writes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The node's place on the circle.
    pub id: NodeId,
    /// The release it runs.
    pub version: String,
    /// Nodes that are up and ready, this one included.
    pub members: usize,
    /// The maintenance leader, if there is one.
    pub leader: Option<NodeId>,
    /// Live records held by this node.
    pub records: u64,
    /// Bytes held by this node.
    pub stored_bytes: u64,
    /// The most bytes it will hold.
    pub capacity_bytes: u64,
    /// The longest TTL it grants, in seconds.
    pub max_ttl: u32,
    /// The longest value it takes.
    pub max_value_bytes: usize,
    /// What is wrong, the worst first; none if all is well.
    #[serde(default)]
    pub concerns: Vec<Concern>,
    /// The service's STUN server, as `stun:HOST:PORT`, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stun: Option<String>,
}

/// The way through the ring to a key. It serializes as the JSON API writes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The key's root, or the replica that stands in for it while it is down.
    pub root: NodeId,
    /// The nodes that hold the key, the root first.
    pub replicas: Vec<NodeId>,
    /// The nodes passed, from the gateway to the root.
    pub path: Vec<NodeId>,
}

/// Who does the walking in a [`Client::route`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RouteMode {
    /// Each node passes the question on.
    #[default]
    Recursive,
    /// The gateway asks each node in turn.
    Iterative,
}

impl Client {
    /// Asks the gateway in use about itself.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// println!("{} nodes are up", client.status().await?.members);
    /// # Ok(()) }
    /// ```
    pub async fn status(&self) -> Result<Status, Error> {
        self.call(Request::get("status")).await
    }

    /// Finds the nodes that hold `key`, and the way to them.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let route = client.route("colors", keyquay_client::RouteMode::Recursive).await?;
    /// println!("{} hops to {}", route.path.len() - 1, route.root);
    /// # Ok(()) }
    /// ```
    pub async fn route(&self, key: impl Into<Key>, mode: RouteMode) -> Result<Route, Error> {
        let mode = match mode {
            RouteMode::Recursive => "recursive",
            RouteMode::Iterative => "iterative",
        };
        self.call(Request::get(format!("route/{}", self.place(key).key)).with("mode", mode)).await
    }

    /// This machine's address as the gateway sees it, outside any NAT. It says nothing of ports,
    /// so it does not replace STUN.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let endpoint = std::net::SocketAddr::new(client.whoami().await?, 51820);
    /// # Ok(()) }
    /// ```
    pub async fn whoami(&self) -> Result<IpAddr, Error> {
        let WhoamiReply { ip } = self.call(Request::get("whoami")).await?;
        Ok(ip)
    }

    /// The leader's latest census, if the gateway in use has one and shows it to the public. This
    /// serves Keyquay's own command line, and is not part of the stable API.
    #[doc(hidden)]
    pub async fn census(&self) -> Option<Census> {
        self.gateways.preferred().fetch(&Request::get("cluster"), self.timeout).await.ok()
    }
}
