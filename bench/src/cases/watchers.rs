//! Many idle watchers at one gateway: what they cost, and how soon each hears of a put.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{ALONE_AND_IN_A_RING, positive, seconds};
use crate::load::http::{self, Connection};
use crate::load::workload::{TTL_SECS, value};
use crate::report::{KIB, Scorecard, Target, count, milliseconds};
use crate::rig::{Rig, allow_connections};
use crate::servers::keyquay::{self, NOT_DEGRADED};
use crate::servers::{Process, usage};
use crate::statistics::percentile;

/// A node caps each client's watchers, so they come from many addresses, counting up from this.
const FIRST_CLIENT: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
const WATCHERS_PER_CLIENT: u32 = 100;

/// Few enough not to overflow the listener's backlog.
pub(super) const OPENED_AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many watchers, each on a key of its own
    #[arg(long, value_name = "N", default_value = "10,000", value_parser = positive)]
    size: u32,

    /// How long they stay idle before the first put
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = seconds)]
    duration: Duration,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    allow_connections(options.size.into())?;
    let mut scorecard = Scorecard::new();
    for (size, name) in ALONE_AND_IN_A_RING {
        eprintln!("{name}, {} watchers", count(options.size.into()));
        let nodes = keyquay::start(rig, size).await?;
        let bytes_before = resident_bytes(&nodes)?;
        let opening = stream::iter(0..options.size).map(|number| watch(nodes[0].port(), number));
        let mut watchers: Vec<_> = opening.buffered(OPENED_AT_ONCE).try_collect().await?;

        let cpu_percent = usage::cpu_percents(&nodes, options.duration).await?.iter().sum();
        let each_kib = (resident_bytes(&nodes)? - bytes_before) / f64::from(options.size) / KIB;
        let delays_ms = delays_ms(nodes[size - 1].port(), &mut watchers).await?;

        let what = |figure| format!("{name}: {figure}");
        let delay_ms = |percent| percentile(delays_ms.iter().copied(), percent);
        scorecard.judge(&what("memory for a watcher"), each_kib, " KiB", Target::AtMost(32.0));
        scorecard.judge(
            &what("CPU while they idle"),
            cpu_percent,
            "% of a core",
            Target::AtMost(3.0),
        );
        scorecard.note(&what("put to event, p50"), delay_ms(50), " ms");
        scorecard.judge(&what("put to event, p99"), delay_ms(99), " ms", Target::AtMost(100.0));
        scorecard.note(&what("put to event, slowest"), delay_ms(100), " ms");
    }
    println!("{scorecard}");
    Ok(())
}

/// Of all the nodes together, since a watcher also costs its key's replicas something.
fn resident_bytes(nodes: &[Process]) -> Result<f64> {
    nodes.iter().map(usage::resident_bytes).sum()
}

fn key(number: u32) -> String {
    format!("watched-{number}")
}

pub(super) fn client_of(watcher: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_CLIENT.to_bits() + watcher / WATCHERS_PER_CLIENT)
}

async fn watch(port: u16, number: u32) -> Result<Connection> {
    let mut watcher = Connection::open_from(client_of(number), port).await?;
    watcher.write(&http::get(&format!("/v1/watch/{}", key(number)))).await?;
    watcher.hear("event: ready").await.with_context(|| format!("watcher {number} was refused"))?;
    Ok(watcher)
}

/// Puts a value for each watcher in turn, which also shows that none was dropped.
async fn delays_ms(port: u16, watchers: &mut [Connection]) -> Result<Vec<f64>> {
    let mut putter = Connection::open(port).await?;
    let value = value();
    let event = keyquay::entry_with(&value);
    let mut delays_ms = Vec::new();
    for (number, watcher) in (0..).zip(watchers) {
        let request = keyquay::put(&key(number), &value, TTL_SECS);
        let began = Instant::now();
        let putting = async { putter.send(&request).await?.check(&[NOT_DEGRADED]) };
        let hearing = async { watcher.hear(&event).await.map(|()| began.elapsed()) };
        let ((), delay) = tokio::try_join!(putting, hearing)?;
        delays_ms.push(milliseconds(delay));
    }
    Ok(delays_ms)
}
