//! One sled database, with the rows, the node's state and the tallies of both.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::ensure;
use bytes::Bytes;
use sled::IVec;

use super::cache::CacheShares;
use super::directory::{open_private, sync_files};
use super::eviction::{Evictor, RowSizes};
use super::recovery::Damage;
use super::rows::Rows;
use super::state::State;
use super::tally::{self, Acknowledged, Tally};
use super::{RowKey, SEGMENT_BYTES, sync};

pub(super) const LOG_FILE: &str = "db";

/// The most changes in a batch, which keeps their tallies within a few KiB.
pub(super) const BATCH_CHANGES: usize = 256;

#[derive(Clone)]
pub(super) enum Change {
    /// Writes a row or, with `None`, erases it.
    Row(RowKey, Option<IVec>),
    State(Bytes),
}

/// What is known of a database before it is opened.
#[derive(Default)]
pub(super) struct Expected {
    /// Opening fails with [`Damage`] unless it holds all of this.
    pub(super) acknowledged: Option<Tally>,
    /// Where two threads should divide the rows, to count them.
    pub(super) middle: RowKey,
}

pub(super) struct Database {
    rows: Arc<Rows>,
    state: State,
    tallies: sled::Tree,
    tally: Tally,
    sizes: RowSizes,
    acknowledged: Acknowledged,
    /// Kept open, since there may be no descriptor to be had later.
    log: File,
}

impl Database {
    /// Opens or creates it.
    pub(super) fn open(path: &Path, cache_bytes: u64, expected: Expected) -> anyhow::Result<Self> {
        let Expected { acknowledged, middle } = expected;
        let shares = CacheShares::of(cache_bytes);
        let db = sled::Config::new()
            .path(path)
            .cache_capacity(shares.pages)
            .segment_size(SEGMENT_BYTES)
            // sled's own flusher only logs a failed sync, and Linux reports each failure once: our
            // next sync would succeed, and acknowledge rows that never reached the disk.
            .flush_every_ms(None)
            .open()?;
        let (state, tallies) = (State::new(db.open_tree("state")?), db.open_tree("tallies")?);
        let rows = Arc::new(Rows { evictor: Evictor::new(&db, shares)?, db });

        let (content, sizes) = rows.count(middle)?;
        let mut tally = Tally { changes: 0, content };
        tally.content.set_state(&state.load()?.unwrap_or_default());
        if let Some(acknowledged) = acknowledged {
            let expected = tally::decode(&tallies.get(tally::KEY)?.unwrap_or_default());
            let found = expected.into_iter().rfind(|expected| expected.content == tally.content);
            tally = found.ok_or_else(|| Damage::new("it does not hold what was written to it"))?;
            ensure!(tally.changes >= acknowledged.changes, Damage::lost_tail());
        }

        // The file must not promise tallies before sled has one.
        seal(&tallies, tally)?;
        let acknowledged = Acknowledged::open(path)?;
        acknowledged.write(tally)?;
        sync_files(path)?;

        rows.evictor.adapt(&sizes);
        let log = open_private(&path.join(LOG_FILE))?;
        Ok(Self { rows, state, tallies, tally, sizes, acknowledged, log })
    }

    pub(super) fn rows(&self) -> Arc<Rows> {
        Arc::clone(&self.rows)
    }

    pub(super) fn state(&self) -> anyhow::Result<Option<Bytes>> {
        self.state.load()
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally
    }

    /// What the rows and their keys weigh.
    pub(super) fn row_bytes(&self) -> u64 {
        self.sizes.bytes() + self.tally.content.rows * size_of::<RowKey>() as u64
    }

    pub(super) fn log_bytes(&self) -> io::Result<u64> {
        Ok(self.log.metadata()?.len())
    }

    /// Makes the changes, in order, and returns once they are on the disk.
    pub(super) fn commit(&mut self, changes: &[Change]) -> anyhow::Result<()> {
        self.apply(changes)?;
        self.sync()
    }

    pub(super) fn apply(&mut self, changes: &[Change]) -> anyhow::Result<()> {
        for batch in changes.chunks(BATCH_CHANGES) {
            let tallies = self.count(batch)?;
            sync::settle();
            self.tallies.insert(tally::KEY, tally::encode(&tallies))?;
            for change in batch {
                sync::settle();
                match change {
                    Change::Row(key, Some(row)) => self.rows.insert(key, row)?,
                    Change::Row(key, None) => drop(self.rows.db.remove(key)?),
                    Change::State(state) => self.state.save(state)?,
                }
            }
        }
        Ok(())
    }

    /// Returns once all that has been applied is on the disk.
    pub(super) fn sync(&mut self) -> anyhow::Result<()> {
        seal(&self.tallies, self.tally)?;
        self.rows.evictor.adapt(&self.sizes);
        Ok(self.acknowledged.write(self.tally)?)
    }

    /// Brings the counts up to date with `batch`, and gives each tally on the way.
    fn count(&mut self, batch: &[Change]) -> sled::Result<Vec<Tally>> {
        let mut tallies = vec![self.tally];
        let mut changed: HashMap<&RowKey, Option<usize>> = HashMap::with_capacity(batch.len());
        for change in batch {
            match change {
                Change::State(state) => self.tally.content.set_state(state),
                Change::Row(key, row) => {
                    let new_bytes = row.as_ref().map(|row| row.len());
                    let old_bytes = match changed.insert(key, new_bytes) {
                        Some(bytes) => bytes,
                        None if row.is_some() => None,
                        None => self.rows.get(key)?.map(|row| row.len()),
                    };
                    if let Some(bytes) = old_bytes {
                        self.tally.content.remove(key);
                        self.sizes.remove(bytes);
                    }
                    if let Some(bytes) = new_bytes {
                        self.tally.content.add(key);
                        self.sizes.add(bytes);
                    }
                }
            }
            self.tally.changes += 1;
            tallies.push(self.tally);
        }
        Ok(tallies)
    }

    /// Closes it, once its last readers have done, and gives its space back at once.
    pub(super) fn discard(self) -> io::Result<()> {
        while Arc::strong_count(&self.rows) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
        sync::settle();
        drop((self.rows, self.state, self.tallies));
        self.log.set_len(0)
    }
}

/// Marks in the log where the changes up to `tally` end, and waits until they are on the disk.
fn seal(tallies: &sled::Tree, tally: Tally) -> sled::Result<()> {
    sync::settle();
    tallies.insert(tally::KEY, tally::encode(&[tally]))?;
    // sled's `flush_async` can deadlock under load.
    tallies.flush()?;
    sync::settle();
    Ok(())
}
