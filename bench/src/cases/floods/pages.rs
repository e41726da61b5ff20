//! Floods of the largest page that there is.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::{OUTSIDER, Options, Source};
use crate::cases::ALONE_AND_IN_A_RING;
use crate::load::flood::{Flood, Manner, probe};
use crate::load::http::Connection;
use crate::load::workload::{TTL_SECS, value};
use crate::report::{MIB, Scorecard, Target};
use crate::rig::Rig;
use crate::servers::keyquay::{self, LARGEST_PAGE_VALUES};
use crate::servers::usage;
use crate::statistics::percentile;

/// For a flood to open its connections.
const WARM_UP: Duration = Duration::from_secs(2);

pub(super) async fn unread(
    rig: &Rig,
    source: Source,
    options: &Options,
    scorecard: &mut Scorecard,
) -> Result<()> {
    for (size, name) in ALONE_AND_IN_A_RING {
        let service = source.service(rig, size).await?;
        keyquay::fill_page(service.nodes[0].port(), "page", '\u{1}').await?;
        let before: Vec<_> = service.nodes.iter().map(usage::resident_bytes).collect();
        let flood = Flood {
            connections: options.size,
            manner: Manner::Stalling(Duration::MAX),
            address: &|number| source.address(number),
            request: &|_| keyquay::get("page"),
        };
        let outsider = async {
            sleep(options.duration).await;
            let mut outsider = Connection::open_from(OUTSIDER, service.port).await?;
            let page: serde_json::Value = outsider.send(&keyquay::get("page")).await?.json()?;
            anyhow::Ok(page["values"].as_array().map_or(0, Vec::len))
        };
        let served = Cell::default();
        let values = tokio::select! {
            never = flood.run(service.port, &served) => match never {},
            values = outsider => values?,
        };
        if values != LARGEST_PAGE_VALUES as usize {
            bail!("another client's page had {values} values");
        }
        let mut growth_mib = 0.0_f64;
        for (node, before) in service.nodes.iter().zip(before) {
            growth_mib = growth_mib.max((usage::peak_resident_bytes(node)? - before?) / MIB);
        }
        let what = format!("{source}, {}: growth", name.to_lowercase());
        scorecard.judge(&what, growth_mib, " MiB", Target::AtMost(64.0));
    }
    Ok(())
}

pub(super) async fn hasty(
    rig: &Rig,
    source: Source,
    options: &Options,
    scorecard: &mut Scorecard,
) -> Result<()> {
    let service = source.service(rig, 3).await?;
    keyquay::fill_page(service.nodes[0].port(), "page", '\u{1}').await?;
    let put = keyquay::put("small", &value(), TTL_SECS);
    Connection::open(service.nodes[0].port()).await?.send(&put).await?.ok()?;
    let flood = Flood {
        connections: options.size,
        manner: Manner::Hasty,
        address: &|number| source.address(number),
        request: &|_| keyquay::get("page"),
    };
    let served = Cell::new(0);
    let outsider = async {
        sleep(WARM_UP).await;
        served.set(0);
        let (request, expected) = (keyquay::get("small"), keyquay::entry_with(&value()));
        probe((OUTSIDER, service.port), request, expected, options.duration).await
    };
    let mut light = tokio::select! {
        never = flood.run(service.port, &served) => match never {},
        light = outsider => light?,
    };
    if let Some(failure) = light.failures.pop() {
        return Err(failure.context("another client's get failed"));
    }
    for (percent, most_ms) in [(50, 10.0), (95, 100.0)] {
        let time_ms = percentile(light.times_ms.iter().copied(), percent);
        let what = format!("{source}: another's get, p{percent}");
        scorecard.judge(&what, time_ms, " ms", Target::AtMost(most_ms));
    }
    let rate = served.get() as f64 / options.duration.as_secs_f64();
    scorecard.note(&format!("{source}: its own pages"), rate, " a second");
    Ok(())
}
