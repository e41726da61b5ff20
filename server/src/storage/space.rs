//! Keeps the disk from filling, since one failed write stops sled until it is opened again.
//!
//! Every change grows sled's log, a remove included, and the file seldom shrinks. So there must
//! always be room for a compact copy of the rows: the log is compacted before it takes that room,
//! and new rows are refused before there are too many to copy. A ballast file holds a reserve that
//! no other program can take. If even that is gone, changes wait in memory.

use std::fs::File;
use std::io;
use std::path::Path;

use bytesize::ByteSize;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::SEGMENT_BYTES;
use super::StorageConfig;
use super::directory::{if_found, open_private};

pub(super) const BALLAST_FILE: &str = "ballast";

/// The most disk that is used for a byte of capacity, a copy in the making included.
const DISK_PER_BYTE: u64 = 7;

/// The log that sled goes round in even when it holds nothing.
const LEAST_LOG_BYTES: u64 = 6 * SEGMENT_BYTES as u64;

/// The most that one change adds to the log: sled may write its page anew, and move another.
const CHANGE_BYTES: u64 = 256 << 10;

pub(super) struct Usage {
    pub(super) row_bytes: u64,
    pub(super) log_bytes: u64,
    /// The log of a compaction that is under way.
    pub(super) draft_bytes: u64,
}

pub(super) struct Outlook {
    /// Whether there is room for new rows.
    pub(super) has_room: bool,
    pub(super) wants_compaction: bool,
    pub(super) changes_that_fit: usize,
}

pub(super) struct Space {
    /// Kept open, since there may be no descriptor to be had later.
    ballast: File,
    ballast_bytes: u64,
    can_lay_ballast: bool,
    reserve_bytes: u64,
    /// The disk that the manual tells the operator to allow.
    allowed_bytes: u64,
    largest_file_bytes: u64,
    had_room: bool,
    was_full: bool,
}

impl Space {
    pub(super) fn new(
        directory: &Path,
        config: &StorageConfig,
        log_bytes: u64,
    ) -> io::Result<Self> {
        let capacity_bytes = config.capacity_bytes;
        let ballast = open_private(&directory.join(BALLAST_FILE))?;
        let reserve_bytes = (capacity_bytes / 16).clamp(16 << 20, 1 << 30);
        let allowed_bytes =
            capacity_bytes.saturating_mul(DISK_PER_BYTE).saturating_add(2 * reserve_bytes);
        let largest_file_bytes = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let available = (free_bytes(&ballast)? + log_bytes).min(largest_file_bytes);
        if available < allowed_bytes {
            let (needed, available) = (ByteSize(allowed_bytes), ByteSize(available));
            tracing::warn!("--capacity may take {needed} of disk, and there is only {available}");
        }
        Ok(Self {
            ballast,
            ballast_bytes: 0,
            can_lay_ballast: config.has_ballast,
            reserve_bytes,
            allowed_bytes,
            largest_file_bytes,
            had_room: true,
            was_full: false,
        })
    }

    /// Looks at the disk, lays or drops the ballast, and says what can be done.
    pub(super) fn review(&mut self, usage: Usage) -> io::Result<Outlook> {
        let Usage { row_bytes, log_bytes, draft_bytes } = usage;
        // A start fills up the last segment, and writes a snapshot that grows with the rows.
        let floor = 2 * SEGMENT_BYTES as u64 + row_bytes / 16;
        let unspent = self.allowed_bytes.saturating_sub(log_bytes);
        let free = self.shift_ballast(floor, unspent.saturating_sub(draft_bytes))?;
        let (reserve, largest_file) = (self.reserve_bytes, self.largest_file_bytes);

        // The most that a compact copy takes, and a log that is worth replacing with one.
        let copy = LEAST_LOG_BYTES + row_bytes * 9 / 4;
        let loose_log = copy + copy / 2;
        let needed = loose_log + copy + reserve;
        let spare = free + self.ballast_bytes + draft_bytes;
        let can_copy = spare >= copy + floor;

        let has_room =
            can_copy && spare + log_bytes >= needed && loose_log + LEAST_LOG_BYTES <= largest_file;
        let is_short =
            spare.min(unspent) < copy + reserve || log_bytes + LEAST_LOG_BYTES > largest_file;
        let wants_compaction = is_short && can_copy && log_bytes > copy + copy / 4;

        let below_limit = largest_file.saturating_sub(log_bytes + 2 * SEGMENT_BYTES as u64);
        let writable = free.saturating_sub(floor).min(below_limit);
        let changes_that_fit = (writable / CHANGE_BYTES).try_into().unwrap_or(usize::MAX);
        self.log_changes(has_room, changes_that_fit == 0, free);
        Ok(Outlook { has_room, wants_compaction, changes_that_fit })
    }

    /// The ballast gives way to the logs, on the disk and in what is `unspent` of the disk that
    /// is allowed. Returns the bytes that are then free.
    fn shift_ballast(&mut self, floor: u64, unspent: u64) -> io::Result<u64> {
        let free = free_bytes(&self.ballast)?;
        let room = free.min(unspent.saturating_sub(self.ballast_bytes));
        let weight = self.reserve_bytes.min(self.largest_file_bytes);
        if self.ballast_bytes > 0 && room < floor + weight / 4 {
            self.ballast.set_len(0)?;
            self.ballast_bytes = 0;
        } else if self.ballast_bytes == 0 && self.can_lay_ballast && room >= floor + weight * 3 / 2
        {
            match fallocate(&self.ballast, FallocateFlags::empty(), 0, weight) {
                Ok(()) => self.ballast_bytes = weight,
                Err(error) => {
                    // Not every file system can. There the reserve is merely left free.
                    tracing::warn!(%error, "cannot set disk space aside in a ballast file");
                    self.can_lay_ballast = error == Errno::NOSPC;
                    self.ballast.set_len(0)?;
                }
            }
        } else {
            return Ok(free);
        }
        free_bytes(&self.ballast)
    }

    fn log_changes(&mut self, has_room: bool, is_full: bool, free_bytes: u64) {
        let file_size_limit = Some(self.largest_file_bytes).filter(|limit| *limit < u64::MAX);
        if self.had_room && !has_room {
            tracing::warn!(free_bytes, file_size_limit, "the disk is nearly full; refusing puts");
        } else if has_room && !self.had_room {
            tracing::info!(free_bytes, "the disk has room again");
        }
        if is_full && !self.was_full {
            tracing::error!(free_bytes, file_size_limit, "the disk is full; every write must wait");
        }
        (self.had_room, self.was_full) = (has_room, is_full);
    }
}

pub(super) fn drop_ballast(directory: &Path) -> io::Result<()> {
    let ballast = if_found(File::options().write(true).open(directory.join(BALLAST_FILE)))?;
    ballast.map_or(Ok(()), |ballast| ballast.set_len(0))
}

fn free_bytes(file: &File) -> io::Result<u64> {
    let volume = fstatvfs(file)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}
