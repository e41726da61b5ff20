//! What a node asks of its disk: an ordered map of rows, and one note about the node itself.
//!
//! Rows are filed by the time at which they may be forgotten, so the map is its own expiry index,
//! and a put is one insert near the end of a run. Finding a row by key is the table's job.

use std::pin::Pin;

use bytes::Bytes;

use crate::model::Timestamp;

/// Where one version of a row is filed. A slot that holds a row is never written again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    /// When the row may be forgotten.
    pub forget_at: Timestamp,
    /// Tells apart the rows of one moment.
    pub serial: u64,
}

/// Resolves once everything written before it was made is on the disk.
pub type Flush = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Durable storage.
///
/// A change is seen by reads at once, and survives a crash once a later [`Store::flush`] has
/// resolved. A crash keeps a prefix of the changes, never a later one without an earlier.
///
/// No method fails. After an I/O error nothing is known of what the disk holds, so a store ends the
/// process rather than return.
pub trait Store: Send + Sync + 'static {
    /// The row in `slot`.
    fn read(&self, slot: Slot) -> Option<Bytes>;

    /// Files `row`, which is under 7 KiB, in `slot`.
    fn write(&self, slot: Slot, row: &[u8]);

    /// Empties `slot`.
    fn erase(&self, slot: Slot);

    /// Every row from `start` on, in slot order. Changes made meanwhile may or may not be seen.
    fn scan(&self, start: Slot) -> Box<dyn Iterator<Item = (Slot, Bytes)> + '_>;

    /// Waits for the disk. Flushes asked for together share one sync, and one with nothing to
    /// write costs none. The sync is asked for by the call, whether or not the future is polled.
    fn flush(&self) -> Flush;

    /// Whether the disk has room for more rows. Cheap enough to ask before each write.
    fn has_room(&self) -> bool;

    /// What [`Store::save_state`] last saved.
    fn load_state(&self) -> Option<Bytes>;

    /// Replaces the node's identity and member list, of any size, in one step. It too is durable
    /// after the next flush.
    fn save_state(&self, state: &[u8]);
}
