//! The things that can be measured, one to a subcommand.

mod churn;
mod claims;
mod compare;
mod fleet;
mod floods;
mod idle;
mod join;
mod mix;
mod pages;
mod rooms;
mod scale;
mod signaling;
mod soak;
mod versus;
mod watchers;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::rig::Rig;

#[derive(clap::Subcommand)]
pub(crate) enum Case {
    /// Puts and gets a second, beside etcd, webdis and nginx
    Compare(compare::Options),
    /// Claims of free keys a second on three nodes, beside etcd's transactions
    Claims(claims::Options),
    /// One client's rates, beside those with another build of Keyquay
    Versus(versus::Options),
    /// What one address or network can cost a node and its other clients
    Floods(floods::Options),
    /// Memory under the worst mix of requests, and a light client beside it
    Mix(mix::Options),
    /// The slowest get while a node joins one that holds a million values
    Join(join::Options),
    /// Memory and CPU of a node with nothing to do
    Idle(idle::Options),
    /// Memory, restart, rates and disk use with a million values
    Scale(scale::Options),
    /// The cost of a page from a crowded key, and of many values expiring together
    Pages(pages::Options),
    /// Memory for each idle watcher, and the delay from put to event
    Watchers(watchers::Options),
    /// What a thousand watchers of a namespace cost, and the delay from join to event
    Fleet(fleet::Options),
    /// Rooms over the socket: their cost beside NATS, their delay, idle members, and a flood
    Rooms(rooms::Options),
    /// Frames for each second of CPU, and idle memory, beside PeerJS's and y-webrtc's own servers
    Signaling(signaling::Options),
    /// Millions of puts, and claims, groups and rooms, while a ring's nodes are killed and paused
    Soak(soak::Options),
}

impl Case {
    pub(crate) async fn run(self, rig: &Rig) -> Result<()> {
        match self {
            Self::Compare(options) => compare::run(rig, &options).await,
            Self::Claims(options) => claims::run(rig, &options).await,
            Self::Versus(options) => versus::run(rig, &options).await,
            Self::Floods(options) => floods::run(rig, &options).await,
            Self::Mix(options) => mix::run(rig, &options).await,
            Self::Join(options) => join::run(rig, &options).await,
            Self::Idle(options) => idle::run(rig, &options).await,
            Self::Scale(options) => scale::run(rig, &options).await,
            Self::Pages(options) => pages::run(rig, &options).await,
            Self::Watchers(options) => watchers::run(rig, &options).await,
            Self::Fleet(options) => fleet::run(rig, &options).await,
            Self::Rooms(options) => rooms::run(rig, &options).await,
            Self::Signaling(options) => signaling::run(rig, &options).await,
            Self::Soak(options) => soak::run(rig, &options).await,
        }
    }
}

/// The sizes of ring that a case is run on, and what to call them.
const ALONE_AND_IN_A_RING: [(usize, &str); 2] = [(1, "One node"), (3, "Three nodes")];

/// Reads a time such as `90` or `2m`. wrk and TTLs know only whole seconds.
fn seconds(text: &str) -> Result<Duration> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))?;
    let is_whole = time.subsec_nanos() == 0;
    ensure!(is_whole && (1..=86_400).contains(&time.as_secs()), "give whole seconds, 1s to 24h");
    Ok(time)
}

/// Reads a count, which may be written `1,000,000` or `1_000_000`.
fn positive(text: &str) -> Result<u32> {
    Ok(text.replace([',', '_'], "").parse::<NonZeroU32>()?.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_whole_seconds() {
        assert_eq!(seconds("90").unwrap(), seconds("1m 30s").unwrap());
        assert!(["0", "1500ms", "2d", "soon"].iter().all(|text| seconds(text).is_err()));
    }

    #[test]
    fn a_count_is_above_zero_and_may_be_grouped() {
        assert_eq!(positive("9,000_000").unwrap(), 9_000_000);
        assert!(positive("0").is_err());
    }
}
