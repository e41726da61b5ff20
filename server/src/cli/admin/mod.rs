//! `keyquay admin`: the operator's commands, each a call to one node's admin listener.

mod client;
mod export;
mod import;
mod progress;
mod reports;

use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail, ensure};
use ipnet::{IpNet, Ipv6Net};
use keyquay_node::Client;
use keyquay_protocol::pkarr::Packet;
use keyquay_protocol::{ContentHash, Key, NodeId, PublicKey, Ttl};

use self::client::{AdminClient, Lines};
use super::client::output::{describe, is_closed_pipe, warn_if_degraded};
use crate::access::parse_network;
use crate::admin::AdminToken;
use crate::admin::wire::{self, Block, Done, Forget, Leaving, SetBan};
use crate::consistency::Level;
use crate::gateway::peerjs::{self, Space};
use crate::gateway::{pkarr, y_webrtc};

/// Block keys, ban networks, look into a ring, remove nodes, and export and import its data
#[derive(clap::Args)]
pub(super) struct Args {
    /// The --admin-listen of a node, such as http://127.0.0.1:5853
    #[arg(long, global = true, env = "KEYQUAY_ADMIN", value_name = "URL")]
    admin: Option<String>,
    /// The file that holds the node's admin token
    #[arg(long, global = true, env = "KEYQUAY_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// If no majority of a key's copies can be reached, `quorum` fails and `available` carries on.
    /// With `one`, an export also skips keys that have no copy left
    #[arg(long, global = true, value_name = "LEVEL", default_value = "quorum", ignore_case = true)]
    consistency: Level,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Have every gateway refuse to read or write a key
    Block(Subject),
    /// Lift a block
    Unblock(Subject),
    /// List the blocked keys
    Blocks,
    /// Have every gateway refuse the clients of a network, and end their streams
    Ban {
        /// An address, or a network such as 192.0.2.0/24. An IPv6 address stands for its /64
        #[arg(value_parser = parse_clients)]
        network: IpNet,
        /// For how long, such as 1h or 7d [default: until it is lifted]
        time: Option<Ttl>,
    },
    /// Lift a ban
    Unban {
        /// As it was banned
        #[arg(value_parser = parse_clients)]
        network: IpNet,
    },
    /// List the bans
    Bans,
    /// Show a key as each of its nodes has it, with what was removed or has just expired
    Inspect(Subject),
    /// List who uses the most storage, time and memory in the whole ring
    Top,
    /// Have the node read its --tokens-file again, as SIGHUP does
    Reload,
    /// Have the node hand its data to the others and exit, and wait until it has
    Leave,
    /// Retire a member that is down, so that its copies are made elsewhere
    Forget {
        /// The member's id, or the first 8 digits that the dashboard shows
        node_id: String,
        /// Go on even if acknowledged writes may be on no member that is up
        #[arg(long)]
        accept_loss: bool,
    },
    /// Write all the ring's data, as JSON Lines
    Export {
        /// Replace this file once the export is whole, with one that only you can read [default:
        /// standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Merge an export on standard input into the ring; safe to repeat
    Import,
}

const NOT_PEERJS: [&str; 4] = ["key", "immutable", "pkarr", "y_webrtc"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("other").conflicts_with_all(["key", "from"]))]
struct Subject {
    /// The key, as text or as 40 hex digits
    #[arg(required_unless_present = "other")]
    key: Option<String>,
    /// Not the plain key, but the signed record and the group that this public key has under it
    #[arg(long, value_name = "PUBLIC_KEY")]
    from: Option<PublicKey>,
    /// The immutable record with this SHA-256
    #[arg(long, value_name = "HASH", group = "other")]
    immutable: Option<ContentHash>,
    /// The pkarr packet of this key, in z-base-32
    #[arg(long, value_name = "KEY", group = "other", value_parser = pkarr::parse_key)]
    pkarr: Option<PublicKey>,
    /// This y-webrtc room
    #[arg(long, value_name = "NAME", group = "other")]
    y_webrtc: Option<String>,
    /// This PeerJS id
    #[arg(long, value_name = "ID", group = "other")]
    peerjs: Option<String>,
    /// The key of the application that has the PeerJS id [default: peerjs]
    #[arg(long, value_name = "KEY", conflicts_with_all = NOT_PEERJS, requires = "peerjs")]
    peerjs_key: Option<String>,
    /// If that key is a token, its name in the tokens file
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_PEERJS, requires = "peerjs")]
    #[arg(conflicts_with = "peerjs_key")]
    peerjs_client: Option<String>,
}

impl Subject {
    /// Where on the circle it lives.
    fn key(&self) -> anyhow::Result<Key> {
        if let Some(hash) = self.immutable {
            return Ok(Key::of_immutable(hash));
        }
        if let Some(public_key) = self.pkarr {
            return Ok(Packet::key_of(public_key));
        }
        if let Some(topic) = &self.y_webrtc {
            return Ok(y_webrtc::room_of(topic).key);
        }
        if let Some(id) = &self.peerjs {
            let space = match &self.peerjs_client {
                Some(name) => Space::of_client(&Client::from_token(name, 1)),
                None => Space::of_key(self.peerjs_key.as_deref().unwrap_or(peerjs::DEFAULT_KEY)),
            };
            return Ok(space.room(id).key);
        }
        let text = self.key.as_deref().filter(|text| !text.is_empty());
        let text = text.context("a key must not be empty")?;
        if let Some(public_key) = self.from {
            return Ok(Key::of_signed(public_key, text.into()));
        }
        let key = Key::from(text);
        ensure!(
            text.parse::<ContentHash>().is_err(),
            "this looks like a record's hash or a public key, which need --immutable or --from; \
             if it is the text of a plain key, give that key as {key}"
        );
        Ok(key)
    }
}

/// One IPv6 host can use every address in its /64, so to ban less would not keep it out.
fn parse_clients(text: &str) -> Result<IpNet, String> {
    Ok(match parse_network(text)? {
        IpNet::V6(host) if !text.contains('/') => {
            Ipv6Net::new_assert(host.addr(), 64).trunc().into()
        }
        network => network,
    })
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let Args { admin, admin_token_file, consistency, command } = args;
    let admin = admin.context("say which node to ask, with --admin URL or KEYQUAY_ADMIN")?;
    let token = admin_token_file.as_deref().map(AdminToken::load).transpose()?;
    let client = AdminClient::new(&admin, token, consistency)?;
    // A backup that is cut short has failed. Any other command has done its work before it prints.
    let is_export = matches!(command, Command::Export { .. });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Block(subject) => block(&client, subject.key()?, true).await,
            Command::Unblock(subject) => block(&client, subject.key()?, false).await,
            Command::Blocks => reports::blocks(&client).await,
            Command::Ban { network, time } => ban(&client, network, time.map(Ttl::as_secs)).await,
            Command::Unban { network } => ban(&client, network, Some(0)).await,
            Command::Bans => reports::bans(&client).await,
            Command::Inspect(subject) => reports::inspect(&client, subject.key()?).await,
            Command::Top => reports::top(&client).await,
            Command::Reload => reload(&client).await,
            Command::Leave => leave(&client).await,
            Command::Forget { node_id: id, accept_loss } => {
                forget(&client, Forget { id, accept_loss }).await
            }
            Command::Export { output } => export::run(&client, output.as_deref()).await,
            Command::Import => import::run(&client).await,
        }
    });
    // A read of standard input cannot be interrupted.
    runtime.shutdown_background();
    // An error may quote a line of the input.
    match outcome {
        Err(error) if !is_export && is_closed_pipe(&error) => Ok(()),
        outcome => outcome.map_err(|error| anyhow!(describe(error))),
    }
}

async fn block(client: &AdminClient, key: Key, blocked: bool) -> anyhow::Result<()> {
    let Done { degraded } = client.ask(wire::BLOCK, &Block { key, blocked }).await?;
    warn_if_degraded(degraded);
    Ok(writeln!(io::stdout(), "{} {key}", if blocked { "blocked" } else { "unblocked" })?)
}

async fn ban(client: &AdminClient, network: IpNet, seconds: Option<u32>) -> anyhow::Result<()> {
    let command = SetBan { network: network.to_string(), seconds };
    let Done { degraded } = client.ask(wire::BAN, &command).await?;
    warn_if_degraded(degraded);
    let done = if seconds == Some(0) { "unbanned" } else { "banned" };
    Ok(writeln!(io::stdout(), "{done} {network}")?)
}

async fn reload(client: &AdminClient) -> anyhow::Result<()> {
    let tokens: usize = client.ask(wire::RELOAD, &()).await?;
    Ok(writeln!(io::stdout(), "read the tokens file again; it has {tokens}")?)
}

async fn forget(client: &AdminClient, command: Forget) -> anyhow::Result<()> {
    let id: NodeId = client.ask(wire::FORGET, &command).await?;
    Ok(writeln!(io::stdout(), "retired {id}")?)
}

async fn leave(client: &AdminClient) -> anyhow::Result<()> {
    let mut reports = Lines::of(client.post(wire::LEAVE, Vec::new()).await?);
    let bar = progress::bar("handing over", Some(0));
    while let Ok(Some(line)) = reports.next().await {
        match serde_json::from_str(&line)? {
            Leaving::HandingOver { stored_bytes } => {
                let most_bytes = bar.length().unwrap_or_default().max(stored_bytes);
                bar.set_length(most_bytes);
                bar.set_position(most_bytes - stored_bytes);
            }
            Leaving::Left => {
                drop(bar);
                return Ok(writeln!(io::stdout(), "the node has left the ring")?);
            }
        }
    }
    bail!("lost touch with the node before it had left; if it has stopped, start it and ask again")
}
