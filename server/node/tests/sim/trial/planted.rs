//! A checker that cannot fire proves nothing. So each is shown a ring that breaks its promise, or
//! a history in which one answer is false.

use std::collections::BTreeSet;
use std::time::Duration;

use keyquay_node::{Config, Error, Timestamp};
use tokio::time::sleep;

use super::checkers::Promise::{self, *};
use super::checkers::Verdict;
use super::faults::Fault;
use super::history::Outcome::{self, *};
use super::history::Verb::{self, *};
use super::history::{
    Get, History, Interval, Name, Reading, Reply, Scope, Setting, Visit, Write, WrongClocks,
};
use super::{Trial, config, trial};
use crate::world::EPOCH;

const A_WHILE: Duration = Duration::from_secs(20);

fn assert_breaks(promises: &[Promise], config: Config, script: impl AsyncFnOnce(&mut Trial)) {
    let (verdict, _) = trial(0, config, script);
    assert!(promises.iter().all(|promise| verdict.0.contains_key(promise)), "{verdict:#?}");
}

#[test]
fn disks_that_ignore_flushes_lose_puts_and_bring_back_what_was_removed_or_replaced() {
    let promises = [PutsSurvive, RemovedStaysRemoved, SignedNeverGoesBack];
    assert_breaks(&promises, config(), async |Trial { world, workload, .. }| {
        sleep(A_WHILE).await;
        world.hosts.iter().for_each(|host| host.disk.ignore_flushes());
        sleep(3 * A_WHILE).await;
        let _resting = workload.rest().await;
        (0..world.hosts.len()).for_each(|host| world.crash(host));
        (0..world.hosts.len()).for_each(|host| world.start(host));
        world.settle().await;
    });
}

#[test]
fn clocks_that_all_run_slow_show_values_past_their_expiry() {
    assert_breaks(&[NothingOutlivesItsTtl], config(), async |trial| {
        trial.world.hosts.iter().for_each(|host| host.clock.set_drift(-100_000));
        sleep(A_WHILE).await;
    });
}

#[test]
fn a_partition_that_never_heals_fails_requests_and_leaves_replicas_and_leaders_apart() {
    assert_breaks(&[RequestsAreServed, ReplicasConverge, OneLeader], config(), async |trial| {
        trial.world.network.partition(&[0], &[1, 2]);
        trial.world.network.partition(&[1], &[2]);
        sleep(A_WHILE).await;
        trial.recover().await;
    });
}

#[test]
fn a_disk_that_takes_no_rows_keeps_the_replicas_from_converging() {
    assert_breaks(&[ReplicasConverge], config(), async |trial| {
        trial.world.hosts[0].disk.set_full(true);
        sleep(A_WHILE).await;
        trial.recover().await;
    });
}

#[test]
fn a_ring_that_never_retires_leaves_a_dead_member_unaccounted_for() {
    let config = Config { replace_after: Duration::from_secs(3600), ..config() };
    assert_breaks(&[LossesAreAccountedFor], config, async |trial| {
        trial.suffer(&[Fault::LongOutage]).await;
    });
}

fn at(second: u64) -> Interval {
    let start = EPOCH + Duration::from_secs(second);
    Interval { start, end: start + Duration::from_millis(10) }
}

fn name(value: u64) -> Name {
    Name { key: 0, secret: 0, value }
}

fn write(second: u64, verb: Verb, value: u64, ttl_secs: u64, outcome: Outcome) -> Write {
    let (during, ttl) = (at(second), Duration::from_secs(ttl_secs));
    Write { verb, name: name(value), during, ttl, outcome, reply: Reply::Nothing }
}

/// `writes`, and then a get at second 50 that shows each of `values` with its expiry.
fn history(writes: &[Write], values: &[(u64, u64)]) -> History {
    let values: Vec<(Name, Timestamp)> =
        values.iter().map(|(value, expiry)| (name(*value), at(*expiry).start)).collect();
    let gets = vec![Get { key: 0, during: at(50), values, scope: Scope::Whole }];
    History { writes: writes.to_vec(), gets, ..History::default() }
}

fn broken(history: &History) -> Vec<Promise> {
    let mut verdict = Verdict::default();
    verdict.judge(history);
    verdict.0.into_keys().collect()
}

#[test]
fn a_value_that_nobody_put_is_invented() {
    assert_eq!(broken(&history(&[], &[(1, 100)])), [NothingInvented]);
}

#[test]
fn a_write_may_take_effect_if_its_outcome_is_unknown_but_not_if_it_was_refused() {
    for (outcome, expected) in [(Unknown, &[][..]), (Refused, &[RefusedWritesNeverAppear])] {
        assert_eq!(broken(&history(&[write(10, Put, 1, 90, outcome)], &[(1, 100)])), expected);
        let writes = [write(10, Put, 1, 90, Acknowledged), write(20, Remove, 1, 0, outcome)];
        assert_eq!(broken(&history(&writes, &[])), expected);
    }
}

#[test]
fn a_put_whose_outcome_was_unknown_must_stay_once_it_has_been_shown() {
    let mut history = history(&[write(10, Put, 1, 90, Unknown)], &[(1, 100)]);
    history.gets.push(Get { key: 0, during: at(60), values: Vec::new(), scope: Scope::Whole });
    assert_eq!(broken(&history), [PutsSurvive]);
}

#[test]
fn a_value_may_not_get_back_the_life_that_a_remove_or_a_replace_ended() {
    let long = write(10, Put, 1, 890, Acknowledged);
    let put_again =
        [long.clone(), write(20, Remove, 1, 0, Acknowledged), write(30, Put, 1, 30, Acknowledged)];
    for writes in [&put_again[..], &[long, write(30, Replace, 1, 30, Acknowledged)]] {
        assert_eq!(broken(&history(writes, &[(1, 60)])), []);
        assert_eq!(broken(&history(writes, &[(1, 900)])), [NothingOutlivesItsTtl]);
    }
}

#[test]
fn a_value_put_by_fast_clocks_may_not_live_on_once_they_are_right() {
    for (ttl_secs, expected) in [(40, &[][..]), (10, &[NothingOutlivesItsTtl])] {
        let mut history = history(&[write(10, Put, 1, ttl_secs, Acknowledged)], &[(1, 86_400)]);
        history.troubles.push(at(10));
        history.wrong_clocks.push(WrongClocks { during: at(10), fast: true });
        assert_eq!(broken(&history), expected);
    }
}

#[test]
fn of_two_replaces_at_once_neither_both_nor_none_may_stay() {
    let writes = [1, 2].map(|value| write(10, Replace, value, 90, Acknowledged));
    assert_eq!(broken(&history(&writes, &[(1, 100)])), []);
    assert_eq!(broken(&history(&writes, &[(1, 100), (2, 100)])), [OneReplaceStays]);
    assert_eq!(broken(&history(&writes, &[])), [OneReplaceStays]);
}

#[test]
fn a_reply_must_give_the_life_that_the_value_really_has() {
    for (life, expected) in [(80, &[][..]), (2, &[RepliesAreTrue]), (500, &[RepliesAreTrue])] {
        let reply = Reply::LivesFor(Duration::from_secs(life));
        let again = Write { reply, ..write(20, Put, 1, 2, Acknowledged) };
        let writes = [write(10, Put, 1, 90, Acknowledged), again];
        assert_eq!(broken(&history(&writes, &[(1, 100)])), expected);
    }
}

#[test]
fn a_blocked_key_may_not_be_served() {
    let blocks = vec![Setting { state: true, during: at(10), outcome: Acknowledged }];
    let blocks_met = vec![Reading { state: false, during: at(20) }];
    assert_eq!(broken(&History { blocks, blocks_met, ..History::default() }), [BlocksHold]);
}

#[test]
fn a_namespace_must_list_a_member_that_has_joined_and_not_one_that_has_left() {
    for leaves in [false, true] {
        let visits = vec![Visit { member: 1, leaves, during: at(10), succeeded: true }];
        let state = BTreeSet::from_iter(leaves.then_some(1));
        let listings = vec![Reading { state, during: at(12) }];
        assert_eq!(broken(&History { visits, listings, ..History::default() }), [MembersAreFound]);
    }
}

#[test]
fn a_watcher_may_not_miss_a_value() {
    let mut history = history(&[write(10, Put, 1, 90, Acknowledged)], &[(1, 100)]);
    let values = BTreeSet::new();
    history.beliefs.push(super::history::Belief { key: 0, values, contradicted: false });
    assert_eq!(broken(&history), [WatchersMissNothing]);
}

#[test]
fn a_new_node_may_not_refuse_a_row_of_an_export() {
    let restore_errors = vec![Reading { state: Error::BadSignature, during: at(10) }];
    assert_eq!(broken(&History { restore_errors, ..History::default() }), [ExportsRestore]);
}
