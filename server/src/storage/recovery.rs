//! Opens the database only if it is whole, and decides what becomes of a node whose files are not.
//!
//! sled takes damage for the torn end of its log: it drops what follows, and overwrites it. So the
//! log is checked before sled sees it, while all that is readable can still be salvaged. What sled
//! then recovers is checked too, against the tallies.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::{io, thread};

use anyhow::{anyhow, bail, ensure};

use super::database::{Database, Expected, LOG_FILE};
use super::directory::{Directory, if_found};
use super::sled_log::{Entry, Log};
use super::tally::{self, Acknowledged, Tally};
use super::{RowKey, StorageConfig, fellows, slice, space};

/// A panic on this thread is reported as damage, and is no bug.
pub(crate) const RECOVERY_THREAD: &str = "recovery";

#[derive(Debug, thiserror::Error)]
#[error("sled/db is damaged: {0}")]
pub(super) struct Damage(String);

impl Damage {
    pub(super) fn new(sign: impl Into<String>) -> Self {
        Self(sign.into())
    }

    pub(super) fn lost_tail() -> Self {
        Self::new("it lacks writes that were acknowledged")
    }
}

/// A member whose files are damaged starts empty, with a new identity. The old one is then a dead
/// member like any other, and never votes for what it has lost.
pub(super) fn open(directory: &Directory, config: &StorageConfig) -> anyhow::Result<Database> {
    // Opening writes a snapshot, so on a full disk the ballast has to go first.
    space::drop_ballast(directory.path())?;
    directory.clean_up_after_crash()?;
    let damage: Damage = match open_whole(directory, config.cache_bytes) {
        Ok(database) => return Ok(database),
        Err(error) => error.downcast()?,
    };

    let known = fellows::read(directory.path())?;
    let fellows = config.seeds.clone().map(|seeds| known.unwrap_or(seeds)).unwrap_or_default();
    if fellows.is_empty() {
        bail!(
            "{damage}. To recover what can be read, run `keyquay salvage --data-dir {:?} --into \
             NEW_DIR`. For a member of a ring, empty the directory and start it with --join",
            config.data_dir
        );
    }
    fellows::write(directory.path(), &fellows)?;
    let aside = directory.set_aside()?;
    tracing::error!(
        "{damage}. This node joins its ring as a new member, and copies its rows from the others. \
         The damaged files are in {aside:?}; delete them once the ring is whole"
    );
    directory.clean_up_after_crash()?;
    Database::open(&directory.sled_path(), config.cache_bytes, Expected::default())
}

fn open_whole(directory: &Directory, cache_bytes: u64) -> anyhow::Result<Database> {
    let sled = directory.sled_path();
    let acknowledged = Acknowledged::read(&sled)?;
    let middle = match if_found(File::open(sled.join(LOG_FILE)))? {
        Some(file) if file.metadata()?.len() > 0 => {
            forget_cached_pages(&file)?;
            let log = Log::new(file)?;
            let checked = check(&log, acknowledged);
            // The fault may pass, or strike every member at once, so nothing is set aside for it.
            if let Some(error) = log.read_error() {
                bail!(
                    "sled/db cannot be read: {error}. If that lasts, the disk is failing: run \
                     `keyquay salvage`, or start a member of a ring on a new disk with --join"
                );
            }
            ensure!(log.has_last_synced_segment(snapshot_bytes(&sled)?), Damage::lost_tail());
            checked?
        }
        _ => {
            // Each of these is made only after the log.
            let exists = |name| directory.path().join(name).exists();
            let had_log =
                acknowledged.is_some() || exists(space::BALLAST_FILE) || exists(fellows::FILE);
            ensure!(!had_log, Damage::new("it is missing or empty"));
            RowKey::default()
        }
    };
    open_in_sled(&sled, cache_bytes, Expected { acknowledged, middle })
}

/// How much of the log sled's latest snapshot covers, which its name says.
fn snapshot_bytes(sled: &Path) -> io::Result<u64> {
    let covered = |name: &str| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok();
    let files = fs::read_dir(sled)?.flatten();
    Ok(files.filter_map(|file| covered(file.file_name().to_str()?)).max().unwrap_or(0))
}

/// After a failed sync, Linux may go on serving pages that it never wrote. A node that built on
/// them would lose all that followed at the next power cut.
fn forget_cached_pages(file: &File) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}

/// A crash can leave a gap after the last sync, or in a segment that was free to be reused. A gap
/// anywhere else is damage. Gives a key that has about half the rows before it.
fn check(log: &Log, acknowledged: Option<Tally>) -> Result<RowKey, Damage> {
    let acknowledged = acknowledged.map_or(0, |tally| tally.changes);
    let mut has_all = acknowledged == 0;
    // For each page, the segments from its last whole version on.
    let mut in_use: HashMap<u64, Vec<u64>> = HashMap::new();
    let (mut gaps, mut first_keys) = (Vec::new(), HashMap::<u64, Option<RowKey>>::new());
    log.read(|place, entry| {
        let tallies = entry.value_of(tally::KEY).map(tally::decode).unwrap_or_default();
        has_all |= tallies.first().is_some_and(|so_far| so_far.changes >= acknowledged);
        match entry {
            Entry::Gap if !has_all || log.was_synced(place) => gaps.push(place),
            Entry::Gap => {}
            Entry::Page { number, prefix, pairs } => {
                in_use.insert(number, vec![place.segment]);
                let key = pairs.first().and_then(|(key, _)| [prefix, key].concat().try_into().ok());
                first_keys.insert(number, key);
            }
            Entry::Edit { number, .. } => in_use.entry(number).or_default().push(place.segment),
        }
    });
    let is_in_use = |segment| in_use.values().flatten().any(|used| *used == segment);
    match gaps.into_iter().find(|gap| is_in_use(gap.segment)) {
        Some(gap) => Err(Damage(format!("it cannot be read at byte {}", gap.offset))),
        None if !has_all => Err(Damage::lost_tail()),
        None => {
            let mut keys = Vec::from_iter(first_keys.into_values().flatten());
            keys.sort_unstable();
            Ok(keys.get(keys.len() / 2).copied().unwrap_or_default())
        }
    }
}

/// Tells sled's complaints about its files from those about the machine.
fn open_in_sled(path: &Path, cache_bytes: u64, expected: Expected) -> anyhow::Result<Database> {
    let outcome = thread::scope(|scope| {
        let thread = thread::Builder::new().name(RECOVERY_THREAD.into());
        let open = || {
            // sled starts its own threads from this one.
            slice::shorten();
            Database::open(path, cache_bytes, expected)
        };
        thread.spawn_scoped(scope, open).map(|thread| thread.join())
    })?;
    let unreadable = || anyhow!(Damage::new("sled cannot open it, or the files beside it"));
    match outcome {
        Ok(Ok(database)) => Ok(database),
        Ok(Err(error)) => match error.downcast_ref() {
            Some(sled::Error::Io(cause)) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                Err(error)
            }
            Some(_) => Err(unreadable()),
            None => Err(error),
        },
        Err(panic) if panic.downcast_ref() == Some(&"failed to allocate critical IO buffer") => {
            bail!("there is not enough memory to open it")
        }
        Err(_) => Err(unreadable()),
    }
}
