//! The networks that the operator has banned, in the form in which every request is checked.

use std::net::IpAddr;

use ipnet::IpNet;

/// In order, and none within another.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Bans(Vec<IpNet>);

impl Bans {
    pub(super) fn new(networks: Vec<IpNet>) -> Self {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable_by_key(IpNet::network);
        Self(networks)
    }

    pub(super) fn cover(&self, ip: IpAddr) -> bool {
        let ip = ip.to_canonical();
        let starting_by = self.0.partition_point(|network| network.network() <= ip);
        self.0[..starting_by].last().is_some_and(|network| network.contains(&ip))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ban_covers_its_whole_network_whatever_other_bans_lie_within_it() {
        let networks = ["10.1.0.0/16", "10.0.0.0/8", "2001:db8::/32", "192.0.2.7/32"];
        let bans = Bans::new(networks.map(|it| it.parse().unwrap()).into());
        for ip in ["10.0.0.0", "10.255.255.255", "192.0.2.7", "::ffff:10.2.0.1", "2001:db8:1::1"] {
            assert!(bans.cover(ip.parse().unwrap()), "{ip}");
        }
        for ip in ["9.255.255.255", "11.0.0.0", "192.0.2.8", "::1", "2001:db9::"] {
            assert!(!bans.cover(ip.parse().unwrap()), "{ip}");
        }
    }
}
