//! What an operator decides about a node.

use std::time::Duration;

use keyquay_protocol::Ttl;

use crate::model::RowKinds;

/// A node's settings. `replicas` must be the same throughout a ring.
#[derive(Debug, Clone)]
pub struct Config {
    /// The most bytes of rows held, copies included. Its share of the keys follows this.
    pub capacity_bytes: u64,
    /// What it may be lost together with, such as a rack or a data centre; empty for nothing.
    pub zone: String,
    /// Longer TTLs are cut to this.
    pub max_ttl: Ttl,
    /// How much can be put at once with the longest TTL; a twentieth of the capacity if `None`.
    pub burst_bytes: Option<u64>,
    /// The longest that a put waits in the fair queue.
    pub max_wait: Duration,
    /// How many nodes hold each key.
    pub replicas: usize,
    /// How long a member may be down before its copies are made elsewhere.
    pub replace_after: Duration,
    /// Neighbours on each side in the leaf set.
    pub leaf_set: usize,
    /// The width of a routing-table digit, 1 to 8.
    pub digit_bits: u32,
    /// How often the leader puts a canary, if at all.
    pub canary_interval: Option<Duration>,
    /// How clients reach this gateway, as the other members may publish it; empty to tell nobody.
    pub public_url: String,
    /// What other nodes dial; `None` for a node that is in no ring.
    pub peer_address: Option<String>,
    /// Addresses of the ring to join. An empty node with a `peer_address` needs one.
    pub seeds: Vec<String>,
    /// Whether it may found a ring with seeds that are all empty. Not after it has lost its data.
    pub may_found: bool,
    /// Whether it may start again after it has left its ring, and so join anew.
    pub may_rejoin: bool,
    /// The memory for the events of rooms that wait for slow readers.
    pub room_backlog_bytes: usize,
    /// The kinds of row that it knows. A simulation gives fewer, to play an earlier release.
    pub row_kinds: RowKinds,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            capacity_bytes: 1 << 30,
            zone: String::new(),
            max_ttl: Ttl::from_secs(7 * 24 * 3600).expect("a week is not zero"),
            burst_bytes: None,
            max_wait: Duration::from_secs(10),
            replicas: 3,
            replace_after: Duration::from_secs(60),
            leaf_set: 4,
            digit_bits: 4,
            canary_interval: None,
            public_url: "http://127.0.0.1:5851".to_owned(),
            peer_address: None,
            seeds: Vec::new(),
            may_found: true,
            may_rejoin: false,
            room_backlog_bytes: 48 << 20,
            row_kinds: RowKinds::ALL,
        }
    }
}

impl Config {
    /// The seeds that are not plainly this node.
    pub(crate) fn other_seeds(&self) -> impl Iterator<Item = &String> {
        self.seeds.iter().filter(|seed| Some(*seed) != self.peer_address.as_ref())
    }
}
