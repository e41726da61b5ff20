//! The node's [`Transport`] on a real network: one TLS connection for each pair of members, opened
//! when first needed, and carrying the calls of both.
//!
//! A call is written into the [`link`] to its member. If that link has no connection yet, the
//! [`Switchboard`] dials, the two ends [greet](greeting) each other, and from then on one task runs
//! the [`connection`]: it sends what the link has queued, and answers what comes in.

mod backlog;
mod connection;
mod frame;
mod greeting;
mod link;
mod links;
mod refusal;
mod switchboard;
mod tls;
mod watchdog;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use keyquay_node::{Node, Notice, Peer, Reply, Request, Transport, Unreachable};
use keyquay_protocol::NodeId;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use greeting::Terms;
pub(crate) use links::Links;
pub(crate) use switchboard::Switchboard;
pub(crate) use tls::ClusterSecret;

/// What the network asks of the node. Tests put something simpler behind it.
pub(crate) trait Endpoint: Clone + Send + Sync + 'static {
    type Request: Serialize + DeserializeOwned + Send;
    type Reply: Serialize + DeserializeOwned + Send;
    type Notice: Serialize + DeserializeOwned;

    fn id(&self) -> NodeId;
    fn address_of(&self, member: NodeId) -> Option<String>;
    fn answer(&self, request: Self::Request) -> impl Future<Output = Self::Reply> + Send;
    fn hear(&self, notice: Self::Notice);
    /// Whether work on `request` stops when its caller gives up.
    fn is_withdrawable(request: &Self::Request) -> bool;
}

impl Endpoint for Node {
    type Request = Request;
    type Reply = Reply;
    type Notice = Notice;

    fn id(&self) -> NodeId {
        self.id()
    }

    fn address_of(&self, member: NodeId) -> Option<String> {
        self.address_of(member)
    }

    fn answer(&self, request: Request) -> impl Future<Output = Reply> + Send {
        self.answer(request)
    }

    fn hear(&self, notice: Notice) {
        self.hear(notice);
    }

    fn is_withdrawable(request: &Request) -> bool {
        request.may_queue()
    }
}

impl Transport for Links<Node> {
    fn call(
        &self,
        to: Peer<'_>,
        request: Request,
    ) -> BoxFuture<'static, Result<Reply, Unreachable>> {
        self.call(to, &request).boxed()
    }

    fn send(&self, to: Peer<'_>, notice: Notice) {
        self.send(to, &notice);
    }

    fn discover(&self, address: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>> {
        self.discover(address).boxed()
    }

    fn refusal(&self) -> Option<String> {
        self.last_refusal.cause()
    }
}

/// The transport of a node that has no peer port, and so reaches nobody.
pub(crate) fn alone() -> Arc<dyn Transport> {
    Arc::new(Alone)
}

struct Alone;

impl Transport for Alone {
    fn call(&self, _: Peer<'_>, _: Request) -> BoxFuture<'static, Result<Reply, Unreachable>> {
        future::err(Unreachable).boxed()
    }

    fn send(&self, _: Peer<'_>, _: Notice) {}

    fn discover(&self, _: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>> {
        future::err(Unreachable).boxed()
    }

    fn refusal(&self) -> Option<String> {
        Some("this node was started without --peer-listen, which a member needs".to_owned())
    }
}

#[cfg(test)]
mod tests;
