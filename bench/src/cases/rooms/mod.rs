//! Rooms over the socket: their cost beside NATS, their delay, idle members, and a flood.

mod member;
mod talk;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::{Resource, getrlimit};

use self::member::{Dialect, Member};
use self::talk::{OPENED_AT_ONCE, Outcome, Pace, Rooms, client};
use super::{ALONE_AND_IN_A_RING, positive, seconds};
use crate::report::{KIB, Scorecard, Table, Target, count, figure};
use crate::rig::{Rig, allow_connections};
use crate::servers::{Process, keyquay, nats, usage};
use crate::statistics::percentile;

/// Each size of room, with as many rooms as make this many members.
const SIZES: [u32; 3] = [2, 10, 100];
const MEMBERS: u32 = 200;

const STEADY: Pace = Pace::Steady(5000);
const EVERYONE: usize = usize::MAX;
const WARM_UP: Duration = Duration::from_millis(500);

/// Long enough for every socket to be pinged once.
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: all of these]
    #[arg(value_enum)]
    parts: Vec<Part>,

    /// How long each run lasts
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    duration: Duration,

    /// How many idle members
    #[arg(long, value_name = "N", default_value = "50,000", value_parser = positive)]
    size: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Deliveries for each second of the server's CPU, and their delay, beside NATS
    Cost,
    /// The delay across a ring of three
    Ring,
    /// Memory and CPU for members who say nothing
    Idle,
    /// A room of two while one sender floods a room of 1,000
    Flood,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    allow_connections(2000)?;
    let is_wanted = |part| options.parts.is_empty() || options.parts.contains(&part);
    let (mut scorecard, time) = (Scorecard::new(), options.duration);
    if is_wanted(Part::Cost) {
        cost(rig, time, &mut scorecard).await?;
    }
    if is_wanted(Part::Ring) {
        let ring = keyquay::start(rig, 3).await?;
        for size in SIZES {
            let p99 = p99(&measure(Dialect::Keyquay, &ring, size, STEADY, time).await?);
            let what = format!("Three nodes, rooms of {size}: p99 at 5,000 a second");
            scorecard.judge(&what, p99, " ms", Target::AtMost(10.0));
        }
    }
    if is_wanted(Part::Flood) {
        flood(rig, time, &mut scorecard).await?;
    }
    if is_wanted(Part::Idle) {
        idle(rig, options.size, &mut scorecard).await?;
    }
    println!("{scorecard}");
    Ok(())
}

async fn measure(
    dialect: Dialect,
    servers: &[Process],
    size: u32,
    pace: Pace,
    time: Duration,
) -> Result<Outcome> {
    eprintln!("{dialect:?} on {}, rooms of {size}", servers.len());
    let rooms = Rooms::fill(dialect, servers, size, MEMBERS / size).await?;
    rooms.talk(EVERYONE, pace, WARM_UP).await?;
    rooms.talk(EVERYONE, pace, time).await
}

fn p99(outcome: &Outcome) -> f64 {
    percentile(outcome.delays_ms.iter().copied(), 99)
}

async fn cost(rig: &Rig, time: Duration, scorecard: &mut Scorecard) -> Result<()> {
    let (ours, theirs) = (keyquay::start(rig, 1).await?, [nats::start(rig).await?]);
    let mut table = Table::new(["", "Keyquay", "NATS"]);
    for (pace, name) in [(STEADY, "5,000 a second"), (Pace::Flat, "flat out")] {
        for size in SIZES {
            let both = [
                measure(Dialect::Keyquay, &ours, size, pace, time).await?,
                measure(Dialect::Nats, &theirs, size, pace, time).await?,
            ];
            let what = |figure| format!("Rooms of {size}, {name}: {figure}");
            let mut row = |name, of: fn(&Outcome) -> f64| {
                table.add([&what(name), &figure(of(&both[0])), &figure(of(&both[1]))]);
            };
            row("deliveries a CPU second", |it| it.deliveries_per_cpu_sec);
            let ratio = both[0].deliveries_per_cpu_sec / both[1].deliveries_per_cpu_sec;
            scorecard.judge(&what("against NATS"), ratio, "×", Target::AtLeast(0.5));
            if let Pace::Steady(_) = pace {
                row("p99 in ms", p99);
                scorecard.judge(&what("p99"), p99(&both[0]), " ms", Target::AtMost(5.0));
            } else {
                row("deliveries a second", |it| it.deliveries_per_sec);
            }
        }
    }
    println!("{table}");
    Ok(())
}

async fn flood(rig: &Rig, time: Duration, scorecard: &mut Scorecard) -> Result<()> {
    for ((size, name), most_ms) in ALONE_AND_IN_A_RING.into_iter().zip([5.0, 10.0]) {
        eprintln!("{name}, a flood");
        let nodes = keyquay::start(rig, size).await?;
        let downs_before = times_down(&nodes)?;
        // Each room is read on a thread of its own, or the pair would wait for this program.
        let (is_full, filled) = tokio::sync::oneshot::channel();
        let flooding = async || {
            let crowd = Rooms::fill(Dialect::Keyquay, &nodes, 1000, 1).await?;
            is_full.send(()).ok();
            crowd.talk(1, Pace::Flat, time + 2 * WARM_UP).await
        };
        let talking = async || {
            filled.await?;
            let pair = Rooms::fill(Dialect::Keyquay, &nodes, 2, 1).await?;
            pair.talk(EVERYONE, STEADY, WARM_UP).await?;
            pair.talk(EVERYONE, STEADY, time).await
        };
        let [flood, calm] = std::thread::scope(|scope| {
            let threads = [scope.spawn(|| run_alone(flooding)), scope.spawn(|| run_alone(talking))];
            threads.map(|thread| thread.join().expect("a reader has panicked"))
        });
        let (flood, calm) = (flood?, calm?);
        let what = |figure| format!("{name}, while a room of 1,000 is flooded: {figure}");
        scorecard.note(&what("its deliveries"), flood.deliveries_per_sec, " a second");
        scorecard.judge(&what("p99 in a room of two"), p99(&calm), " ms", Target::AtMost(most_ms));
        let downs = (times_down(&nodes)? - downs_before) as f64;
        scorecard.judge(&what("nodes taken to be down"), downs, "", Target::AtMost(0.0));
    }
    Ok(())
}

fn run_alone(work: impl AsyncFnOnce() -> Result<Outcome>) -> Result<Outcome> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work())
}

fn times_down(nodes: &[Process]) -> Result<usize> {
    let in_log = |node: &Process| std::fs::read_to_string(node.home().join("log"));
    nodes.iter().map(|node| Ok(in_log(node)?.matches("member is down").count())).sum()
}

/// Each member has a socket of its own, if there are descriptors for that, and rooms have two.
async fn idle(rig: &Rig, members: u32, scorecard: &mut Scorecard) -> Result<()> {
    let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let sockets = descriptors.saturating_sub(2048).min(members.into()) as u32;
    ensure!(sockets > 0, "`ulimit -Hn` is too low");
    allow_connections(sockets.into())?;
    eprintln!("{} idle members on {} sockets", count(members.into()), count(sockets.into()));
    let nodes = keyquay::start(rig, 1).await?;
    let (port, bytes_before) = (nodes[0].port(), usage::resident_bytes(&nodes[0])?);
    let room = |member: u32| format!("idle-{}", member / 2);
    let each_kib = |count: u32| {
        anyhow::Ok((usage::resident_bytes(&nodes[0])? - bytes_before) / f64::from(count) / KIB)
    };

    let enter = |number| Member::enter(Dialect::Keyquay, client(number / 8), port, room(number));
    let opening = stream::iter(0..sockets).map(enter).buffered(OPENED_AT_ONCE);
    let open: Vec<Member> = opening.try_collect().await?;
    let what = format!("Memory for each of {} members, on its own socket", count(sockets.into()));
    scorecard.judge(&what, each_kib(sockets)?, " KiB", Target::AtMost(12.0));
    for (number, socket) in (sockets..members).zip(open.iter().cycle()) {
        socket.enter_also(&room(number)).await?;
    }

    let listen = async |member: &Member| -> Result<()> {
        loop {
            member.listen(drop).await?;
        }
    };
    let mut listening: FuturesUnordered<_> = open.iter().map(listen).collect();
    let cpu_percent = tokio::select! {
        percents = usage::cpu_percents(&nodes, IDLE_TIME + Duration::from_secs(1)) => percents?[0],
        Some(failed) = listening.next() => return failed,
    };
    let what = |figure| {
        format!("{} members on {} sockets: {figure}", count(members.into()), count(sockets.into()))
    };
    scorecard.judge(&what("memory for each"), each_kib(members)?, " KiB", Target::AtMost(12.0));
    scorecard.judge(&what("CPU"), cpu_percent, "% of a core", Target::AtMost(5.0));
    Ok(())
}
