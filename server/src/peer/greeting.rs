//! The first words on a connection, in which two nodes find out whether they belong together.
//!
//! Both send a [`Hello`] at once and judge the pair by the same rules, so both can log the cause of
//! a refusal. If the connection is to carry calls, each then sends its verdict on whether the other
//! is a copy of a node that is still running.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::StreamExt;
use keyquay_protocol::NodeId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::frame::{self, Frames};
use super::refusal::{Failure, Refusal};
use super::tls::Stream;

/// The limit on each part: TLS with the hellos, and then the verdicts.
pub(super) const GREETING_TIME: Duration = Duration::from_secs(4);

/// The version of the peer protocol, which must be equal. Messages have room to grow without it, so
/// it rises only for a release that needs the whole ring stopped.
pub(super) const VERSION: u16 = 2;

/// The settings that all members must share.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) replicas: usize,
}

/// One run of one node. Two with the same id are a restart, or a copied data directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) id: NodeId,
    pub(super) nonce: u64,
}

/// `version` comes first in every release. Later ones may add fields at the end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) version: u16,
    pub(super) identity: Identity,
    pub(super) terms: Terms,
    /// Whom the dialling end is calling. `None` from it only asks who is there.
    pub(super) calling: Option<NodeId>,
}

impl Hello {
    pub(super) fn new(id: NodeId, terms: Terms) -> Self {
        let identity = Identity { id, nonce: rand::random() };
        Self { version: VERSION, identity, terms, calling: None }
    }

    fn judge(&self, frame: &[u8]) -> Result<Self, Failure> {
        let (theirs, ours): (u16, _) = (decode(frame)?, self.version);
        if theirs != ours {
            return Err(Refusal::Version { theirs, ours }.into());
        }

        let other: Self = decode(frame)?;
        let (theirs, ours) = (other.terms, self.terms);
        let misses = |from: &Self, to: &Self| from.calling.is_some_and(|id| id != to.identity.id);
        if theirs.replicas != ours.replicas {
            Err(Refusal::Replicas { theirs: theirs.replicas, ours: ours.replicas }.into())
        } else if other.identity.id == self.identity.id && other.identity != self.identity {
            Err(Refusal::Twin.into())
        } else if misses(self, &other) || misses(&other, self) {
            Err(Failure::WrongNode)
        } else {
            Ok(other)
        }
    }
}

/// A connection to a node that could be in our ring.
pub(super) struct Greeted {
    pub(super) frames: Frames<Stream>,
    pub(super) hello: Hello,
}

impl Greeted {
    pub(super) async fn exchange_hellos(
        handshake: impl Future<Output = io::Result<Stream>>,
        ours: Hello,
    ) -> Result<Self, Failure> {
        within(GREETING_TIME, async {
            let mut frames = frame::frames(handshake.await?);
            let hello = ours.judge(&exchange(&mut frames, &ours).await?)?;
            Ok(Self { frames, hello })
        })
        .await
    }

    pub(super) async fn exchange_verdicts(&mut self, is_copy: bool) -> Result<(), Failure> {
        let theirs = within(GREETING_TIME, exchange(&mut self.frames, &is_copy)).await;
        if is_copy {
            Err(Refusal::Copy(self.hello.identity.id).into())
        } else if decode(&theirs?)? {
            Err(Refusal::TakenForCopy.into())
        } else {
            Ok(())
        }
    }
}

async fn exchange(
    frames: &mut Frames<Stream>,
    ours: &impl Serialize,
) -> io::Result<bytes::BytesMut> {
    let mut bytes = Vec::new();
    frame::append(&mut bytes, ours).map_err(io::Error::other)?;
    frames.get_mut().write_all(&bytes).await?;
    frames.get_mut().flush().await?;
    frames.next().await.ok_or(ErrorKind::UnexpectedEof)?
}

fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    postcard::from_bytes(frame).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// Turns running out of time into an I/O error.
pub(super) async fn within<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(limit, work).await.map_err(io::Error::from)?
}
