//! The data directory: one process at a time, in the present format, and fit for sled to open.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use keyquay_migrations::{FORMAT, Found};

use super::database::LOG_FILE;
use super::tally;

pub(super) const SLED: &str = "sled";

/// A compaction's copy, and the database that it replaces.
const DRAFT: &str = "sled.new";
const REPLACED: &str = "sled.old";

/// A data directory that this process holds until it drops this, or dies.
pub(super) struct Directory {
    path: PathBuf,
    /// Holds the lock. sled has one too, but takes it too late to cover migration and cleaning up.
    handle: File,
}

impl Directory {
    pub(super) fn claim(path: &Path) -> anyhow::Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        create_durably(&std::path::absolute(path)?)?;
        let directory = Self::lock(path)?;
        if let Found::Older(from) = keyquay_migrations::prepare(path)? {
            tracing::info!(from, to = FORMAT, "migrated the data directory");
        }
        Ok(directory)
    }

    /// Changes nothing in it.
    pub(super) fn lock(path: &Path) -> anyhow::Result<Self> {
        let (path, handle) = (std::path::absolute(path)?, File::open(path)?);
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle }),
            Err(TryLockError::WouldBlock) => bail!("another process is using it"),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn sled_path(&self) -> PathBuf {
        self.path.join(SLED)
    }

    /// Ends a compaction that was cut short, and removes what a killed start leaves half written,
    /// which sled would call corruption for ever.
    pub(super) fn clean_up_after_crash(&self) -> io::Result<()> {
        let sled = self.sled_path();
        if !sled.try_exists()? && self.path.join(REPLACED).try_exists()? {
            fs::rename(self.path.join(REPLACED), &sled)?;
        }
        self.remove_leftovers()?;
        create_durably(&sled)?;
        // sled writes its settings before it creates its log.
        let has_log = sled.join(LOG_FILE).try_exists()?;
        for entry in fs::read_dir(&sled)? {
            let path = entry?.path();
            let is_draft = path.extension().is_some_and(|last| last == "generating");
            if (is_draft && !path.ends_with(tally::FILE)) || (path.ends_with("conf") && !has_log) {
                fs::remove_file(path)?;
            }
        }
        // A killed process leaves writes that were never synced. Recovery will find them, and from
        // then on they count as durable.
        sync_files(&sled)?;
        self.handle.sync_all()
    }

    pub(super) fn new_draft(&self) -> io::Result<PathBuf> {
        self.remove_leftovers()?;
        create_durably(&self.path.join(DRAFT))?;
        Ok(self.path.join(DRAFT))
    }

    /// Both hold the same, so a crash may leave either in the place of `sled`.
    pub(super) fn promote_draft(&self) -> io::Result<()> {
        fs::rename(self.sled_path(), self.path.join(REPLACED))?;
        fs::rename(self.path.join(DRAFT), self.sled_path())?;
        self.handle.sync_all()
    }

    pub(super) fn remove_leftovers(&self) -> io::Result<()> {
        let remove = |name| if_found(fs::remove_dir_all(self.path.join(name))).map(drop);
        remove(DRAFT).and(remove(REPLACED))
    }

    /// Moves sled's files into a data directory of their own within this one, and gives its path.
    pub(super) fn set_aside(&self) -> anyhow::Result<PathBuf> {
        let mut names = (1..).map(|number| self.path.join(format!("damaged-{number}")));
        let aside = names.find(|path| !path.exists()).expect("the numbers do not run out");
        Self::claim(&aside)?;
        // What was written before, the fellows' addresses above all, must outlast the move.
        self.handle.sync_all()?;
        fs::rename(self.sled_path(), aside.join(SLED))?;
        Ok(aside)
    }
}

/// Creates a private directory and its missing parents, so that a power cut leaves them in place.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Syncs a directory and the files in it, and makes them private. sled does neither.
pub(super) fn sync_files(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        make_private(File::open(entry?.path())?)?.sync_all()?;
    }
    make_private(File::open(directory)?)?.sync_all()
}

/// Opens a file for writing, creating it if need be.
pub(super) fn open_private(path: &Path) -> io::Result<File> {
    make_private(File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?)
}

fn make_private(file: File) -> io::Result<File> {
    let mode = file.metadata()?.permissions().mode();
    if mode & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(mode & 0o700))?;
    }
    Ok(file)
}

pub(super) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
