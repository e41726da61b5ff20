//! OpenDHT's own test of durability, compressed: put, wait, read back, while nodes are killed and
//! paused. Claims, groups and rooms are in use meanwhile, and are checked too.

mod claims;
mod faults;
mod groups;
mod ledger;
mod rooms;
mod rounds;
mod values;
mod worker;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::time::sleep;

use self::faults::Faults;
use self::ledger::Ledger;
use self::rounds::Rounds;
use self::values::Values;
use self::worker::Worker;
use super::{positive, seconds};
use crate::report::{Scorecard, Target, count, milliseconds};
use crate::rig::{Rig, allow_connections};
use crate::servers::keyquay;

const NODES: usize = 3;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// How many losses and failures are described, besides being counted.
const MAX_MENTIONS: u32 = 50;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many puts must be acknowledged
    #[arg(long, value_name = "N", default_value = "9,000,000", value_parser = positive)]
    size: u32,

    /// The longest TTL; the shortest is half of it
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = seconds)]
    ttl: Duration,

    /// How long after its put a value is read
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    read_after: Duration,

    /// How long the ring stays whole before the next fault
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = seconds)]
    uptime: Duration,

    /// How long a node stays killed or paused
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = seconds)]
    downtime: Duration,

    /// How many requests are in flight
    #[arg(long, value_name = "N", default_value = "256")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    concurrency: u16,
}

/// What the workers share. They run on one thread, and none holds a borrow while it waits.
struct Soak {
    ports: [u16; NODES],
    values: Values,
    ledger: RefCell<Ledger>,
    incidents: RefCell<Incidents>,
    faults: Faults,
    mentions: Cell<u32>,
    began: Instant,
}

#[derive(Default)]
struct Incidents {
    degraded: u64,
    /// Requests that were in flight at a gateway when it was killed or paused.
    cut_off: u64,
    /// Requests that failed at a gateway that was up.
    failed: u64,
    slowest: Duration,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    ensure!(options.read_after < options.ttl / 2, "--read-after must be less than half of --ttl");
    allow_connections(u64::from(options.concurrency) * NODES as u64)?;
    let mut nodes = keyquay::start(rig, NODES).await?;
    let soak = Soak {
        ports: std::array::from_fn(|index| nodes[index].port()),
        values: Values::new(options.ttl),
        ledger: RefCell::new(Ledger::new(options.size.into(), options.read_after)),
        incidents: RefCell::default(),
        faults: Faults::default(),
        mentions: Cell::default(),
        began: Instant::now(),
    };
    let rounds = Rounds::new(&soak, options);
    let workers = (0..options.concurrency).map(|number| Worker::new(&soak, number.into()).run());
    let outcome = tokio::select! {
        outcome = rounds.play_during(join_all(workers)) => outcome,
        Err(error) = soak.faults.strike_in_turn(&mut nodes, options) => Err(error),
        Err(error) = soak.follow_progress(options.ttl) => Err(error),
    };
    let mut card = Scorecard::new();
    soak.report(&mut card);
    rounds.report(&mut card);
    soak.faults.report(&mut card, options.ttl);
    card.note("Time taken", soak.began.elapsed().as_secs_f64(), " s");
    println!("{card}");
    outcome?;
    let tally = soak.ledger.borrow().tally;
    ensure!(tally.lost == 0, "{} acknowledged values were lost", count(tally.lost));
    ensure!(tally.unverifiable == 0, "some values expired unread; try a longer --ttl");
    rounds.ensure_none_broken()
}

impl Soak {
    /// Fails once the tally has stood still for longer than any value lives.
    async fn follow_progress(&self, ttl: Duration) -> Result<Infallible> {
        let (mut last_tally, mut last_change) = (self.ledger.borrow().tally, Instant::now());
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let tally = self.ledger.borrow().tally;
            let [acknowledged, read_back, lost] =
                [tally.acknowledged, tally.read_back, tally.lost].map(count);
            self.log(format_args!("{acknowledged} put, {read_back} read back, {lost} lost"));
            if tally != last_tally {
                (last_tally, last_change) = (tally, Instant::now());
            }
            ensure!(last_change.elapsed() <= ttl, "the ring has stopped taking puts");
        }
    }

    fn mention(&self, incident: fmt::Arguments<'_>) {
        if self.mentions.get() < MAX_MENTIONS {
            self.mentions.update(|mentions| mentions + 1);
            self.log(incident);
        }
    }

    fn log(&self, line: fmt::Arguments<'_>) {
        let down = self.faults.down().map(|node| format!(" (node {node} is down)"));
        eprintln!(
            "{:>6.1} s: {line}{}",
            self.began.elapsed().as_secs_f64(),
            down.unwrap_or_default()
        );
    }

    fn report(&self, card: &mut Scorecard) {
        let (tally, incidents) = (self.ledger.borrow().tally, self.incidents.borrow());
        let none = Target::AtMost(0.0);
        card.note("Puts acknowledged", tally.acknowledged as f64, "");
        card.note("Read back", tally.read_back as f64, "");
        card.judge("Lost", tally.lost as f64, "", none);
        card.judge("Unverifiable: the read came too late", tally.unverifiable as f64, "", none);
        card.note("Degraded replies", incidents.degraded as f64, "");
        card.note("Requests cut off by a fault", incidents.cut_off as f64, "");
        card.judge("Requests that failed at a live node", incidents.failed as f64, "", none);
        card.note("Slowest reply", milliseconds(incidents.slowest), " ms");
    }
}
