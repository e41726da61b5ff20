//! How many slices each member should own: as its capacity says, as far as the zones allow.
//!
//! It is all whole numbers, since every member must come to the same result.

use std::collections::BTreeMap;

use keyquay_protocol::NodeId;

use super::Site;
use crate::model::SLICES;

/// Shares are counted in parts of a slice.
pub(super) const WHOLE_SLICE: u64 = 1 << 10;

/// One copy of every key.
const ONE_COPY: u64 = SLICES as u64 * WHOLE_SLICE;

pub(super) struct Shares {
    /// For each member.
    pub slices: Vec<u64>,
    /// A number for each member's zone. A member that names none is in one of its own.
    pub zone_of: Vec<usize>,
    /// In how many zones a key's copies must lie. Only named zones raise it, so that the first
    /// member to name one is not made to hold a copy of everything.
    pub zones_needed: usize,
    /// The zones that get their share only by having one copy of every key.
    pub zones_everywhere: Vec<usize>,
}

/// One of those among whom something is divided.
struct Party {
    weight: u128,
    least: u64,
    most: u64,
}

impl Shares {
    pub(super) fn new(members: &[(NodeId, Site)], copies: usize) -> Self {
        let mut zones = BTreeMap::<(&str, Option<NodeId>), Vec<usize>>::new();
        for (member, (id, Site { zone, .. })) in members.iter().enumerate() {
            zones.entry((zone, zone.is_empty().then_some(*id))).or_default().push(member);
        }
        let named = zones.keys().filter(|(zone, _)| !zone.is_empty()).count();
        let zones_needed = named.max(1).min(copies);

        let weight = |member: &usize| u128::from(members[*member].1.capacity_bytes.max(1));
        let of_zone = |zone: &Vec<usize>| Party {
            weight: zone.iter().map(weight).sum(),
            least: if zones.len() == zones_needed { ONE_COPY } else { 0 },
            most: ONE_COPY * zone.len().min(copies + 1 - zones_needed) as u64,
        };
        let of_member = |member: &usize| Party { weight: weight(member), least: 0, most: ONE_COPY };

        let (mut slices, mut zone_of) = (vec![0; members.len()], vec![0; members.len()]);
        let zone_shares = divide(ONE_COPY * copies as u64, zones.values().map(of_zone).collect());
        let mut zones_everywhere = Vec::new();
        for (number, (zone, share)) in zones.values().zip(zone_shares).enumerate() {
            if share == ONE_COPY && of_zone(zone).most == ONE_COPY {
                zones_everywhere.push(number);
            }
            let shares = divide(share, zone.iter().map(of_member).collect());
            for (member, share) in zone.iter().zip(shares) {
                (slices[*member], zone_of[*member]) = (share, number);
            }
        }
        Self { slices, zone_of, zones_needed, zones_everywhere }
    }
}

/// Divides `total` by weight, with each part kept within its party's bounds.
fn divide(total: u64, parties: Vec<Party>) -> Vec<u64> {
    let parts = |level: u128| {
        parties.iter().map(move |Party { weight, least, most }| {
            (level.saturating_mul(*weight) >> 80).clamp((*least).into(), (*most).into()) as u64
        })
    };
    let (mut too_low, mut enough) = (0, u128::MAX);
    while enough - too_low > 1 {
        let level = too_low.midpoint(enough);
        *if parts(level).sum::<u64>() < total { &mut too_low } else { &mut enough } = level;
    }
    parts(enough).collect()
}
