//! Many watchers of one large namespace: what they cost at rest, and how soon all hear of a join.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::interval;

use super::watchers::{OPENED_AT_ONCE, client_of};
use super::{ALONE_AND_IN_A_RING, positive, seconds};
use crate::load::http::{self, Connection};
use crate::report::{Scorecard, Target, milliseconds};
use crate::rig::{Rig, allow_connections};
use crate::servers::keyquay::{self, NOT_DEGRADED};
use crate::servers::{Process, usage};
use crate::statistics::percentile;

/// A third of the default TTL.
const REFRESH: Duration = Duration::from_secs(20);

const TIMED_JOINS: u32 = 100;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many members the namespace has
    #[arg(long, value_name = "N", default_value = "1,000", value_parser = positive)]
    members: u32,

    /// How many watch it
    #[arg(long, value_name = "N", default_value = "1,000", value_parser = positive)]
    watchers: u32,

    /// For how long the CPU is measured, without the watchers and then with them
    #[arg(long, value_name = "TIME", default_value = "40s", value_parser = seconds)]
    duration: Duration,

    /// Measure only a lone node, or only a ring of three
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    allow_connections(options.watchers.into())?;
    let mut scorecard = Scorecard::new();
    let is_chosen = |(size, _): &(usize, _)| options.nodes.is_none_or(|nodes| nodes == *size);
    for (size, name) in ALONE_AND_IN_A_RING.into_iter().filter(is_chosen) {
        eprintln!("{name}");
        let nodes = keyquay::start(rig, size).await?;
        let mut members = Connection::open(nodes[size - 1].port()).await?;
        for number in 0..options.members {
            join(&mut members, &format!("member-{number}")).await?;
        }
        tokio::select! {
            outcome = refresh(members, options.members) => outcome?,
            outcome = measure(&nodes, options, name, &mut scorecard) => outcome?,
        }
    }
    println!("{scorecard}");
    Ok(())
}

async fn measure(
    nodes: &[Process],
    options: &Options,
    name: &str,
    scorecard: &mut Scorecard,
) -> Result<()> {
    let cpu_percent = async || -> Result<f64> {
        Ok(usage::cpu_percents(nodes, options.duration).await?.iter().sum())
    };
    let unwatched = cpu_percent().await?;
    let opening = stream::iter(0..options.watchers).map(|n| watch(client_of(n), nodes[0].port()));
    let mut watchers: Vec<_> = opening.buffered(OPENED_AT_ONCE).try_collect().await?;
    let added = cpu_percent().await? - unwatched;

    let (mut joiner, mut delays_ms) =
        (Connection::open(nodes[nodes.len() - 1].port()).await?, vec![]);
    for number in 0..TIMED_JOINS {
        let address = format!("newcomer-{number}");
        let (event, began) = (format!(r#""address":"{address}""#), Instant::now());
        let hearing = try_join_all(watchers.iter_mut().map(|watcher| watcher.hear(&event)));
        let hearing = async { hearing.await.map(|_| began.elapsed()) };
        let ((), delay) = tokio::try_join!(join(&mut joiner, &address), hearing)?;
        delays_ms.push(milliseconds(delay));
    }

    let what = |figure| format!("{name}: {figure}");
    let (core, delay_ms) =
        ("% of a core", |percent| percentile(delays_ms.iter().copied(), percent));
    scorecard.note(&what("CPU for the members' refreshes"), unwatched, core);
    scorecard.judge(&what("CPU that the watchers add"), added, core, Target::AtMost(3.0));
    scorecard.note(&what("join to last watcher, p50"), delay_ms(50), " ms");
    scorecard.judge(&what("join to last watcher, p99"), delay_ms(99), " ms", Target::AtMost(250.0));
    Ok(())
}

async fn join(connection: &mut Connection, address: &str) -> Result<()> {
    let body = json!({"address": address, "secret": "bench"}).to_string();
    connection.send(&http::post("/v1/namespaces/fleet/join", &body)).await?.check(&[NOT_DEGRADED])
}

/// Refreshes each member in turn, until that fails.
async fn refresh(mut connection: Connection, members: u32) -> Result<()> {
    let mut turns = interval(REFRESH / members);
    for number in (0..members).cycle() {
        turns.tick().await;
        join(&mut connection, &format!("member-{number}")).await?;
    }
    Ok(())
}

async fn watch(client: Ipv4Addr, port: u16) -> Result<Connection> {
    let mut watcher = Connection::open_from(client, port).await?;
    watcher.write(&http::get("/v1/namespaces/fleet/watch")).await?;
    watcher.hear("event: ready").await?;
    Ok(watcher)
}
