//! A namespace's members, kept in memory by a task that watches them.

use std::collections::BTreeSet;

use keyquay_protocol::{Address, Key};
use keyquay_redir::{Circle, Registration, Share};
use tokio::sync::watch;

use super::{MemberEvent, Namespace};
use crate::{Error, Feed};

/// Keeps a namespace's members in memory, and answers lookups without a request. Clones are cheap
/// and share one watch, which ends when the last of them is dropped.
///
/// While no gateway can be reached, it answers from the members that it last knew.
///
/// ```no_run
/// # async fn f(cache: keyquay_client::Namespace) -> Result<(), keyquay_client::Error> {
/// let follower = cache.follow().await?;
/// if let Some(member) = follower.lookup("user:42") {
///     println!("ask {}", member.address());
/// }
///
/// let mut handovers = follower.handovers("10.0.0.7:6379");
/// while let Some(handover) = handovers.next().await {
///     let handover = handover?;
///     handover.gained.ranges().for_each(|keys| println!("load {keys:?}"));
///     handover.lost.ranges().for_each(|keys| println!("drop {keys:?}"));
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Follower(watch::Receiver<Known>);

#[derive(Debug)]
struct Known {
    members: Circle,
    /// What ended the watch.
    failure: Option<Error>,
}

/// A change in the keys for which one address is responsible.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handover {
    /// The keys that have become its own.
    pub gained: Share,
    /// The keys that have gone to others.
    pub lost: Share,
    /// All the keys that it has now.
    pub owned: Share,
}

impl Namespace {
    /// Reads the members, and then keeps them up to date in the background.
    pub async fn follow(&self) -> Result<Follower, Error> {
        let (mut events, mut members) = (self.watch(), Circle::default());
        while let Some(MemberEvent::Join(member)) = events.next().await.transpose()? {
            members.insert(&member);
        }
        let (report, known) = watch::channel(Known { members, failure: None });
        tokio::spawn(async move {
            tokio::select! {
                () = keep(events, &report) => {}
                () = report.closed() => {}
            }
        });
        Ok(Follower(known))
    }
}

async fn keep(mut events: Feed<MemberEvent>, report: &watch::Sender<Known>) {
    while let Some(event) = events.next().await {
        report.send_modify(|known| match event {
            Ok(MemberEvent::Join(member)) => known.members.insert(&member),
            Ok(MemberEvent::Leave(member)) => known.members.remove(&member),
            Err(error) if !error.is_transient() => known.failure = Some(error),
            Ok(MemberEvent::Ready) | Err(_) => {}
        });
    }
}

impl Follower {
    /// The member responsible for `key`, unless the namespace is empty. Of members that share an
    /// id, it names the one with the lowest address.
    pub fn lookup(&self, key: impl Into<Key>) -> Option<Registration> {
        self.0.borrow().members.from(key.into()).next()
    }

    /// Up to `count` different addresses to try for `key`, the responsible member's first.
    pub fn addresses_for(&self, key: impl Into<Key>, count: usize) -> Vec<Address> {
        let (known, mut seen) = (self.0.borrow(), BTreeSet::new());
        let addresses = known.members.from(key.into()).map(|member| member.address().clone());
        addresses.filter(|address| seen.insert(address.clone())).take(count).collect()
    }

    /// Every member, in id order.
    pub fn members(&self) -> Vec<Registration> {
        self.0.borrow().members.from(Key::from_bytes([0; 20])).collect()
    }

    /// Why it has stopped following, if it has: the namespace has grown too large, for instance.
    /// A gateway that is down does not stop it.
    pub fn failure(&self) -> Option<Error> {
        self.0.borrow().failure.clone()
    }

    /// Tells the worker at `address` which keys it gains and loses, beginning with those it has.
    /// Changes that come while it is busy are merged. Only a [failure](Self::failure) ends the feed.
    pub fn handovers(&self, address: &str) -> Feed<Handover> {
        let start = (self.0.clone(), address.to_owned(), Share::default());
        Feed::new(futures_util::stream::try_unfold(start, |(mut known, address, old)| async move {
            loop {
                let owned = match &*known.borrow_and_update() {
                    Known { failure: Some(failure), .. } => return Err(failure.clone()),
                    Known { members, .. } => members.share_of(&address),
                };
                if owned != old {
                    let (gained, lost) = (owned.without(&old), old.without(&owned));
                    let handover = Handover { gained, lost, owned: owned.clone() };
                    return Ok(Some((handover, (known, address, owned))));
                }
                known.changed().await.map_err(Error::setup)?;
            }
        }))
    }
}
