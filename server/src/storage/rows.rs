//! The part of a database that any thread may read. Each page that it touches counts for the cache.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::ensure;
use sled::IVec;

use super::RowKey;
use super::eviction::{Evictor, RowSizes};
use super::recovery::RECOVERY_THREAD;
use super::tally::Content;

pub(super) struct Rows {
    pub(super) db: sled::Db,
    pub(super) evictor: Evictor,
}

impl Rows {
    pub(super) fn get(&self, key: &RowKey) -> sled::Result<Option<IVec>> {
        self.evictor.count_page()?;
        self.db.get(key)
    }

    /// Counts on two threads. They are not joined, since if sled panics in one the other may spin.
    pub(super) fn count(self: &Arc<Self>, middle: RowKey) -> sled::Result<(Content, RowSizes)> {
        let (sender, halves) = mpsc::channel();
        for (start, end) in [(RowKey::default(), Some(middle)), (middle, None)] {
            let (rows, sender) = (Arc::clone(self), sender.clone());
            let count = AssertUnwindSafe(move || rows.count_between(start, end));
            thread::Builder::new()
                .name(RECOVERY_THREAD.into())
                .spawn(move || sender.send(catch_unwind(count)).ok())?;
        }
        drop(sender);
        halves.into_iter().try_fold(
            Default::default(),
            |(content, sizes): (Content, RowSizes), half| {
                let half = half.unwrap_or_else(|panic| resume_unwind(panic))?;
                Ok((content.and(half.0), sizes.and(&half.1)))
            },
        )
    }

    fn count_between(
        self: Arc<Self>,
        start: RowKey,
        end: Option<RowKey>,
    ) -> sled::Result<(Content, RowSizes)> {
        let (mut content, mut sizes) = (Content::default(), RowSizes::default());
        for found in self.scan(start) {
            let (key, row) = found?;
            if end.is_some_and(|end| key >= end) {
                break;
            }
            content.add(&key);
            sizes.add(row.len());
        }
        Ok((content, sizes))
    }

    pub(super) fn insert(&self, key: &RowKey, row: &IVec) -> anyhow::Result<()> {
        self.evictor.count_page()?;
        ensure!(self.db.insert(key, row)?.is_none(), "a slot was written twice");
        Ok(())
    }

    pub(super) fn scan(
        self: Arc<Self>,
        start: RowKey,
    ) -> impl Iterator<Item = sled::Result<(RowKey, IVec)>> {
        self.db.range(start..).enumerate().map(move |(index, found)| {
            let (key, row) = found?;
            if index == 0 {
                self.evictor.count_page()?;
            }
            self.evictor.count_row(&row)?;
            let not_a_slot = |_| sled::Error::Unsupported("a row's key is not a slot".into());
            Ok(((*key).try_into().map_err(not_a_slot)?, row))
        })
    }
}
