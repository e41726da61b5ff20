//! Keeps the disk from filling, since one failed write stops sled until it is opened again.
//!
//! New rows are refused once free space falls below a reserve. Should it go on falling, a ballast
//! file of the same size is given up, which leaves room to sweep, and to start again.
//!
//! sled reuses the space of erased rows but seldom gives it back. So there is also room, on a disk
//! that looks full, once the rows are few enough to fit in the log as it is.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::directory::make_private;
use super::{SEGMENT_BYTES, weight};

const BALLAST_FILE: &str = "ballast";

/// The most disk that sled takes for a byte of rows.
const DISK_PER_BYTE: u64 = 7;

/// The log that sled goes round in even when it holds nothing.
const LEAST_LOG_BYTES: u64 = 8 * SEGMENT_BYTES as u64;

pub(super) struct Space {
    directory: PathBuf,
    rows: sled::Db,
    reserve_bytes: u64,
    /// What the rows weighed at start. That takes a scan, which waits until space is short.
    initial_bytes: Option<i64>,
    has_ballast: bool,
    has_room: bool,
}

impl Space {
    pub(super) fn new(directory: &Path, rows: sled::Db, capacity_bytes: u64) -> sled::Result<Self> {
        // The reserve must hold the snapshot that sled writes at start, which grows with the rows.
        let reserve_bytes = (capacity_bytes / 16).clamp(16 << 20, 1 << 30);
        let needed = capacity_bytes.saturating_mul(DISK_PER_BYTE).saturating_add(2 * reserve_bytes);
        let available = free_bytes(directory)? + rows.size_on_disk()?;
        if available < needed {
            let (needed, available) = (ByteSize(needed), ByteSize(available));
            tracing::warn!("--capacity may take {needed} of disk, and there is only {available}");
        }
        Ok(Self {
            directory: directory.to_owned(),
            rows,
            reserve_bytes,
            initial_bytes: None,
            has_ballast: false,
            has_room: true,
        })
    }

    /// Looks at the disk, lays or drops the ballast, and says whether there is room for new rows.
    /// The rows have gained `growth_bytes` since the start.
    pub(super) fn review(&mut self, growth_bytes: i64) -> sled::Result<bool> {
        let (free_bytes, reserve) = (free_bytes(&self.directory)?, self.reserve_bytes);
        let within_reach = free_bytes + if self.has_ballast { reserve } else { 0 };
        if self.has_ballast && free_bytes < reserve / 4 {
            drop_ballast(&self.directory)?;
            self.has_ballast = false;
        } else if !self.has_ballast && free_bytes >= reserve + reserve / 2 {
            self.lay_ballast();
        }

        let has_room = within_reach >= 2 * reserve
            || (within_reach >= reserve / 2 && self.log_has_room(growth_bytes)?);
        match (self.has_room, has_room) {
            (true, false) => tracing::warn!(free_bytes, "the disk is nearly full; refusing puts"),
            (false, true) => tracing::info!(free_bytes, "the disk has room again"),
            _ => {}
        }
        self.has_room = has_room;
        Ok(has_room)
    }

    fn log_has_room(&mut self, growth_bytes: i64) -> sled::Result<bool> {
        let initial_bytes = match self.initial_bytes {
            Some(bytes) => bytes,
            None => {
                let weights = self.rows.iter().values().map(|row| row.map(|row| weight(&row)));
                *self.initial_bytes.insert(weights.sum::<sled::Result<i64>>()? - growth_bytes)
            }
        };
        let held_bytes = u64::try_from(initial_bytes + growth_bytes).unwrap_or(0);
        Ok(self.rows.size_on_disk()? >= LEAST_LOG_BYTES + held_bytes * DISK_PER_BYTE)
    }

    /// Not every file system can set space aside. There the reserve alone has to do.
    fn lay_ballast(&mut self) {
        self.has_ballast = true;
        let laid = File::create(self.directory.join(BALLAST_FILE))
            .and_then(make_private)
            .and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, self.reserve_bytes)?));
        if let Err(error) = laid {
            tracing::warn!(%error, "cannot set disk space aside in a ballast file");
        }
    }
}

pub(super) fn drop_ballast(directory: &Path) -> io::Result<()> {
    match fs::remove_file(directory.join(BALLAST_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

fn free_bytes(directory: &Path) -> io::Result<u64> {
    let volume = statvfs(directory)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}
