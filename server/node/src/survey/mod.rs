//! Asking the members what they have, for the operator and for the gateway's list of bans.
//!
//! Unlike a read, a survey shows each member's rows as they are, and repairs nothing.

mod bans;
mod blocks;
mod inspect;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
pub use inspect::{Inspection, ReplicaReport, RowReport};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::admission::Admission;
use crate::cluster::{Peers, RingClock};
use crate::model::{Ranking, RowKinds, Selection, Timestamp, Usage};
use crate::placement::Member;
use crate::table::Table;
use crate::wire::{Call, ListRows, RowList, WhoUsesMost};

/// A member that takes longer counts as not answering.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Survey {
    peers: Arc<Peers>,
    clock: Arc<RingClock>,
    table: Arc<Table>,
    admission: Arc<Admission>,
    kinds: RowKinds,
    bans: Mutex<bans::Known>,
    /// What the gateway last said of its time and memory.
    gateway_usage: Mutex<Usage>,
}

impl Survey {
    pub(crate) fn new(
        peers: Arc<Peers>,
        clock: Arc<RingClock>,
        table: Arc<Table>,
        admission: Arc<Admission>,
        kinds: RowKinds,
    ) -> Self {
        let (bans, gateway_usage) = Default::default();
        Self { peers, clock, table, admission, kinds, bans, gateway_usage }
    }

    pub(crate) fn list_rows(&self, &ListRows { key, range }: &ListRows) -> RowList {
        let digest = self.table.digest(range, None);
        let listing = self.table.select(key, &Selection::Range(range), Timestamp::ZERO);
        let swept = self.table.lately_swept(key);
        RowList { digest, rows: listing.rows, truncated: listing.truncated, swept }
    }

    pub(crate) fn note_gateway_usage(&self, time: Ranking, memory: Ranking) {
        *self.gateway_usage.lock() = Usage { time, memory, ..Usage::default() };
    }

    pub(crate) fn own_usage(&self) -> Usage {
        let storage = self.admission.heaviest(Ranking::LENGTH);
        Usage { storage, ..self.gateway_usage.lock().clone() }
    }

    /// The sum over the members that answer, and how many did not.
    pub(crate) async fn usage(&self) -> (Usage, usize) {
        let view = self.peers.view();
        let asked =
            view.others().map(|member| self.ask(member, WhoUsesMost {}, |_| self.own_usage()));
        let answers = join_all(asked.collect::<Vec<_>>()).await;
        let silent = answers.iter().filter(|answer| answer.is_none()).count();
        let parts: Vec<_> = answers.into_iter().flatten().chain([self.own_usage()]).collect();
        (Usage::sum(&parts), silent)
    }

    async fn ask_for_rows(&self, member: &Member, request: ListRows) -> Option<RowList> {
        self.ask(member, request, |request| self.list_rows(request)).await
    }

    /// `answer` is what this node would say, should it be the member.
    async fn ask<C: Call>(
        &self,
        member: &Member,
        call: C,
        answer: impl FnOnce(&C) -> C::Reply,
    ) -> Option<C::Reply> {
        if member.id == self.peers.id() {
            Some(answer(&call))
        } else if self.peers.is_up(member) {
            timeout(PATIENCE, self.peers.call(member, &call)).await.ok()?.ok()
        } else {
            None
        }
    }
}
