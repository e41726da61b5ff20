//! The scheduler alone, on a clock that stands still until every task waits.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt as _;
use keyquay_node::Client;
use proptest::collection::vec;
use proptest::prelude::*;
use tokio::task::{JoinHandle, JoinSet};

use super::*;

const MIB: usize = 1 << 20;
const PAGE: Task = Task::Page { most_bytes: MIB };
const FULL_PAGE_UNITS: usize = 37;

fn scheduler(mib: u64) -> Arc<Scheduler> {
    Scheduler::new(Budget::new(mib << 20), 2, Arc::new(()))
}

fn at(network: u8, host: u8) -> Payer {
    (&Client::from_ip(Ipv4Addr::new(10, 0, network, host).into())).into()
}

/// A caller: who pays, on how many connections, and the cost of each of its pages.
type Caller = (Payer, usize, usize);

/// Has callers read as fast as they can from a processor that does a unit of work a millisecond,
/// first come, first served. Gives the work done for each, and its longest call in milliseconds.
async fn compete(callers: Vec<Caller>) -> Vec<(f64, usize)> {
    let (scheduler, processor) = (scheduler(1024), Arc::new(tokio::sync::Mutex::new(())));
    let (mut connections, mut results) = (JoinSet::new(), Vec::new());
    for (payer, count, cost) in callers {
        let result = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        for _ in 0..count {
            let (scheduler, processor) = (Arc::clone(&scheduler), Arc::clone(&processor));
            let (payer, result) = (payer.clone(), Arc::clone(&result));
            connections.spawn(async move {
                loop {
                    let began = Instant::now();
                    let Ok(mut turn) = scheduler.turn(&payer, PAGE).await else { continue };
                    let _processor = processor.lock().await;
                    sleep(Duration::from_millis(cost as u64)).await;
                    turn.costs(cost);
                    result[0].fetch_add(cost, Relaxed);
                    result[1].fetch_max(began.elapsed().as_millis() as usize, Relaxed);
                }
            });
        }
        results.push(result);
    }
    sleep(Duration::from_secs(2)).await;
    results.iter().flat_map(|result| result.iter()).for_each(|figure| figure.store(0, Relaxed));
    sleep(Duration::from_secs(20)).await;
    connections.shutdown().await;
    assert_unused(&scheduler);
    results.iter().map(|result| (result[0].load(Relaxed) as f64, result[1].load(Relaxed))).collect()
}

#[track_caller]
fn assert_unused(scheduler: &Scheduler) {
    let State { accounts, turns, holds, .. } = &mut *scheduler.state.lock();
    assert_eq!((accounts.total, accounts.working_weight), (Usage::default(), 0));
    assert_eq!((turns.waiting, holds.bytes()), (0, 0));
    accounts.age(Instant::now() + Duration::from_secs(100));
    assert!(accounts.networks.is_empty());
}

#[track_caller]
fn assert_near(ratio: f64, expected: f64) {
    assert!((0.5..2.0).contains(&(ratio / expected)), "{ratio} where {expected} is due");
}

#[tokio::test(start_paused = true)]
async fn a_light_client_finds_only_a_few_pages_ahead_of_it() {
    for light in [at(2, 1), at(1, 255)] {
        let done = compete(vec![(at(1, 1), 200, FULL_PAGE_UNITS), (light, 1, 1)]).await;
        assert!(done[1].0 > 0.0 && done[1].1 <= 5 * FULL_PAGE_UNITS, "{done:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn networks_share_by_cost_whatever_their_addresses_and_connections() {
    let mut callers = vec![(at(2, 1), 100, 1)];
    callers.extend((0..=255).map(|host| (at(1, host), 1, FULL_PAGE_UNITS)));
    let done = compete(callers).await;
    assert_near(done[1..].iter().map(|done| done.0).sum::<f64>() / done[0].0, 1.0);
}

#[tokio::test(start_paused = true)]
async fn the_clients_of_a_network_share_by_cost() {
    let done = compete(vec![(at(1, 1), 200, FULL_PAGE_UNITS), (at(1, 2), 100, 2)]).await;
    assert_near(done[0].0 / done[1].0, 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_token_gets_as_many_shares_as_its_weight() {
    let token = (&Client::from_token("lab", 5)).into();
    let done = compete(vec![(token, 100, 4), (at(1, 1), 100, 4)]).await;
    assert_near(done[0].0 / done[1].0, 5.0);
}

#[tokio::test(start_paused = true)]
async fn a_lone_client_is_not_delayed() {
    let (scheduler, payer) = (scheduler(1024), at(1, 1));
    drop(scheduler.turn(&payer, PAGE).await);
    let at_once = |task| scheduler.turn(&payer, task).now_or_never().expect("a turn at once");
    let turns = Vec::from_iter([PAGE, Task::Units(1)].repeat(250).into_iter().map(at_once));
    assert_eq!((turns.len(), scheduler.load().delayed_calls), (500, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_takes_no_replies_is_refused_and_its_neighbour_is_not() {
    let (scheduler, mut replies) = (scheduler(1024), Vec::new());
    let mut read = async |payer: &Payer| {
        scheduler.turn(payer, PAGE).await?.costs(MIB / BYTES_PER_UNIT);
        replies.push(scheduler.hold(payer, &Hangup::default()));
        replies.last_mut().unwrap().reply(MIB);
        Ok(())
    };
    for (host, refused_at_mib) in [(1, 8), (2, 16), (3, 16)] {
        while read(&at(1, host)).await != Err(Scarce::UnsentReplies) {}
        assert_eq!(scheduler.load().held_bytes, refused_at_mib * MIB);
    }
    assert_eq!(read(&at(2, 1)).await, Ok(()));
    assert!(scheduler.turn(&at(1, 1), Task::Units(1)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn memory_for_reads_goes_to_the_network_that_has_least() {
    let (scheduler, heavy, light) = (scheduler(16), at(1, 1), at(2, 1));
    let mut turns = Vec::new();
    for _ in 0..4 {
        turns.push(scheduler.turn(&heavy, PAGE).await.unwrap());
        turns.last_mut().unwrap().pause();
    }
    let mut earlier = scheduler.turn(&heavy, PAGE).boxed();
    let mut later = scheduler.turn(&light, PAGE).boxed();
    assert!((&mut earlier).now_or_never().is_none() && (&mut later).now_or_never().is_none());
    turns.pop();
    let _turn = later.await.unwrap();
    assert_eq!(earlier.await.err(), Some(Scarce::Memory));
}

fn connection() -> (Hangup, JoinHandle<()>) {
    let (hangup, task) = (Hangup::default(), tokio::spawn(std::future::pending()));
    hangup.assign(task.abort_handle());
    (hangup, task)
}

#[tokio::test]
async fn when_memory_is_short_the_heaviest_network_is_refused_or_cut_off() {
    let scheduler = scheduler(16);
    let hold = |payer, mib| {
        let (hangup, task) = connection();
        let mut hold = scheduler.hold(&payer, &hangup);
        hold.request(mib * MIB).map(|()| (hold, task))
    };
    // No one of the crowd holds as much as the other client does.
    let (_modest, modest_task) = hold(at(2, 1), 3).unwrap();
    let (_largest, largest_task) = hold(at(1, 0), 2).unwrap();
    let _crowd = Vec::from_iter((1..5).map(|host| hold(at(1, host), 1).unwrap()));
    assert_eq!(hold(at(1, 0), 1).err(), Some(Scarce::Memory));

    let _newcomer = hold(at(3, 1), 1).unwrap();
    assert!(largest_task.await.unwrap_err().is_cancelled());
    assert!(!modest_task.is_finished());
    let Load { held_bytes, cut_off, refused_for_memory, .. } = scheduler.load();
    assert_eq!((held_bytes, cut_off, refused_for_memory), (8 * MIB, 1, 1));
    let heaviest = &scheduler.heaviest(1).memory.users[0];
    assert!(heaviest.client.starts_with("10.0.1.") && heaviest.share == 0.5);
}

#[tokio::test]
async fn a_key_counts_once_however_many_watch_it() {
    let scheduler = scheduler(16);
    let watch = |network, key: &str| {
        let mut hold = scheduler.hold(&at(network, 1), &Hangup::default());
        hold.watch(key.into(), 4 * MIB).map(|()| hold)
    };
    let watchers = Vec::from_iter((0..100).map(|network| watch(network, "popular").unwrap()));
    let second = watch(0, "second").unwrap();
    assert_eq!(watch(0, "third").err(), Some(Scarce::Memory));
    drop((watchers, second));
    assert_unused(&scheduler);
}

#[tokio::test(start_paused = true)]
async fn a_watched_key_that_grows_costs_its_watcher_and_no_other() {
    let scheduler = scheduler(16);
    let watch = |payer, key: &str| {
        let (hangup, task) = connection();
        let mut hold = scheduler.hold(&payer, &hangup);
        hold.watch(key.into(), 0).unwrap();
        (hold, task)
    };
    let (modest, hoarder) = (watch(at(1, 1), "small"), watch(at(2, 1), "growing"));
    // One who comes and goes after the key has grown must not hide its growth.
    scheduler.hold(&at(3, 1), &Hangup::default()).watch("growing".into(), 12 * MIB).ok();
    let bytes_of = |key| if key == "small".into() { MIB } else { 12 * MIB };
    tokio::select! {
        () = scheduler.follow_watched_keys(bytes_of) => unreachable!(),
        ended = hoarder.1 => assert!(ended.unwrap_err().is_cancelled()),
    }
    assert!(!modest.1.is_finished());
    assert_eq!(scheduler.load().held_bytes / MIB, 1);
}

#[tokio::test]
async fn a_stream_of_new_addresses_is_not_remembered() {
    let scheduler = scheduler(16);
    for address in 0..40_000 {
        let client = Client::from_ip(Ipv4Addr::from_bits(address << 8).into());
        drop(scheduler.turn(&(&client).into(), Task::Units(1)).await);
    }
    assert!(scheduler.state.lock().accounts.networks.len() <= 16_385);
}

proptest! {
    #![proptest_config(crate::gateway::seeded())]

    #[test]
    fn whatever_is_asked_or_abandoned_the_budget_holds_and_every_call_gets_its_turn(
        steps in vec((0..7_u8, 0..3_u8, 0..3_u8, 1..200_usize), 1..120),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let _context = runtime.enter();
        let scheduler = scheduler(16);
        let (mut calls, mut turns, mut holds) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
        let poll = |calls: &mut VecDeque<futures_util::future::BoxFuture<'_, _>>,
                    turns: &mut VecDeque<Turn>| {
            calls.retain_mut(|call| call.now_or_never().map(|turn| turns.push_back(turn)).is_none());
        };
        for (action, network, host, size) in steps {
            let (payer, scheduler) = (at(network, host), &scheduler);
            match action {
                0..3 => {
                    let task = if action == 0 { Task::Units(size) } else { PAGE };
                    let call = async move { scheduler.turn(&payer, task).await.unwrap() };
                    calls.push_back(call.boxed());
                }
                3 => _ = calls.remove(size % (calls.len() + 1)),
                4 => _ = turns.pop_front().map(|mut turn: Turn| turn.costs(size)),
                5 => _ = holds.pop_front(),
                _ => holds.push_back_mut(scheduler.hold(&payer, &Hangup::default())).reply(size << 15),
            }
            poll(&mut calls, &mut turns);
            let load = scheduler.load();
            prop_assert!(load.held_bytes + load.reserved_bytes <= load.budget_bytes);
        }
        holds.clear();
        for _ in 0..2 * calls.len() + 1 {
            turns.clear();
            poll(&mut calls, &mut turns);
        }
        prop_assert!(calls.is_empty());
        turns.clear();
        assert_unused(&scheduler);
    }
}
