//! What only an operator may ask of a node.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_protocol::{Invalid, Key, NodeId};

use super::{Caller, Stored};
use crate::admission::Client;
use crate::circle::{Edge, RowRange, Spans, WHOLE, first_key, share};
use crate::record::{Block, Body, Row, RowId};
use crate::replication::{Consistency, Retention};
use crate::ring::Stage;
use crate::table::Selection;
use crate::{Error, Node};

/// How far ahead of ours the clock may have been that stamped an imported row.
const IMPORT_SKEW: Duration = Duration::from_secs(60);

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
    node: Node,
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
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>, Error> {
        let segments = self.node.membership.view().segments(&self.rest);
        let Some(segment) = segments.into_iter().next() else { return Ok(None) };
        let range = RowRange::from(&segment);
        let range = self.after.map_or(range, |id| range.after(id));
        let selection = Selection::Range { range, live_only: false };
        // To save what is left, hear every replica that is up.
        let is_strict = self.consistency == Consistency::Quorum;
        let consistency = if is_strict { Consistency::Quorum } else { Consistency::Available };
        let read = match self.node.read(first_key(&segment), selection, consistency, false).await {
            Err(Error::Unavailable) if self.consistency == Consistency::One => {
                (self.after, self.degraded) = (None, true);
                self.rest.remove(segment.clone());
                self.skipped.insert(segment);
                return Ok(Some(Vec::new()));
            }
            read => read?,
        };

        self.degraded |= read.degraded;
        self.after = read.complete_to.map(|place| place.id);
        let done = segment.start..self.after.map_or(segment.end, |id| Edge::At(id.key));
        if !done.is_empty() {
            self.rest.remove(done);
        }
        Ok(Some(read.rows))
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

impl Node {
    /// Blocks or unblocks `key` throughout the ring. Its values are hidden, and expire as they would.
    pub async fn set_blocked(
        &self,
        key: Key,
        blocked: bool,
        consistency: Consistency,
    ) -> Result<Stored, Error> {
        let client = Client::from_ip(Ipv4Addr::LOCALHOST.into());
        let caller = Caller { client, consistency };
        let latest = self.read_block(key, caller.consistency).await?.stamp;
        let grant =
            self.admit(&caller, RowId::first_of(key), 0, Retention::Unchanged, latest).await?;
        let row = Row::block(key, Block { stamp: grant.stamp, blocked });
        Ok(Stored::new(Duration::ZERO, &self.write(key, [row], caller.consistency).await?))
    }

    /// Gives up this node's place. [`Node::run`] returns once its data has been handed over.
    pub fn leave(&self) -> Result<(), OperatorError> {
        let view = self.membership.view();
        if !view
            .others()
            .any(|other| other.stage == Stage::Serving && self.links.to(other.id).is_up())
        {
            return Err(OperatorError::NobodyToHandOverTo);
        }
        self.amend(|me| {
            if me.stage.is_in_ring() {
                me.stage = Stage::Leaving;
            }
        });
        Ok(())
    }

    /// Retires a member that is down, so that its copies are made elsewhere. Safe to repeat.
    pub async fn forget(&self, id: NodeId, accept_loss: bool) -> Result<(), OperatorError> {
        let view = self.membership.view();
        let member = view.member(id).ok_or(OperatorError::UnknownMember)?;
        if member.stage != Stage::Gone && (id == self.id() || self.ping(member).await.is_ok()) {
            return Err(OperatorError::MemberIsUp);
        }
        if accept_loss {
            self.retire_with_loss(member);
        } else if member.stage != Stage::Gone {
            // A member that has only just gone down still counts as up.
            let pings = view.others().map(async |it| self.ping(it).await.is_err().then_some(it.id));
            let down = join_all(pings.collect::<Vec<_>>()).await;
            let none_retired = view.roster.iter().all(|member| member.stage != Stage::Gone);
            let at_risk = view.at_risk_without(
                member,
                |other| !down.contains(&Some(other.id)),
                |holders| {
                    none_retired || (holders == view.copies() && self.catch_up.is_done(&view))
                },
            );
            if !at_risk.is_empty() {
                return Err(OperatorError::WouldLose { share: share(&at_risk) });
            }
            self.retire(member);
        }
        self.store.flush().await;
        Ok(())
    }

    /// Starts an export.
    pub fn export(&self, consistency: Consistency) -> Export {
        Export {
            node: self.clone(),
            rest: Spans::from_iter([WHOLE]),
            after: None,
            consistency,
            degraded: false,
            skipped: Spans::new(),
        }
    }

    /// Merges an exported row into the ring as it is, without queueing. Safe to repeat.
    /// Gives `None` for a row that is no longer in date.
    pub async fn import(
        &self,
        row: Row,
        consistency: Consistency,
    ) -> Result<Option<Stored>, Error> {
        let malformed = |expected| Invalid::Malformed { field: "the row", expected };
        row.check().map_err(malformed)?;
        let latest = self.now() + IMPORT_SKEW;
        if row.stamp > latest {
            return Err(malformed("stamped in the past").into());
        }
        let is_block = matches!(row.body, Body::Block(_));
        if !is_block && row.keep_until > latest + self.config.max_ttl.as_duration() {
            return Err(malformed("due to expire within this node's --max-ttl").into());
        }
        if row.keep_until <= self.now() {
            return Ok(None);
        }
        // Under a blocked key the row is stored all the same, and hidden as it was.
        let written = self.write_despite_block(row.key, [row], consistency).await?;
        Ok(Some(Stored::new(Duration::ZERO, &written)))
    }
}
