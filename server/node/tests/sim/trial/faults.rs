//! The faults, and how several are drawn into the plan of one storm, in which they overlap.
//!
//! The promises hold while a majority of a key's replicas survives from one repair to the next. So
//! a storm destroys one disk at most, and does so before any member can have been retired.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom as _, SliceRandom as _};
use rand::{RngExt as _, SeedableRng as _};

use crate::world::World;

/// How long a member is down before it is retired.
pub(crate) const REPLACE_AFTER: Duration = Duration::from_secs(20);

const DAY_MS: i64 = 86_400_000;
const MOST_HOSTS: usize = 7;

/// The end of what lasts until the ring has had time to make the best of it.
const LASTING: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Crash,
    CrashLeader,
    RestartAll,
    LongOutage,
    Pause,
    HungSync,
    FullDisk,
    FullRing,
    Partition,
    OneWayPartition,
    BrokenLinks,
    LongIsolation,
    Flapping,
    Lossy,
    SlowReplica,
    OneClockWrong,
    AllClocksWrong,
    Join,
    Leave,
    Death,
    /// The node sets its files aside, and joins through its seeds under a new identity.
    DamagedDisk,
    OldDisk,
    /// An emptied host founds a ring of its own, which must merge.
    SecondRing,
    /// Every node of one zone is down for long.
    ZoneOutage,
    /// A node restarts with another capacity or zone.
    Resize,
    /// All stop, and start on member lists of format 1, with other capacities and zones.
    NewPlacement,
}

use Fault::*;

pub(crate) const ALL: [Fault; 26] = [
    Crash,
    AllClocksWrong,
    Pause,
    OldDisk,
    FullRing,
    LongOutage,
    Partition,
    Join,
    HungSync,
    Death,
    OneClockWrong,
    Lossy,
    CrashLeader,
    FullDisk,
    Leave,
    SecondRing,
    Flapping,
    RestartAll,
    DamagedDisk,
    BrokenLinks,
    SlowReplica,
    LongIsolation,
    OneWayPartition,
    ZoneOutage,
    Resize,
    NewPlacement,
];

impl Fault {
    fn can_overlap(self, other: Self) -> bool {
        let destroys = |fault| matches!(fault, Death | DamagedDisk | OldDisk | SecondRing);
        let sets_clocks = |fault| matches!(fault, OneClockWrong | AllClocksWrong);
        // A replica that does not know what it lacks is outvoted only if all the others are heard.
        let misleads = |fault, other| {
            matches!(fault, OldDisk | SecondRing) && !matches!(other, FullDisk | FullRing | Join)
        };
        !(self == other
            || !self.can_follow(other)
            || !other.can_follow(self)
            || (destroys(self) && destroys(other))
            || (sets_clocks(self) && sets_clocks(other))
            || misleads(self, other)
            || misleads(other, self))
    }

    /// Rows may not be erased for ten minutes after a clock has stepped, so a full ring would stay full.
    pub(crate) fn can_follow(self, earlier: Self) -> bool {
        !(self == FullRing && matches!(earlier, OneClockWrong | AllClocksWrong))
    }

    /// Whether every node goes on remembering what most of the others' clocks said.
    fn keeps_clock_votes(self) -> bool {
        let stops_a_node = matches!(
            self,
            Crash | CrashLeader | RestartAll | LongOutage | ZoneOutage | Resize | NewPlacement
        );
        !stops_a_node && !matches!(self, LongIsolation | Join | Leave | Death | DamagedDisk)
    }

    /// This fault and up to four others.
    pub(crate) fn with_others(self, rng: &mut StdRng) -> Vec<Self> {
        let mut faults = vec![self];
        for _ in 0..rng.random_range(0..=4) {
            let other = *ALL.choose(rng).unwrap();
            if faults.iter().all(|fault| fault.can_overlap(other)) {
                faults.push(other);
            }
        }
        faults
    }
}

/// Something that is wrong for a while.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Condition {
    Down(usize),
    Paused(usize),
    Hung(usize),
    Full(usize),
    Slow(usize, Duration),
    ClockOff(usize, i64),
    /// Nothing gets from any of these hosts to any of those.
    Cut(Vec<usize>, Vec<usize>),
    Loss,
    /// No client is sent to this host.
    Unlisted(usize),
}

/// Something that happens at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Act {
    Start(usize),
    Leave(usize),
    Die(usize),
    Wipe(usize),
    Refound(usize),
    BackUp(usize),
    Restore(usize),
    Resize(usize),
    ForgetSites,
    Fill,
}

/// What happens in one storm. Times are in milliseconds from its start.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub conditions: Vec<(Range<u64>, Condition)>,
    pub acts: Vec<(u64, Act)>,
    /// Nothing fails, so no request may.
    pub is_healthy: bool,
    /// From when nodes may go by a wrong clock, and whether it is fast.
    pub wrong_clocks: Option<(u64, bool)>,
}

struct Planner<'a> {
    plan: Plan,
    faults: &'a [Fault],
    world: &'a mut World,
    rng: StdRng,
    /// Those that run now, and those that are to join.
    hosts: Vec<usize>,
}

impl Plan {
    pub(crate) fn draw(faults: &[Fault], world: &mut World) -> Self {
        let plan = Self { is_healthy: faults == [Join], ..Self::default() };
        let (rng, hosts) = (StdRng::from_rng(&mut world.rng), world.running());
        let mut planner = Planner { plan, faults, world, rng, hosts };
        faults.iter().for_each(|fault| planner.add(*fault));
        planner.plan
    }

    /// `count` nodes join, all within a few seconds.
    pub(crate) fn growth(count: usize, world: &mut World) -> Self {
        let (rng, hosts) = (StdRng::from_rng(&mut world.rng), world.running());
        let plan = Self { is_healthy: true, ..Self::default() };
        let mut planner = Planner { plan, faults: &[], world, rng, hosts };
        for _ in 0..count {
            let at = planner.rng.random_range(0..3) * planner.rng.random_range(0..2000);
            planner.join(at);
        }
        planner.plan
    }

    pub(crate) fn fills_something(&self) -> bool {
        self.acts.iter().any(|(_, act)| *act == Act::Fill)
            || self.conditions.iter().any(|(_, it)| matches!(it, Condition::Full(_)))
    }

    pub(crate) fn has_lasting_faults(&self) -> bool {
        self.conditions.iter().any(|(during, _)| during.end == LASTING)
    }

    pub(crate) fn restarts_a_node(&self) -> bool {
        self.conditions.iter().any(|(_, it)| matches!(it, Condition::Down(_)))
    }

    /// The moments at which something changes, in order.
    pub(crate) fn moments(&self) -> Vec<u64> {
        let edges = self.conditions.iter().flat_map(|(during, _)| [during.start, during.end]);
        let mut moments: Vec<u64> = edges.chain(self.acts.iter().map(|(at, _)| *at)).collect();
        moments.retain(|moment| *moment != LASTING);
        moments.sort_unstable();
        moments.dedup();
        moments
    }
}

impl Planner<'_> {
    fn add(&mut self, fault: Fault) {
        let mut hosts = self.hosts.clone();
        hosts.shuffle(&mut self.rng);
        let (victim, others) = (hosts[0], &hosts[1..]);
        let (some, rest) = hosts.split_at(self.rng.random_range(1..hosts.len()));
        let at = self.rng.random_range(0..8000);
        let during = self.lasting_up_to(at, 12_000);
        match fault {
            Crash => some.iter().for_each(|host| self.outage(*host, at, 10_000)),
            RestartAll => hosts.iter().for_each(|host| self.outage(*host, at, 10_000)),
            CrashLeader => {
                // Waves take a small part of the time, so slow them down to be sure to hit some.
                for host in &hosts {
                    self.during(0..at, Condition::Slow(*host, Duration::from_millis(120)));
                }
                self.outage(self.world.leader().unwrap_or(victim), at, 10_000);
            }
            LongOutage => {
                self.during(at..LASTING, Condition::Down(victim));
                if self.world.running().len() > 4 && self.rng.random() {
                    let later = at + self.rng.random_range(0..30_000);
                    self.during(later..LASTING, Condition::Down(others[0]));
                }
            }
            ZoneOutage => {
                let zone = self.world.hosts[victim].zone.clone();
                hosts.retain(|it| {
                    *it == victim || (!zone.is_empty() && self.world.hosts[*it].zone == zone)
                });
                hosts.iter().for_each(|host| self.during(at..LASTING, Condition::Down(*host)));
            }
            Resize => {
                self.plan.acts.push((at, Act::Resize(victim)));
                self.outage(victim, at, 3000);
            }
            NewPlacement => {
                self.plan.acts.push((at, Act::ForgetSites));
                for host in hosts {
                    self.plan.acts.push((at, Act::Resize(host)));
                    self.outage(host, at, 5000);
                }
            }
            Pause => {
                let during = self.lasting_up_to(at, 18_000);
                some.iter().for_each(|host| self.during(during.clone(), Condition::Paused(*host)));
            }
            HungSync => {
                let during = self.lasting_up_to(at, 18_000);
                self.during(during, Condition::Hung(victim));
            }
            FullDisk => {
                let during = if self.rng.random() { during } else { at..LASTING };
                let full = if self.rng.random() { &hosts[..1] } else { some };
                full.iter().for_each(|host| self.during(during.clone(), Condition::Full(*host)));
            }
            FullRing => self.plan.acts.push((at / 4, Act::Fill)),
            Partition => self.part(during, some, rest),
            OneWayPartition => self.during(during, Condition::Cut(some.to_vec(), rest.to_vec())),
            BrokenLinks => self.part(during, &[victim], &others[1..]),
            LongIsolation => {
                self.part(at..during.end + REPLACE_AFTER.as_millis() as u64, &[victim], others);
            }
            Flapping => {
                let mut at = at;
                for _ in 0..4 {
                    let during = self.lasting_up_to(at, 4000);
                    at = self.lasting_up_to(during.end, 1000).end;
                    self.part(during, &[victim], others);
                }
            }
            Lossy => self.during(during, Condition::Loss),
            SlowReplica => {
                let lag = Duration::from_millis(self.rng.random_range(50..500));
                self.during(during, Condition::Slow(victim, lag));
            }
            OneClockWrong => self.set_one_clock(victim, during),
            AllClocksWrong => self.set_all_clocks(at..during.end + 8000),
            Join => {
                for _ in 0..self.rng.random_range(1..=3).min(MOST_HOSTS.saturating_sub(hosts.len()))
                {
                    self.join(at);
                }
                if self.faults.iter().all(|fault| fault.can_overlap(Crash)) {
                    self.crash_during_hand_off(at);
                }
            }
            Leave if self.world.running().len() > 3 => {
                self.plan.acts.push((at, Act::Leave(victim)));
                self.crash_during_hand_off(at);
            }
            Leave => {}
            Death => {
                self.plan.acts.push((at, Act::Die(victim)));
                self.join(during.end);
            }
            DamagedDisk => {
                self.plan.acts.push((at, Act::Wipe(victim)));
                self.outage(victim, at, 5000);
            }
            OldDisk => {
                self.plan
                    .acts
                    .extend([(at, Act::BackUp(victim)), (during.end, Act::Restore(victim))]);
            }
            SecondRing => {
                // Until the rings meet it is another service, of which our clients know nothing.
                let victim = *self.world.running().choose(&mut self.rng).unwrap();
                self.plan.acts.push((at, Act::Refound(victim)));
                self.during(at..at + 20_000, Condition::Unlisted(victim));
            }
        }
    }

    fn set_one_clock(&mut self, victim: usize, during: Range<u64>) {
        let size = *[8000, 3_600_000, DAY_MS, DAY_MS].choose(&mut self.rng).unwrap();
        let step_ms = if self.rng.random() { size } else { -size };
        let restarts: bool = self.rng.random();
        if restarts {
            let at = self.rng.random_range(during.clone());
            self.outage(victim, at, 3000);
        }
        // A node can tell which clock is the wrong one only once it has heard most of the others.
        let is_outvoted = self.faults.iter().all(|fault| fault.keeps_clock_votes())
            && !(restarts && self.faults.len() > 1);
        self.plan.wrong_clocks = (!is_outvoted).then_some((during.start, step_ms > 0));
        self.during(during, Condition::ClockOff(victim, step_ms));
    }

    fn set_all_clocks(&mut self, during: Range<u64>) {
        let step_ms = if self.rng.random_bool(0.7) { DAY_MS } else { -DAY_MS };
        self.plan.wrong_clocks = Some((during.start, step_ms > 0));
        for host in self.hosts.clone() {
            let [start, end] =
                [during.start, during.end].map(|at| self.lasting_up_to(at, 2000).end);
            self.during(start..end, Condition::ClockOff(host, step_ms));
        }
    }

    fn join(&mut self, at: u64) {
        // Of three seeds, one is sure to stay.
        let seeds: Vec<usize> = self.world.running().sample(&mut self.rng, 3).copied().collect();
        let host = self.world.add_stopped(&seeds);
        self.world.skew_clock(host);
        self.world.choose_site(host);
        self.hosts.push(host);
        self.plan.acts.push((at, Act::Start(host)));
    }

    /// Crashes someone at a random point of the hand-off that begins `at`.
    fn crash_during_hand_off(&mut self, mut at: u64) {
        for _ in 0..self.rng.random_range(0..3) {
            at = self.lasting_up_to(at, 300).end;
            let victim = *self.hosts.choose(&mut self.rng).unwrap();
            self.outage(victim, at, 1000);
            self.plan.is_healthy = false;
        }
    }

    fn outage(&mut self, host: usize, at: u64, most_ms: u64) {
        let during = self.lasting_up_to(at, most_ms);
        self.during(during, Condition::Down(host));
    }

    fn part(&mut self, during: Range<u64>, these: &[usize], those: &[usize]) {
        self.during(during.clone(), Condition::Cut(these.to_vec(), those.to_vec()));
        self.during(during, Condition::Cut(those.to_vec(), these.to_vec()));
    }

    fn during(&mut self, during: Range<u64>, condition: Condition) {
        self.plan.conditions.push((during, condition));
    }

    fn lasting_up_to(&mut self, start: u64, most_ms: u64) -> Range<u64> {
        start..start + self.rng.random_range(1..most_ms)
    }
}

impl World {
    /// Sets the clock a little wrong, so that replicas also sweep at different moments.
    pub(crate) fn skew_clock(&mut self, host: usize) {
        self.hosts[host].clock.set_offset(self.rng.random_range(-500..=500));
        self.hosts[host].clock.set_drift(self.rng.random_range(-100..=100));
    }

    /// Gives the host a capacity, and a zone if the ring's founder has one.
    pub(crate) fn choose_site(&mut self, host: usize) {
        self.hosts[host].capacity_bytes =
            super::config().capacity_bytes * self.rng.random_range(1..=2);
        if !self.hosts[0].zone.is_empty() {
            self.hosts[host].zone = (*["a", "b", "c"].choose(&mut self.rng).unwrap()).to_owned();
        }
    }

    fn leader(&self) -> Option<usize> {
        let leads = |host: &usize| self.node(*host).status().leader == Some(self.node(*host).id());
        self.running().into_iter().find(leads)
    }
}
