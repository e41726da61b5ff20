//! Every costly kind of request at once, from many networks, against the formula in docs/limits.md.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::select_all;
use tokio::time::sleep;

use super::{positive, seconds};
use crate::load::Pool;
use crate::load::flood::{Flood, Manner, probe};
use crate::load::http::{self, Connection};
use crate::load::workload::value;
use crate::report::{MIB, Scorecard, Target};
use crate::rig::{Rig, allow_connections};
use crate::servers::keyquay::{self, DAY_SECS, Launcher, NOT_DEGRADED};
use crate::servers::{Process, usage};
use crate::statistics::percentile;

const CAPACITY_MIB: u32 = 32;
const CACHE_MIB: u32 = 8;

/// Each of nearly the most bytes that can be watched.
const LARGE_KEYS: u32 = 2;
const VALUES_IN_A_LARGE_KEY: u32 = 640;

const LIGHT_CLIENT: Ipv4Addr = Ipv4Addr::new(127, 0, 2, 1);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the mix lasts
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = seconds)]
    duration: Duration,

    /// The nodes' --request-memory, in MiB
    #[arg(long, value_name = "N", default_value = "128", value_parser = positive)]
    request_memory: u32,

    /// How many connections each kind of request has
    #[arg(long, value_name = "N", default_value = "400", value_parser = positive)]
    size: u32,

    /// How many nodes; the first takes all the requests
    #[arg(long, value_name = "N", default_value = "3", value_parser = positive)]
    nodes: u32,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    let Options { duration, request_memory, size, .. } = *options;
    let cap_mib =
        f64::from(2 * request_memory + 2 * CACHE_MIB + 5 * CAPACITY_MIB + 64 + options.nodes);
    let flags = [
        format!("--request-memory={request_memory}MiB"),
        format!("--capacity={CAPACITY_MIB}MiB"),
        format!("--burst={}MiB", CAPACITY_MIB * 7 / 8),
        format!("--cache={CACHE_MIB}MiB"),
    ];
    let launcher = Launcher::new(rig, &rig.binary, &flags.each_ref().map(String::as_str));
    let mut nodes = launcher.start(options.nodes as usize).await?;
    let port = nodes[0].port();
    fill(port).await?;

    let kinds = kinds();
    allow_connections(u64::from(size) * kinds.len() as u64)?;
    // Every kind comes from the same 40 networks, so that none of them is light.
    let address =
        |number: u32| Ipv4Addr::new(127, 1, (number % 40) as u8, (1 + number / 40 % 200) as u8);
    let floods = kinds.iter().map(|(manner, request)| Flood {
        connections: size,
        manner: *manner,
        address: &address,
        request,
    });
    let (floods, served) = (Vec::from_iter(floods), Cell::new(0));
    let flooding = select_all(floods.iter().map(|flood| Box::pin(flood.run(port, &served))));
    let (request, expected) = (keyquay::get("small"), keyquay::entry_with(&value()));
    eprintln!("Flooding for {} s, under a cap of {cap_mib} MiB", duration.as_secs());
    let mut light = tokio::select! {
        (never, ..) = flooding => match never {},
        failure = enforce(&mut nodes, cap_mib) => return failure,
        light = probe((LIGHT_CLIENT, port), request, expected, duration) => light?,
    };

    let mut scorecard = Scorecard::new();
    for (number, node) in (1..).zip(&nodes) {
        let peak_mib = usage::peak_resident_bytes(node)? / MIB;
        scorecard.judge(
            &format!("Node {number} at its peak"),
            peak_mib,
            " MiB",
            Target::AtMost(cap_mib),
        );
    }
    scorecard.note("The floods' requests served", served.get() as f64, "");
    scorecard.note("The light client's gets", light.times_ms.len() as f64, "");
    scorecard.judge("Of those, failed", light.failures.len() as f64, "", Target::AtMost(0.0));
    for percent in [50, 95, 100] {
        let time_ms = percentile(light.times_ms.iter().copied(), percent);
        scorecard.note(&format!("Their time, p{percent}"), time_ms, " ms");
    }
    println!("{scorecard}");
    light.failures.pop().map_or(Ok(()), Err)
}

async fn fill(port: u16) -> Result<()> {
    keyquay::fill_page(port, "page", '\u{1}').await?;
    let small = keyquay::put("small", &value(), DAY_SECS);
    Connection::open(port).await?.send(&small).await?.ok()?;
    let put =
        |n: u32| keyquay::put(&format!("large{}", n % LARGE_KEYS), &format!("{n:06144}"), DAY_SECS);
    let values = 0..LARGE_KEYS * VALUES_IN_A_LARGE_KEY;
    Pool::open(&[port]).await?.send(values, put, &[NOT_DEGRADED]).await
}

type Kind = (Manner, Box<dyn Fn(u32) -> String>);

fn kinds() -> Vec<Kind> {
    let stalling = Manner::Stalling(Duration::from_secs(8));
    let entry = |n: u32| format!(r#"{{"value":"{}","secret":"s""#, n / 2);
    let ping = "<value><struct><member><name>methodName</name><value>ping</value></member><member>\
                <name>params</name><value><array><data/></array></value></member></struct></value>";
    let multicall = format!(
        "<methodCall><methodName>system.multicall</methodName><params><param><value><array><data>\
         {}</data></array></value></param></params></methodCall>",
        ping.repeat(100)
    );
    let agent = format!("\r\nUser-Agent: {}\r\n", "&".repeat(30_000));
    let multicall = http::post("/", &multicall).replacen("\r\n", &agent, 1);
    let body = http::post("/v1/keys/k", &" ".repeat(65_536));
    vec![
        (stalling, Box::new(|_| keyquay::get("page"))),
        // Small pages between the large ones make the next look cheap.
        (
            Manner::Hasty,
            Box::new(|n| keyquay::get(if n / 2000 % 4 == 0 { "page" } else { "small" })),
        ),
        (stalling, Box::new(move |_| body[..body.len() - 1].to_owned())),
        (stalling, Box::new(|_| format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(32_000)))),
        (stalling, Box::new(|n| http::get(&format!("/v1/watch/large{}", n % LARGE_KEYS)))),
        (stalling, Box::new(|n| keyquay::get(&format!("idle{n}?wait=55")))),
        (Manner::Hasty, Box::new(move |_| multicall.clone())),
        // The smallest rows, and their tombstones, take the most memory for their size.
        (
            Manner::Hasty,
            Box::new(move |n| match n % 2 {
                0 => http::post("/v1/keys/dead", &(entry(n + 2000) + r#","ttl":900}"#)),
                _ => http::post("/v1/remove/dead", &(entry(n) + "}")),
            }),
        ),
        (Manner::Hasty, Box::new(|n| keyquay::put(&format!("brief{n}"), &format!("{n:06144}"), 1))),
        (
            Manner::Hasty,
            Box::new(|n| {
                http::post("/v1/namespaces/n/join", &format!(r#"{{"address":"{n}:1","ttl":5}}"#))
            }),
        ),
    ]
}

/// Fails as soon as a node stops or passes the cap, as the kernel would have killed it.
async fn enforce(nodes: &mut [Process], cap_mib: f64) -> Result<()> {
    loop {
        for node in &mut *nodes {
            node.ensure_running()?;
            let peak_mib = usage::peak_resident_bytes(node)? / MIB;
            ensure!(
                peak_mib <= cap_mib,
                "a node took {peak_mib:.0} MiB, over its cap of {cap_mib}"
            );
        }
        sleep(Duration::from_millis(250)).await;
    }
}
