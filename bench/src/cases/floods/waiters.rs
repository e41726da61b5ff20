//! What gets that wait on a key add to the cost of each put to it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::{OUTSIDER, Options, Service, Source};
use crate::load::Pool;
use crate::load::http::Connection;
use crate::load::workload::TTL_SECS;
use crate::report::{Scorecard, Target};
use crate::rig::Rig;
use crate::servers::keyquay::{self, NOT_DEGRADED};
use crate::servers::usage;

const VALUES: u32 = 300;
const WAITERS: u32 = 128;
const PUTS: u32 = 50;

pub(super) async fn run(
    rig: &Rig,
    source: Source,
    options: &Options,
    scorecard: &mut Scorecard,
) -> Result<()> {
    let service = source.service(rig, 3).await?;
    let put = |number| keyquay::put("k", &format!("{number:064}"), TTL_SECS);
    Pool::open(&[service.nodes[0].port()]).await?.send(0..VALUES, put, &[NOT_DEGRADED]).await?;
    let alone_ms = cpu_ms_per_put(&service, (VALUES..).map(put), options.duration).await?;

    let mut waiters = Vec::new();
    for number in 0..WAITERS {
        let waiter = Connection::open_from(source.address(number), service.port).await?;
        waiters.push_mut(waiter).write(&keyquay::get("k?wait=55&min=1000")).await?;
    }
    keyquay::wait_for_watchers(&service.nodes, WAITERS).await?;
    let watched_ms = cpu_ms_per_put(&service, (VALUES + PUTS..).map(put), options.duration).await?;
    keyquay::wait_for_watchers(&service.nodes, WAITERS).await?;

    scorecard.note(&format!("{source}: a put's CPU, with none waiting"), alone_ms, " ms");
    let what = format!("{source}: with {WAITERS} waiting");
    scorecard.judge(&what, watched_ms / alone_ms, "×", Target::AtMost(3.0));
    Ok(())
}

/// The puts are spread over `duration`, so that the waiters have time to react to each.
async fn cpu_ms_per_put(
    service: &Service,
    puts: impl Iterator<Item = String>,
    duration: Duration,
) -> Result<f64> {
    let cpu_secs = || service.nodes.iter().map(usage::precise_cpu_secs).sum::<Result<f64>>();
    let mut putter = Connection::open_from(OUTSIDER, service.port).await?;
    let before = cpu_secs()?;
    for put in puts.take(PUTS as usize) {
        putter.send(&put).await?.check(&[NOT_DEGRADED])?;
        sleep(duration / PUTS).await;
    }
    Ok((cpu_secs()? - before) * 1000.0 / f64::from(PUTS))
}
