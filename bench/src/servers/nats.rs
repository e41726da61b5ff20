//! NATS, with its WebSocket port open and nothing stored: the usual cost of live messages.

use std::fs;

use anyhow::Result;

use super::Process;
use crate::rig::{Program, Rig};

pub(crate) const NATS: Program = Program { name: "nats-server", debian_package: "nats-server" };

pub(crate) async fn start(rig: &Rig) -> Result<Process> {
    let mut nats = Process::new(rig, NATS.command()?)?;
    let (plain, websocket) = (&nats.peer_port, &nats.port);
    let settings =
        format!("listen: {plain}\nwebsocket {{ listen: \"{websocket}\", no_tls: true }}\n");
    fs::write(nats.home().join("nats.conf"), settings)?;
    nats.command.args(["--config", "nats.conf"]);
    nats.spawn()?;
    nats.wait_until_listening().await?;
    Ok(nats)
}
