//! Reading the table. Rows are chosen under a partition's lock, and fetched from the store outside it.

use std::ops::Bound;
use std::sync::atomic::Ordering::SeqCst;

use keyquay_protocol::Key;

use super::digest::counts;
use super::index::{Index, IndexEntry};
use super::partition::{self, overlapping};
use super::{Table, decode};
use crate::model::{
    Block, Body, Cutoff, EncodedRow, EntryId, MAX_WATCHED_VALUES, Order, PageRoom, PageShape,
    RowId, RowRange, Selection, Timestamp, WHOLE, first_key,
};
use crate::wire::Fingerprints;

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub rows: Vec<EncodedRow>,
    /// The page ended before the selection did.
    pub truncated: bool,
}

impl Table {
    /// One row, live or not, unless its time came by `now`.
    pub(crate) fn get(&self, id: &RowId, now: Timestamp) -> Option<EncodedRow> {
        let partition = self.partition(id.key).read();
        self.read_indexed(partition.index.get(id).filter(|it| it.slot.forget_at > now)?.slot)
    }

    pub(crate) fn has(&self, id: &RowId) -> bool {
        self.partition(id.key).read().index.get(id).is_some()
    }

    /// The operator's word on `key`.
    pub(crate) fn block_on(&self, key: Key) -> Block {
        if self.blocks.load(SeqCst) == 0 {
            return Block::default();
        }
        match self.get(&RowId::first_of(key), Timestamp::ZERO).map(|row| decode(&row).body) {
            Some(Body::Block(block)) => block,
            _ => Block::default(),
        }
    }

    /// The first `limit` keys past `after` on which the operator has spoken.
    pub(crate) fn keys_with_blocks(&self, after: Option<Key>, limit: usize) -> Vec<Key> {
        let whole = RowRange::from(&WHOLE);
        let range = after.map_or(whole, |key| whole.after(RowId::first_of(key)));
        let mut keys = Vec::new();
        for partition in &self.partitions[overlapping(range)] {
            let (partition, wanted) = (partition.read(), limit - keys.len());
            let ids = partition.index.range(range).map(|(id, _)| id);
            keys.extend(ids.filter(|id| id.entry == EntryId::Block).map(|id| id.key).take(wanted));
        }
        keys
    }

    pub(crate) fn select(&self, key: Key, selection: &Selection, now: Timestamp) -> Listing {
        let (mut listing, mut room) = (Listing::default(), room_for(selection));
        let places = match selection {
            Selection::Range(range) => overlapping(*range),
            _ => partition::of(key)..=partition::of(key),
        };
        for partition in &self.partitions[places] {
            let (room_before, rows_before) = (room.clone(), listing.rows.len());
            let (entries, truncated) =
                choose(&partition.read().index, key, selection, now, &mut room);
            listing.truncated = truncated;
            listing.rows.extend(entries.iter().map_while(|entry| self.disk.read(entry.slot)));
            if listing.rows.len() < rows_before + entries.len() {
                // A write moved one of the rows meanwhile. This time keep writers out.
                let partition = partition.read();
                room = room_before;
                listing.rows.truncate(rows_before);
                let (entries, truncated) = choose(&partition.index, key, selection, now, &mut room);
                listing.truncated = truncated;
                listing.rows.extend(entries.iter().filter_map(|it| self.read_indexed(it.slot)));
            }
            if listing.truncated {
                break;
            }
        }
        listing
    }

    /// The digest of the live rows of `key` that are selected, or of as many of its plain values or
    /// of its group's entries as can be watched and one more.
    pub(crate) fn digest_live(
        &self,
        key: Key,
        selection: Option<&Selection>,
        now: Timestamp,
    ) -> u64 {
        let partition = self.partition(key).read();
        let (mut digest, mut count) = (0, 0);
        let mut add = |entry: IndexEntry| {
            if entry.expires_at > now {
                (digest, count) = (digest ^ entry.fingerprint, count + 1);
            }
            count <= MAX_WATCHED_VALUES
        };
        match selection {
            Some(Selection::Group { after, .. }) => {
                partition.index.walk_ids(key, EntryId::in_group_after(*after), add);
            }
            Some(selection) => {
                let (entries, _) =
                    choose(&partition.index, key, selection, now, &mut room_for(selection));
                entries.into_iter().all(&mut add);
            }
            None => partition.index.walk(key, (None, Order::Oldest, PageShape::Modern), add),
        }
        digest
    }

    /// The digest of the rows in `range` that count at `cutoff`, or of them all.
    pub(crate) fn digest(&self, range: RowRange, cutoff: Option<Cutoff>) -> u64 {
        let within = partition::within(range);
        let digest_of = |place: usize| {
            let partition = self.partitions[place].read();
            partition.digest.at(cutoff).filter(|_| within.contains(&place)).unwrap_or_else(|| {
                let rows = partition.index.range(range).filter(|(_, entry)| counts(entry, cutoff));
                rows.fold(0, |sum, (_, entry)| sum ^ entry.fingerprint)
            })
        };
        overlapping(range).fold(0, |sum, place| sum ^ digest_of(place))
    }

    /// The first `limit` rows in `range` that count at `cutoff`, or of them all.
    pub(crate) fn fingerprints(
        &self,
        range: RowRange,
        cutoff: Option<Cutoff>,
        limit: usize,
    ) -> Fingerprints {
        let mut found = Fingerprints::new();
        for partition in &self.partitions[overlapping(range)] {
            let (partition, wanted) = (partition.read(), limit - found.len());
            let rows = partition.index.range(range).filter(|(_, entry)| counts(entry, cutoff));
            found.extend(rows.take(wanted).map(|(id, entry)| (*id, entry.fingerprint)));
            if found.len() == limit {
                break;
            }
        }
        found
    }

    /// Cuts `range` into about `parts` pieces, in order, with like numbers of rows.
    pub(crate) fn split(&self, range: RowRange, parts: usize) -> Vec<RowRange> {
        let within = partition::within(range);
        let rows_in = |place: usize| {
            let index = &self.partitions[place].read().index;
            if within.contains(&place) { index.len() } else { index.range(range).count() }
        };
        let filled: Vec<usize> = overlapping(range).filter(|place| rows_in(*place) > 0).collect();
        let edges: Vec<RowId> = if let [only] = filled[..] {
            let step = rows_in(only).div_ceil(parts).max(1);
            let index = &self.partitions[only].read().index;
            index.range(range).step_by(step).skip(1).map(|(id, _)| *id).collect()
        } else {
            let firsts = filled.iter().step_by(filled.len().div_ceil(parts).max(1)).skip(1);
            firsts.map(|it| RowId::first_of(first_key(&partition::span(*it)))).collect()
        };
        let starts = [range.start].into_iter().chain(edges.iter().copied().map(Bound::Included));
        let ends = edges.iter().copied().map(Bound::Excluded).chain([range.end]);
        starts.zip(ends).map(|(start, end)| RowRange { start, end }).collect()
    }

    /// Which of another replica's rows are missing or different here.
    pub(crate) fn lacking(&self, theirs: &Fingerprints) -> Vec<RowId> {
        let differs = |(id, fingerprint): &&(RowId, u64)| {
            let entry = self.partition(id.key).read().index.get(id);
            entry.is_none_or(|entry| entry.fingerprint != *fingerprint)
        };
        theirs.iter().filter(differs).map(|(id, _)| *id).collect()
    }
}

fn room_for(selection: &Selection) -> PageRoom {
    match selection {
        Selection::Page { limit, shape, .. } => PageRoom::new(*limit, *shape),
        Selection::Group { limit, .. } => PageRoom::new(*limit, PageShape::Modern),
        _ => PageRoom::largest(),
    }
}

/// The selected rows that there is `room` for, and whether more were left out.
fn choose(
    index: &Index,
    key: Key,
    selection: &Selection,
    now: Timestamp,
    room: &mut PageRoom,
) -> (Vec<IndexEntry>, bool) {
    let (mut entries, mut truncated) = (Vec::new(), false);
    let mut take = |entry: IndexEntry| {
        truncated = !room.take(entry.value_bytes.into());
        entries.extend((!truncated).then_some(entry));
        !truncated
    };
    let is_kept = |entry: &IndexEntry| entry.slot.forget_at > now;
    match selection {
        Selection::Rows(ids) => {
            ids.iter()
                .filter_map(|id| index.get(&RowId { key, entry: *id }))
                .filter(is_kept)
                .all(take);
        }
        Selection::Page { after, order, shape, .. } => {
            index.walk(key, (*after, *order, *shape), |it| it.expires_at <= now || take(it));
        }
        Selection::WithSecret { secret_hash, after } => {
            let ids = EntryId::with_secret_after(*secret_hash, *after);
            index.walk_ids(key, ids, |it| it.expires_at <= now || take(it));
        }
        Selection::Group { after, .. } => {
            index.walk_ids(key, EntryId::in_group_after(*after), |it| {
                it.expires_at <= now || take(it)
            });
        }
        Selection::Range(range) => {
            index.range(*range).map(|(_, entry)| *entry).filter(is_kept).all(take);
        }
    }
    (entries, truncated)
}
