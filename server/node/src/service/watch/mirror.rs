//! A gateway's copy of a watched key, and the recent changes to it. No I/O.
//!
//! The changes are numbered, and a watcher is only a number: it queues nothing and delays nobody.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::Digest;
use tokio::time::Instant;

use crate::model::{
    Cursor, EntryId, Error, MAX_WATCHED_BYTES, MAX_WATCHED_VALUES, PageRoom, Position, Row,
    Timestamp,
};
use crate::service::{Entry, GroupPage, GroupQuery, Page, Query};

/// How long a watcher has to learn of a value's end. A connection that reads nothing is closed sooner.
const ENDS_KEPT_FOR: Duration = Duration::from_secs(60);

/// What a value takes in memory here besides its bytes, and what the first takes besides that.
const ENTRY_BYTES: usize = 640;
const GROUP_ENTRY_BYTES: usize = 1024;
const FIRST_ENTRY_BYTES: usize = 3072;

/// Something that happened to a watched key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event<T = Entry> {
    /// A value is there that was not, or a writer has a new entry. A refresh is no event.
    Put(T),
    /// The values that were there at the start have all been given.
    Ready,
    /// A value was removed.
    Remove(T),
    /// A value's time ran out.
    Expire(T),
}

struct Live {
    row: Row,
    fingerprint: u64,
    /// The number of the change that brought it.
    since: u64,
    /// The number of the change that last gave it another record, if any did.
    replaced: Option<u64>,
}

enum Change {
    /// A value that is still there.
    Live(EntryId),
    /// The same, with another record than it came with.
    Replaced(EntryId),
    /// A value that has since ended, with the number of that change.
    Put(Arc<Row>, u64),
    Remove(Arc<Row>),
    Expire(Arc<Row>),
}

#[derive(Default)]
pub(super) struct Mirror {
    live: BTreeMap<EntryId, Box<Live>>,
    live_bytes: usize,
    in_put_order: BTreeSet<Cursor>,
    expiries: BTreeSet<(Timestamp, EntryId)>,
    /// The XOR of the live rows' fingerprints.
    pub digest: u64,
    /// The key has more values than were asked for.
    pub truncated: bool,
    pub degraded: bool,

    changes: BTreeMap<u64, Change>,
    last_change: u64,
    /// For each value that has ended: its two changes, its size, and when.
    ended: VecDeque<([u64; 2], usize, Instant)>,
    ended_bytes: usize,
    forgotten_up_to: u64,
    /// The versions of the pages that waiters have asked about since the last change.
    versions: BTreeMap<Query, (Digest, bool)>,
    group_versions: BTreeMap<GroupQuery, (Digest, bool)>,
    is_group: bool,
}

impl Mirror {
    pub(super) fn row(&self, id: EntryId) -> Option<&Row> {
        self.live.get(&id).map(|live| &live.row)
    }

    pub(super) fn has(&self, id: EntryId, fingerprint: u64) -> bool {
        self.live.get(&id).is_some_and(|live| live.fingerprint == fingerprint)
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = EntryId> {
        self.live.keys().copied()
    }

    /// The values that are due to expire by `now`.
    pub(super) fn due(&self, now: Timestamp) -> impl Iterator<Item = EntryId> {
        self.expiries.iter().take_while(move |(expiry, _)| *expiry <= now).map(|(_, id)| *id)
    }

    /// How long until a value is due to expire, or an end to be forgotten.
    pub(super) fn quiet_for(&self, now: Timestamp) -> Option<Duration> {
        let expiry = self.expiries.first().map(|(expiry, _)| expiry.since(now));
        let forgetting =
            self.ended.front().map(|(.., at)| ENDS_KEPT_FOR.saturating_sub(at.elapsed()));
        expiry.into_iter().chain(forgetting).min()
    }

    pub(super) fn bytes(&self) -> usize {
        let entries = self.live.len() + self.ended.len();
        self.live_bytes
            + self.ended_bytes
            + entries * if self.is_group { GROUP_ENTRY_BYTES } else { ENTRY_BYTES }
            + entries.min(1) * FIRST_ENTRY_BYTES
    }

    /// Takes in a reading of the entries `read`, of which `rows` are those that were found.
    pub(super) fn apply(
        &mut self,
        read: impl IntoIterator<Item = EntryId>,
        rows: Vec<Row>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let mut gone: BTreeSet<EntryId> = read.into_iter().collect();
        // New values first, so that a replaced value never leaves the key looking empty.
        for row in rows.into_iter().filter(|row| row.is_live(now)) {
            gone.remove(&row.id().entry);
            self.set(row);
        }
        gone.into_iter().for_each(|id| self.end(id, now));
        self.versions.clear();
        self.group_versions.clear();
        self.forget_ends();
        if exceeds_limits(self.live.len(), self.live_bytes) {
            Err(Error::TooLargeToWatch)
        } else {
            Ok(())
        }
    }

    fn set(&mut self, row: Row) {
        let (id, fingerprint) = (row.id().entry, row.encode().fingerprint());
        let (since, replaced) = match self.take(id) {
            Some(old) if old.row.as_group_record() == row.as_group_record() => {
                (old.since, old.replaced)
            }
            Some(old) => {
                old.replaced.map(|number| self.changes.remove(&number));
                (old.since, Some(self.record(Change::Replaced(id))))
            }
            None => (self.record(Change::Live(id)), None),
        };
        self.is_group = id.writer().is_some();
        self.live_bytes += row.value_bytes();
        self.digest ^= fingerprint;
        self.in_put_order.extend(Position::of(&row).cursor());
        self.expiries.insert((row.expires_at(), id));
        self.live.insert(id, Box::new(Live { row, fingerprint, since, replaced }));
    }

    fn end(&mut self, id: EntryId, now: Timestamp) {
        let Some(Live { row, since, replaced, .. }) = self.take(id) else { return };
        replaced.map(|number| self.changes.remove(&number));
        let (end, row) =
            (if row.is_live(now) { Change::Remove } else { Change::Expire }, Arc::new(row));
        let ended = self.record(end(Arc::clone(&row)));
        self.changes.insert(since, Change::Put(Arc::clone(&row), ended));
        self.ended.push_back(([since, ended], row.value_bytes(), Instant::now()));
        self.ended_bytes += row.value_bytes();
    }

    fn take(&mut self, id: EntryId) -> Option<Live> {
        let live = *self.live.remove(&id)?;
        self.live_bytes -= live.row.value_bytes();
        self.digest ^= live.fingerprint;
        Position::of(&live.row).cursor().map(|cursor| self.in_put_order.remove(&cursor));
        self.expiries.remove(&(live.row.expires_at(), id));
        Some(live)
    }

    fn record(&mut self, change: Change) -> u64 {
        self.last_change += 1;
        self.changes.insert(self.last_change, change);
        self.last_change
    }

    /// As many ends are kept as there may be values, so that a whole key can end at once.
    fn forget_ends(&mut self) {
        while let Some(&([since, ended], bytes, at)) = self.ended.front()
            && (at.elapsed() >= ENDS_KEPT_FOR || exceeds_limits(self.ended.len(), self.ended_bytes))
        {
            self.ended.pop_front();
            self.ended_bytes -= bytes;
            self.changes.remove(&since);
            self.changes.remove(&ended);
            self.forgotten_up_to = ended;
        }
    }
}

/// What watchers and waiters see.
impl Mirror {
    pub(super) fn last_change(&self) -> u64 {
        self.last_change
    }

    /// The first change after `told` that concerns a watcher who began at change `began`.
    pub(super) fn change_after<T>(
        &self,
        told: u64,
        began: u64,
        show: impl Fn(&Row) -> Option<T>,
    ) -> Result<Option<(u64, Event<T>)>, Error> {
        if self.forgotten_up_to > told.max(began) {
            return Err(Error::FellBehind);
        }
        let mut changes = self.changes.range((Excluded(told), Unbounded));
        Ok(changes.find_map(|(number, change)| {
            let event = match change {
                Change::Live(id) => Event::Put(show(self.row(*id)?)?),
                Change::Put(row, ended) if *ended > began => Event::Put(show(row)?),
                Change::Replaced(id) if *number > began => Event::Put(show(self.row(*id)?)?),
                Change::Remove(row) if *number > began => Event::Remove(show(row)?),
                Change::Expire(row) if *number > began => Event::Expire(show(row)?),
                _ => return None,
            };
            Some((*number, event))
        }))
    }

    pub(super) fn has_at_least(&self, count: usize, query: &Query, now: Timestamp) -> bool {
        self.live.len() >= count && self.rows(query, now).take(count).count() == count
    }

    pub(super) fn page(&self, query: &Query, now: Timestamp) -> Page {
        let (mut room, mut rows) =
            (PageRoom::new(query.limit, query.shape), self.rows(query, now).peekable());
        let shown: Vec<&Row> =
            std::iter::from_fn(|| rows.next_if(|row| room.take(row.value_bytes()))).collect();
        let last = shown.last().filter(|_| rows.peek().is_some() || self.truncated);
        Page {
            entries: shown.iter().filter_map(|row| Entry::of(row, now)).collect(),
            cursor: last.and_then(|row| Position::of(row).cursor()),
            degraded: self.degraded,
        }
    }

    /// The version of a page, and whether the key goes on after it.
    pub(super) fn version(&mut self, query: &Query, now: Timestamp) -> (Digest, bool) {
        // Limits that the key does not reach all give one page.
        let query = Query { limit: query.limit.min(self.live.len() + 1), ..*query };
        if !self.versions.contains_key(&query) {
            let page = self.page(&query, now);
            self.versions.insert(query, (page.version(), page.cursor.is_some()));
        }
        self.versions[&query]
    }

    fn rows(&self, query: &Query, now: Timestamp) -> impl Iterator<Item = &Row> {
        let cursors = query.order.walk(&self.in_put_order, query.cursor);
        cursors.filter_map(|cursor| self.row(cursor.entry())).filter(move |row| row.is_live(now))
    }
}

/// What those who wait on a group see.
impl Mirror {
    pub(super) fn group_has_at_least(
        &self,
        count: usize,
        query: &GroupQuery,
        now: Timestamp,
    ) -> bool {
        self.live.len() >= count && self.group_rows(query, now).take(count).count() == count
    }

    pub(super) fn group_page(&self, query: &GroupQuery, now: Timestamp) -> GroupPage {
        GroupPage::of(self.group_rows(query, now), query.limit, self.degraded)
    }

    /// The version of a page, and whether the group goes on after it.
    pub(super) fn group_version(&mut self, query: &GroupQuery, now: Timestamp) -> (Digest, bool) {
        let query = GroupQuery { limit: query.limit.min(self.live.len() + 1), ..*query };
        if !self.group_versions.contains_key(&query) {
            let page = self.group_page(&query, now);
            self.group_versions.insert(query, (page.version(), page.cursor.is_some()));
        }
        self.group_versions[&query]
    }

    fn group_rows(&self, query: &GroupQuery, now: Timestamp) -> impl Iterator<Item = &Row> {
        let (start, _) = EntryId::in_group_after(query.cursor);
        let rows = self.live.range((start, Unbounded)).map(|(_, live)| &live.row);
        rows.filter(move |row| row.is_live(now))
    }
}

pub(super) fn exceeds_limits(values: usize, bytes: usize) -> bool {
    values > MAX_WATCHED_VALUES || bytes > MAX_WATCHED_BYTES
}
