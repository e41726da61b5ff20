//! STUN over UDP, which tells a peer the address and port that its NAT gave it.
//!
//! A datagram has no token and its source may be forged, so this is the one protocol without a
//! session. It keeps nothing for a sender, and its replies are small and rationed.

mod binding;
mod ration;

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::time::Instant;

use axum::http::uri::Authority;
use keyquay_protocol::ErrorCode;
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio_util::sync::CancellationToken;

pub(crate) use self::binding::answer;
use self::ration::Rations;
use super::Gateway;
use super::observe::Finished;
use super::session::{Cost, Operation};
use crate::access::Identity;

const BINDING: Operation = Operation { protocol: "stun", name: "binding", cost: Cost::Free };

/// A socket that knows at which of the host's addresses each datagram arrived.
pub(crate) struct StunSocket {
    pub(crate) address: SocketAddr,
    socket: UdpSocket,
    state: UdpSocketState,
}

impl StunSocket {
    /// `[::]` takes IPv4 as well.
    pub(crate) fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        let state = UdpSocketState::new((&socket).into())?;
        let socket = UdpSocket::from_std(socket.into())?;
        Ok(Self { address: socket.local_addr()?, socket, state })
    }

    async fn receive(&self, buffer: &mut [u8]) -> io::Result<RecvMeta> {
        let (mut buffers, mut arrivals) = ([IoSliceMut::new(buffer)], [RecvMeta::default()]);
        let receive = || self.state.recv((&self.socket).into(), &mut buffers, &mut arrivals);
        self.socket.async_io(Interest::READABLE, receive).await?;
        Ok(arrivals[0])
    }

    /// Sends from the address that was asked, since a NAT lets no other through.
    fn reply(&self, to: &RecvMeta, contents: &[u8]) {
        let (destination, src_ip) = (to.addr, to.dst_ip);
        let transmit = Transmit { destination, src_ip, contents, ecn: None, segment_size: None };
        // A client that hears nothing asks again.
        self.state.try_send((&self.socket).into(), &transmit).ok();
    }
}

impl Gateway {
    /// The STUN server's URL, for a caller who knows this gateway as `host`.
    pub(super) fn stun_url(&self, host: Option<&str>) -> Option<String> {
        let server = self.stun.as_ref()?;
        if server.is_wildcard() {
            Some(format!("stun:{}:{}", host?.parse::<Authority>().ok()?.host(), server.port()))
        } else {
            Some(format!("stun:{server}"))
        }
    }

    /// Answers binding requests until `stop` is cancelled.
    pub(crate) async fn serve_stun(self, socket: StunSocket, stop: CancellationToken) {
        let mut buffer = vec![0; u16::MAX.into()];
        let mut rations = Rations::new(Instant::now());
        while let Some(arrival) = stop.run_until_cancelled(socket.receive(&mut buffer)).await {
            let Ok(arrival) = arrival else { continue };
            let source = SocketAddr::new(arrival.addr.ip().to_canonical(), arrival.addr.port());
            let identity = &Identity::of_address(source.ip());
            // The kernel may hand over several datagrams of one sender at once.
            for datagram in buffer[..arrival.len].chunks(arrival.stride.max(1)) {
                let started = Instant::now();
                let error = if self.access.is_banned(source.ip()) {
                    Some(ErrorCode::Banned)
                } else if rations.take(&identity.client.network(), started) {
                    let answer = answer(datagram, source);
                    answer.reply.inspect(|reply| socket.reply(&arrival, reply));
                    answer.is_refusal.then_some(ErrorCode::InvalidRequest)
                } else {
                    Some(ErrorCode::RateLimited)
                };
                let (operation, subject) = (BINDING, "");
                self.metrics.observe(Finished { operation, error, started, identity, subject });
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}
