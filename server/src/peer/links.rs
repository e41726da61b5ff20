//! Which link leads to each member.
//!
//! Frames are queued under the table's lock, so a link that has left the table gets no new calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_node::{Peer, Unreachable};
use keyquay_protocol::NodeId;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::Endpoint;
use super::backlog::Backlog;
use super::greeting::{GREETING_TIME, Identity};
use super::link::Link;
use super::refusal::LastRefusal;

/// The calling side of the network. Calls made before the switchboard runs wait for it.
pub(crate) struct Links<E: Endpoint> {
    table: RwLock<HashMap<NodeId, Line<E::Reply>>>,
    /// Holds at most one dial for each member, and the node's few discoveries.
    jobs: mpsc::UnboundedSender<Job<E::Reply>>,
    backlog: Arc<Backlog>,
    pub(super) last_refusal: LastRefusal,
}

enum Line<R> {
    Dialling(Arc<Link<R>>),
    Open {
        link: Arc<Link<R>>,
        peer: Identity,
        is_preferred: bool,
        since: Instant,
    },
    /// A dial has failed. Calls fail at once for a while, unless the member dials us or moves.
    Resting {
        address: String,
        until: Instant,
    },
}

/// Work for the switchboard.
pub(super) enum Job<R> {
    Dial { member: NodeId, address: String, link: Arc<Link<R>> },
    Discover { address: String, found: oneshot::Sender<Vec<NodeId>> },
}

impl<R> Line<R> {
    fn link(&self) -> Option<&Arc<Link<R>>> {
        match self {
            Self::Dialling(link) | Self::Open { link, .. } => Some(link),
            Self::Resting { .. } => None,
        }
    }

    fn needs_dial(&self, to: Peer<'_>) -> bool {
        matches!(self, Self::Resting { address, until }
            if address != to.address || *until <= Instant::now())
    }
}

impl<E: Endpoint> Links<E> {
    pub(super) fn new(jobs: mpsc::UnboundedSender<Job<E::Reply>>, queue_bytes: usize) -> Self {
        Self {
            table: RwLock::default(),
            jobs,
            backlog: Backlog::new(queue_bytes),
            last_refusal: LastRefusal::default(),
        }
    }

    pub(super) fn call(
        &self,
        to: Peer<'_>,
        request: &E::Request,
    ) -> impl Future<Output = Result<E::Reply, Unreachable>> + use<E> {
        let call = self.with_link(to, |link| link.call(request, E::is_withdrawable(request)));
        async move { call.ok_or(Unreachable)??.end().await?.ok_or(Unreachable) }
    }

    pub(super) fn send(&self, to: Peer<'_>, notice: &E::Notice) {
        self.with_link(to, |link| link.notify(notice));
    }

    pub(super) fn discover(
        &self,
        address: &str,
    ) -> impl Future<Output = Result<Vec<NodeId>, Unreachable>> + use<E> {
        let (found, ids) = oneshot::channel();
        self.jobs.send(Job::Discover { address: address.to_owned(), found }).ok();
        async move { ids.await.ok().filter(|ids| !ids.is_empty()).ok_or(Unreachable) }
    }

    /// Waits until the members have read all that was sent, and have the answers they asked for.
    /// A member that never responds holds this up, so the caller sets a time limit.
    pub(crate) async fn settle(&self) {
        let links: Vec<_> = self.table.read().values().filter_map(Line::link).cloned().collect();
        join_all(links.iter().map(|link| async move {
            link.ping().await;
            while link.is_answering() {
                sleep(Duration::from_millis(10)).await;
            }
            link.ping().await;
        }))
        .await;
    }

    fn with_link<T>(
        &self,
        to: Peer<'_>,
        queue: impl FnOnce(&Arc<Link<E::Reply>>) -> T,
    ) -> Option<T> {
        if let Some(line) = self.table.read().get(&to.id).filter(|line| !line.needs_dial(to)) {
            return line.link().map(queue);
        }
        let mut table = self.table.write();
        if table.get(&to.id).is_none_or(|line| line.needs_dial(to)) {
            let link = Link::new(&self.backlog);
            let address = to.address.to_owned();
            self.jobs.send(Job::Dial { member: to.id, address, link: link.clone() }).ok()?;
            table.insert(to.id, Line::Dialling(link));
        }
        table.get(&to.id)?.link().map(queue)
    }

    /// The open link to `member`, and which process is at its other end.
    pub(super) fn open_link(&self, member: NodeId) -> Option<(Arc<Link<E::Reply>>, Identity)> {
        match self.table.read().get(&member)? {
            Line::Open { link, peer, .. } => Some((Arc::clone(link), *peer)),
            _ => None,
        }
    }

    /// The link that a new connection to `peer` is to carry, whoever dialled.
    ///
    /// A second connection replaces the first, which the member must have found dead. But if both
    /// ends dialled at once, both keep the one that `is_preferred`. Should they ever disagree, both
    /// connections finish their calls and close, and the next call dials afresh.
    pub(super) fn attach(&self, peer: Identity, is_preferred: bool) -> Arc<Link<E::Reply>> {
        let mut table = self.table.write();
        let link = match table.get(&peer.id) {
            Some(Line::Dialling(link)) => Arc::clone(link),
            Some(Line::Open { peer: known, is_preferred: true, since, .. })
                if *known == peer && !is_preferred && since.elapsed() < GREETING_TIME =>
            {
                let spare = Link::new(&self.backlog);
                spare.retire();
                return spare;
            }
            Some(Line::Open { link: replaced, .. }) => {
                replaced.retire();
                Link::new(&self.backlog)
            }
            Some(Line::Resting { .. }) | None => Link::new(&self.backlog),
        };
        let since = Instant::now();
        table.insert(peer.id, Line::Open { link: Arc::clone(&link), peer, is_preferred, since });
        link
    }

    /// Sends no more calls by `link`.
    pub(super) fn detach(&self, member: NodeId, link: &Arc<Link<E::Reply>>) {
        let mut table = self.table.write();
        if table.get(&member).and_then(Line::link).is_some_and(|held| Arc::ptr_eq(held, link)) {
            table.remove(&member);
        }
    }

    /// Fails the calls that waited for a dial, unless the member has dialled us meanwhile.
    pub(super) fn give_up(
        &self,
        member: NodeId,
        address: String,
        link: &Arc<Link<E::Reply>>,
        rest: Duration,
    ) {
        let mut table = self.table.write();
        if matches!(table.get(&member), Some(Line::Dialling(held)) if Arc::ptr_eq(held, link)) {
            let now = Instant::now();
            table.retain(|_, line| !matches!(line, Line::Resting { until, .. } if *until <= now));
            table.insert(member, Line::Resting { address, until: now + rest });
            link.close();
        }
    }
}
