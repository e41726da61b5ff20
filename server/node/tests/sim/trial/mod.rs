//! A trial: clients work a ring while it grows, and then through storms of overlapping faults. The
//! ring must recover from each, and all that the clients were told must keep the promises.
//!
//! `KEYQUAY_SEEDS=0..1000` chooses the seeds.

mod checkers;
mod contest;
mod faults;
mod history;
mod planted;
mod rooms;
mod storm;
mod upgrade;
mod workload;

use std::cell::Cell;
use std::ops::Range;
use std::panic;
use std::sync::Once;
use std::time::Duration;

use checkers::{FAST_LIFE_MARGIN, Promise, Verdict};
use faults::{ALL, Fault, Plan, REPLACE_AFTER};
use history::{History, Outcome};
use keyquay_node::Config;
use tokio::time::sleep;
use workload::{SHORT_TTLS, Workload};

use crate::world::World;

const STORMS: usize = 3;

/// Each storm has the next fault in turn, so between them these seeds suffer every one.
const QUICK_SEEDS: Range<u64> = 0..ALL.len().div_ceil(STORMS) as u64;

struct Trial {
    world: World,
    workload: Workload,
    verdict: Verdict,
}

fn config() -> Config {
    // Room for the workload several times over, and quick to fill.
    Config { replace_after: REPLACE_AFTER, capacity_bytes: 384 << 10, ..Config::default() }
}

/// How many panics there have been on this thread. The runtime would hide those of its tasks.
fn count_panics() -> usize {
    thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });
    static COUNTING: Once = Once::new();
    COUNTING.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            report(info);
        }));
    });
    PANICS.get()
}

/// Grows a ring under load, runs `script` on it, and judges the outcome.
fn trial(seed: u64, config: Config, script: impl AsyncFnOnce(&mut Trial)) -> (Verdict, History) {
    let panics = count_panics();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        println!("seed {seed}");
        let mut world = World::new(seed, config);
        world.add_stopped(&[]);
        world.hosts[0].zone = if seed % 2 == 1 { "a" } else { "" }.to_owned();
        world.start(0);
        world.settle().await;
        world.skew_clock(0);
        let workload = Workload::start(&mut world);
        let growth = Plan::growth(2 + (seed % 3) as usize, &mut world);
        let mut trial = Trial { world, workload, verdict: Verdict::default() };
        trial.weather(growth).await;
        script(&mut trial).await;
        let judged = trial.finish().await;
        assert_eq!(count_panics(), panics, "a task panicked");
        judged
    })
}

impl Trial {
    async fn suffer(&mut self, faults: &[Fault]) {
        // A ring that has not recovered is no longer promised anything.
        if !self.verdict.0.contains_key(&Promise::ReplicasConverge) {
            println!("{faults:?}");
            let plan = Plan::draw(faults, &mut self.world);
            self.weather(plan).await;
        }
    }

    async fn suffer_storms(&mut self, seed: u64) {
        let mut earlier: Vec<Fault> = Vec::new();
        for storm in 0..STORMS {
            let in_turn = ALL[(seed as usize * STORMS + storm) % ALL.len()];
            let mut faults = in_turn.with_others(&mut self.world.rng);
            faults.retain(|fault| earlier.iter().all(|it| fault.can_follow(*it)));
            earlier.extend(&faults);
            self.suffer(&faults).await;
        }
    }

    async fn finish(mut self) -> (Verdict, History) {
        sleep(Duration::from_secs(2)).await;
        let _resting = self.workload.rest().await;
        let client = self.workload.client_of(self.world.process(self.world.running()[0]).unwrap());
        client.set_blocked(false).await;
        client.back_up().await;

        // Short lives end here, so that nothing changes while the watchers are compared.
        let longest = Duration::from_secs(SHORT_TTLS.into_iter().max().unwrap());
        sleep(longest + FAST_LIFE_MARGIN).await;
        let world = &self.world;
        self.verdict.demand(Promise::OneLeader, world.has_one_leader(), || world.describe());
        client.read_all(world.now()).await;
        client.get_signed().await;
        let last_group = client.list_group().await.unwrap_or_default();
        self.workload.history.lock().last_group = last_group;

        let history = self.workload.history.lock().clone();
        self.verdict.judge(&history);
        (self.verdict, history)
    }
}

fn trial_by_storms(seed: u64) -> (Verdict, History) {
    trial(seed, config(), async |trial| trial.suffer_storms(seed).await)
}

/// The seeds that the environment names, or else `quick`.
pub(crate) fn seeds(quick: Range<u64>) -> Range<u64> {
    std::env::var("KEYQUAY_SEEDS").map_or(quick, |seeds| {
        let (start, end) =
            seeds.split_once("..").expect("KEYQUAY_SEEDS is a range, such as 0..1000");
        start.parse().unwrap()..end.parse().unwrap()
    })
}

fn assert_passes(quick: Range<u64>, trial: fn(u64) -> (Verdict, History)) {
    let failed = seeds(quick).filter(|seed| {
        let Ok((verdict, history)) = panic::catch_unwind(|| trial(*seed)) else {
            println!("seed {seed} broke with a panic");
            return true;
        };
        assert!(
            history.writes.iter().filter(|it| it.outcome == Outcome::Acknowledged).count() > 10
        );
        for (promise, evidence) in &verdict.0 {
            println!("seed {seed} broke {promise:?}: {evidence}");
        }
        !verdict.0.is_empty()
    });
    assert_eq!(failed.collect::<Vec<u64>>(), [0; 0], "these seeds failed");
}

#[test]
fn the_promises_hold_through_every_fault() {
    assert_passes(QUICK_SEEDS, trial_by_storms);
}

#[test]
fn a_seed_replays_exactly() {
    let faults = [Fault::Join, Fault::Pause, Fault::HungSync, Fault::Lossy];
    let run = || trial(7, config(), async |trial| trial.suffer(&faults).await).1;
    assert!(run() == run());
}
