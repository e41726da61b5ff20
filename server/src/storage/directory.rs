//! The data directory: one process at a time, in the present format, and fit for sled to open.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use keyquay_migrations::{FORMAT, Found};

/// A data directory that this process holds until it drops this, or dies.
pub(super) struct Directory {
    path: PathBuf,
    /// Holds the lock. sled has one too, but takes it too late to cover migration and cleaning up.
    handle: File,
}

impl Directory {
    pub(super) fn claim(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        create_durably(&path)?;

        let handle = File::open(&path)?;
        match handle.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another process is using it"),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        if let Found::Older(from) = keyquay_migrations::prepare(&path)? {
            tracing::info!(from, to = FORMAT, "migrated the data directory");
        }
        Ok(Self { path, handle })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn sled_path(&self) -> PathBuf {
        self.path.join("sled")
    }

    /// Removes what a killed start leaves half written, which sled would call corruption for ever.
    pub(super) fn clean_up_after_crash(&self) -> io::Result<()> {
        let sled = self.sled_path();
        create_durably(&sled)?;
        // sled writes its settings before it creates its log.
        let has_log = sled.join("db").try_exists()?;
        for entry in fs::read_dir(&sled)? {
            let path = entry?.path();
            let is_draft_snapshot = path.extension().is_some_and(|last| last == "generating");
            if is_draft_snapshot || (path.ends_with("conf") && !has_log) {
                fs::remove_file(path)?;
            }
        }
        // A killed process leaves writes that were never synced. Recovery will find them, and from
        // then on they count as durable.
        self.sync()
    }

    /// Syncs sled's files and the names that lead to them, and makes them private. sled does neither.
    pub(super) fn sync(&self) -> io::Result<()> {
        let sled = self.sled_path();
        for entry in fs::read_dir(&sled)? {
            make_private(File::open(entry?.path())?)?.sync_all()?;
        }
        make_private(File::open(sled)?)?.sync_all()?;
        self.handle.sync_all()
    }
}

/// Creates a private directory and its missing parents, so that a power cut leaves them in place.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

pub(super) fn make_private(file: File) -> io::Result<File> {
    let mode = file.metadata()?.permissions().mode();
    if mode & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(mode & 0o700))?;
    }
    Ok(file)
}
