//! The flags of `keyquay serve`, and the settings that they come to.

use std::env;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::builder::{
    BoolishValueParser, EnumValueParser, PathBufValueParser, RangedU64ValueParser,
};
use ipnet::IpNet;
use keyquay_node::Config;
use keyquay_protocol::Ttl;
use tracing::level_filters::LevelFilter;

use super::log::Format;
use super::values::{self, List, OrOff, Trimmed};
use crate::access::{AccessConfig, Tokens, parse_network};
use crate::admin::AdminToken;
use crate::cli::variables;
use crate::gateway::Library;
use crate::peer::ClusterSecret;
use crate::scheduler::Budget;
use crate::server::{HostPort, PeerSettings, Settings};

/// Not flags, since any user of a machine can read the flags of its processes.
pub(in crate::cli) const SECRET_VARIABLES: [&str; 2] =
    ["KEYQUAY_CLUSTER_SECRET", "KEYQUAY_OTHER_CLUSTER_SECRET"];

const DATA_DIR: &str = "keyquay-data";

/// Run a node of the service, alone or as one of several (a ring)
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
    Sizes read as 512KiB or 8GiB, and times as 90, 10s or 7d. A flag overrides its variable. \
    For a flag that can be repeated, the variable holds a list with commas."
)]
pub(in crate::cli) struct Args {
    /// Where to serve JSON and XML-RPC
    #[arg(long, env = "KEYQUAY_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5851")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    #[arg(default_value_if("ephemeral", "true", "127.0.0.1:0"))]
    listen: HostPort,

    /// For an application's tests: take a free port and a temporary directory, and leave nothing
    #[arg(long, env = "KEYQUAY_EPHEMERAL", value_parser = Trimmed(BoolishValueParser::new()))]
    pub(super) ephemeral: bool,

    /// Where to listen for `keyquay admin`, usually on port 5853. The dashboard and metrics move
    /// there too
    #[arg(long, env = "KEYQUAY_ADMIN_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    admin_listen: Option<HostPort>,

    /// The token that every admin command must show [default: only this machine may give one]
    #[arg(long, env = "KEYQUAY_ADMIN_TOKEN_FILE", value_name = "FILE")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    admin_token_file: Option<PathBuf>,

    /// Where to serve Sun RPC, usually on port 5852
    #[arg(long, env = "KEYQUAY_SUNRPC_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    sunrpc_listen: Option<HostPort>,

    /// Where to answer STUN over UDP, usually on port 3478; `[::]` takes IPv4 too
    #[arg(long, env = "KEYQUAY_STUN_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    stun_listen: Option<HostPort>,

    /// Where clients are told to ask for STUN [default: --stun-listen, with the name that they
    /// called in place of a wildcard]
    #[arg(long, env = "KEYQUAY_STUN_ADVERTISE", value_name = "HOST:PORT")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    stun_advertise: Option<HostPort>,

    /// Which of peerjs, y-webrtc and pkarr not to serve; can be repeated
    #[arg(long, env = "KEYQUAY_DISABLE", value_name = "LIST")]
    #[arg(value_parser = |text: &str| List::parse(text, values::library))]
    disable: Vec<List<Library>>,

    /// How clients reach this gateway. Without it, no other member gives out its address
    #[arg(long, env = "KEYQUAY_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,

    /// After SIGTERM, how long to go on serving while /readyz fails
    #[arg(long, env = "KEYQUAY_SHUTDOWN_DELAY", value_name = "TIME", default_value = "0s")]
    #[arg(value_parser = values::time)]
    pub(super) shutdown_delay: Duration,

    /// How to write the log
    #[arg(long, env = "KEYQUAY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = Trimmed(EnumValueParser::<Format>::new()), ignore_case = true)]
    pub(super) log_format: Format,

    /// How much to log: off, error, warn, info, debug or trace
    #[arg(long, env = "KEYQUAY_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = Trimmed(LevelFilter::from_str))]
    pub(super) log_level: LevelFilter,

    /// Log each call, with the client's address
    #[arg(long, env = "KEYQUAY_ACCESS_LOG", value_parser = Trimmed(BoolishValueParser::new()))]
    pub(super) access_log: bool,

    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    clients: ClientArgs,
    #[command(flatten)]
    ring: RingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
struct StorageArgs {
    /// Where the node keeps its data and its identity
    #[arg(long, env = "KEYQUAY_DATA_DIR", value_name = "DIR", default_value = DATA_DIR)]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    data_dir: PathBuf,

    /// The most bytes of records to hold; allow seven times as much disk
    #[arg(long, env = "KEYQUAY_CAPACITY", value_name = "SIZE", default_value = "1GiB")]
    #[arg(value_parser = Trimmed(values::room))]
    capacity: u64,

    /// How much of the disk's content to keep in memory
    #[arg(long, env = "KEYQUAY_CACHE", value_name = "SIZE", default_value = "64MiB")]
    #[arg(value_parser = Trimmed(values::room))]
    cache: u64,

    /// The longest that a value is kept. A longer TTL is cut to this
    #[arg(long, env = "KEYQUAY_MAX_TTL", value_name = "TIME", default_value = "7d")]
    max_ttl: Ttl,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clients")]
struct ClientArgs {
    /// How much can be put at once with the longest TTL [default: 5% of --capacity]
    #[arg(long, env = "KEYQUAY_BURST", value_name = "SIZE", value_parser = Trimmed(values::size))]
    burst: Option<u64>,

    /// The longest that a put waits for its turn when space is short
    #[arg(long, env = "KEYQUAY_MAX_WAIT", value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = values::time)]
    max_wait: Duration,

    /// The network of a proxy whose X-Forwarded-For header to believe; can be repeated
    #[arg(long, env = "KEYQUAY_TRUSTED_PROXY", value_name = "CIDR")]
    #[arg(value_parser = |text: &str| List::parse(text, parse_network))]
    trusted_proxy: Vec<List<IpNet>>,

    /// Requests a second for each client
    #[arg(long, env = "KEYQUAY_RATE_LIMIT", value_name = "N", default_value = "off")]
    #[arg(value_parser = Trimmed(values::rate))]
    rate_limit: OrOff<NonZeroU32>,

    /// The memory that all connections, requests and watches share [default: a quarter of the
    /// machine's or the container's, up to 768MiB]
    #[arg(long, env = "KEYQUAY_REQUEST_MEMORY", value_name = "SIZE")]
    #[arg(value_parser = Trimmed(values::budget))]
    request_memory: Option<Budget>,

    /// Named clients, with their tokens and weights
    #[arg(long, env = "KEYQUAY_TOKENS_FILE", value_name = "FILE")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    tokens_file: Option<PathBuf>,

    /// Serve only the clients in --tokens-file
    #[arg(long, env = "KEYQUAY_REQUIRE_TOKEN", value_parser = Trimmed(BoolishValueParser::new()))]
    require_token: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ring")]
struct RingArgs {
    /// Where to listen for other nodes, usually on port 5850; needs the cluster secret
    #[arg(long, env = "KEYQUAY_PEER_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = Trimmed(HostPort::from_str))]
    peer_listen: Option<HostPort>,

    /// The address at which other nodes reach this one [default: --peer-listen]
    #[arg(long, env = "KEYQUAY_ADVERTISE", value_name = "HOST:PORT")]
    #[arg(value_parser = Trimmed(values::advertised))]
    advertise: Option<HostPort>,

    /// The peer address of a node in the ring to join; can be repeated
    #[arg(long, env = "KEYQUAY_JOIN", value_name = "HOST:PORT")]
    #[arg(value_parser = |text: &str| List::parse(text, values::seed))]
    join: Vec<List<HostPort>>,

    /// Join the ring again after `keyquay admin leave`. Without this, a node that has left does not
    /// start
    #[arg(long, env = "KEYQUAY_REJOIN", value_parser = Trimmed(BoolishValueParser::new()))]
    rejoin: bool,

    /// The ring's secret, of 32 characters or more; or set KEYQUAY_CLUSTER_SECRET to the secret
    #[arg(long, env = "KEYQUAY_CLUSTER_SECRET_FILE", value_name = "FILE")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    cluster_secret_file: Option<PathBuf>,

    /// A second secret to accept, while changing from one to the other; or set
    /// KEYQUAY_OTHER_CLUSTER_SECRET
    #[arg(long, env = "KEYQUAY_OTHER_CLUSTER_SECRET_FILE", value_name = "FILE")]
    #[arg(value_parser = Trimmed(PathBufValueParser::new()))]
    other_cluster_secret_file: Option<PathBuf>,

    /// How many nodes keep a copy of each key. It must be the same on every node. With fewer than
    /// 3, some keys fail while a node is down
    #[arg(long, env = "KEYQUAY_REPLICAS", value_name = "N", default_value = "3")]
    #[arg(value_parser = Trimmed(RangedU64ValueParser::<usize>::from(1..=15)))]
    replicas: usize,

    /// The rack or data centre that this node is in; a key's copies are kept in different ones
    #[arg(long, env = "KEYQUAY_ZONE", value_name = "NAME", value_parser = Trimmed(values::zone))]
    zone: Option<String>,

    /// How long a member may be down before its copies are made elsewhere
    #[arg(long, env = "KEYQUAY_REPLACE_AFTER", value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = values::time)]
    replace_after: Duration,

    /// For routing: how many neighbours this node keeps on each side (its leaf set)
    #[arg(long, env = "KEYQUAY_LEAF_SET", value_name = "N", default_value = "4")]
    #[arg(value_parser = Trimmed(RangedU64ValueParser::<usize>::from(1..=64)))]
    leaf_set: usize,

    /// For routing: how many bits of a key each hop settles (a digit of the routing table)
    #[arg(long, env = "KEYQUAY_DIGIT_BITS", value_name = "N", default_value = "4")]
    #[arg(value_parser = Trimmed(RangedU64ValueParser::<u32>::from(1..=8)))]
    digit_bits: u32,

    /// How often the ring tests itself, by storing a value and later reading it back
    #[arg(long, env = "KEYQUAY_CANARY_INTERVAL", value_name = "TIME", default_value = "off")]
    #[arg(value_parser = Trimmed(values::interval))]
    canary_interval: OrOff<Duration>,
}

impl Args {
    /// Checks the flags against each other, and reads the files that they name.
    pub(super) fn settings(&self) -> anyhow::Result<Settings> {
        let Self { storage, clients, ring, .. } = self;
        ensure!(
            clients.burst.is_none_or(|burst| burst <= storage.capacity),
            "--burst is more than --capacity"
        );
        ensure!(
            self.admin_token_file.is_none() || self.admin_listen.is_some(),
            "--admin-token-file needs --admin-listen"
        );
        // The variable is let be, since a container image sets it for every command.
        let usual_dir =
            env::var_os("KEYQUAY_DATA_DIR").filter(|_| variables::is_set("KEYQUAY_DATA_DIR"));
        let usual_dir = usual_dir.unwrap_or_else(|| DATA_DIR.into());
        ensure!(
            !self.ephemeral || (storage.data_dir == usual_dir && ring.peer_listen.is_none()),
            "--ephemeral keeps nothing and is in no ring, so it takes no --data-dir or --peer-listen"
        );
        ensure!(
            self.stun_listen.is_some()
                || self.stun_advertise.as_ref().is_none_or(|name| name.port() != 0),
            "port 0 in --stun-advertise needs --stun-listen"
        );
        let least_capacity = values::LEAST_ROOM_BYTES * ring.replicas as u64;
        ensure!(
            ring.peer_listen.is_none() || storage.capacity >= least_capacity,
            "--capacity must be at least {} in a ring, since each node also holds copies for the \
             others; with less it could not take the largest value",
            ByteSize(least_capacity)
        );
        // Not checked by clap, which would repeat a password in its message.
        let public_url = self.public_url.as_deref().map(str::trim).map(values::public_url);
        Ok(Settings {
            listen: self.listen.clone(),
            admin_listen: self.admin_listen.clone(),
            admin_token: self.admin_token_file.as_deref().map(AdminToken::load).transpose()?,
            sunrpc_listen: self.sunrpc_listen.clone(),
            stun_listen: self.stun_listen.clone(),
            stun_advertise: self.stun_advertise.clone(),
            disabled: List::concat(&self.disable),
            public_url: public_url
                .transpose()
                .map_err(|rule| anyhow::anyhow!("--public-url {rule}"))?,
            peers: ring.peers()?,
            data_dir: storage.data_dir.clone(),
            cache_bytes: storage.cache,
            is_throwaway: self.ephemeral,
            access: clients.access()?,
            budget: clients.request_memory.unwrap_or_else(Budget::for_this_process),
            node: Config {
                capacity_bytes: storage.capacity,
                max_ttl: storage.max_ttl,
                burst_bytes: clients.burst,
                max_wait: clients.max_wait,
                may_rejoin: ring.rejoin,
                replicas: ring.replicas,
                zone: ring.zone.clone().unwrap_or_default(),
                replace_after: ring.replace_after,
                leaf_set: ring.leaf_set,
                digit_bits: ring.digit_bits,
                canary_interval: ring.canary_interval.0,
                ..Config::default()
            },
        })
    }
}

impl ClientArgs {
    fn access(&self) -> anyhow::Result<AccessConfig> {
        let tokens = match &self.tokens_file {
            Some(path) => Tokens::load(path)?,
            None if self.require_token => bail!("--require-token needs --tokens-file"),
            None => Tokens::default(),
        };
        Ok(AccessConfig {
            trusted_proxies: List::concat(&self.trusted_proxy),
            tokens,
            tokens_file: self.tokens_file.clone(),
            require_token: self.require_token,
            rate_limit: self.rate_limit.0,
        })
    }
}

impl RingArgs {
    fn peers(&self) -> anyhow::Result<Option<PeerSettings>> {
        let (advertise, join) = (self.advertise.clone(), List::concat(&self.join));
        let [variable, other_variable] = SECRET_VARIABLES;
        let (file, other_file) =
            (self.cluster_secret_file.as_deref(), self.other_cluster_secret_file.as_deref());
        let Some(listen) = self.peer_listen.clone() else {
            ensure!(join.is_empty(), "--join needs --peer-listen");
            ensure!(!self.rejoin, "--rejoin needs --peer-listen");
            ensure!(advertise.is_none(), "--advertise needs --peer-listen");
            ensure!(
                file.or(other_file).is_none() && !SECRET_VARIABLES.iter().any(variables::is_set),
                "a cluster secret needs --peer-listen, without which this node would be in no ring"
            );
            return Ok(None);
        };
        let secret = read_secret(("--cluster-secret-file", file), variable)?;
        let secret = secret
            .with_context(|| format!("--peer-listen needs --cluster-secret-file or {variable}"))?;
        let other_secret =
            read_secret(("--other-cluster-secret-file", other_file), other_variable)?;
        Ok(Some(PeerSettings { listen, advertise, join, secret, other_secret }))
    }
}

/// The secret in the file that a flag names, or else in `variable`.
fn read_secret(
    (flag, file): (&str, Option<&Path>),
    variable: &str,
) -> anyhow::Result<Option<ClusterSecret>> {
    let (source, secret) = match (file, env::var_os(variable)) {
        // The path is left out, in case it is the secret itself, given by mistake.
        (Some(path), _) => (flag, ClusterSecret::load(path)),
        (None, Some(text)) if variables::is_set(variable) => {
            (variable, ClusterSecret::parse(text.as_encoded_bytes()))
        }
        (None, _) => return Ok(None),
    };
    secret.map(Some).with_context(|| format!("cannot use {source}"))
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    #[test]
    fn the_defaults_in_the_help_are_the_nodes_own() {
        let command = Args::augment_args(clap::Command::new("serve")).mut_args(|arg| arg.env(None));
        let args = Args::from_arg_matches(&command.get_matches_from(["serve"])).unwrap();
        let config = args.settings().unwrap().node;
        assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
    }
}
