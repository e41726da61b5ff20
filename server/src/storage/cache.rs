//! The rows that are read most, kept apart from sled, which caches only whole pages of them.

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use sled::IVec;

use super::RowKey;

/// What a cached row takes besides its own bytes.
const OVERHEAD_BYTES: u64 = 144;

/// Only for sizing the cache's tables.
const USUAL_ROW_BYTES: u64 = 1024;

/// How `--cache` is divided, in bytes. The shares of sled take about twice as much memory as it counts.
#[derive(Clone, Copy)]
pub(super) struct CacheShares {
    pub(super) rows: u64,
    pub(super) pages: u64,
    /// Pages that sled has read, and has yet to count.
    pub(super) uncounted_pages: u64,
}

impl CacheShares {
    /// A round of eviction takes some milliseconds, so less than this would slow every read.
    const LEAST_UNCOUNTED_BYTES: u64 = 8 << 20;

    pub(super) fn of(bytes: u64) -> Self {
        let uncounted_pages = (bytes / 4).max(Self::LEAST_UNCOUNTED_BYTES);
        Self { rows: bytes / 4, pages: bytes / 8, uncounted_pages }
    }
}

pub(super) struct RowCache(Cache<RowKey, Bytes, ByMemory>);

#[derive(Clone)]
struct ByMemory;

impl Weighter<RowKey, Bytes> for ByMemory {
    fn weight(&self, _: &RowKey, row: &Bytes) -> u64 {
        row.len() as u64 + OVERHEAD_BYTES
    }
}

impl RowCache {
    pub(super) fn new(bytes: u64) -> Self {
        let rows = (bytes / USUAL_ROW_BYTES).try_into().unwrap_or(usize::MAX);
        Self(Cache::with_weighter(rows, bytes, ByMemory))
    }

    /// A row never changes, so only its going needs to be told.
    pub(super) fn get_or(
        &self,
        key: &RowKey,
        read: impl FnOnce() -> Option<IVec>,
    ) -> Option<Bytes> {
        self.0
            .get_or_insert_with(key, || read().as_deref().map(Bytes::copy_from_slice).ok_or(()))
            .ok()
    }

    /// Also keeps a read that is under way from caching what it finds.
    pub(super) fn forget(&self, key: &RowKey) {
        self.0.remove(key);
    }
}
