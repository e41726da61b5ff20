//! What only an operator may ask of a node.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_protocol::{Invalid, Key, NodeId};

use super::{Caller, Service, Stored};
use crate::cluster::{Gossip, Peers};
use crate::coordinator::{Coordinator, Grant};
use crate::host::Disk;
use crate::model::{
    Ban, Block, Client, Consistency, Edge, Error, ExportRow, Prefix, Row, RowId, RowRange,
    Selection, Spans, Timestamp, WHOLE, first_key, share,
};
use crate::placement::Stage;
use crate::replica::Progress;
use crate::wire::Retention;

/// No ring, whatever its `--max-ttl`, keeps a client's row for longer.
const LONGEST_LIFE: Duration = Duration::from_secs(2 * u32::MAX as u64);

/// No clock is this fast. A stamp near the end of time could never be outranked.
const FURTHEST_STAMP: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Why the ring's membership was not changed.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum OperatorError {
    /// There is nobody to hand the data to.
    #[error("no other member is up and serving, so there is nobody to hand this node's data to")]
    NobodyToHandOverTo,
    /// The id is not in the member list.
    #[error("no member has this id")]
    UnknownMember,
    /// A member that runs would only join again.
    #[error("this member is up; stop it first, or have it leave")]
    MemberIsUp,
    /// The holders that remain might lack an acknowledged write.
    #[error(
        "acknowledged writes to {:.1}% of all keys may be on no member that is up. Bring back the \
         members that are down, or give --accept-loss to go on with what is left",
        100.0 * share
    )]
    WouldLose {
        /// The share of all keys, from 0 to 1.
        share: f64,
    },
}

/// A walk over every row in the ring, tombstones included, in key order.
pub struct Export {
    coordinator: Arc<Coordinator>,
    peers: Arc<Peers>,
    /// The keys not yet finished.
    rest: Spans,
    /// The last row given.
    after: Option<RowId>,
    consistency: Consistency,
    degraded: bool,
    /// Keys of which no holder could be reached.
    skipped: Spans,
}

impl Export {
    /// The next rows, each as a majority has it; `None` at the end. After an error it can go on.
    pub async fn next(&mut self) -> Result<Option<Vec<ExportRow>>, Error> {
        let segments = self.peers.view().segments(&self.rest);
        let Some(segment) = segments.into_iter().next() else { return Ok(None) };
        let range = RowRange::from(&segment);
        let range = self.after.map_or(range, |id| range.after(id));
        let selection = Selection::Range(range);
        // To save what is left, hear every replica that is up.
        let consistency = self.consistency.for_surveying();
        let read = match self.coordinator.read(first_key(&segment), &selection, consistency).await {
            Err(Error::Unavailable) if self.consistency == Consistency::One => {
                (self.after, self.degraded) = (None, true);
                self.rest.remove(segment.clone());
                self.skipped.insert(segment);
                return Ok(Some(Vec::new()));
            }
            read => read?,
        };

        self.degraded |= read.degraded;
        self.after = read.complete_to.map(|end| end.id);
        let done = segment.start..self.after.map_or(segment.end, |id| Edge::At(id.key));
        if !done.is_empty() {
            self.rest.remove(done);
        }
        Ok(Some(read.rows.into_iter().filter_map(ExportRow::of).collect()))
    }

    /// Whether any rows so far were read without a majority.
    pub fn is_degraded(&self) -> bool {
        self.degraded
    }

    /// The share of all keys, from 0 to 1, that [`Consistency::One`] has left out so far because
    /// none of their holders could be reached.
    pub fn skipped_share(&self) -> f64 {
        share(&self.skipped)
    }
}

pub(crate) struct Operator {
    pub service: Arc<Service>,
    pub peers: Arc<Peers>,
    pub gossip: Arc<Gossip>,
    pub progress: Arc<Progress>,
    pub disk: Arc<Disk>,
}

impl Operator {
    pub(crate) async fn set_blocked(
        &self,
        key: Key,
        blocked: bool,
        consistency: Consistency,
    ) -> Result<Stored, Error> {
        let coordinator = &self.service.coordinator;
        let latest = coordinator.read_block(key, consistency).await?.stamp;
        let grant = self.stamp(RowId::first_of(key), latest, consistency).await?;
        let row = Row::block(key, Block { stamp: grant.stamp, blocked });
        Ok(Stored::new(Duration::ZERO, &coordinator.write(key, vec![row], consistency).await?))
    }

    pub(crate) async fn set_ban(
        &self,
        network: Prefix,
        time: Duration,
        consistency: Consistency,
    ) -> Result<Stored, Error> {
        let (coordinator, id) = (&self.service.coordinator, network.row_id());
        let selection = Selection::row(id.entry);
        let seen =
            coordinator.read(id.key, &selection, consistency.for_writing()).await?.rows.pop();
        let latest = seen.as_ref().map(|row| row.stamp).unwrap_or_default();
        let Grant { stamp, now, .. } = self.stamp(id, latest, consistency).await?;
        let until = if time.is_zero() { Timestamp::ZERO } else { now + time };
        let row = Row::ban(Ban { network, stamp, until }).over(seen);
        Ok(Stored::new(time, &coordinator.restore(row, consistency).await?))
    }

    /// A stamp later than `above`, for a row of the operator's.
    async fn stamp(
        &self,
        id: RowId,
        above: Timestamp,
        consistency: Consistency,
    ) -> Result<Grant, Error> {
        let caller = Caller { client: Client::from_ip(Ipv4Addr::LOCALHOST.into()), consistency };
        self.service.admit(&caller, id, 0, Retention::Unchanged, above).await
    }

    pub(crate) fn leave(&self) -> Result<(), OperatorError> {
        if !self.peers.view().others().any(|it| it.stage == Stage::Serving && self.peers.is_up(it))
        {
            return Err(OperatorError::NobodyToHandOverTo);
        }
        self.gossip.amend(|me| {
            if me.stage.is_in_ring() {
                me.stage = Stage::Leaving;
            }
        });
        Ok(())
    }

    pub(crate) async fn forget(&self, id: NodeId, accept_loss: bool) -> Result<(), OperatorError> {
        let view = self.peers.view();
        let member = view.member(id).ok_or(OperatorError::UnknownMember)?;
        if member.stage != Stage::Gone {
            // Asked afresh, since a member that has only just gone down still counts as up.
            let pings =
                view.others().map(async |it| self.peers.ping(it).await.is_err().then_some(it.id));
            let down = join_all(pings.collect::<Vec<_>>()).await;
            if !down.contains(&Some(id)) {
                return Err(OperatorError::MemberIsUp);
            }
            let none_retired = view.roster.iter().all(|member| member.stage != Stage::Gone);
            let at_risk = view.at_risk_without(
                member,
                |other| !down.contains(&Some(other.id)),
                |holders| {
                    none_retired || (holders == view.copies() && self.progress.has_caught_up(&view))
                },
            );
            if !at_risk.is_empty() && !accept_loss {
                return Err(OperatorError::WouldLose { share: share(&at_risk) });
            }
            self.gossip.retire(member);
        }
        if accept_loss {
            self.gossip.adopt_orphans();
        }
        // The others have been told, and will tell this node again if its disk loses it.
        self.disk.flush().await.ok();
        Ok(())
    }

    pub(crate) fn export(&self, consistency: Consistency) -> Export {
        Export {
            coordinator: Arc::clone(&self.service.coordinator),
            peers: Arc::clone(&self.peers),
            rest: Spans::from_iter([WHOLE]),
            after: None,
            consistency,
            degraded: false,
            skipped: Spans::new(),
        }
    }

    pub(crate) async fn import(
        &self,
        row: Row,
        consistency: Consistency,
    ) -> Result<Option<Stored>, Error> {
        let malformed = |expected| Invalid::Malformed { field: "the row", expected };
        row.check().map_err(malformed)?;
        let now = self.service.now();
        if row.stamp > now + FURTHEST_STAMP {
            return Err(malformed("stamped by a clock that is less than a century fast").into());
        }
        if row.keep_until > now + LONGEST_LIFE && !row.id().entry.is_operators() {
            return Err(malformed("due to expire within the longest TTL that there can be").into());
        }
        if row.keep_until <= now {
            return Ok(None);
        }
        // Under a blocked key the row is stored all the same, and hidden as it was.
        let written = self.service.coordinator.restore(row, consistency).await?;
        Ok(Some(Stored::new(Duration::ZERO, &written)))
    }
}
