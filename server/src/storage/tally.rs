//! A summary of what the database holds, by which a start can tell that part of it is gone.
//!
//! Ahead of each batch of changes, sled is given the tally before the batch and after each change.
//! Whatever prefix a crash spares, what is recovered matches one of them. That cannot show that the
//! end of the log is lost, so the tally of the last sync is also kept in a file of its own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::RowKey;
use super::directory::{if_found, open_private};

/// The key of the last batch's tallies. No other key is as long, so the raw log shows them too.
pub(super) const KEY: &[u8] = b"tallies of the last batch";

/// A release that keeps no tallies deletes a file of this ending when it starts. So what such a
/// release changes, between a downgrade and the next upgrade, is not taken for damage.
pub(super) const FILE: &str = "acknowledged.generating";

/// Always this long and within one sector, so that a power cut leaves one version or another.
const FILE_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// How many changes there have ever been.
    pub(super) changes: u64,
    pub(super) content: Content,
}

/// A row is written once and sled checks its bytes, so its key can stand for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Content {
    pub(super) rows: u64,
    pub(super) keys_checksum: u32,
    pub(super) state_checksum: u32,
}

impl Content {
    pub(super) fn add(&mut self, key: &RowKey) {
        self.rows += 1;
        self.keys_checksum = self.keys_checksum.wrapping_add(crc32fast::hash(key));
    }

    pub(super) fn remove(&mut self, key: &RowKey) {
        self.rows -= 1;
        self.keys_checksum = self.keys_checksum.wrapping_sub(crc32fast::hash(key));
    }

    /// With the rows of `other` too.
    pub(super) fn and(self, other: Self) -> Self {
        let keys_checksum = self.keys_checksum.wrapping_add(other.keys_checksum);
        Self { rows: self.rows + other.rows, keys_checksum, ..self }
    }

    pub(super) fn set_state(&mut self, state: &[u8]) {
        self.state_checksum = crc32fast::hash(state);
    }
}

pub(super) fn encode(tallies: &[Tally]) -> Vec<u8> {
    postcard::to_stdvec(tallies).expect("numbers always encode")
}

pub(super) fn decode(tallies: &[u8]) -> Vec<Tally> {
    postcard::from_bytes(tallies).unwrap_or_default()
}

/// The file with the tally of the last sync. It is written after the sync and is not synced itself,
/// so a power cut can leave it behind the log, but never ahead.
pub(super) struct Acknowledged(File);

impl Acknowledged {
    /// `None` if no tallies have been kept. A file that is unreadable vouches for no change.
    pub(super) fn read(sled: &Path) -> io::Result<Option<Tally>> {
        let parse = |bytes: &[u8]| {
            let (checksum, tally) = bytes.split_first_chunk()?;
            let is_intact = *checksum == crc32fast::hash(tally).to_le_bytes();
            postcard::from_bytes(tally).ok().filter(|_| is_intact)
        };
        Ok(if_found(fs::read(sled.join(FILE)))?.map(|bytes| parse(&bytes).unwrap_or_default()))
    }

    pub(super) fn open(sled: &Path) -> io::Result<Self> {
        open_private(&sled.join(FILE)).map(Self)
    }

    pub(super) fn write(&self, tally: Tally) -> io::Result<()> {
        let mut bytes = [0; FILE_BYTES];
        let (checksum, rest) = bytes.split_at_mut(size_of::<u32>());
        postcard::to_slice(&tally, rest).expect("a tally fits");
        checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        self.0.write_all_at(&bytes, 0)
    }
}
