//! The body of `/v1/cluster`: what the leader's last wave found.

use super::reply;
use crate::NodeId;

reply! {
    /// The leader's latest count of the ring.
    pub struct Census {
        /// Who took it.
        pub leader: NodeId,
        /// The election that the leader won.
        pub epoch: u64,
        /// When it was taken, in Unix seconds.
        pub taken_at: u64,
        /// Every member, up or down, in id order.
        pub members: Vec<CensusMember>,
        /// Live records, every copy counted.
        pub records: u64,
        /// Bytes held, every copy counted.
        pub stored_bytes: u64,
        /// The capacity of the members that answered.
        pub capacity_bytes: u64,
        /// Ranges of keys with fewer complete, reachable copies than they should have.
        pub under_replicated_ranges: usize,
        /// How much of the summed capacity can be filled, from 0 to 1. Members or zones that are
        /// too unequal for their number lower it.
        pub usable_share: f64,
        /// The zones without which some keys could not be served.
        pub vital_zones: Vec<String>,
        /// How far keys have moved to their owners, while some have yet to.
        pub handoff: Option<Handoff>,
        /// What the canary has seen, if it runs.
        pub canary: Option<CanaryReport>,
    }
}

reply! {
    /// One member in a census. The figures of a member that is down are zero.
    pub struct CensusMember {
        /// Its place on the circle.
        pub id: NodeId,
        /// Its `--public-url`, or empty if it was given none.
        pub public_url: String,
        /// Its `--zone`, or empty if it was given none.
        pub zone: String,
        /// The share of all keys of which it should have a copy, from 0 to 1.
        pub share: f64,
        /// Whether the wave reached it.
        pub up: bool,
        /// Whether it serves, and holds all that it should.
        pub ready: bool,
        /// Live records it holds.
        pub records: u64,
        /// Bytes it holds.
        pub stored_bytes: u64,
        /// The most bytes it will hold.
        pub capacity_bytes: u64,
        /// How far its clock is ahead of its peers', in milliseconds.
        pub clock_offset_ms: i64,
        /// Whether it lacks copies that it should hold, and has no room for them.
        #[serde(default)]
        pub short_of_room: bool,
        /// How many kinds of row its release knows. Members that differ cannot repair each other.
        #[serde(default)]
        pub row_kinds: u8,
        /// If it is down, why it has not been retired.
        pub not_retired: Option<NotRetired>,
    }
}

reply! {
    /// The progress of copying after the ring has changed.
    pub struct Handoff {
        /// How much has been copied, from 0 to 1.
        pub done: f64,
        /// How long the rest will take at the pace so far, once there is one.
        pub seconds_left: Option<u64>,
    }
}

/// Why a member that is down still has its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NotRetired {
    /// It has not been down for long enough.
    NotDue,
    /// Half of the members or more are down.
    NoMajority,
    /// The members that are up might lack a write that it acknowledged.
    MightLoseWrites,
    /// Copies are still being made after an earlier change.
    Copying,
    /// Its whole zone is down, and replacing that could fill the others.
    ZoneDown,
}

reply! {
    /// The canary's running totals, and the latency of its recent reads.
    pub struct CanaryReport {
        /// Values put.
        pub puts: u64,
        /// Reads of earlier values.
        pub reads: u64,
        /// Values missing now, but not yet for long enough to count as lost.
        pub missing: u64,
        /// Values lost.
        pub lost: u64,
        /// The mean latency of a read, in milliseconds.
        pub mean_ms: f64,
        /// The median latency.
        pub median_ms: f64,
        /// The 95th percentile.
        pub p95_ms: f64,
    }
}

impl std::fmt::Display for NotRetired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NotDue => "it has not been down for long enough",
            Self::NoMajority => "half of the members or more are down",
            Self::MightLoseWrites => "the members that are up might lack writes that it has",
            Self::Copying => "copies are still being made after an earlier change",
            Self::ZoneDown => "its whole zone is down, and replacing that could fill the others",
        })
    }
}
