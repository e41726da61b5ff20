//! Datagrams between a server and a given local UDP port, even one that another program has.
//!
//! WireGuard holds its port for as long as its interface is up. On Linux a raw socket can send from
//! that port, and gets a copy of what arrives, so the tunnel is not disturbed.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::UdpSocket;

const UDP_HEADER_BYTES: usize = 8;
const UDP_PROTOCOL: u16 = 17;

pub(super) struct Probe {
    socket: UdpSocket,
    server: SocketAddr,
    /// If the socket is raw, the address and port that it speaks for.
    borrowed: Option<SocketAddr>,
}

impl Probe {
    /// Port 0 is any.
    pub(super) fn open(port: u16, server: SocketAddr) -> io::Result<Self> {
        let (socket, borrowed) = match bind(port, server) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && cfg!(target_os = "linux") => {
                borrow(port, server).map(|(socket, own)| (socket, Some(own)))?
            }
            socket => (socket?, None),
        };
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, server, borrowed })
    }

    pub(super) async fn send(&self, payload: &[u8]) -> io::Result<()> {
        let header = self.borrowed.map(|own| udp_header(own, self.server, payload));
        self.socket.send(&[&header.unwrap_or_default(), payload].concat()).await.map(drop)
    }

    /// The next payload from the server's host. With a raw socket, it may be for another port.
    pub(super) async fn receive(&self) -> io::Result<Vec<u8>> {
        let mut packet = Vec::with_capacity(1500);
        self.socket.recv_buf(&mut packet).await?;
        let header_bytes = match (self.borrowed, packet.first()) {
            (None, _) | (_, None) => 0,
            // Only in IPv4 is the IP header handed over too.
            (Some(SocketAddr::V4(_)), Some(first)) => {
                usize::from(first & 15) * 4 + UDP_HEADER_BYTES
            }
            (Some(SocketAddr::V6(_)), _) => UDP_HEADER_BYTES,
        };
        Ok(packet.split_off(header_bytes.min(packet.len())))
    }
}

fn bind(port: u16, server: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(server), Type::DGRAM, None)?;
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        socket.set_only_v6(true)?;
        Ipv6Addr::UNSPECIFIED.into()
    };
    socket.bind(&SocketAddr::new(any, port).into())?;
    socket.connect(&server.into())?;
    Ok(socket)
}

fn borrow(port: u16, mut server: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(server), Type::RAW, Some(Protocol::UDP));
    let socket = socket.map_err(|error| {
        let detail = format!("port {port} is in use, and only root may ask from such a port");
        io::Error::new(error.kind(), detail)
    })?;
    server.set_port(0);
    socket.connect(&server.into())?;
    let own = socket.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
    Ok((socket, SocketAddr::new(own.ip(), port)))
}

/// As RFC 768 has it. The two families' checksums come to the same sum of the same parts.
fn udp_header(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let length = (UDP_HEADER_BYTES + payload.len()) as u16;
    let fields = [from.port(), to.port(), length];
    let bytes = [octets(from), octets(to), payload.to_vec(), vec![0]].concat();
    let words = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    let sum: u64 = words.chain(fields).chain([UDP_PROTOCOL, length]).map(u64::from).sum();
    // The complement of the ones' complement sum. It is never zero, which would mean "none".
    let checksum = !((sum % 0xffff) as u16);
    fields.into_iter().chain([checksum]).flat_map(u16::to_be_bytes).collect()
}
