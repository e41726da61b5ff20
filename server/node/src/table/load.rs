//! Building the index at start. One thread reads the rows, a second hashes them, and a third files
//! them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, Scope};

use super::index::IndexEntry;
use super::{FIRST_SLOT, Table, partition};
use crate::host::Slot;
use crate::model::{EncodedRow, OpenError, RowId, RowKinds, Timestamp};

const READ_AT_ONCE: usize = 256;
const ROWS_AHEAD: usize = 4096;

/// Sorted by partition, many of these fall close together in the index. One by one, nearly every step
/// of a search would wait for memory.
const FILED_AT_ONCE: usize = 1 << 16;

impl Table {
    /// Indexes the stored rows, and gives [`Self::last_believed`].
    pub(super) fn load(&self) -> Result<Option<Timestamp>, OpenError> {
        let Some((first, _)) = self.disk.scan(FIRST_SLOT).next() else { return Ok(None) };
        let (mut superseded, mut believed) = (Vec::new(), None);
        thread::scope(|scope| -> Result<(), OpenError> {
            let rows = in_batches(
                scope,
                READ_AT_ONCE,
                || self.disk.scan(FIRST_SLOT),
                |rows| rows.collect::<Vec<_>>(),
            );
            let batches = in_batches(scope, FILED_AT_ONCE, || rows.into_iter().flatten(), sorted);
            for batch in batches {
                for (id, entry) in batch? {
                    believed = believed.max(Some(entry.stamp).filter(|it| *it <= first.forget_at));
                    superseded.extend(self.file(id, entry));
                }
            }
            Ok(())
        })?;
        superseded.into_iter().for_each(|slot| self.disk.erase(slot));
        Ok(believed.or(Some(first.forget_at)))
    }

    /// If the row has two versions, gives the slot of the earlier.
    fn file(&self, id: RowId, entry: IndexEntry) -> Option<Slot> {
        self.next_serial.fetch_max(entry.slot.serial + 1, SeqCst);
        let partition = &mut self.partition(id.key).write();
        let twin = partition.index.get(&id);
        if twin.is_some_and(|twin| twin.slot.serial > entry.slot.serial) {
            return Some(entry.slot);
        }
        self.stored_bytes.fetch_add(entry.growth_over(twin), SeqCst);
        self.replace(partition, id, twin, entry);
        twin.map(|twin| twin.slot)
    }
}

/// Has another thread `finish` each batch of `items`, a little ahead of the caller.
fn in_batches<'scope, I: Iterator, B: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    size: usize,
    items: impl FnOnce() -> I + Send + 'scope,
    finish: impl Fn(&mut dyn Iterator<Item = I::Item>) -> B + Send + 'scope,
) -> Receiver<B> {
    let (sender, batches) = sync_channel(ROWS_AHEAD.div_ceil(size));
    scope.spawn(move || {
        let mut items = items().fuse().peekable();
        while items.peek().is_some() && sender.send(finish(&mut items.by_ref().take(size))).is_ok()
        {
        }
    });
    batches
}

fn sorted(
    rows: &mut dyn Iterator<Item = (Slot, EncodedRow)>,
) -> Result<Vec<(RowId, IndexEntry)>, OpenError> {
    let entries = rows.map(|(slot, encoded)| {
        let row = RowKinds::ALL.decode(&encoded).map_err(|_| OpenError::UnreadableRow)?;
        Ok((row.id(), IndexEntry { slot, ..IndexEntry::new(&row, &encoded) }))
    });
    let mut entries = entries.collect::<Result<Vec<_>, OpenError>>()?;
    entries.sort_unstable_by_key(|(id, _)| partition::of(id.key));
    Ok(entries)
}
