//! The format version of a Keyquay data directory, and the steps between versions.
//!
//! Internal to Keyquay: this API may change in any release.
//!
//! A directory names its format in one file, which is only ever replaced whole. Before a step runs,
//! that file already names the format the step leads to, marked as unfinished. So an older release
//! refuses a directory that is half migrated, and this one runs the interrupted step again.

mod marker;
mod steps;

use std::path::Path;
use std::{fs, io};

use marker::Marker;
use steps::{STEPS, Step};

/// The format that this release reads and writes.
pub const FORMAT: u32 = newest_format(STEPS);

/// What [`prepare`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// An empty directory, which is now marked as Keyquay's.
    Empty,
    /// A directory in the present format.
    Current,
    /// A directory in this older format, which has been migrated.
    Older(u32),
}

/// Why a directory cannot be used. Only [`Error::Step`] and [`Error::Io`] may have changed it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release has written to it.
    #[error(
        "it is in format {found}, and this release reads up to format {newest}; upgrade Keyquay"
    )]
    Newer {
        /// The directory's format.
        found: u32,
        /// This release's.
        newest: u32,
    },
    /// It holds something else.
    #[error("it holds {example:?} but no {} file, so it is not Keyquay's", marker::FILE)]
    Foreign {
        /// One of the names in it.
        example: String,
    },
    /// The file that names the format is damaged.
    #[error("its {} file does not name a Keyquay format", marker::FILE)]
    Unreadable,
    /// A step failed, and will be run again at the next start.
    #[error("the migration to format {to} failed")]
    Step {
        /// The format that the step leads to.
        to: u32,
        /// What stopped it.
        source: io::Error,
    },
    /// It cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Brings `directory` to [`FORMAT`]. The caller keeps other processes out of it meanwhile.
pub fn prepare(directory: &Path) -> Result<Found, Error> {
    prepare_with(directory, STEPS)
}

/// The format that `directory` names, if that can be read.
pub fn format_of(directory: &Path) -> Option<u32> {
    let (Marker::Finished(format) | Marker::Unfinished(format)) =
        Marker::read(directory).ok()??;
    Some(format)
}

const fn newest_format(steps: &[Step]) -> u32 {
    1 + steps.len() as u32
}

fn prepare_with(directory: &Path, steps: &[Step]) -> Result<Found, Error> {
    let newest = newest_format(steps);
    let Some(marker) = Marker::read(directory)? else {
        ensure_empty(directory)?;
        Marker::Finished(newest).write(directory)?;
        return Ok(Found::Empty);
    };
    let from = match marker {
        Marker::Finished(found) | Marker::Unfinished(found) if found > newest => {
            return Err(Error::Newer { found, newest });
        }
        Marker::Finished(format) if format == newest => return Ok(Found::Current),
        Marker::Finished(format) => format,
        Marker::Unfinished(format) => format - 1,
    };
    for (to, step) in (2..).zip(steps).filter(|(to, _)| *to > from) {
        Marker::Unfinished(to).write(directory)?;
        step(directory).map_err(|source| Error::Step { to, source })?;
    }
    Marker::Finished(newest).write(directory)?;
    Ok(Found::Older(from))
}

/// A fresh volume has `lost+found`, and file managers and filers leave hidden files about.
fn ensure_empty(directory: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && name != "lost+found" && name != marker::DRAFT {
            return Err(Error::Foreign { example: name });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
