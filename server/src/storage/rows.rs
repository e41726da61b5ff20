//! The part of a database that any thread may read. Each page that it touches counts for the cache.

use std::panic::resume_unwind;
use std::sync::Arc;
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

    pub(super) fn count(self: &Arc<Self>, middle: RowKey) -> sled::Result<(Content, RowSizes)> {
        let count = |start: RowKey, end: Option<RowKey>| {
            let (mut content, mut sizes) = (Content::default(), RowSizes::default());
            for found in Arc::clone(self).scan(start) {
                let (key, row) = found?;
                if end.is_some_and(|end| key >= end) {
                    break;
                }
                content.add(&key);
                sizes.add(row.len());
            }
            sled::Result::Ok((content, sizes))
        };
        thread::scope(|scope| {
            let helper = thread::Builder::new().name(RECOVERY_THREAD.into());
            let lower = helper.spawn_scoped(scope, || count(RowKey::default(), Some(middle)))?;
            let (upper, lower) = (count(middle, None), lower.join());
            let (upper, lower) = (upper?, lower.unwrap_or_else(|panic| resume_unwind(panic))?);
            Ok((lower.0.and(upper.0), lower.1.and(&upper.1)))
        })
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
