//! Who uses the most of what. Members' figures add up to the ring's.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// The heaviest users of each resource.
#[derive(Debug, Clone, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Usage {
    /// Bytes times seconds, as lately granted.
    #[n(0)]
    pub storage: Ranking,
    /// The gateways' work in the last few seconds.
    #[n(1)]
    pub time: Ranking,
    /// What requests and watches hold at the gateways.
    #[n(2)]
    pub memory: Ranking,
}

/// The heaviest users of one resource.
#[derive(Debug, Clone, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Ranking {
    /// What all have used, listed or not.
    #[n(0)]
    pub total: f64,
    /// Heaviest first.
    #[n(1)]
    pub users: Vec<User>,
}

/// One client's use of one resource.
#[derive(Debug, Clone, Serialize, Deserialize, Encode, Decode)]
pub struct User {
    /// Its address, or the name of its token.
    #[n(0)]
    pub client: String,
    /// Its part of the total, from 0 to 1.
    #[n(1)]
    pub share: f64,
    /// How many of its puts were refused, if the resource is storage.
    #[n(2)]
    pub refused: u64,
}

impl Ranking {
    /// How many users a member reports, and a sum keeps.
    pub const LENGTH: usize = 32;

    fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let total: f64 = parts.clone().map(|part| part.total).sum();
        let mut by_client = BTreeMap::<&str, (f64, u64)>::new();
        for part in parts {
            for User { client, share, refused } in &part.users {
                let sums = by_client.entry(client).or_default();
                sums.0 += share * part.total / total.max(f64::MIN_POSITIVE);
                sums.1 += refused;
            }
        }
        let user =
            |(client, (share, refused)): (&str, _)| User { client: client.into(), share, refused };
        let mut users: Vec<User> = by_client.into_iter().map(user).collect();
        users.sort_by(|a, b| b.share.total_cmp(&a.share));
        users.truncate(Self::LENGTH);
        Self { total, users }
    }
}

impl Usage {
    pub(crate) fn sum(parts: &[Self]) -> Self {
        let of = |resource: fn(&Self) -> &Ranking| Ranking::sum(parts.iter().map(resource));
        Self { storage: of(|it| &it.storage), time: of(|it| &it.time), memory: of(|it| &it.memory) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_of_a_busy_member_counts_for_more_than_one_of_an_idle_member() {
        let ranking = |total, users: &[(&str, f64)]| {
            let user =
                |&(client, share): &(&str, f64)| User { client: client.into(), share, refused: 1 };
            Ranking { total, users: users.iter().map(user).collect() }
        };
        let parts = [ranking(2.0, &[("a", 1.0)]), ranking(6.0, &[("b", 0.75), ("a", 0.25)])];
        let users = Ranking::sum(parts.iter()).users;
        let rows = Vec::from_iter(users.iter().map(|it| (&*it.client, it.share, it.refused)));
        assert_eq!(rows, [("b", 0.5625, 1), ("a", 0.4375, 2)]);
    }
}
