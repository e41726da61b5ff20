//! How long a get can be held up while a second node joins one that holds a million values.

use std::net::Ipv4Addr;
use std::time::Duration;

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
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = seconds)]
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
    let (mut light, ()) = tokio::try_join!(probing, launcher.add(&mut nodes))?;
    let mut scorecard = Scorecard::new();
    let slowest_ms = percentile(light.times_ms, 100);
    scorecard.judge("Slowest get while a node joins", slowest_ms, " ms", Target::AtMost(50.0));
    println!("{scorecard}");
    light.failures.pop().map_or(Ok(()), Err)
}
