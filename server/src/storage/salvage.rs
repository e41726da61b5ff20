//! Copies every row that can still be read in a damaged data directory into a new one.
//!
//! It replays the log page by page and ignores the trees above, so a lost message costs at most the
//! rows of its own page. A row that had been replaced may come back beside its successor. The node
//! keeps the later of the two, as it does after a crash.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use keyquay_migrations::FORMAT;

use super::RowKey;
use super::database::{BATCH_CHANGES, Change, Database, Expected, LOG_FILE};
use super::directory::{Directory, if_found, open_private};
use super::sled_log::{Entry, Log, Value};
use super::space::BALLAST_FILE;
use super::tally::{self, Acknowledged, Content, Tally};

const CACHE_BYTES: u64 = 64 << 20;

pub(crate) struct Salvaged {
    pub(crate) rows: u64,
    /// How many the directory should have held, if it has a record of that.
    pub(crate) expected_rows: Option<u64>,
    /// The rows are known to be exactly those that it should have held.
    pub(crate) is_whole: bool,
}

/// Where in the file each row is, and its length.
type Rows = BTreeMap<RowKey, (u64, usize)>;

/// Changes nothing in `from`. The new directory has the rows, and `state`.
pub(crate) fn salvage(from: &Path, into: &Path, state: Bytes) -> anyhow::Result<Salvaged> {
    let open = || {
        let source = Directory::lock(from)?;
        let file = File::open(source.sled_path().join(LOG_FILE)).context("cannot open sled/db")?;
        let format = keyquay_migrations::format_of(from).unwrap_or(FORMAT);
        // So far each format has only added kinds of row.
        ensure!(format <= FORMAT, "it is in format {format}; use the release that wrote it");
        anyhow::Ok((Log::new(file)?, Acknowledged::read(&source.sled_path())?, source))
    };
    let (log, acknowledged, _source) = open().with_context(|| format!("cannot read {from:?}"))?;
    let (rows, tallies) = replay(&log);
    let found =
        copy(&log, &rows, state, into).with_context(|| format!("cannot write to {into:?}"))?;

    // After a crash any tally of the last batch is right, unless a later one was acknowledged.
    // Without that record, the tallies may be from before another release used the directory.
    let mut expected = Vec::new();
    if let Some(acknowledged) = acknowledged {
        expected.extend(tallies.into_iter().filter(|tally| tally.changes >= acknowledged.changes));
        expected.extend((acknowledged.changes > 0).then_some(acknowledged));
    }
    let rows_of = |content: Content| (content.rows, content.keys_checksum);
    Ok(Salvaged {
        rows: found.rows,
        expected_rows: expected.first().map(|tally| tally.content.rows),
        is_whole: expected.iter().any(|tally| rows_of(tally.content) == rows_of(found)),
    })
}

/// Gives the rows, and the tallies of the last batch that can be read.
fn replay(log: &Log) -> (Rows, Vec<Tally>) {
    // The other trees have keys of other lengths.
    let key_in = |prefix: &[u8], rest: &[u8]| RowKey::try_from([prefix, rest].concat()).ok();
    let place_of = |value: Value| (value.offset, value.bytes.len());
    let mut pages: HashMap<u64, (Vec<u8>, Rows)> = HashMap::new();
    let mut tallies = Vec::new();
    log.read(|_, entry| {
        if let Some(found) = entry.value_of(tally::KEY) {
            tallies = tally::decode(found);
        }
        match entry {
            Entry::Page { number, prefix, pairs } => {
                let row = |(rest, value)| Some((key_in(prefix, rest)?, place_of(value)));
                pages.insert(number, (prefix.into(), pairs.into_iter().filter_map(row).collect()));
            }
            Entry::Edit { number, key: Some(rest), value } => {
                let (prefix, rows) = pages.entry(number).or_default();
                match (key_in(prefix, rest), value) {
                    (Some(key), Some(value)) => drop(rows.insert(key, place_of(value))),
                    (Some(key), None) => drop(rows.remove(&key)),
                    (None, _) => {}
                }
            }
            Entry::Edit { .. } | Entry::Gap => {}
        }
    });
    (pages.into_values().flat_map(|(_, rows)| rows).collect(), tallies)
}

fn copy(log: &Log, rows: &Rows, state: Bytes, into: &Path) -> anyhow::Result<Content> {
    let mut names = if_found(fs::read_dir(into))?.into_iter().flatten();
    let is_empty = names.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"));
    ensure!(is_empty, "it is not empty");
    let directory = Directory::claim(into)?;
    directory.clean_up_after_crash()?;
    // Until the copy is complete there is a ballast and no log, which a node refuses as damage.
    open_private(&into.join(BALLAST_FILE))?;
    let mut database = Database::open(&directory.new_draft()?, CACHE_BYTES, Expected::default())?;

    let mut changes = rows.iter().map(|(key, (offset, length))| {
        Change::Row(*key, Some(log.bytes_at(*offset, *length).into()))
    });
    while let batch = changes.by_ref().take(8 * BATCH_CHANGES).collect::<Vec<_>>()
        && !batch.is_empty()
    {
        database.commit(&batch)?;
    }
    database.commit(&[Change::State(state)])?;
    directory.promote_draft()?;
    directory.remove_leftovers()?;
    Ok(database.tally().content)
}
