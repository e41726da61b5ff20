//! Everything that is decided before a server starts.

use std::path::PathBuf;

use bytesize::ByteSize;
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
    /// Accepted from others, and never shown to them.
    pub(crate) other_secret: Option<ClusterSecret>,
}

/// Why no node could run with these settings, however often it were started.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(crate) struct BadSetting(pub(crate) anyhow::Error);

impl Settings {
    pub(crate) fn warn_if_short_of_memory(&self) {
        let most = self.most_memory_bytes();
        if let Some(limit) = Budget::limit_of_this_process().filter(|limit| *limit < most) {
            tracing::warn!(
                "these settings can take {} of memory, and this machine or container has {}, so \
                 clients could have the node killed; lower --capacity, of which it can take five \
                 times, or --request-memory",
                ByteSize(most),
                ByteSize(limit),
            );
        }
    }

    /// The formula of docs/limits.md. The seeds stand for the members, who are not known yet.
    fn most_memory_bytes(&self) -> u64 {
        let members = self.peers.as_ref().map_or(0, |peers| peers.join.len()).max(1) as u64;
        let buffers = self.budget.bytes() as u64 + self.cache_bytes;
        2 * buffers + 5 * self.node.capacity_bytes + ((64 + members) << 20)
    }
}
