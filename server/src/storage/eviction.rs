//! Holds sled to the size of its cache.
//!
//! sled files each page under one of 256 shards, by its number, and a shard neither counts nor
//! evicts anything until it has been read 64 times. So 16,384 pages can be in memory uncounted: over
//! a gigabyte, if the rows are large. We keep a tiny tree in every shard, and read each of them 64
//! times whenever the uncounted pages might have outgrown an allowance.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::CacheShares;

const SHARDS: usize = 256;
const READS_TO_EVICT: usize = 64;
const ROWS_PER_PAGE: u64 = 17;

/// What a row takes in a decoded page, besides its own bytes.
const ROW_OVERHEAD_BYTES: u64 = 80;

const SIZE_CLASS_BYTES: usize = 64;
const SIZE_CLASSES: usize = 128;

pub(super) struct Evictor {
    /// Between them, their pages are in every shard.
    trees: Vec<sled::Tree>,
    cache_bytes: u64,
    allowance_bytes: u64,
    /// The most that the pages read since the last round may weigh.
    uncounted_bytes: AtomicU64,
    /// What to count for a page; zero while all the rows together fit.
    page_bytes: AtomicU64,
}

impl Evictor {
    pub(super) fn new(db: &sled::Db, shares: CacheShares) -> sled::Result<Self> {
        let (mut trees, mut is_covered) = (Vec::new(), [false; SHARDS]);
        for number in 0.. {
            let tree = db.open_tree(format!("evictor {number}"))?;
            let shards = shards_of(&tree)?;
            if shards.iter().any(|shard| !is_covered[usize::from(*shard)]) {
                shards.iter().for_each(|shard| is_covered[usize::from(*shard)] = true);
                trees.push(tree);
            }
            if !is_covered.contains(&false) {
                break;
            }
        }
        let (cache_bytes, allowance_bytes) = (shares.pages, shares.uncounted_pages);
        let (uncounted_bytes, page_bytes) = (AtomicU64::new(0), AtomicU64::new(1));
        Ok(Self { trees, cache_bytes, allowance_bytes, uncounted_bytes, page_bytes })
    }

    /// sled does not tell how large a page was. So this works out how few pages could fill the
    /// allowance, if they held the largest rows that there are.
    pub(super) fn adapt(&self, sizes: &RowSizes) {
        let page_bytes = sizes
            .fewest_rows_in(self.cache_bytes + self.allowance_bytes)
            .and(sizes.fewest_rows_in(self.allowance_bytes))
            .map_or(0, |rows| self.allowance_bytes * ROWS_PER_PAGE / rows);
        self.page_bytes.store(page_bytes, Relaxed);
    }

    /// To be called for each search by key.
    pub(super) fn count_page(&self) -> sled::Result<()> {
        self.count(self.page_bytes.load(Relaxed))
    }

    /// To be called for each row of a scan.
    pub(super) fn count_row(&self, row: &[u8]) -> sled::Result<()> {
        let is_needed = self.page_bytes.load(Relaxed) > 0;
        self.count(if is_needed { row.len() as u64 + ROW_OVERHEAD_BYTES } else { 0 })
    }

    fn count(&self, bytes: u64) -> sled::Result<()> {
        let is_due = |uncounted| uncounted > self.allowance_bytes;
        if is_due(self.uncounted_bytes.fetch_add(bytes, Relaxed))
            && is_due(self.uncounted_bytes.swap(0, Relaxed))
        {
            for tree in &self.trees {
                (0..READS_TO_EVICT).try_for_each(|_| tree.contains_key([]).map(drop))?;
            }
        }
        Ok(())
    }
}

/// The shards of a tiny tree's two pages. Only its `Debug` form gives their numbers, and slowly, so
/// they are noted in the tree.
fn shards_of(tree: &sled::Tree) -> sled::Result<sled::IVec> {
    const KEY: &str = "shards";
    if let Some(shards) = tree.get(KEY)? {
        return Ok(shards);
    }
    let page_number = |line: &str| line.strip_prefix("\t\t")?.split_once(':')?.0.parse().ok();
    let shard = |page: usize| (page % SHARDS) as u8;
    let shards: Vec<u8> = format!("{tree:?}").lines().filter_map(page_number).map(shard).collect();
    assert_eq!(shards.len(), 2, "a tree is a root and a leaf, which sled prints by number");
    tree.insert(KEY, &*shards)?;
    Ok(shards.into())
}

/// How many rows there are of each size.
pub(super) struct RowSizes {
    counts: [u64; SIZE_CLASSES],
    bytes: u64,
}

impl Default for RowSizes {
    fn default() -> Self {
        Self { counts: [0; SIZE_CLASSES], bytes: 0 }
    }
}

impl RowSizes {
    pub(super) fn add(&mut self, bytes: usize) {
        *self.count_of(bytes) += 1;
        self.bytes += bytes as u64;
    }

    pub(super) fn remove(&mut self, bytes: usize) {
        *self.count_of(bytes) -= 1;
        self.bytes -= bytes as u64;
    }

    pub(super) fn and(self, other: &Self) -> Self {
        let counts = std::array::from_fn(|class| self.counts[class] + other.counts[class]);
        Self { counts, bytes: self.bytes + other.bytes }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    fn count_of(&mut self, bytes: usize) -> &mut u64 {
        &mut self.counts[bytes.div_ceil(SIZE_CLASS_BYTES).min(SIZE_CLASSES - 1)]
    }

    /// The fewest rows that take more than `bytes` of memory; `None` if all of them do not.
    fn fewest_rows_in(&self, mut bytes: u64) -> Option<u64> {
        let mut rows = 0;
        for (class, count) in self.counts.iter().enumerate().rev() {
            let each = (class * SIZE_CLASS_BYTES) as u64 + ROW_OVERHEAD_BYTES;
            if count * each > bytes {
                return Some(rows + bytes / each + 1);
            }
            (rows, bytes) = (rows + count, bytes - count * each);
        }
        None
    }
}
