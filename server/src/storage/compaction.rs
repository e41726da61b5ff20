//! Gives back the disk that sled's log has taken, by copying the rows into a new database.
//!
//! The copy, or draft, is made a step at a time between commits, and is given each change to a row
//! that it already has. Until it takes the database's place it can be thrown away at any moment, so
//! a failure costs only the work.

use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::ensure;

use super::RowKey;
use super::database::{BATCH_CHANGES, Change, Database, Expected};
use super::directory::Directory;
use super::queue::Queue;
use super::space::Outlook;

/// Rows copied for each change, so that the log grows little before the copy is done.
const PACE: usize = 16;

/// Rows that are copied in order take less of the log than changes do.
const ROWS_PER_CHANGE: usize = 8;

const RETRY_TIME: Duration = Duration::from_secs(10);

pub(super) struct Compactor {
    cache_bytes: u64,
    draft: Option<Draft>,
    failed_at: Option<Instant>,
}

struct Draft {
    database: Database,
    /// The first key that is yet to be copied, if any is.
    next: Option<RowKey>,
}

impl Compactor {
    pub(super) fn new(cache_bytes: u64) -> Self {
        Self { cache_bytes, draft: None, failed_at: None }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.draft.is_some()
    }

    pub(super) fn draft_bytes(&self) -> io::Result<u64> {
        self.draft.as_ref().map_or(Ok(0), |draft| draft.database.log_bytes())
    }

    /// Takes a step, if one is called for. `source` has just committed `batch`.
    pub(super) fn advance(
        &mut self,
        batch: &[Change],
        outlook: &Outlook,
        source: &Database,
        directory: &Directory,
    ) {
        let may_start = self.failed_at.is_none_or(|at| at.elapsed() > RETRY_TIME);
        let outcome = match &mut self.draft {
            Some(draft) => draft.advance(batch, outlook.changes_that_fit, source),
            None if outlook.wants_compaction && may_start => self.start(source, directory),
            None => Ok(()),
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot compact the log now");
            self.failed_at = Some(Instant::now());
            // Whatever stays behind is removed before the next try.
            self.draft.take().map(|draft| draft.database.discard());
            directory.remove_leftovers().ok();
        }
    }

    fn start(&mut self, source: &Database, directory: &Directory) -> anyhow::Result<()> {
        let mut database =
            Database::open(&directory.new_draft()?, self.cache_bytes, Expected::default())?;
        database.commit(source.state()?.map(Change::State).as_slice())?;
        self.draft = Some(Draft { database, next: Some(RowKey::default()) });
        Ok(())
    }

    /// If the draft is complete, puts it in the place of `database`.
    pub(super) fn finish(
        &mut self,
        database: &mut Database,
        queue: &Queue,
        directory: &Directory,
    ) -> anyhow::Result<()> {
        let Some(draft) = self.draft.take_if(|draft| draft.next.is_none()) else { return Ok(()) };
        ensure!(draft.database.tally().content == database.tally().content, "a copy differs");
        directory.promote_draft()?;
        let old = mem::replace(database, draft.database);
        queue.read_from(database.rows());
        let (from_bytes, to_bytes) = (old.log_bytes()?, database.log_bytes()?);
        old.discard()?;
        directory.remove_leftovers().ok();
        tracing::info!(from_bytes, to_bytes, "compacted the log");
        Ok(())
    }
}

impl Draft {
    fn advance(&mut self, batch: &[Change], room: usize, source: &Database) -> anyhow::Result<()> {
        let Some(next) = self.next else { return Ok(()) };
        ensure!(room > 0, "the disk is full");
        let is_copied = |change: &&Change| !matches!(change, Change::Row(key, _) if *key >= next);
        let mut changes: Vec<_> = batch.iter().filter(is_copied).cloned().collect();

        let mut rows = source.rows().scan(next);
        let step =
            (PACE * batch.len()).max(BATCH_CHANGES).min(room.saturating_mul(ROWS_PER_CHANGE));
        for found in rows.by_ref().take(step) {
            let (key, row) = found?;
            changes.push(Change::Row(key, Some(row)));
        }
        self.next = rows.next().transpose()?.map(|(key, _)| key);
        self.database.commit(&changes)
    }
}
