//! The commands that only look: `blocks`, `bans`, `inspect` and `top`.

use std::time::{Duration, UNIX_EPOCH};

use keyquay_node::{Ban, Inspection, ReplicaReport, RowReport, Timestamp, User};
use keyquay_protocol::Key;

use super::client::AdminClient;
use crate::admin::wire::{self, Inspect, Listed, Top};
use crate::cli::client::output::{line, warn, warn_if_degraded};

/// The most bytes of a value that `inspect` shows.
const EXCERPT_BYTES: usize = 40;

const USERS_SHOWN: usize = 10;

pub(super) async fn blocks(client: &AdminClient) -> anyhow::Result<()> {
    let Listed::<(Key, Timestamp)> { items, degraded } = client.ask(wire::BLOCKS, &()).await?;
    warn_if_degraded(degraded);
    Ok(items.into_iter().try_for_each(|(key, at)| line(format!("{key}  since {}", date(at))))?)
}

pub(super) async fn bans(client: &AdminClient) -> anyhow::Result<()> {
    let Listed { items, degraded } = client.ask(wire::BANS, &()).await?;
    warn_if_degraded(degraded);
    for Ban { network, stamp, until } in items {
        let network = format!("{}/{}", network.address, network.bits);
        let until = if until == Timestamp::NEVER { "lifted".to_owned() } else { date(until) };
        line(format!("{network:<20}  since {}  until {until}", date(stamp)))?;
    }
    Ok(())
}

pub(super) async fn inspect(client: &AdminClient, key: Key) -> anyhow::Result<()> {
    let Inspection { replicas, agree, rows, truncated } =
        client.ask(wire::INSPECT, &Inspect { key }).await?;
    line(format!("key      {key}"))?;
    for ReplicaReport { id, address, is_copying, rows } in &replicas {
        let rows = rows.map_or("does not answer".into(), |it| super::progress::rows(it as u64));
        let copying = if *is_copying { ", still copying" } else { "" };
        line(format!("replica  {id:.8}  {address}  {rows}{copying}"))?;
    }
    let answered = replicas.iter().filter(|replica| replica.rows.is_some()).count();
    let verdict = if agree { "agree" } else { "differ" };
    line(format!("copies   {answered} of {} answered, and {verdict}", replicas.len()))?;

    for RowReport { entry, state, at, value, on } in rows {
        let ids: Vec<_> = on.iter().map(|id| format!("{id:.8}")).collect();
        let on = if ids.len() == answered { "all".to_owned() } else { ids.join(" ") };
        let heading = format!("{entry}  {state} {}  on {on}", date(at));
        let value = value.as_deref().unwrap_or_default();
        let excerpt = &value[..value.len().min(EXCERPT_BYTES)];
        let more = if excerpt.len() < value.len() { "..." } else { "" };
        line([heading.as_bytes(), b"  ", excerpt, more.as_bytes()].concat().trim_ascii_end())?;
    }
    if truncated {
        warn("the key has more rows than these; an export has them all");
    }
    Ok(())
}

pub(super) async fn top(client: &AdminClient) -> anyhow::Result<()> {
    let Top { usage, silent_members } = client.ask(wire::TOP, &()).await?;
    if silent_members > 0 {
        warn(format!("{silent_members} of the members did not answer, and are left out"));
    }
    let resources = [("storage", usage.storage), ("time", usage.time), ("memory", usage.memory)];
    for (resource, ranking) in resources {
        for User { client, share, refused } in ranking.users.iter().take(USERS_SHOWN) {
            let refused =
                if *refused > 0 { format!("  ({refused} refused)") } else { String::new() };
            line(format!("{resource:<8} {:>5.1}%  {client}{refused}", 100.0 * share))?;
        }
    }
    Ok(())
}

fn date(time: Timestamp) -> String {
    /// The end of the year 9999, past which no date can be written.
    const LAST_SECS: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(time.as_secs().min(LAST_SECS));
    humantime::format_rfc3339_seconds(time).to_string()
}
