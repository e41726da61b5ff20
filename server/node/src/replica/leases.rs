//! The replica's side of a watch: which gateways to tell when a key changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{Key, NodeId};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use crate::cluster::Peers;
use crate::wire::RowChanged;

/// How often a gateway renews its leases. One lasts through a missed renewal.
pub(crate) const RENEWAL: Duration = Duration::from_secs(10);

/// Watchers that come and go leave leases behind. Past this many keys, new ones rely on renewals.
const MAX_LEASED_KEYS: usize = 1 << 17;

pub(crate) struct Leases {
    peers: Arc<Peers>,
    /// Tells this node's own watchers.
    tell_here: Box<dyn Fn(&RowChanged) + Send + Sync>,
    gateways: RwLock<BTreeMap<Key, Vec<(NodeId, Instant)>>>,
}

impl Leases {
    pub(crate) fn new(
        peers: Arc<Peers>,
        tell_here: impl Fn(&RowChanged) + Send + Sync + 'static,
    ) -> Self {
        Self { peers, tell_here: Box::new(tell_here), gateways: RwLock::default() }
    }

    pub(super) fn grant(&self, key: Key, gateway: NodeId) {
        // A node's own watchers are always told.
        if gateway == self.peers.id() {
            return;
        }
        let mut leases = self.gateways.write();
        if leases.len() < MAX_LEASED_KEYS || leases.contains_key(&key) {
            let gateways = leases.entry(key).or_insert_with(|| Vec::with_capacity(1));
            gateways.retain(|(id, _)| *id != gateway);
            gateways.push((gateway, Instant::now() + RENEWAL * 5 / 2));
        }
    }

    pub(super) fn notify(&self, change: &RowChanged) {
        (self.tell_here)(change);
        let Some(gateways) = self.gateways.read().get(&change.key).cloned() else { return };
        let view = self.peers.view();
        let members = gateways.iter().filter_map(|(id, _)| view.member(*id));
        members.for_each(|member| self.peers.notify(member, change));
    }

    pub(crate) async fn expire(&self) -> ! {
        loop {
            sleep(RENEWAL).await;
            let now = Instant::now();
            self.gateways.write().retain(|_, gateways| {
                gateways.retain(|(_, ends)| *ends > now);
                !gateways.is_empty()
            });
        }
    }
}
