//! Where a request really came from, when reverse proxies stand in front.
//!
//! Each proxy appends to `X-Forwarded-For` the address that it heard from. So an entry is true only
//! if a trusted proxy wrote it, and the list is read from the right until a stranger appears.

use std::net::{IpAddr, SocketAddr};
use std::sync::Once;

use axum::http::header::FORWARDED;
use axum::http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// The length of the prefix that maps IPv4 into IPv6.
const MAPPED_PREFIX_BITS: u8 = 96;

/// Reads a network in CIDR form, or a single address.
pub(crate) fn parse_network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let network =
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            "expected an address such as 127.0.0.1 or a network such as 10.0.0.0/8".to_owned()
        })?;
    // Peers are compared in their IPv4 form, which a mapped network would never contain.
    let unmapped = || {
        let IpAddr::V6(ip) = network.addr() else { return None };
        let prefix_bits = network.prefix_len().checked_sub(MAPPED_PREFIX_BITS)?;
        Ipv4Net::new(ip.to_ipv4_mapped()?, prefix_bits).ok()
    };
    Ok(unmapped().map_or(network, IpNet::V4).trunc())
}

pub(super) struct Proxies {
    trusted: Vec<IpNet>,
    warning: Once,
}

impl Proxies {
    pub(super) fn new(trusted: Vec<IpNet>) -> Self {
        Self { trusted, warning: Once::new() }
    }

    pub(super) fn trusts(&self, ip: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(&ip.to_canonical()))
    }

    /// The nearest hop that is not a trusted proxy, or else the furthest that can be read; and
    /// whether that is a proxy too, to judge by the caller that it claims to have.
    pub(super) fn origin(&self, peer: IpAddr, headers: &HeaderMap) -> (IpAddr, bool) {
        // Split as bytes: what a client wrote on the left need not be text.
        let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
        let entries = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut entries =
            entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty()).peekable();
        let says_otherwise = entries.peek().is_none()
            && (headers.contains_key(FORWARDED) || headers.contains_key(REAL_IP));

        let mut origin = peer.to_canonical();
        while self.trusts(origin) {
            let Some(entry) = entries.next() else { return (origin, says_otherwise) };
            let Some(hop) = parse_hop(entry) else { return (origin, true) };
            origin = hop;
        }
        let is_proxy = is_private(origin) && (says_otherwise || entries.next().is_some());
        if is_proxy {
            self.warning.call_once(|| warn_of_unlisted_proxy(origin));
        }
        (origin, is_proxy)
    }
}

/// Reads an address that may come with a port, brackets, quotes or a zone.
fn parse_hop(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?.trim_matches('"');
    let host = entry.strip_prefix('[').unwrap_or(entry).split([']', '%']).next()?;
    let ip = host.parse().or_else(|_| host.parse().map(|address: SocketAddr| address.ip()));
    ip.ok().map(|ip: IpAddr| ip.to_canonical())
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

fn warn_of_unlisted_proxy(peer: IpAddr) {
    tracing::warn!(
        "ignoring X-Forwarded-For from {peer}, so everyone behind it counts as one client; \
         if it is your proxy, add --trusted-proxy {peer}"
    );
}
