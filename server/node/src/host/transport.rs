//! What a node asks of the network.

use futures_util::future::BoxFuture;
use keyquay_protocol::NodeId;

use crate::placement::Member;
use crate::wire::{Notice, Reply, Request};

/// A member, and where it was last known to listen.
#[derive(Debug, Clone, Copy)]
pub struct Peer<'a> {
    /// Who must answer. Another node at the same address will not do.
    pub id: NodeId,
    /// A host and port.
    pub address: &'a str,
}

impl<'a> From<&'a Member> for Peer<'a> {
    fn from(member: &'a Member) -> Self {
        Self { id: member.id, address: &member.address }
    }
}

/// No reply will come. The request may or may not have arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the peer could not be reached")]
pub struct Unreachable;

/// Carries messages between members, who are authenticated and trusted.
///
/// Messages may be lost, delayed, reordered or duplicated. Time-outs are the node's business: a
/// transport fails a call only when it knows that no reply will come.
pub trait Transport: Send + Sync + 'static {
    /// Has `to` run `Node::answer`.
    ///
    /// The request is on its way when this returns, and is delivered even if the future is dropped.
    /// Dropping the future of a request that [`Request::may_queue`] also drops the peer's work.
    fn call(
        &self,
        to: Peer<'_>,
        request: Request,
    ) -> BoxFuture<'static, Result<Reply, Unreachable>>;

    /// Has `to` run `Node::hear`, if it can be reached.
    fn send(&self, to: Peer<'_>, notice: Notice);

    /// Finds out who listens at `address`, resolving it afresh. That may be this node, or several.
    fn discover(&self, address: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>>;

    /// Why a node that was lately dialled and this one cannot be in one ring, for the operator.
    fn refusal(&self) -> Option<String> {
        None
    }
}
