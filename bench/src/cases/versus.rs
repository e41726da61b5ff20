//! One client's rates with two builds of Keyquay, side by side.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{ALONE_AND_IN_A_RING, positive, seconds};
use crate::load::Pool;
use crate::load::workload::{KEY, TTL_SECS, Workload};
use crate::load::wrk::{self, Keys, WRK};
use crate::report::{Scorecard, Target, count, figure};
use crate::rig::Rig;
use crate::servers::Process;
use crate::servers::keyquay::{self, Launcher};
use crate::statistics::median;

const OPERATIONS: [&str; 3] = ["gets", "full pages", "durable puts"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The keyquay binary to compare with
    #[arg(value_name = "FILE")]
    baseline: PathBuf,

    /// How long each run of wrk lasts
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = seconds)]
    duration: Duration,

    /// How many rounds to take the median of
    #[arg(long, value_name = "N", default_value = "3", value_parser = positive)]
    repeats: u32,

    /// How many keys the gets are spread over
    #[arg(long, value_name = "N", default_value = "2,000", value_parser = positive)]
    size: u32,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    WRK.command()?;
    let baseline = fs::canonicalize(&options.baseline)
        .with_context(|| format!("no keyquay binary at {}", options.baseline.display()))?;
    let mut scorecard = Scorecard::new();
    for (size, name) in ALONE_AND_IN_A_RING {
        let mut rounds = Vec::new();
        for round in 0..options.repeats as usize {
            // They go first by turns, so that a drift in the machine's speed favours neither.
            let mut rates = [Vec::new(), Vec::new()];
            for which in [round % 2, 1 - round % 2] {
                let binary = [&baseline, &rig.binary][which];
                rates[which] = measure(rig, binary, size, options).await?;
                eprintln!("{name}, {}: {:.0?}", binary.display(), rates[which]);
            }
            rounds.push(rates);
        }
        for (index, operation) in OPERATIONS.iter().enumerate() {
            let before = median(rounds.iter().map(|[old, _]| old[index]));
            let ratio = median(rounds.iter().map(|[old, new]| new[index] / old[index]));
            let what = format!("{name}: {operation}, against {} a second", figure(before));
            scorecard.judge(&what, ratio, "×", Target::AtLeast(0.95));
        }
    }
    println!("{scorecard}");
    Ok(())
}

/// The rate of each of the [`OPERATIONS`].
async fn measure(rig: &Rig, binary: &Path, size: usize, options: &Options) -> Result<Vec<f64>> {
    let nodes = Launcher::new(rig, binary, &[]).start(size).await?;
    let ports: Vec<_> = nodes.iter().map(Process::port).collect();
    let puts = keyquay::json_puts(TTL_SECS);
    Pool::open(&ports).await?.store(0..options.size, &puts).await?;
    keyquay::fill_page(ports[0], "page", 'x').await?;
    // A node without tokens ignores the parameter, which gives wrk somewhere to write its key.
    let pages =
        Workload::new(keyquay::get(&format!("page?access_token={KEY}")), &[r#""values":[{"#]);

    let (stored, mut rates) = (Keys::Stored(options.size), Vec::new());
    for (workload, keys) in
        [(keyquay::json_gets(), stored), (pages, stored), (puts, Keys::Distinct)]
    {
        let run = wrk::run(&ports, &workload, keys, options.duration).await?;
        ensure!(run.errors == 0, "{} requests went wrong", count(run.errors));
        rates.push(run.rate);
    }
    Ok(rates)
}
