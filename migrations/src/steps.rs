//! The steps from each format to the next.

use std::io;
use std::path::Path;

/// Turns a directory of one format into the next.
///
/// A step may be cut short anywhere and run again, even after its last act, and must then end in the
/// same state. It syncs what it wrote before it returns.
pub(crate) type Step = fn(&Path) -> io::Result<()>;

/// The first step leads from format 1 to format 2, and so on. Append only: a released step is never
/// changed.
pub(crate) const STEPS: &[Step] = &[to_format_2];

/// Format 2 adds kinds of row, and reads those of format 1 as they are. So nothing is rewritten: the
/// new number alone keeps out the earlier release, which could not read the new kinds.
fn to_format_2(_: &Path) -> io::Result<()> {
    Ok(())
}
