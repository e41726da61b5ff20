//! The commands that talk to a gateway. Each is a few calls on `keyquay-client`, and some printing.

mod child;
mod claims;
mod encryption;
mod groups;
mod health;
mod join;
mod key_file;
mod namespaces;
mod node;
pub(super) mod output;
mod problem;
mod read;
mod room;
mod secret;
mod watch;
mod whoami;
mod write;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use keyquay_client::{Client, Consistency, Key};
use keyquay_protocol::parse_duration;

pub(super) use self::child::Exit;
use self::output::Output;
use crate::consistency::Level;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a value to a key
    Put(With<write::Put>),
    /// Print a key's values, one a line
    Get(With<read::Get>),
    /// Remove a value from a key
    Remove(With<write::Remove>),
    /// Print a key's values, and then each change as it happens
    Watch(With<watch::Watch>),
    /// Enter a room: send each line of standard input, and print who comes, goes and speaks
    Room(With<room::Room>),
    /// Store a value under its own SHA-256, and print that
    PutImmutable(With<write::PutImmutable>),
    /// Print the value that has this SHA-256
    GetImmutable(With<read::GetImmutable>),
    /// Make a private key for signed records and groups, and print its public key
    Keygen(With<key_file::Keygen>),
    /// Take a key as a lock or a name, until Ctrl-C or for as long as a command runs
    Claim(With<claims::TakeClaim>),
    /// Print the value of whoever has claimed a key
    Holder(With<claims::Holder>),
    /// Admit a writer to your group, and print the grant to give it
    Grant(With<groups::MakeGrant>),
    /// Set your entry in a group
    PutInGroup(With<groups::Put>),
    /// Remove your entry from a group
    RemoveFromGroup(With<groups::Remove>),
    /// Print each writer in a group, and its value
    ListGroup(With<groups::List>),
    /// Print a group's entries, and then each change as it happens
    WatchGroup(With<groups::Watch>),
    /// Shut a writer out of your group
    Evict(With<groups::Evict>),
    /// Join a namespace and stay in it, until Ctrl-C or for as long as a command runs
    Join(With<join::Join>),
    /// Take a member out of a namespace, given the secret that it joined with
    Leave(With<namespaces::Leave>),
    /// Print the address of the namespace's member that is responsible for a key
    Lookup(With<namespaces::Lookup>),
    /// Print the id and address of each member of a namespace
    Members(With<namespaces::Members>),
    /// Print the service's limits, its health and its nodes
    Status(With<node::Status>),
    /// Print this machine's IP address, as the gateway sees it, or a UDP port's public address
    Whoami(With<whoami::Whoami>),
    /// Print the nodes that keep a key (its replicas), and the path to the first (its root)
    Route(With<node::Route>),
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let outcome = match command {
        Command::Put(command) => command.run().await,
        Command::Get(command) => command.run().await,
        Command::Remove(command) => command.run().await,
        Command::Watch(command) => command.run().await,
        Command::Room(command) => command.run().await,
        Command::PutImmutable(command) => command.run().await,
        Command::GetImmutable(command) => command.run().await,
        Command::Keygen(command) => command.run().await,
        Command::Claim(command) => command.run().await,
        Command::Holder(command) => command.run().await,
        Command::Grant(command) => command.run().await,
        Command::PutInGroup(command) => command.run().await,
        Command::RemoveFromGroup(command) => command.run().await,
        Command::ListGroup(command) => command.run().await,
        Command::WatchGroup(command) => command.run().await,
        Command::Evict(command) => command.run().await,
        Command::Join(command) => command.run().await,
        Command::Leave(command) => command.run().await,
        Command::Lookup(command) => command.run().await,
        Command::Members(command) => command.run().await,
        Command::Status(command) => command.run().await,
        Command::Whoami(command) => command.run().await,
        Command::Route(command) => command.run().await,
    };
    match outcome {
        Err(error) if output::is_closed_pipe(&error) => Ok(()),
        Err(error) if error.is::<Exit>() => Err(error),
        // An error may quote a gateway, whose words must not drive the terminal either.
        outcome => outcome.map_err(|error| anyhow!(output::describe(error))),
    }
}

/// What one command does.
pub(super) trait Action: clap::Args {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()>;
}

// A command's own arguments, and the options that all share. (clap would show a doc comment.)
#[derive(clap::Args)]
pub(super) struct With<A: Action> {
    #[command(flatten)]
    action: A,
    /// Print results and failures as the JSON API writes them, one document a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    encryption: encryption::Encryption,
}

impl<A: Action> With<A> {
    async fn run(self) -> anyhow::Result<()> {
        let running = async {
            let client = self.encryption.apply(self.connection.client()?)?;
            self.action.run(&client, Output::new(self.json)).await
        };
        running.await.inspect_err(|error| {
            if let Some(problem) = problem::of(error).filter(|_| self.json) {
                output::json(&problem).ok();
            }
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
struct Connection {
    /// A gateway's URL, with https:// or http://. Repeat this, or use commas, to name others
    /// to try if it fails
    #[arg(long, value_name = "URL", env = "KEYQUAY_GATEWAY", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:5851")]
    gateway: Vec<String>,
    /// The token that the service's operator gave you
    #[arg(long, env = "KEYQUAY_TOKEN")]
    token: Option<String>,
    /// Trust the certificates in this PEM file, as well as the system's
    #[arg(long, value_name = "FILE", env = "KEYQUAY_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// How long a gateway may take over one request
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    timeout: Duration,
    /// How many more times to try the gateways once all have failed
    #[arg(long, value_name = "N", default_value_t = 3)]
    retries: u32,
    /// Several nodes keep a copy of each key. If no majority of them can be reached, `quorum` fails
    /// and `available` carries on. `one` reads a single copy, which may be out of date
    #[arg(long, value_name = "LEVEL", default_value = "quorum", ignore_case = true)]
    consistency: Level,
}

impl Connection {
    fn client(self) -> anyhow::Result<Client> {
        let urls = self.gateway.iter().flat_map(|urls| urls.split_whitespace());
        let mut builder = Client::builder().gateways(urls).timeout(self.timeout);
        if let Some(token) = self.token {
            builder = builder.token(token);
        }
        if let Some(path) = self.ca_file {
            let pem = std::fs::read(&path);
            let pem = pem.with_context(|| format!("cannot read {}", path.display()))?;
            // Windows saves it with a byte-order mark, or in UTF-16.
            builder = builder.root_certificates(encoding_rs::UTF_8.decode(&pem).0.into_owned());
        }
        Ok(builder.retries(self.retries).build()?.with_consistency(match self.consistency {
            Level::Available => Consistency::Available,
            Level::Quorum => Consistency::Quorum,
            Level::One => Consistency::One,
        }))
    }
}

/// The JSON API has no empty key either, and here it is usually a shell variable that was not set.
fn parse_key(text: &str) -> Result<Key, &'static str> {
    if text.is_empty() { Err("a key must not be empty") } else { Ok(text.into()) }
}
