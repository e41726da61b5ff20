//! A checker that cannot fire proves nothing, so each is shown a ring that breaks its promise.

use std::time::Duration;

use tokio::time::sleep;

use super::checkers::Promise::{self, *};
use super::trial;
use crate::world::World;

const A_WHILE: Duration = Duration::from_secs(20);

fn assert_breaks(promises: &[Promise], script: impl AsyncFnOnce(&mut World)) {
    let (verdict, _) = trial(0, script);
    assert!(promises.iter().all(|promise| verdict.0.contains_key(promise)), "{verdict:#?}");
}

#[test]
fn disks_that_ignore_flushes_lose_puts_and_bring_back_what_was_removed_or_replaced() {
    assert_breaks(&[PutsSurvive, RemovedStaysRemoved, SignedNeverGoesBack], async |world| {
        sleep(A_WHILE).await;
        world.hosts.iter().for_each(|host| host.disk.ignore_flushes());
        sleep(3 * A_WHILE).await;
        for host in world.running() {
            world.crash(host);
        }
        (0..world.hosts.len()).for_each(|host| world.start(host));
        sleep(A_WHILE).await;
    });
}

#[test]
fn clocks_that_all_run_slow_show_values_past_their_expiry() {
    assert_breaks(&[NothingInvented], async |world| {
        world.hosts.iter().for_each(|host| host.clock.set_drift(-100_000));
        sleep(A_WHILE).await;
    });
}

#[test]
fn a_partition_that_never_heals_leaves_replicas_leaders_and_watchers_apart() {
    assert_breaks(&[ReplicasConverge, OneLeader, WatchersMissNothing], async |world| {
        world.network.partition(&[0], &[1, 2]);
        world.network.partition(&[1], &[2]);
        sleep(A_WHILE).await;
    });
}
