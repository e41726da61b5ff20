//! Finding a root to admit and stamp a write. Nothing is written here, so every refusal is clean.

use std::time::Duration;

use keyquay_protocol::Key;

use super::Coordinator;
use crate::cluster::Reach;
use crate::model::{Consistency, Error, ROW_OVERHEAD_BYTES, Row, Timestamp};
use crate::placement::{Member, Seat};
use crate::wire::{AdmitReply, AdmitRequest, Retention};

/// A root that keeps a call waiting is pinged, and so is heard more often than this.
const HEARD_WITHIN: Duration = Duration::from_secs(1);

/// A root's leave to write.
pub(crate) struct Grant {
    pub stamp: Timestamp,
    /// The root's time, from which the write's TTL runs.
    pub now: Timestamp,
    /// The row as the root has it.
    pub held: Option<Row>,
}

pub(super) enum Admitted {
    Granted(Grant),
    /// In place of a ballot: the register as the root has it.
    Outdated(Row),
}

impl Coordinator {
    /// Has a write admitted that is no ballot.
    pub(crate) async fn admit(
        &self,
        request: AdmitRequest,
        consistency: Consistency,
    ) -> Result<Grant, Error> {
        match self.seek_admission(request, consistency).await? {
            Admitted::Granted(grant) => Ok(grant),
            Admitted::Outdated(_) => Err(Error::Unavailable),
        }
    }

    /// Takes `request` to the key's root, or to the next replica that can stand in for it.
    pub(super) async fn seek_admission(
        &self,
        mut request: AdmitRequest,
        consistency: Consistency,
    ) -> Result<Admitted, Error> {
        let key = request.id.key;
        self.check_quorum_is_up(key, consistency).await?;
        let mut reply = self.ask_roots(&request).await;
        if matches!(reply, AdmitReply::Blocked) {
            // The root may have missed an unblocking.
            let block = self.read_block(key, consistency).await?;
            if !block.blocked {
                request.above = request.above.max(block.stamp);
                reply = self.ask_roots(&request).await;
            }
        }
        match reply {
            AdmitReply::Granted { stamp, now, held } => {
                let held = held.map(|row| self.kinds.decode(&row)).transpose();
                let held = held.map_err(|_| Error::Unavailable)?;
                if held.is_none() && !matches!(request.retention, Retention::Unchanged) {
                    self.check_room(key, request.value_bytes, consistency)?;
                }
                Ok(Admitted::Granted(Grant { stamp, now, held }))
            }
            AdmitReply::Outdated(row) => {
                self.kinds.decode(&row).map(Admitted::Outdated).map_err(|_| Error::Unavailable)
            }
            AdmitReply::OverCapacity { retry_after } => Err(Error::OverCapacity { retry_after }),
            AdmitReply::Blocked => Err(Error::Blocked),
            AdmitReply::Unfit => Err(Error::Unavailable),
        }
    }

    /// Refuses at once a write that needs a majority which is known to be missing.
    pub(super) async fn check_quorum_is_up(
        &self,
        key: Key,
        consistency: Consistency,
    ) -> Result<(), Error> {
        self.gossip.probed().await;
        let view = self.peers.view();
        let replicas = view.replicas(key);
        let up = replicas.seats.iter().filter(|seat| self.peers.is_up(&seat.member));
        let is_up = consistency == Consistency::Available
            || (replicas.is_quorum(up) && self.peers.links.see_majority(&view));
        (is_up && !self.peers.membership.awaits_fellow()).then_some(()).ok_or(Error::Unavailable)
    }

    /// Refuses a new row that too few replicas have room for. Sent to them, it would stay on those
    /// that do, and its outcome would be unknown.
    fn check_room(
        &self,
        key: Key,
        value_bytes: usize,
        consistency: Consistency,
    ) -> Result<(), Error> {
        let replicas = self.peers.view().replicas(key);
        let could_take_it = |seat: &&Seat| {
            let link = self.peers.link(&seat.member);
            let fits = |free: u32| u64::from(free) >= ROW_OVERHEAD_BYTES + value_bytes as u64;
            let is_here = seat.member.id == self.peers.id();
            // What has just expired here makes room as it is needed, so a lone node is simply asked.
            let free = if is_here && replicas.seats.len() > 1 {
                Some(self.replica.table.free_bytes())
            } else {
                link.free_bytes
            };
            free.is_none_or(fits)
        };
        let roomy = replicas.seats.iter().filter(could_take_it);
        if consistency == Consistency::Available || replicas.is_quorum(roomy) {
            Ok(())
        } else {
            Err(Error::OverCapacity { retry_after: Error::RETRY_WHEN_FULL })
        }
    }

    /// Why an admission has taken over a second: it waits for room, or the root does not answer.
    pub(crate) fn reason_for_delay(&self, key: Key) -> Error {
        let is_heard = |Seat { member, .. }: &Seat| {
            member.id == self.peers.id()
                || self.peers.link(member).last_reply.is_some_and(|at| at.elapsed() < HEARD_WITHIN)
        };
        if self.roots(key).first().is_some_and(is_heard) {
            Error::OverCapacity { retry_after: Error::RETRY_WHEN_FULL }
        } else {
            Error::Unavailable
        }
    }

    /// The key's replicas, in the order in which to ask them for admission.
    fn roots(&self, key: Key) -> Vec<Seat> {
        let mut seats = self.peers.view().replicas(key).seats;
        seats.sort_by_key(|seat| self.peers.link(&seat.member).reach);
        seats
    }

    async fn ask_roots(&self, request: &AdmitRequest) -> AdmitReply {
        for seat in &self.roots(request.id.key) {
            match self.ask_root(&seat.member, request).await {
                AdmitReply::Unfit => {}
                reply => return reply,
            }
        }
        AdmitReply::Unfit
    }

    async fn ask_root(&self, root: &Member, request: &AdmitRequest) -> AdmitReply {
        if root.id == self.peers.id() {
            return self.root.admit(request).await;
        }
        // When an open link fails, the next replica is a quicker way out than a relay.
        let reply = match self.peers.link(root).reach {
            Reach::Open => Box::pin(self.peers.call_directly(root, request)).await,
            Reach::Refused | Reach::Silent => Box::pin(self.peers.call(root, request)).await,
        };
        reply.unwrap_or(AdmitReply::Unfit)
    }
}
