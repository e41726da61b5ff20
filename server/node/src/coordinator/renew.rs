//! Renewing watchers' leases, for many keys in one message to each member.

use std::collections::BTreeMap;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::Key;
use tokio::task::yield_now;

use super::Coordinator;
use crate::host::Clock as _;
use crate::model::Selection;
use crate::placement::{Goal, Member, Replicas, Vote, Votes};
use crate::wire::{Lease, RenewLeases};

/// About a millisecond's work for a replica.
const LEASES_PER_MESSAGE: usize = 512;

/// What a gateway has of a key that it watches.
pub(crate) struct Watched {
    pub key: Key,
    /// `None` for all of the key's plain values.
    pub selection: Option<Selection>,
    pub digest: u64,
}

impl Coordinator {
    /// Says of each of `watched` whether a majority of its replicas has just the same.
    pub(crate) async fn renew(&self, watched: &[Watched]) -> Vec<bool> {
        let view = self.peers.view();
        let replicas: Vec<Replicas> = watched.iter().map(|it| view.replicas(it.key)).collect();
        let mut votes: Vec<Votes<'_>> =
            replicas.iter().map(|it| Votes::new(it, Goal::Quorum)).collect();
        let mut asked = BTreeMap::<_, (&Member, Vec<usize>)>::new();
        for (place, votes) in votes.iter_mut().enumerate() {
            while let Some(seat) = votes.ask(|seat| self.peers.is_up(&seat.member)) {
                asked.entry(seat.member.id).or_insert((&seat.member, Vec::new())).1.push(place);
            }
        }

        let lease = |place: &usize| {
            let Watched { key, ref selection, digest } = watched[*place];
            Lease {
                key,
                placement: replicas[*place].placement,
                selection: selection.clone(),
                digest,
            }
        };
        let mut pending = FuturesUnordered::new();
        for (member, places) in asked.values() {
            for places in places.chunks(LEASES_PER_MESSAGE) {
                let leases = places.iter().map(lease).collect();
                pending.push(
                    async move { (member.id, places, self.send_leases(member, leases).await) },
                );
            }
        }
        while !votes.iter().all(Votes::is_settled)
            && let Some((member, places, agrees)) = pending.next().await
        {
            for (place, _) in places.iter().zip(agrees).filter(|(_, agrees)| *agrees) {
                votes[*place].record(member, replicas[*place].placement, Vote::Confirmed);
            }
        }
        let has_majority = self.peers.links.see_majority(&view);
        votes.iter().map(|votes| has_majority && votes.is_met()).collect()
    }

    async fn send_leases(&self, member: &Member, leases: Vec<Lease>) -> Vec<bool> {
        let request = RenewLeases { watcher: self.peers.id(), now: self.clock.now(), leases };
        if member.id == self.peers.id() {
            let renewed = self.replica.renew(&request);
            yield_now().await;
            return renewed.agrees;
        }
        self.peers.call(member, &request).await.map(|renewed| renewed.agrees).unwrap_or_default()
    }
}
