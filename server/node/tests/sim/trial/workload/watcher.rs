//! Watchers, each of which keeps its own account of one key.

use std::collections::BTreeSet;
use std::time::Duration;

use keyquay_node::{Error, Event};
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::values::{key, shown};
use super::{Client, Workload};
use crate::trial::history::{Belief, Get, Interval, Scope};

impl Workload {
    /// Watches at one gateway until that fails, and then at another.
    pub(super) async fn watch(self, key: u64, mut rng: StdRng) {
        let index = self.history.lock().beliefs.len();
        let belief = Belief { key, values: BTreeSet::new(), contradicted: false };
        self.history.lock().beliefs.push(belief);
        loop {
            if let Some(client) = self.any_client(&mut rng) {
                _ = client.ask(client.follow(key, index)).await;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

impl Client {
    async fn follow(&self, number: u64, index: usize) -> Result<(), Error> {
        let start = self.workload.now();
        let mut watch = self.gateway.node.watch(&self.caller, key(number)).await?;
        self.note(|history| history.beliefs[index].values.clear());
        while let Some(event) = watch.next().await.transpose()? {
            let during = Interval { start, end: self.workload.now() };
            self.note(|history| {
                let belief = &mut history.beliefs[index];
                belief.contradicted |= !match event {
                    Event::Put(entry) => {
                        let value = shown(number, &entry);
                        let (values, scope) = (vec![value], Scope::Part);
                        history.gets.push(Get { key: number, during, values, scope });
                        belief.values.insert(value.0)
                    }
                    Event::Remove(entry) | Event::Expire(entry) => {
                        belief.values.remove(&shown(number, &entry).0)
                    }
                    Event::Ready => true,
                };
            });
        }
        Ok(())
    }
}
