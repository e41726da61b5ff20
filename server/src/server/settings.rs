//! Everything that is decided before a server starts.

use std::path::PathBuf;

use keyquay_node::Config;

use super::HostPort;
use crate::access::AccessConfig;
use crate::admin::AdminToken;
use crate::gateway::Library;
use crate::peer::ClusterSecret;
use crate::scheduler::Budget;

pub(crate) struct Settings {
    pub(crate) listen: HostPort,
    pub(crate) admin_listen: Option<HostPort>,
    pub(crate) admin_token: Option<AdminToken>,
    pub(crate) sunrpc_listen: Option<HostPort>,
    pub(crate) stun_listen: Option<HostPort>,
    pub(crate) stun_advertise: Option<HostPort>,
    pub(crate) disabled: Vec<Library>,
    /// `None` to publish no address.
    pub(crate) public_url: Option<String>,
    /// `None` for a node on its own.
    pub(crate) peers: Option<PeerSettings>,
    pub(crate) data_dir: PathBuf,
    pub(crate) cache_bytes: u64,
    /// The data will not outlast the process, so no disk is set aside for it.
    pub(crate) is_throwaway: bool,
    pub(crate) access: AccessConfig,
    pub(crate) budget: Budget,
    /// The addresses in it are filled in from the above, once the ports are bound.
    pub(crate) node: Config,
}

pub(crate) struct PeerSettings {
    pub(crate) listen: HostPort,
    pub(crate) advertise: Option<HostPort>,
    pub(crate) join: Vec<HostPort>,
    pub(crate) secret: ClusterSecret,
}
