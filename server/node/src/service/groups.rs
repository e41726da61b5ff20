//! Signed groups: one entry for each writer whom the owner has admitted.

use keyquay_protocol::{DEFAULT_PAGE_ENTRIES, Digest, GroupRecord, Key, PublicKey};

use super::{Caller, Service, Stored};
use crate::model::{Error, PageRoom, PageShape, Row, Selection, Timestamp};

/// Which page of a group to get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupQuery {
    /// Where on the circle the group lives.
    pub key: Key,
    /// The last writer on the previous page.
    pub cursor: Option<PublicKey>,
    /// The most entries wanted, 1 to 1000.
    pub limit: usize,
}

impl GroupQuery {
    /// The first page of the group `key` of `owner`.
    pub fn new(owner: PublicKey, key: Key) -> Self {
        Self { key: Key::of_signed(owner, key), cursor: None, limit: DEFAULT_PAGE_ENTRIES }
    }
}

/// Some of a group's entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupPage {
    /// The live entries, in order of writer.
    pub entries: Vec<GroupRecord>,
    /// Where the next page starts, unless this is the last.
    pub cursor: Option<PublicKey>,
    /// No majority could be reached.
    pub degraded: bool,
}

impl GroupPage {
    /// A digest of each entry's writer and `seq`.
    pub fn version(&self) -> Digest {
        GroupRecord::version_of(&self.entries)
    }

    /// As many of `rows`, which are live and in order, as fit a page.
    pub(super) fn of<'a>(
        rows: impl Iterator<Item = &'a Row>,
        limit: usize,
        degraded: bool,
    ) -> Self {
        let (mut room, mut rows) = (PageRoom::new(limit, PageShape::Modern), rows.peekable());
        let fitting = std::iter::from_fn(|| rows.next_if(|row| room.take(row.value_bytes())));
        let entries: Vec<_> = fitting.filter_map(Row::as_group_record).cloned().collect();
        let cursor = rows.peek().and(entries.last()).map(|entry| entry.writer);
        Self { entries, cursor, degraded }
    }
}

impl Service {
    /// Stores an entry of a group or its remove, unless a higher `seq` is there.
    pub async fn put_in_group(
        &self,
        caller: &Caller,
        record: GroupRecord,
    ) -> Result<Stored, Error> {
        if !record.is_authentic() {
            return Err(Error::BadGroupSignature);
        }
        record.check_limits()?;
        self.put_sequenced(caller, Row::in_group(record, Timestamp::ZERO)).await
    }

    /// Gets a page of a group's entries.
    pub async fn list_group(
        &self,
        caller: &Caller,
        query: &GroupQuery,
    ) -> Result<GroupPage, Error> {
        let GroupQuery { key, cursor: mut after, limit } = *query;
        let mut degraded = false;
        // A stale replica may fill its page with entries that the others know to be removed.
        loop {
            let selection = Selection::Group { after, limit };
            let read = self
                .coordinator
                .read(key, &selection, caller.consistency)
                .await?
                .unless_blocked()?;
            degraded |= read.degraded;
            let page = GroupPage::of(read.rows.iter(), limit, degraded);
            after = page.cursor.or(read.complete_to.and_then(|end| end.id.entry.writer()));
            if !page.entries.is_empty() || after.is_none() {
                return Ok(GroupPage { cursor: after, ..page });
            }
        }
    }
}
