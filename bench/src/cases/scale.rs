//! One node with a million values, against the same node with a tenth as many.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{churn, positive, seconds};
use crate::load::Pool;
use crate::load::workload::Workload;
use crate::load::wrk::{self, Keys, Measurement, WRK};
use crate::report::{MIB, Scorecard, Target, count};
use crate::rig::Rig;
use crate::servers::{keyquay, usage};

/// Outlasts the case, and leaves admission nearly all of the capacity to give.
const STORED_TTL_SECS: u64 = 3 * 3600;

/// The puts that are timed expire at once, so the node stays at the size being measured.
const TIMED_TTL_SECS: u64 = 1;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many values the node holds
    #[arg(long, value_name = "N", default_value = "1,000,000", value_parser = positive)]
    size: u32,

    /// How long each run of wrk lasts
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    duration: Duration,

    /// How many runs to take the median of
    #[arg(long, value_name = "N", default_value = "3", value_parser = positive)]
    repeats: u32,

    /// How long to follow disk use under churn
    #[arg(long, value_name = "TIME", default_value = "4m", value_parser = seconds)]
    churn: Duration,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    WRK.command()?;
    println!("{}", grow(rig, options).await?);
    churn::run(rig, options.size.div_ceil(10), options.churn).await
}

async fn grow(rig: &Rig, options: &Options) -> Result<Scorecard> {
    let (few, many) = (options.size.div_ceil(10), options.size);
    let mut nodes = keyquay::start(rig, 1).await?;
    let port = nodes[0].port();
    let stored = keyquay::json_puts(STORED_TTL_SECS);
    let mut scorecard = Scorecard::new();

    let mut rates = Vec::new();
    for numbers in [0..few, few..many] {
        let size = numbers.end;
        eprintln!("Filling a node to {} values", count(size.into()));
        Pool::open(&[port]).await?.store(numbers, &stored).await?;
        let gets = rate(port, &keyquay::json_gets(), Keys::Stored(size), options).await?;
        let puts = rate(port, &keyquay::json_puts(TIMED_TTL_SECS), Keys::Distinct, options).await?;
        keyquay::wait_until_holding(&mut nodes[0], size).await?;
        let with = format!("With {} values", count(size.into()));
        scorecard.note(&format!("{with}: durable puts"), puts, " a second");
        scorecard.note(&format!("{with}: gets"), gets, " a second");
        rates.push((puts, gets));
    }
    let half = Target::AtLeast(0.5);
    scorecard.judge("Durable puts, large against small", rates[1].0 / rates[0].0, "×", half);
    scorecard.judge("Gets, large against small", rates[1].1 / rates[0].1, "×", half);

    let lean = Target::AtMost(256.0);
    scorecard.judge("Resident", usage::resident_bytes(&nodes[0])? / MIB, " MiB", lean);
    scorecard.note("Resident at the peak", usage::peak_resident_bytes(&nodes[0])? / MIB, " MiB");
    scorecard.note("On disk", usage::disk_bytes(nodes[0].home()) as f64 / MIB, " MiB");

    eprintln!("Killing and restarting it");
    nodes[0].kill();
    let began = Instant::now();
    nodes[0].spawn()?;
    keyquay::wait_until_ready(&mut nodes).await?;
    let restart_secs = began.elapsed().as_secs_f64();
    keyquay::wait_until_holding(&mut nodes[0], many).await.context("values are missing")?;
    scorecard.judge("Ready after SIGKILL", restart_secs, " s", Target::AtMost(3.0));
    scorecard.judge("Resident after that", usage::resident_bytes(&nodes[0])? / MIB, " MiB", lean);
    Ok(scorecard)
}

async fn rate(port: u16, workload: &Workload, keys: Keys, options: &Options) -> Result<f64> {
    let mut runs = Vec::new();
    for _ in 0..options.repeats {
        runs.push(wrk::run(&[port], workload, keys, options.duration).await?);
    }
    let Measurement { rate, errors, .. } = Measurement::summarize(&runs);
    ensure!(errors == 0, "{} requests went wrong", count(errors));
    Ok(rate)
}
