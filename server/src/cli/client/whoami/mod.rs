//! `whoami`: this machine's address as the gateway sees it, or a UDP port's as STUN does.

mod probe;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Context as _;
use keyquay_client::{Client, ErrorCode, Problem};
use keyquay_protocol::json::WhoamiReply;
use serde::Serialize;
use stun_types::attribute::XorMappedAddress;
use stun_types::message::{BINDING, Message, MessageClass, MessageWriteVec, TransactionId};
use stun_types::prelude::*;
use tokio::net::lookup_host;
use tokio::time::timeout;

use self::probe::Probe;
use super::{Action, Output, problem};

/// How long to wait after each sending of a request. RFC 8489 begins so.
const WAITS_MS: [u64; 3] = [500, 1000, 2000];

const MOST_SERVERS_TRIED: usize = 3;

#[derive(clap::Args)]
pub(in crate::cli) struct Whoami {
    /// Ask the service's STUN server for the public address and port of this local UDP port: a line
    /// for IPv4 and one for IPv6, where each works
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0")]
    stun: Option<u16>,
}

#[derive(Serialize)]
struct EndpointJson {
    ip: IpAddr,
    port: u16,
}

impl Action for Whoami {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let Some(port) = self.stun else {
            let ip = client.whoami().await?;
            return Ok(output.show(ip.to_string(), &WhoamiReply { ip })?);
        };
        let url = client.status().await?.stun.ok_or_else(|| {
            problem::not_found(
                "this service has no STUN server; its operator can add --stun-listen",
            )
        })?;
        for endpoint in public_endpoints(url.trim_start_matches("stun:"), port).await? {
            let json = EndpointJson { ip: endpoint.ip(), port: endpoint.port() };
            output.show(endpoint.to_string(), &json)?;
        }
        Ok(())
    }
}

/// What `server` sees of `port`, in each family in which it answers.
async fn public_endpoints(server: &str, port: u16) -> anyhow::Result<Vec<SocketAddr>> {
    let unavailable = |what| Problem::new(ErrorCode::Unavailable, format!("{what} {server}"));
    let addresses =
        lookup_host(server).await.context(unavailable("cannot find the STUN server"))?;
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.partition(SocketAddr::is_ipv4);
    let (v4, v6) = tokio::join!(ask_in_turn(&v4, port), ask_in_turn(&v6, port));
    let (mut endpoints, mut first_error) = (Vec::new(), None);
    for answer in [v4, v6].into_iter().flatten() {
        match answer {
            Ok(endpoint) => endpoints.push(endpoint),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    match first_error.filter(|_| endpoints.is_empty()) {
        Some(error) => Err(error).context(unavailable("cannot ask the STUN server")),
        None => Ok(endpoints),
    }
}

/// The first answer of `servers`, or the last one's failure.
async fn ask_in_turn(servers: &[SocketAddr], port: u16) -> Option<io::Result<SocketAddr>> {
    let mut outcome = None;
    for server in servers.iter().take(MOST_SERVERS_TRIED) {
        if outcome.insert(ask(*server, port).await).is_ok() {
            break;
        }
    }
    outcome
}

async fn ask(server: SocketAddr, port: u16) -> io::Result<SocketAddr> {
    let probe = Probe::open(port, server)?;
    let request = Message::builder_request(BINDING, MessageWriteVec::new());
    let (id, request) = (request.transaction_id(), request.finish());
    let reply = async || loop {
        if let Some(endpoint) = endpoint_in(&probe.receive().await?, id) {
            return Ok(endpoint);
        }
    };
    for wait in WAITS_MS.map(Duration::from_millis) {
        probe.send(&request).await?;
        if let Ok(outcome) = timeout(wait, reply()).await {
            return outcome;
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "no answer; a firewall may be dropping UDP"))
}

fn endpoint_in(datagram: &[u8], id: TransactionId) -> Option<SocketAddr> {
    let reply = Message::from_bytes(datagram).ok()?;
    let mapped = reply.attribute::<XorMappedAddress>().ok()?;
    let is_ours = reply.has_class(MessageClass::Success) && reply.transaction_id() == id;
    is_ours.then(|| mapped.addr(id))
}
