//! A round of a group: its writers change their entries, and a watch and a list must show the last.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryStreamExt as _;
use futures_util::future::try_join_all;
use keyquay_client::{
    Client, Event, Group, GroupEntry, PublicKey, SigningKey, Value, generate_signing_key,
};
use tokio::time::sleep;

use super::rounds::{Findings, insist, wait_until};

const WRITERS: usize = 12;
const VERSIONS: u32 = 4;

type Entries = BTreeMap<PublicKey, Value>;

pub(super) async fn round(
    clients: &[Client],
    key: &str,
    ttl: Duration,
    read_after: Duration,
) -> Result<Findings> {
    let owner = generate_signing_key();
    let groups = Vec::from_iter(clients.iter().map(|it| it.group(owner.public_key(), key)));
    let reader = || &groups[rand::random_range(0..groups.len())];
    let watched = RefCell::default();
    let work = async {
        let writers = groups.iter().cycle().take(WRITERS).map(|it| write(it, &owner, ttl));
        let written = try_join_all(writers).await?;
        sleep(read_after).await;
        let listed: Vec<GroupEntry> =
            insist(async || reader().entries().try_collect().await).await?;
        let listed = Entries::from_iter(listed.into_iter().map(|it| (it.writer, it.value)));
        wait_until(|| *watched.borrow() == listed).await;
        anyhow::Ok((written, listed, Instant::now()))
    };
    let (written, listed, read_at) = tokio::select! {
        outcome = work => outcome?,
        Err(error) = watch(reader(), &watched) => return Err(error),
    };

    let mut findings = Findings::default();
    for (entry, _) in written.iter().filter(|(_, holds_until)| read_at < *holds_until) {
        findings.checked += 1;
        for (name, shown) in [("list", &listed), ("watch", &*watched.borrow())] {
            let shown = shown.get(&entry.writer);
            if shown != Some(&entry.value) {
                findings.broken.push(format!("a {name} has {shown:?} for {:?}", entry.value));
            }
        }
    }
    Ok(findings)
}

/// Gives a new writer's last entry, and until when it must live.
async fn write(group: &Group, owner: &SigningKey, ttl: Duration) -> Result<(GroupEntry, Instant)> {
    let writer = generate_signing_key();
    let grant = group.grant(owner, writer.public_key(), Duration::from_secs(86_400))?;
    let put = async |version: u32| {
        // An entry's expiry is rounded down to a second.
        let holds_until = Instant::now() + ttl - Duration::from_secs(1);
        Ok((group.put(&writer, &grant, format!("version {version}"), ttl).await?, holds_until))
    };
    for version in 1..VERSIONS {
        insist(async || put(version).await).await?;
    }
    Ok(insist(async || put(VERSIONS).await).await?)
}

async fn watch(group: &Group, watched: &RefCell<Entries>) -> Result<()> {
    let mut events = group.watch();
    while let Some(event) = events.next().await {
        let mut watched = watched.borrow_mut();
        match event {
            Ok(Event::Put(entry)) => _ = watched.insert(entry.writer, entry.value),
            Ok(Event::Remove(entry) | Event::Expire(entry)) => _ = watched.remove(&entry.writer),
            Err(error) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
