//! Claims of free keys on three nodes, beside etcd's way of doing the same.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{positive, seconds};
use crate::load::workload::Workload;
use crate::load::wrk::{self, Keys, Measurement, WRK};
use crate::report::{Scorecard, Table, Target, count, figure};
use crate::rig::Rig;
use crate::servers::{Process, etcd, keyquay};
use crate::statistics::median;

const NODES: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long each run of wrk lasts
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    duration: Duration,

    /// How many rounds to take the median of
    #[arg(long, value_name = "N", default_value = "3", value_parser = positive)]
    repeats: u32,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    WRK.command()?;
    etcd::ETCD.command()?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=options.repeats {
        eprintln!("Round {round} of {}", options.repeats);
        ours.push(measure(keyquay::start(rig, NODES).await?, keyquay::claims(), options).await?);
        theirs.push(measure(etcd::start(rig, NODES).await?, etcd::creates(), options).await?);
    }

    let mut table = Table::new(["Claims of free keys", "A second", "p50", "p99"]);
    for (name, runs) in [("Keyquay, 3 nodes", &ours), ("etcd, 3 nodes", &theirs)] {
        let Measurement { rate, p50_ms, p99_ms, .. } = Measurement::summarize(runs);
        let [p50, p99] = [p50_ms, p99_ms].map(|time| format!("{} ms", figure(time)));
        table.add([name, &figure(rate), &p50, &p99]);
    }
    let ratio = median(ours.iter().zip(&theirs).map(|(ours, theirs)| ours.rate / theirs.rate));
    let mut scorecard = Scorecard::new();
    scorecard.judge("Keyquay against etcd", ratio, "×", Target::AtLeast(1.5));
    println!("{table}\n{scorecard}");
    Ok(())
}

async fn measure(nodes: Vec<Process>, claims: Workload, options: &Options) -> Result<Measurement> {
    let ports: Vec<_> = nodes.iter().map(Process::port).collect();
    let run = wrk::run(&ports, &claims, Keys::Distinct, options.duration).await?;
    ensure!(run.errors == 0, "{} requests went wrong", count(run.errors));
    eprintln!("  {} a second", figure(run.rate));
    Ok(run)
}
