//! Admission on a virtual clock.

mod fit;
mod plot;
mod properties;
mod shares;
mod shell;
mod simulation;
mod waiting;

use std::net::Ipv4Addr;
use std::time::Duration;

use super::{Budget, Demand};
use crate::model::{Client, Timestamp};

const START: Timestamp = Timestamp::from_secs(1_800_000_000);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// The reserved rate in all of these tests, in bytes a second, and the size of the largest put.
const KILOBYTE: u64 = 1000;

/// The setting of the OpenDHT paper: 1000 bytes a second, puts of up to 1000 bytes, and no burst.
fn budget(max_ttl: Duration) -> Budget {
    Budget {
        bytes: KILOBYTE * max_ttl.as_secs() + KILOBYTE,
        burst_bytes: KILOBYTE,
        largest_put_bytes: KILOBYTE,
        max_ttl,
        max_wait: Duration::MAX,
    }
}

fn demand(bytes: u64, ttl: Duration) -> Demand {
    Demand { bytes, ttl, covered_until: Timestamp::ZERO }
}

/// The client at address `host` in the /24 numbered `network`.
fn client(network: u32, host: u8) -> Client {
    Client::from_ip(Ipv4Addr::from_bits(network << 8 | u32::from(host)).into())
}
