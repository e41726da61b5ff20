//! Carrying out the plan of a storm, and seeing the ring recover from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keyquay_node::MemoryStore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Trial;
use super::checkers::Promise;
use super::faults::{Act, Condition, Plan};
use super::history::{Interval, WrongClocks};
use crate::world::{Conditions, World};

/// Within how many seconds the replicas must be alike, once the faults are over and the dead retired.
const CONVERGE_SECS: u64 = 30;

/// Within how many seconds the ring must retire up to three members, or say why it does not.
const RETIRE_SECS: u64 = 60;

/// The same when nodes have restarted, since they give a member that they have not heard more time.
const RETIRE_AFTER_RESTART_SECS: u64 = 140;

/// Within how many seconds expired rows must be erased by a node that had been stopped for long.
const ERASE_SECS: u64 = 605;

const FLUSH_TIME: Duration = Duration::from_millis(3);

/// Enough of the largest values to fill a node's share of the ring, however the keys fall.
const FILLERS_A_HOST: usize = 40;

#[derive(Default)]
struct Storm {
    /// The hosts that start as soon as nothing keeps them down.
    waiting: BTreeSet<usize>,
    dead: Option<usize>,
    backup: Option<Arc<MemoryStore>>,
}

impl Trial {
    pub(super) async fn weather(&mut self, plan: Plan) {
        // Clients first meet the ring at its ease.
        sleep(Duration::from_secs(2)).await;
        let (began, start) = (Instant::now(), self.world.now());
        println!(
            "{:?} on hosts {:?}: {plan:?}",
            Interval { start, end: start },
            self.world.running()
        );
        let mut storm = Storm::default();

        for moment in plan.moments() {
            sleep_until(began + Duration::from_millis(moment)).await;
            for (_, act) in plan.acts.iter().filter(|(at, _)| *at == moment) {
                self.perform(*act, &mut storm);
            }
            let active = plan.conditions.iter().filter(|(during, _)| during.contains(&moment));
            storm.impose(&mut self.world, active.map(|(_, condition)| condition).collect());
        }
        sleep(Duration::from_secs(3)).await;

        // What is wrong now is wrong for long, and the ring must make the best of it.
        self.account_for_losses(&plan).await;
        if plan.has_lasting_faults() {
            storm.impose(&mut self.world, Vec::new());
            sleep(Duration::from_secs(3)).await;
            self.account_for_losses(&plan).await;
        }

        self.recover().await;
        let (mut history, end) = (self.workload.history.lock(), self.world.now());
        history.troubles.extend((!plan.is_healthy).then_some(Interval { start, end }));
        history.shortages.extend(plan.fills_something().then_some(Interval { start, end }));
        history.wrong_clocks.extend(plan.wrong_clocks.map(|(at, fast)| WrongClocks {
            during: Interval { start: start + Duration::from_millis(at), end },
            fast,
        }));
    }

    async fn account_for_losses(&mut self, plan: &Plan) {
        let since = self.world.now();
        let seconds = if plan.restarts_a_node() { RETIRE_AFTER_RESTART_SECS } else { RETIRE_SECS };
        // The clients need not work through a wait this long.
        let holds = self.eventually(25, |world| world.has_accounted_for_losses(since)).await || {
            let _resting = timeout(Duration::from_secs(30), self.workload.rest()).await;
            self.eventually(seconds - 25, |world| world.has_accounted_for_losses(since)).await
        };
        self.verdict.demand(Promise::LossesAreAccountedFor, holds, || self.world.describe());
    }

    /// Waits for the ring to mend. The clients rest, since their reads would do the repair.
    pub(super) async fn recover(&mut self) {
        let resting = timeout(Duration::from_secs(60), self.workload.rest()).await;
        self.verdict.demand(Promise::RequestsAreServed, resting.is_ok(), || "one hangs".to_owned());
        let room_at = *self.workload.room_at.lock();
        sleep_until(room_at).await;
        let holds = self.eventually(ERASE_SECS, World::has_room).await;
        self.verdict.demand(Promise::ReplicasConverge, holds, || self.world.describe());
        // With the faults over and room to spare, no reason is left for keeping the dead.
        let mut holds =
            self.eventually(RETIRE_AFTER_RESTART_SECS, World::has_retired_the_dead).await;
        if !holds {
            self.world.forget_lost_zones().await;
            holds = self.eventually(RETIRE_SECS, World::has_retired_the_dead).await;
        }
        self.verdict.demand(Promise::LossesAreAccountedFor, holds, || self.world.describe());
        let holds = self.eventually(CONVERGE_SECS, World::has_converged).await;
        self.verdict.demand(Promise::ReplicasConverge, holds, || self.world.describe());
        let holds = self.eventually(20, World::has_one_leader).await;
        self.verdict.demand(Promise::OneLeader, holds, || self.world.describe());
    }

    /// Looks once a second, since a look at every disk is costly.
    async fn eventually(&self, seconds: u64, condition: impl Fn(&World) -> bool) -> bool {
        for _ in 0..seconds {
            if condition(&self.world) {
                return true;
            }
            sleep(Duration::from_secs(1)).await;
        }
        false
    }

    fn perform(&mut self, act: Act, storm: &mut Storm) {
        let world = &mut self.world;
        match act {
            Act::Start(host) => storm.waiting.extend((storm.dead != Some(host)).then_some(host)),
            Act::Leave(host) => _ = world.process(host).map(|process| process.node.leave()),
            Act::Die(host) => {
                world.crash(host);
                storm.waiting.remove(&host);
                storm.dead = Some(host);
            }
            Act::Wipe(host) => {
                storm.stop(world, host);
                world.wipe(host);
                let others = world.running().into_iter().chain(storm.waiting.iter().copied());
                world.hosts[host].seeds = others.filter(|other| *other != host).collect();
            }
            Act::Refound(host) => {
                storm.stop(world, host);
                world.wipe(host);
                world.hosts[host].seeds.clear();
                world.found_ring(host);
            }
            Act::BackUp(host) => {
                storm.backup = Some(Arc::new(world.hosts[host].disk.after_crash(0)))
            }
            Act::Restore(host) => {
                storm.stop(world, host);
                world.hosts[host].disk = storm.backup.take().unwrap();
            }
            Act::Resize(host) => world.choose_site(host),
            Act::ForgetSites => {
                for host in 0..world.hosts.len() {
                    storm.stop(world, host);
                    world.forget_sites(host);
                }
            }
            Act::Fill => self.workload.fill(FILLERS_A_HOST * world.running().len(), &mut world.rng),
        }
    }
}

impl Storm {
    fn stop(&mut self, world: &mut World, host: usize) {
        if world.process(host).is_some() {
            world.crash(host);
            self.waiting.insert(host);
        }
    }

    /// Makes these conditions hold, and no others.
    fn impose(&mut self, world: &mut World, active: Vec<&Condition>) {
        let mut network = Conditions::default();
        let mut steps_ms = vec![0; world.hosts.len()];
        for condition in &active {
            match condition {
                Condition::Down(host) => self.stop(world, *host),
                Condition::Slow(host, lag) => _ = network.lag.insert(*host, *lag),
                Condition::ClockOff(host, step_ms) => steps_ms[*host] = *step_ms,
                Condition::Cut(these, those) => {
                    let links = these.iter().flat_map(|from| those.iter().map(|to| (*from, *to)));
                    network.cuts.extend(links);
                }
                Condition::Loss => (network.loss, network.duplication) = (0.1, 0.2),
                Condition::Unlisted(host) => network.unlisted = Some(*host),
                Condition::Paused(_) | Condition::Hung(_) | Condition::Full(_) => {}
            }
        }
        let holds = |condition: Condition| active.contains(&&condition);
        for (host, step_ms) in steps_ms.into_iter().enumerate() {
            let (disk, lag) = (&world.hosts[host].disk, network.lag.get(&host));
            disk.set_full(holds(Condition::Full(host)));
            disk.set_hung(holds(Condition::Hung(host)));
            disk.set_flush_time(lag.map_or(FLUSH_TIME, |lag| 3 * *lag));
            world.hosts[host].clock.set_step(step_ms);
            if !holds(Condition::Down(host)) && self.waiting.remove(&host) {
                world.start(host);
            }
            if let Some(process) = world.process(host) {
                process.set_paused(holds(Condition::Paused(host)));
            }
        }
        *world.network.conditions.lock() = network;
    }
}
