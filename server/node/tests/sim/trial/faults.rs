//! The faults. Each is injected, lasts a while and is healed.
//!
//! The promises hold while a majority of a key's replicas survives from one repair to the next, so
//! a fault that destroys data waits for the repair. The others follow each other closely.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt as _;
use rand::seq::{IndexedRandom as _, SliceRandom as _};
use tokio::time::sleep;

use crate::world::World;

/// Longer than any outage that is not meant to end in a retirement.
pub(crate) const REPLACE_AFTER: Duration = Duration::from_secs(20);

/// Time enough for a round of repair, or for a hand-off.
const REPAIR_TIME: Duration = Duration::from_secs(16);

/// How far a clock that counts as right may be from the true time.
pub(crate) const CLOCK_ERROR: Duration = Duration::from_millis(600);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    Crash,
    CrashLeader,
    RestartAll,
    OldDisk,
    EmptyDisk,
    FullDisk,
    Partition,
    OneWayPartition,
    BrokenLinks,
    LongIsolation,
    Flapping,
    Lossy,
    SlowReplica,
    ClockStep,
    Join,
    Leave,
}

use Fault::*;

pub(crate) const ALL: [Fault; 16] = [
    Crash,
    CrashLeader,
    RestartAll,
    OldDisk,
    EmptyDisk,
    FullDisk,
    Partition,
    OneWayPartition,
    BrokenLinks,
    LongIsolation,
    Flapping,
    Lossy,
    SlowReplica,
    ClockStep,
    Join,
    Leave,
];

impl World {
    /// Sets each clock a little wrong, so that replicas also sweep at different moments.
    pub(crate) fn skew_clock(&mut self, host: usize) {
        self.hosts[host].clock.set_offset(self.rng.random_range(-500..=500));
        self.hosts[host].clock.set_drift(self.rng.random_range(-100..=100));
    }

    pub(crate) async fn suffer(&mut self, fault: Fault) {
        let mut hosts = self.running();
        hosts.shuffle(&mut self.rng);
        let (victim, others) = (hosts[0], &hosts[1..]);
        let (some, rest) = hosts.split_at(self.rng.random_range(1..hosts.len()));
        match fault {
            Crash => self.outage(some).await,
            RestartAll => self.outage(&hosts).await,
            CrashLeader => {
                // Waves take a small part of the time, so slow them down to be sure to hit some.
                self.network
                    .conditions
                    .lock()
                    .lag
                    .extend(hosts.iter().map(|h| (*h, Duration::from_millis(120))));
                self.pause(3000).await;
                let leader = self.node(victim).status().leader;
                let leader = hosts.iter().find(|host| Some(self.node(**host).id()) == leader);
                self.outage(&[*leader.unwrap_or(&victim)]).await;
            }
            OldDisk => {
                let backup = Arc::new(self.hosts[victim].disk.after_crash(0));
                self.pause(10_000).await;
                self.crash(victim);
                self.hosts[victim].disk = backup;
                self.start(victim);
                sleep(REPAIR_TIME).await;
            }
            EmptyDisk => {
                self.crash(victim);
                self.wipe(victim);
                // The first host founds a ring of its own, which must merge.
                // Until then it is another service, of which this one's clients know nothing.
                if victim == 0 {
                    self.network.conditions.lock().unlisted = Some(victim);
                    self.found_ring(victim);
                } else {
                    self.hosts[victim].seeds = others.to_vec();
                }
                self.start(victim);
                self.until("it has met the others", 30, |w| w.node(victim).status().members > 1)
                    .await;
                self.network.heal();
                sleep(REPLACE_AFTER + REPAIR_TIME).await;
            }
            FullDisk => {
                self.hosts[victim].disk.set_full(true);
                self.pause(8000).await;
                self.hosts[victim].disk.set_full(false);
            }
            Partition => {
                self.network.partition(some, rest);
                self.pause(12_000).await;
            }
            OneWayPartition => {
                self.network
                    .conditions
                    .lock()
                    .cuts
                    .extend(rest.iter().map(|other| (victim, *other)));
                self.pause(12_000).await;
            }
            BrokenLinks => {
                self.network.partition(&[victim], &others[1..]);
                self.pause(12_000).await;
            }
            LongIsolation => {
                self.network.partition(&[victim], others);
                sleep(REPLACE_AFTER + REPAIR_TIME).await;
                self.network.heal();
                sleep(REPAIR_TIME).await;
            }
            Flapping => {
                for _ in 0..4 {
                    self.network.partition(&[victim], others);
                    self.pause(4000).await;
                    self.network.heal();
                    self.pause(1000).await;
                }
            }
            Lossy => {
                self.network.conditions.lock().loss = 0.1;
                self.network.conditions.lock().duplication = 0.2;
                self.pause(12_000).await;
            }
            SlowReplica => {
                let lag = Duration::from_millis(self.rng.random_range(50..500));
                self.network.conditions.lock().lag.insert(victim, lag);
                self.hosts[victim].disk.set_flush_time(3 * lag);
                self.pause(10_000).await;
                self.hosts[victim].disk.set_flush_time(Duration::from_millis(3));
            }
            ClockStep => {
                // A node can tell that it is the wrong one only once it has heard the others.
                sleep(Duration::from_secs(5)).await;
                let step_ms = *[-3_600_000, -8000, 8000, 3_600_000].choose(&mut self.rng).unwrap();
                self.hosts[victim].clock.set_offset(step_ms);
                self.pause(5000).await;
                if self.rng.random() {
                    self.outage(&[victim]).await;
                    self.pause(5000).await;
                }
                self.skew_clock(victim);
            }
            Join => {
                for _ in 0..self.rng.random_range(1..=3) {
                    let newcomer = self.add(&[victim]);
                    self.skew_clock(newcomer);
                }
                self.crash_during_hand_off().await;
            }
            Leave if hosts.len() > 3 && self.node(victim).leave().is_ok() => {
                self.crash_during_hand_off().await;
            }
            Leave => {}
        }
        self.network.heal();
    }

    /// Crashes someone at a random point of the hand-off that has just begun.
    async fn crash_during_hand_off(&mut self) {
        for _ in 0..self.rng.random_range(0..3) {
            self.pause(300).await;
            let victim = *self.running().choose(&mut self.rng).unwrap();
            self.crash(victim);
            self.pause(1000).await;
            self.start(victim);
        }
    }

    async fn outage(&mut self, hosts: &[usize]) {
        hosts.iter().for_each(|host| self.crash(*host));
        for host in hosts {
            self.pause(10_000 / hosts.len() as u64).await;
            self.start(*host);
        }
    }

    async fn pause(&mut self, up_to_ms: u64) {
        sleep(Duration::from_millis(self.rng.random_range(0..up_to_ms))).await;
    }
}
