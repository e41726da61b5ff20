//! Watching a namespace. All who watch one at this gateway share a [`Follower`].

use std::collections::HashMap;
use std::sync::Arc;

use keyquay_node::{Caller, Consistency, Error, Node, Permit};
use keyquay_protocol::{Key, Namespace};
use keyquay_redir::{Tracker, Tree};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::follower::{Arrival, Follower, Shared};
use super::roll::{Addresses, Bookmark, Event};
use crate::gateway::failure::Failure;
use crate::gateway::session::Session;
use crate::scheduler::Hold;

/// Catching up with a namespace takes about this much less work than reading it.
const CATCH_UPS_PER_READ: usize = 32;

/// The namespaces that are being followed, each by the key under which its memory is accounted.
#[derive(Clone, Default)]
pub(in crate::gateway) struct Followers(Arc<Mutex<HashMap<Key, Handle>>>);

struct Handle {
    arrivals: mpsc::WeakUnboundedSender<Arrival>,
    shared: watch::Receiver<Shared>,
}

/// One client's watch of a namespace.
pub(in crate::gateway) struct Watch {
    shared: watch::Receiver<Shared>,
    bookmark: Bookmark,
    /// Keeps the follower running.
    _arrivals: mpsc::UnboundedSender<Arrival>,
    _charges: (Permit, Hold),
}

impl Followers {
    /// The memory that the watchers of the namespace with this `account` share.
    pub(in crate::gateway) fn bytes_of(&self, node: &Node, account: Key) -> usize {
        let shared = self.0.lock().get(&account).map(|handle| handle.shared.clone());
        shared.map_or(0, |shared| {
            let Shared { roll, key_bytes, loading, .. } = &*shared.borrow();
            roll.bytes
                + key_bytes
                + loading.iter().map(|key| node.watched_bytes(*key)).sum::<usize>()
        })
    }

    /// Joins a namespace's watchers, and says whether its follower had to be started.
    fn subscribe(
        &self,
        node: &Node,
        account: Key,
        (namespace, consistency): (Namespace, Consistency),
    ) -> (mpsc::UnboundedSender<Arrival>, watch::Receiver<Shared>, bool) {
        let mut followers = self.0.lock();
        if let Some(handle) = followers.get(&account)
            && let Some(arrivals) = handle.arrivals.upgrade()
        {
            return (arrivals, handle.shared.clone(), false);
        }
        let (arrive, mut arrivals) = mpsc::unbounded_channel();
        let (shared, seen) = watch::channel(Shared::default());
        followers.insert(account, Handle { arrivals: arrive.downgrade(), shared: seen.clone() });

        let (tracker, keys) = (Tracker::new(Tree::new(namespace)), node.watch_set(consistency));
        let (mut follower, followers) = (Follower { tracker, keys, shared }, self.clone());
        tokio::spawn(async move {
            let failure = follower.run(&mut arrivals).await.err();
            let (followers, ours) = (&mut *followers.0.lock(), follower.shared.subscribe());
            if followers.get(&account).is_some_and(|handle| handle.shared.same_channel(&ours)) {
                followers.remove(&account);
            }
            // Slow watchers keep the roll, and nobody would be charged for it.
            if failure.is_some() {
                follower.shared.send_replace(Shared { failure, ..Shared::default() });
            }
        });
        (arrive, seen, true)
    }
}

impl Watch {
    /// Starts a watch that has every join and leave made before now, and ends the session's turn.
    pub(in crate::gateway) async fn start(
        session: &Session,
        caller: &Caller,
        namespace: Namespace,
    ) -> Result<Self, Failure> {
        let (gateway, consistency) = (&session.gateway, caller.consistency);
        // No client can name it, since it is the hash of what is not UTF-8.
        let account =
            Key::hash([&[0xff, consistency as u8], namespace.as_str().as_bytes()].concat());
        let charges = (session.node().take_permit(caller)?, session.follow(account)?);
        let (arrivals, mut shared, is_first) =
            gateway.followers.subscribe(session.node(), account, (namespace, consistency));
        if !is_first {
            session.charge_for(gateway.watched_bytes(account) / CATCH_UPS_PER_READ);
            session.end_turn();
        }

        let (arrival, caught_up) = oneshot::channel();
        // If the follower has stopped, the arrival is dropped.
        arrivals.send(arrival).ok();
        if caught_up.await.is_err() {
            // The follower drops its arrivals first, and only then says why it has stopped.
            until(&mut shared, |_| Ok(None::<()>)).await?;
            return Err(Error::Unavailable.into());
        }
        session.charge_for(gateway.watched_bytes(account));
        session.end_turn();
        let bookmark = shared.borrow().roll.bookmark();
        Ok(Self { shared, bookmark, _arrivals: arrivals, _charges: charges })
    }

    /// The next event, or `None` once the node is shutting down. Cancel-safe.
    pub(in crate::gateway) async fn next(&mut self) -> Result<Option<Event>, Failure> {
        let bookmark = &mut self.bookmark;
        until(&mut self.shared, |shared| Ok(shared.roll.read(bookmark)?)).await
    }

    /// The addresses, and whether they were read without a majority.
    pub(in crate::gateway) fn addresses(&self) -> Result<(Arc<Addresses>, bool), Failure> {
        let Shared { roll, degraded, failure, .. } = &*self.shared.borrow();
        failure.clone().map_or_else(|| Ok((roll.addresses(), *degraded)), Err)
    }

    /// Waits until the addresses are as `awaited`, or the node is shutting down.
    pub(in crate::gateway) async fn wait_for(
        &mut self,
        awaited: impl Fn(&Addresses) -> bool,
    ) -> Result<(), Failure> {
        let look = |shared: &Shared| Ok(awaited(&shared.roll.addresses()).then_some(()));
        until(&mut self.shared, look).await.map(drop)
    }
}

/// Shows `look` what is shared, now and after each change, until that gives something.
async fn until<T>(
    shared: &mut watch::Receiver<Shared>,
    mut look: impl FnMut(&Shared) -> Result<Option<T>, Failure>,
) -> Result<Option<T>, Failure> {
    loop {
        let found = match &*shared.borrow_and_update() {
            Shared { failure: Some(failure), .. } => return Err(failure.clone()),
            shared => look(shared)?,
        };
        if found.is_some() || shared.changed().await.is_err() {
            return Ok(found);
        }
    }
}
