//! PeerJS's and y-webrtc's own servers, as `npm ci` installs them.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Process;
use crate::rig::{Program, Rig};

const NODE: Program = Program { name: "node", debian_package: "nodejs" };

/// y-webrtc's server has no setting for its address, and would listen on all.
const ON_LOOPBACK: &str = "data:text/javascript,import {Server} from 'net'; \
    const {listen} = Server.prototype; \
    Server.prototype.listen = function (port) { return listen.call(this, port, '127.0.0.1') }";

pub(crate) async fn peerjs(rig: &Rig) -> Result<Process> {
    let mut server = node(rig, &[], "peer/dist/bin/peerjs.js")?;
    server.command.args(["--host", "127.0.0.1", "--port", &server.port().to_string()]);
    server.command.args(["--path", "/peerjs", "--concurrent_limit", "1000000"]);
    start(server).await
}

pub(crate) async fn y_webrtc(rig: &Rig) -> Result<Process> {
    let mut server = node(rig, &["--import", ON_LOOPBACK], "y-webrtc/bin/server.js")?;
    server.command.env("PORT", server.port().to_string());
    start(server).await
}

fn node(rig: &Rig, flags: &[&str], script: &str) -> Result<Process> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../node_modules").join(script);
    ensure!(script.is_file(), "{} is missing; run `npm ci`", script.display());
    let mut server = Process::new(rig, NODE.command()?)?;
    server.command.args(flags).arg(script);
    Ok(server)
}

async fn start(mut server: Process) -> Result<Process> {
    server.spawn()?;
    server.wait_until_listening().await?;
    Ok(server)
}
