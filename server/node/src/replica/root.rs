//! A root's side of a write: it waits for the client's turn, sets room aside, and gives a stamp.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::turns::Turns;
use crate::admission::{Admission, Budget, Demand, Reservation};
use crate::cluster::{Membership, RingClock};
use crate::host::Disk;
use crate::model::{
    Block, Edge, Error, ROW_OVERHEAD_BYTES, Row, RowId, SLICES, Spans, Timestamp, share,
};
use crate::placement::View;
use crate::table::{PARTITIONS, Table, decode};
use crate::wire::{AdmitReply, AdmitRequest};

/// How long admitted room is kept for a row that does not arrive.
const RESERVATION_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Root {
    table: Arc<Table>,
    disk: Arc<Disk>,
    admission: Arc<Admission>,
    membership: Arc<Membership>,
    clock: Arc<RingClock>,
    /// Room that has been admitted, for rows that are on their way here.
    awaited: Mutex<BTreeMap<RowId, Awaited>>,
    turns: Turns,
}

struct Awaited {
    room: Reservation,
    /// The row is not in this node's own cell, so the table will not count it.
    standing_in: bool,
    since: Instant,
}

impl Root {
    pub(crate) fn new(
        table: Arc<Table>,
        disk: Arc<Disk>,
        admission: Arc<Admission>,
        membership: Arc<Membership>,
        clock: Arc<RingClock>,
    ) -> Self {
        Self {
            table,
            disk,
            admission,
            membership,
            clock,
            awaited: Mutex::default(),
            turns: Turns::default(),
        }
    }

    pub(crate) async fn admit(&self, request: &AdmitRequest) -> AdmitReply {
        let AdmitRequest { id, above, .. } = request;
        let (Ok(now), Ok(())) = (self.clock.trusted(), self.disk.check_backlog()) else {
            return AdmitReply::Unfit;
        };
        let Block { stamp, blocked } = self.table.block_on(id.key);
        if blocked && stamp > *above && !id.entry.is_operators() {
            return AdmitReply::Blocked;
        }

        let mut held = self.table.get(id, now);
        let mut held_row = held.as_ref().map(decode);
        if let Some(outdated) = outdated(request, held_row.as_ref()) {
            return outdated;
        }
        let mut room = None;
        if let Some(demand) = demand(request, held_row.as_ref(), now) {
            if !self.disk.has_room() {
                return AdmitReply::OverCapacity { retry_after: Error::RETRY_WHEN_FULL };
            }
            room = match self.admission.admit(&request.client, demand).await {
                Ok(room) => Some(room),
                Err(refusal) => {
                    return AdmitReply::OverCapacity { retry_after: refusal.retry_after };
                }
            };
        }
        let mut turn = None;
        if request.ballot.is_some() {
            turn = self.turns.wait(*id).await;
            held = self.table.get(id, now);
            held_row = held.as_ref().map(decode);
            if let Some(outdated) = outdated(request, held_row.as_ref()) {
                return outdated;
            }
        }
        if let Some(room) = room {
            let standing_in = !self.membership.view().root_of.contains(&Edge::At(id.key));
            self.awaited.lock().insert(*id, Awaited { room, standing_in, since: Instant::now() });
        }

        let Ok(now) = self.clock.trusted() else { return AdmitReply::Unfit };
        let above = held_row.map_or(*above, |row| row.stamp_to_beat(now).max(*above));
        let stamp = self.clock.stamp(now, self.table.latest_stamp(), above);
        if let Some(turn) = turn {
            self.turns.begin(*id, stamp, turn);
        }
        AdmitReply::Granted { stamp, now, held }
    }

    /// A row that room may have been set aside for has arrived.
    pub(super) fn settle(&self, id: &RowId, row: &Row, was_stored: bool) {
        if let Some(register) = row.as_register() {
            self.turns.end_if_over(id, register);
            // The room is for what follows a promise.
            if register.content().is_none() && !register.is_settled() {
                return;
            }
        }
        let awaited = self.awaited.lock().remove(id);
        if let Some(Awaited { room, standing_in: true, .. }) = awaited.filter(|_| was_stored) {
            room.keep();
        }
    }

    pub(super) fn expire_reservations(&self) {
        self.awaited.lock().retain(|_, awaited| awaited.since.elapsed() < RESERVATION_LIFE);
        self.turns.expire();
    }

    /// Keeps admission's share of `budget`, and the rows that it counts, in step with the ring.
    pub(crate) async fn follow_ring(&self, budget: Budget) -> ! {
        let mut assigned = None;
        loop {
            let (seen, view) = (self.membership.changed.count(), self.membership.view());
            let place = view.ownership;
            if assigned.replace(place) != Some(place) {
                self.admission.reassign(root_budget(budget, &view));
                for partition in 0..PARTITIONS {
                    if self.table.reassign(partition, &view.root_of) {
                        yield_now().await;
                    }
                }
            }
            self.membership.changed.after(seen).await;
        }
    }
}

/// The reply to one who would rather see a register that has moved on than have a ballot for it.
fn outdated(request: &AdmitRequest, held: Option<&Row>) -> Option<AdmitReply> {
    let (known, held) = (request.ballot?.unless_newer_than?, held?);
    (held.as_register()?.accepted.ballot > known).then(|| AdmitReply::Outdated(held.encode()))
}

/// The part of a node's `budget` that it shares out as a root.
pub(crate) fn root_budget(budget: Budget, view: &View) -> Budget {
    let slices = |spans: &Spans| (share(spans) * SLICES as f64).round() as usize;
    budget.shared(slices(&view.root_of), slices(&view.owned))
}

/// What a write must pay for, given what is already held and paid for.
fn demand(request: &AdmitRequest, held: Option<&Row>, now: Timestamp) -> Option<Demand> {
    let until = request.retention.end(now)?;
    let grows = held.is_none_or(|held| held.value_bytes() < request.value_bytes);
    if grows && held.is_some_and(|held| held.turns_away_puts(now)) {
        return None;
    }
    // A row keeps its value for as long as it stays, which an earlier life may have decided.
    let kept_until = held.map_or(now, |held| held.keep_until);
    let covered_until = if grows { Timestamp::ZERO } else { kept_until };
    (until > covered_until).then(|| Demand {
        bytes: ROW_OVERHEAD_BYTES + request.value_bytes as u64,
        ttl: until.max(kept_until).since(now),
        covered_until,
    })
}
