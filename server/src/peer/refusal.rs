//! Why a connection came to nothing, and the log of the reasons that an operator must act on.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::tls;

/// Each cause is logged once for each host in this time, and only so many in all.
const QUIET_TIME: Duration = Duration::from_secs(60);
const MAX_LINES: usize = 32;

/// The two ends cannot be in one ring, and trying again will not change that.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it has another cluster secret")]
    Secret,
    #[error(
        "it speaks peer protocol version {theirs}, and this node {ours}; stop every node of the \
         ring, and start them all on the newer release"
    )]
    Version { theirs: u16, ours: u16 },
    #[error("it has --replicas {theirs}, and this node {ours}")]
    Replicas { theirs: usize, ours: usize },
    #[error("it has this node's id, so one of the two runs on a copied data directory")]
    Twin,
    #[error("another running node has its id, {0}, so it runs on a copied data directory")]
    Copy(NodeId),
    #[error("it knows another running node with this one's id: is this a copied data directory?")]
    TakenForCopy,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Addresses change hands, so this is no fault.
    #[error("the node that answered is not the one that was dialled")]
    WrongNode,
    #[error(transparent)]
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if tls::is_distrust(&error) { Refusal::Secret.into() } else { Self::Broken(error) }
    }
}

impl Failure {
    /// How long to wait before dialling again: longer if each try costs both ends a handshake.
    pub(super) fn rest(&self) -> Duration {
        match self {
            Self::Refused(_) | Self::WrongNode => Duration::from_secs(1),
            Self::Broken(_) => Duration::from_millis(100),
        }
    }
}

/// The refusal that a dial last met, for as long as it may still be why this node is alone.
#[derive(Default)]
pub(super) struct LastRefusal(Mutex<Option<(Refusal, Instant)>>);

impl LastRefusal {
    /// Longer than the pause between two tries of a seed.
    const KEPT_FOR: Duration = Duration::from_secs(20);

    pub(super) fn note(&self, failure: &Failure) {
        if let Failure::Refused(refusal) = failure {
            *self.0.lock() = Some((refusal.clone(), Instant::now()));
        }
    }

    pub(super) fn cause(&self) -> Option<String> {
        let last = self.0.lock();
        last.as_ref().filter(|(_, at)| at.elapsed() < Self::KEPT_FOR).map(|(it, _)| it.to_string())
    }
}

/// What has been logged since when.
pub(super) struct RefusalLog(Mutex<(Instant, HashSet<(IpAddr, Refusal)>)>);

impl RefusalLog {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), HashSet::new())))
    }

    pub(super) fn record(&self, peer: SocketAddr, failure: &Failure) {
        match failure {
            Failure::Refused(refusal) if self.is_news(peer.ip(), refusal) => {
                tracing::warn!(%peer, "refused a peer: {refusal}");
            }
            _ => tracing::debug!(%peer, %failure, "no connection to a peer"),
        }
    }

    fn is_news(&self, host: IpAddr, refusal: &Refusal) -> bool {
        let (since, logged) = &mut *self.0.lock();
        if since.elapsed() >= QUIET_TIME {
            *since = Instant::now();
            logged.clear();
        }
        logged.len() < MAX_LINES && logged.insert((host, refusal.clone()))
    }
}
