//! Addresses as an operator writes them, and the ports bound to them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpSocket};

/// Connections that may wait to be accepted. The kernel cuts this to its own limit.
const BACKLOG: u32 = 4096;

/// A name or IP address, and a port. The name is not resolved until it is used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostPort {
    host: String,
    port: u16,
}

impl HostPort {
    /// Whether the host means "every interface", which nobody can dial.
    pub(crate) fn is_wildcard(&self) -> bool {
        self.host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// Of a name's addresses, clients are likeliest to reach the IPv4 one.
    pub(super) fn resolve(&self) -> io::Result<SocketAddr> {
        let address = self.to_string().to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        address.ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    /// The same, where port 0 stands for the one that was `bound`.
    pub(super) fn or_port(&self, bound: u16) -> Self {
        Self { host: self.host.clone(), port: if self.port == 0 { bound } else { self.port } }
    }
}

impl FromStr for HostPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be HOST:PORT, such as 0.0.0.0:5851, [::1]:5851 or node1:5850";
        let (host, port) = text.rsplit_once(':').ok_or(FORM)?;
        let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => {
                (1..=255).contains(&host.len())
                    && host
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
            }
        };
        if !is_host {
            return Err(FORM);
        }
        let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A port that is bound but not yet listening. So a clash is reported before the data is loaded,
/// and whoever connects during the loading is refused and tries another node, rather than waiting.
pub(super) struct Port {
    flag: &'static str,
    socket: TcpSocket,
    address: SocketAddr,
}

impl Port {
    pub(super) fn bind(flag: &'static str, at: &HostPort) -> anyhow::Result<Self> {
        let bind = || {
            let address = at.resolve()?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            io::Result::Ok(Self { flag, address: socket.local_addr()?, socket })
        };
        bind().with_context(|| format!("cannot listen on {at} ({flag})"))
    }

    pub(super) fn listen(self) -> anyhow::Result<TcpListener> {
        let Self { flag, socket, address } = self;
        socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address} ({flag})"))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// What other nodes are to dial. Port 0 in `advertise` stands for the port that was bound.
    pub(super) fn advertised(&self, advertise: Option<&HostPort>) -> anyhow::Result<String> {
        let Self { flag, address, .. } = self;
        match advertise {
            Some(advertise) => Ok(advertise.or_port(address.port()).to_string()),
            None => {
                ensure!(
                    !address.ip().is_unspecified(),
                    "other nodes cannot dial {flag} {}; say what they can with --advertise HOST:PORT",
                    address.ip(),
                );
                Ok(address.to_string())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_name_or_ip_address_and_a_port() {
        for text in ["10.0.0.1:5850", "[::1]:0", "node_1.ring-a.example.:65535"] {
            assert_eq!(text.to_uppercase().parse::<HostPort>().unwrap().to_string(), text);
        }
        for text in ["", "5850", ":5850", "node", "node:", "node:65536", "::1:80", "http://node:80"]
        {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn an_advertised_port_of_zero_is_the_port_that_was_bound() {
        let port = Port::bind("--peer-listen", &"127.0.0.1:0".parse().unwrap()).unwrap();
        let advertised = port.advertised(Some(&"node1:0".parse().unwrap())).unwrap();
        assert_eq!(advertised, format!("node1:{}", port.address().port()));
    }
}
