//! The work that a node does unasked: one task for each loop. When any ends, the node is over.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::{Layers, Node};
use crate::admission::Budget;
use crate::cluster::Seeds;
use crate::maintenance::Retirement;
use crate::model::NoRing;
use crate::replica::{Expiry, Handoff, Repair};
use crate::service::Reader;

/// Why a node's work has ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    /// It has handed over all that it held. This alone is no fault.
    #[error("this node has left its ring")]
    Left,
    /// Its seeds have turned out to be itself.
    #[error(transparent)]
    NoRing(NoRing),
    /// The store does not have a row that it was given.
    #[error("a stored row has gone missing, so the data directory is damaged")]
    LostRow,
    /// A bug.
    #[error("a background task has failed: {0}")]
    Panicked(String),
}

/// Makes a future of `$body` that has the node's layers to itself.
macro_rules! task {
    ($node:expr, |$layers:pat_param| $body:expr) => {{
        let layers = Arc::clone(&$node.0);
        Box::pin(async move {
            let $layers = &*layers;
            // No peer may hear of an identity that a crash could still take away.
            layers.replica.disk.flush_however_long().await;
            $body
        })
    }};
}

impl Node {
    /// Runs the [tasks](Self::tasks) until one ends. Dropping the future stops them all.
    pub async fn run(&self) -> Stopped {
        let mut tasks: JoinSet<Stopped> = self.tasks().into_iter().collect();
        let first = tasks.join_next().await.expect("a node has tasks");
        first.unwrap_or_else(|panic| Stopped::Panicked(panic.to_string()))
    }

    /// The background loops, for a host that would rather drive them itself.
    pub fn tasks(&self) -> Vec<BoxFuture<'static, Stopped>> {
        let Layers { config, rng, peers, gossip, replica, transfer, service, election, .. } =
            &*self.0;
        let seeds = Seeds {
            peers: peers.clone(),
            gossip: gossip.clone(),
            rng: rng.clone(),
            addresses: config.seeds.clone(),
            may_found: config.may_found,
        };
        let expiry = Expiry { replica: replica.clone(), gossip: gossip.clone() };
        let repair = Repair { transfer: transfer.clone(), rng: rng.clone() };
        let handoff = Handoff { transfer: transfer.clone(), gossip: gossip.clone() };
        let reader = Arc::new(Reader::new(
            service.topics.clone(),
            service.coordinator.clone(),
            service.clock.clone(),
        ));
        let replace_after = config.replace_after;
        let retirement = Arc::new(Retirement {
            election: election.clone(),
            gossip: gossip.clone(),
            replace_after,
        });
        let (renewer, dropper, disk) = (reader.clone(), retirement.clone(), replica.disk.clone());

        let mut tasks: Vec<BoxFuture<'static, Stopped>> = vec![
            Box::pin(async move {
                disk.watch().await;
                Stopped::LostRow
            }),
            task!(self, |it| it.detector.run().await),
            task!(self, |it| it.gossip.probe_links(&it.detector).await),
            task!(self, |_| Stopped::NoRing(seeds.seek().await)),
            task!(self, |it| it.replica.root.follow_ring(Budget::new(&it.config)).await),
            task!(self, |it| it.replica.leases.expire().await),
            task!(self, |_| expiry.run().await),
            task!(self, |it| {
                it.gossip.probed().await;
                repair.run().await
            }),
            task!(self, |it| {
                it.gossip.probed().await;
                handoff.run().await;
                it.replica.disk.flush().await.ok();
                Stopped::Left
            }),
            task!(self, |_| reader.follow_topics().await),
            task!(self, |it| renewer.renew_leases(&it.peers, &it.rng).await),
            task!(self, |it| it.rooms.run().await),
            task!(self, |it| it.rooms.wake_streams().await),
            task!(self, |it| it.election.seek_leader().await),
            task!(self, |it| it.election.tend_waves().await),
            task!(self, |_| retirement.retire_lost_members().await),
            task!(self, |_| dropper.drop_lost_newcomers().await),
        ];
        if let Some(interval) = config.canary_interval {
            tasks.push(task!(self, |it| it.canary.run(interval, &it.config).await));
        }
        tasks
    }

    /// Tells the peers that this node is going down for a while, so that they need not find out.
    pub fn say_goodbye(&self) {
        self.0.detector.say_goodbye();
    }
}
