//! Reading from a majority, and making one answer out of several.

use std::collections::BTreeMap;

use keyquay_protocol::Key;

use super::Coordinator;
use super::quorum::{QuorumResult, ReplicaOp};
use super::write::Purpose;
use crate::host::Clock as _;
use crate::model::{
    Block, Consistency, EntryId, Error, Position, Row, RowId, Selection, Timestamp,
};
use crate::placement::Goal;
use crate::wire::Answer;

/// What a majority knows of a selection.
pub(crate) struct Read {
    /// In the selection's order. There may be more than its limit.
    pub rows: Vec<Row>,
    /// If the selection goes on, the position up to which `rows` is complete.
    pub complete_to: Option<Position>,
    pub block: Block,
    pub degraded: bool,
}

impl Read {
    pub(crate) fn unless_blocked(self) -> Result<Self, Error> {
        if self.block.blocked { Err(Error::Blocked) } else { Ok(self) }
    }
}

#[derive(Clone, Copy)]
enum Reader<'a> {
    Client,
    Watcher,
    /// It is removing these rows already, up to these stamps.
    Remover(&'a BTreeMap<RowId, Timestamp>),
}

impl Reader<'_> {
    fn needs(self, row: &Row) -> bool {
        !matches!(self, Self::Remover(stamps) if stamps.get(&row.id()) >= Some(&row.stamp))
    }
}

impl Coordinator {
    pub(crate) async fn read(
        &self,
        key: Key,
        selection: &Selection,
        consistency: Consistency,
    ) -> Result<Read, Error> {
        self.read_for(key, selection, consistency, Reader::Client).await
    }

    /// The same, and the replicas go on to tell this node of changes to `key`.
    pub(crate) async fn read_and_watch(
        &self,
        key: Key,
        selection: &Selection,
        consistency: Consistency,
    ) -> Result<Read, Error> {
        self.read_for(key, selection, consistency, Reader::Watcher).await
    }

    /// The same, for a remove. It also finds what has expired only by a step of the clock that is
    /// still in doubt, since that would be back if the step were undone.
    pub(crate) async fn read_to_remove(
        &self,
        key: Key,
        selection: &Selection,
        consistency: Consistency,
    ) -> Result<Read, Error> {
        self.read_while_removing(key, selection, consistency, &BTreeMap::new()).await
    }

    /// The same, while the puts up to some `stamps` are being removed. It leaves those out, and
    /// spends no round trip on them.
    pub(crate) async fn read_while_removing(
        &self,
        key: Key,
        selection: &Selection,
        consistency: Consistency,
        stamps: &BTreeMap<RowId, Timestamp>,
    ) -> Result<Read, Error> {
        let reader = Reader::Remover(stamps);
        let mut read = self.read_for(key, selection, consistency.for_writing(), reader).await?;
        read.rows.retain(|row| reader.needs(row));
        read.unless_blocked()
    }

    /// One row, live or not, and whether the read was degraded.
    pub(crate) async fn read_row(
        &self,
        id: RowId,
        consistency: Consistency,
    ) -> Result<(Option<Row>, bool), Error> {
        let mut read =
            self.read(id.key, &Selection::row(id.entry), consistency).await?.unless_blocked()?;
        Ok((read.rows.pop(), read.degraded))
    }

    pub(crate) async fn read_block(
        &self,
        key: Key,
        consistency: Consistency,
    ) -> Result<Block, Error> {
        let selection = Selection::row(EntryId::Block);
        Ok(Box::pin(self.read(key, &selection, consistency.for_writing())).await?.block)
    }

    async fn read_for(
        &self,
        key: Key,
        selection: &Selection,
        consistency: Consistency,
        reader: Reader<'_>,
    ) -> Result<Read, Error> {
        self.gossip.probed().await;
        let watcher = matches!(reader, Reader::Watcher).then(|| self.peers.id());
        let op = ReplicaOp::Read { selection, now: self.time_for(reader), watcher };
        let goal = if consistency == Consistency::One { Goal::OneHolder } else { Goal::Quorum };
        let result = self.run(key, op, goal).await;
        let is_enough = |degraded: bool| !degraded || consistency != Consistency::Quorum;
        if !result.has_holder || !is_enough(result.degraded) {
            return Err(Error::Unavailable);
        }

        let first = &result.answers[0];
        let agrees =
            |other: &Answer| (&other.rows, other.truncated) == (&first.rows, first.truncated);
        let read = if result.answers[1..].iter().all(agrees) {
            let rows = self.decode(first)?;
            let complete_to = rows.last().filter(|_| first.truncated).map(Position::of);
            Read { rows, complete_to, block: result.block(), degraded: result.degraded }
        } else {
            Box::pin(self.reconcile(key, selection, reader, &result)).await?
        };
        self.count_if_degraded(read.degraded && consistency != Consistency::Quorum);
        is_enough(read.degraded).then_some(read).ok_or(Error::Unavailable)
    }

    /// Merges listings that differ.
    ///
    /// A replica that does not list a row may lack it, or may hold its tombstone. Writing the row
    /// to the replicas settles both: they take it or answer with what beats it, and either way a
    /// majority has the result before any reader sees it.
    async fn reconcile(
        &self,
        key: Key,
        selection: &Selection,
        reader: Reader<'_>,
        result: &QuorumResult,
    ) -> Result<Read, Error> {
        let listings =
            result.answers.iter().map(|answer| Ok((self.decode(answer)?, answer.truncated)));
        let listings = listings.collect::<Result<Vec<_>, Error>>()?;
        // Past the end of the shortest page, we have not heard from a majority.
        let ends =
            listings.iter().filter_map(|(rows, truncated)| rows.last().filter(|_| *truncated));
        let complete_to = ends.map(Position::of).min_by(|a, b| selection.compare(*a, *b));
        let is_within = |row: &Row| {
            complete_to.is_none_or(|end| selection.compare(Position::of(row), end).is_le())
        };

        let listed = || listings.iter().flat_map(|(rows, _)| rows).filter(|row| is_within(row));
        let merged = merge_by_id(listed().cloned());
        let mut agreeing = BTreeMap::<RowId, usize>::new();
        for row in listed().filter(|row| merged[&row.id()] == **row) {
            *agreeing.entry(row.id()).or_default() += 1;
        }
        let (mut rows, mut disputed): (Vec<Row>, Vec<Row>) =
            merged.into_values().partition(|row| agreeing.get(&row.id()) == Some(&listings.len()));
        disputed.retain(|row| reader.needs(row));

        let mut degraded = result.degraded;
        if !disputed.is_empty() {
            let (settled, repaired) = self.replicate(key, disputed, Purpose::WriteBack).await;
            if !repaired.has_holder {
                return Err(Error::Unavailable);
            }
            degraded |= repaired.degraded;
            // If the read has stalled, a row may have expired meanwhile, and its tombstone be gone.
            let now = self.time_for(reader);
            rows.extend(
                settled.into_iter().filter(|row| selection.includes(row, now) && is_within(row)),
            );
        }
        rows.sort_by(|a, b| selection.compare(Position::of(a), Position::of(b)));
        Ok(Read { rows, complete_to, block: result.block(), degraded })
    }

    fn time_for(&self, reader: Reader<'_>) -> Timestamp {
        if matches!(reader, Reader::Remover(_)) { self.clock.horizon() } else { self.clock.now() }
    }

    /// A row of a kind that this release does not know fails the read: to skip it would be a lie.
    fn decode(&self, answer: &Answer) -> Result<Vec<Row>, Error> {
        self.kinds.decode_all(&answer.rows).map_err(|_| Error::Unavailable)
    }
}

pub(super) fn merge_by_id(rows: impl Iterator<Item = Row>) -> BTreeMap<RowId, Row> {
    let mut merged = BTreeMap::new();
    for row in rows {
        let id = row.id();
        let row = row.over(merged.remove(&id));
        merged.insert(id, row);
    }
    merged
}
