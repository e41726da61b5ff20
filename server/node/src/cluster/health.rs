//! Whether this node should be sent requests, and if not, why.

use std::sync::Arc;

use super::{Gossip, Peers, RingClock};
use crate::host::Disk;
use crate::placement::Stage;

/// Why a node should not be sent requests now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// It has not yet tried the members it remembers.
    #[error("still contacting the ring's members")]
    Starting,
    /// It has found no ring, and may not yet found one.
    #[error("waiting for the nodes named by --join to answer")]
    Seeking,
    /// It may be a copy of another node's directory, or an old one of a member's.
    #[error(
        "this node has never been in a ring with another, and serves nothing until it has met one \
         that --join names"
    )]
    NoFellow,
    /// It is cut off, or most members are down.
    #[error("this node reaches {up} of the ring's {members} members, which is no majority")]
    NoMajority {
        /// The members that it reaches, itself included.
        up: usize,
        /// Those that count towards a majority.
        members: usize,
    },
    /// It lacks company because a node that it dials will not have it.
    #[error("{state}. A peer was refused: {cause}")]
    Refused {
        /// What it lacks.
        state: Box<NotReady>,
        /// Why the two cannot be in one ring.
        cause: String,
    },
    /// It does not yet hold its ranges.
    #[error("still copying its ranges from the other members")]
    Joining,
    /// It is handing its ranges over.
    #[error("leaving the ring")]
    Leaving,
    /// Its clock disagrees with the ring's.
    #[error("this node's clock is {offset_ms:+} ms from its peers'")]
    ClockAstray {
        /// How far ahead it is.
        offset_ms: i64,
    },
    /// A flush hangs.
    #[error("this node's disk has stopped finishing writes")]
    DiskStalled,
}

pub(crate) struct Health {
    pub peers: Arc<Peers>,
    pub gossip: Arc<Gossip>,
    pub clock: Arc<RingClock>,
    pub disk: Arc<Disk>,
}

impl Health {
    pub(crate) fn readiness(&self) -> Result<(), NotReady> {
        self.disk.check().map_err(|_| NotReady::DiskStalled)?;
        if self.clock.trusted().is_err() {
            return Err(NotReady::ClockAstray { offset_ms: self.clock.offset_ms() });
        }
        let view = self.peers.view();
        let (members, up) = self.peers.links.attendance(&view);
        let lonely = |state| match self.peers.transport.refusal() {
            Some(cause) => NotReady::Refused { state: Box::new(state), cause },
            None => state,
        };
        match view.me.stage {
            Stage::Seeking | Stage::Founding => Err(lonely(NotReady::Seeking)),
            _ if self.peers.membership.awaits_fellow() => Err(lonely(NotReady::NoFellow)),
            _ if 2 * up <= members => Err(lonely(NotReady::NoMajority { up, members })),
            Stage::Joining | Stage::Claiming => Err(NotReady::Joining),
            Stage::Leaving | Stage::Gone => Err(NotReady::Leaving),
            Stage::Serving if !self.gossip.has_probed() => Err(NotReady::Starting),
            Stage::Serving => Ok(()),
        }
    }
}
