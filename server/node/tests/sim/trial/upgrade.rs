//! A ring that is upgraded one node at a time, under load.
//!
//! Its nodes start with only the first three kinds of row, so without the operator's block. Once upgraded, each has every
//! kind, and also [speaks as a later release would](crate::world).

use std::time::Duration;

use keyquay_node::{Config, Consistency, Error, Query, RowKinds};
use rand::RngExt as _;
use rand::seq::SliceRandom as _;
use tokio::time::sleep;

use super::checkers::Verdict;
use super::history::History;
use super::{Trial, assert_passes, config, trial};
use crate::world::{World, caller};

#[test]
fn a_ring_upgraded_one_node_at_a_time_fails_no_request_and_loses_no_row_of_either_kind() {
    assert_passes(0..2, trial_by_upgrade);
}

fn trial_by_upgrade(seed: u64) -> (Verdict, History) {
    let config = Config { row_kinds: RowKinds(3), ..config() };
    trial(seed, config, async |trial: &mut Trial| {
        let world = &mut trial.world;
        let mut hosts = world.running();
        hosts.shuffle(&mut world.rng);
        let mut blocked = Vec::new();
        for (done, host) in hosts.iter().copied().enumerate() {
            // Rows of the new kind are written while the ring is mixed, wherever a majority knows it.
            for key in (0..12).map(|number| format!("{done}/{number}")).filter(|_| done > 0) {
                let gateway = world.node(hosts[0]);
                let block =
                    gateway.set_blocked(key.as_str().into(), true, Consistency::Quorum).await;
                blocked.extend(block.is_ok().then_some(key));
            }
            if done == 1 && seed % 2 == 1 {
                let newcomer = world.add_stopped(&hosts);
                world.hosts[newcomer].is_upgraded = true;
                world.start(newcomer);
            }
            sleep(Duration::from_millis(world.rng.random_range(2000..12_000))).await;
            world.upgrade(host).await;
        }
        trial.recover().await;

        assert!(!blocked.is_empty() && trial.world.network.unsupported_requests() > 0);
        for key in blocked {
            let get = trial.world.node(hosts[0]).get(&caller(), &Query::new(key.into())).await;
            assert_eq!(get, Err(Error::Blocked));
        }
    })
}

impl World {
    /// Stops the node as SIGTERM does, starts the later release, and waits until that is ready.
    async fn upgrade(&mut self, host: usize) {
        self.network.conditions.lock().unlisted = Some(host);
        self.node(host).say_goodbye();
        sleep(Duration::from_secs(1)).await;
        self.hosts[host].disk.flush_now();
        self.crash(host);
        sleep(Duration::from_millis(self.rng.random_range(0..3000))).await;
        self.hosts[host].is_upgraded = true;
        self.start(host);
        self.until("it is ready", 10, |world| world.node(host).readiness().is_ok()).await;
        self.network.heal();
    }
}
