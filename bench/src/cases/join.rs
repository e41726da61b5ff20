//! How soon a node that joins one with a million values is ready, and how gets fare meanwhile.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{positive, seconds};
use crate::load::Pool;
use crate::load::flood::probe;
use crate::load::workload::value;
use crate::report::{Scorecard, Target, count};
use crate::rig::Rig;
use crate::servers::keyquay::{self, Launcher};
use crate::statistics::percentile;

const TTL_SECS: u64 = 3 * 3600;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many values the first node holds
    #[arg(long, value_name = "N", default_value = "1,000,000", value_parser = positive)]
    size: u32,

    /// How long gets are timed, from the second node's start
    #[arg(long, value_name = "TIME", default_value = "35s", value_parser = seconds)]
    duration: Duration,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    let (launcher, mut nodes) = (Launcher::new(rig, &rig.binary, &[]), Vec::new());
    launcher.add(&mut nodes).await?;
    let port = nodes[0].port();
    eprintln!("Filling a node to {} values", count(options.size.into()));
    let mut pool = Pool::open(&[port]).await?;
    pool.store(0..options.size, &keyquay::json_puts(TTL_SECS)).await?;
    pool.send(0..1, |_| keyquay::put("small", &value(), TTL_SECS), &[keyquay::NOT_DEGRADED])
        .await?;

    let (request, expected) = (keyquay::get("small"), keyquay::entry_with(&value()));
    let probing = probe((Ipv4Addr::LOCALHOST, port), request, expected, options.duration);
    let started = Instant::now();
    let joining = async { launcher.add(&mut nodes).await.map(|()| started.elapsed()) };
    let (mut light, took) = tokio::try_join!(probing, joining)?;
    let mut scorecard = Scorecard::new();
    scorecard.judge("Ready after", took.as_secs_f64(), " s", Target::AtMost(30.0));
    let [p99_ms, slowest_ms] = [99, 100].map(|rank| percentile(light.times_ms.clone(), rank));
    scorecard.judge("A get meanwhile, p99", p99_ms, " ms", Target::AtMost(50.0));
    scorecard.judge("The slowest get", slowest_ms, " ms", Target::AtMost(50.0));
    println!("{scorecard}");
    light.failures.pop().map_or(Ok(()), Err)
}
