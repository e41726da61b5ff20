//! The addresses of the ring's other members, kept outside sled so that they outlive damage to it.
//!
//! The file is replaced only while the node is in a ring. So if it names anyone and the node is in
//! no ring, the node has lost its data and is on its way back.

use std::fs;
use std::io::{self, Write as _};
use std::path::Path;

use keyquay_node::fellow_addresses;

use super::directory::{if_found, open_private};

pub(super) const FILE: &str = "fellows";

/// `None` if it is not known whether the node has any.
pub(super) fn read(directory: &Path) -> io::Result<Option<Vec<String>>> {
    let addresses = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    let bytes = if_found(fs::read(directory.join(FILE)))?;
    Ok(bytes.map(|bytes| addresses(&String::from_utf8_lossy(&bytes))))
}

/// A crash leaves the old list or this one.
pub(super) fn write(directory: &Path, addresses: &[String]) -> io::Result<()> {
    let draft_path = directory.join("fellows.new");
    let mut draft = open_private(&draft_path)?;
    draft.set_len(0)?;
    addresses.iter().try_for_each(|address| writeln!(draft, "{address}"))?;
    draft.sync_all()?;
    fs::rename(draft_path, directory.join(FILE))
}

/// Follows a change of the node's state. A stale list does for a while, so a failure stops nothing.
pub(super) fn note(directory: &Path, state: &[u8]) {
    if let Some(addresses) = fellow_addresses(state)
        && read(directory).ok().flatten().is_none_or(|noted| noted != addresses)
        && let Err(error) = write(directory, &addresses)
    {
        tracing::warn!(%error, "cannot note the other members' addresses");
    }
}

/// Those whom a node with this `state` has yet to rejoin.
pub(super) fn former(directory: &Path, state: Option<&[u8]>) -> io::Result<Vec<String>> {
    match state.filter(|state| fellow_addresses(state).is_some()) {
        Some(state) => {
            note(directory, state);
            Ok(Vec::new())
        }
        None => Ok(read(directory)?.unwrap_or_default()),
    }
}
