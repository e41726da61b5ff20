//! Building the index at start. One thread reads and hashes the rows while another files them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::index::IndexEntry;
use super::{FIRST_SLOT, Table};
use crate::model::{OpenError, RowId, RowKinds, Timestamp};

const BATCH_ROWS: usize = 1024;
const BATCHES_AHEAD: usize = 8;

type Batch = Vec<(RowId, IndexEntry)>;

impl Table {
    /// Indexes the stored rows, and gives [`Self::last_believed`].
    pub(super) fn load(&self) -> Result<Option<Timestamp>, OpenError> {
        let (mut superseded, mut earliest_end, mut believed) = (Vec::new(), None, None);
        thread::scope(|scope| {
            let (batches, read) = sync_channel(BATCHES_AHEAD);
            let reader = scope.spawn(|| self.read_all(batches));
            for (id, entry) in read.into_iter().flatten() {
                let slot = entry.slot;
                self.next_serial.fetch_max(slot.serial + 1, SeqCst);
                if entry.stamp <= *earliest_end.get_or_insert(slot.forget_at) {
                    believed = believed.max(Some(entry.stamp));
                }
                let partition = &mut self.partition(id.key).write();
                let twin = partition.index.get(&id);
                if twin.is_some_and(|twin| twin.slot.serial > slot.serial) {
                    superseded.push(slot);
                } else {
                    superseded.extend(twin.map(|twin| twin.slot));
                    self.stored_bytes.fetch_add(entry.growth_over(twin), SeqCst);
                    self.replace(partition, id, twin, entry);
                }
            }
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        superseded.into_iter().for_each(|slot| self.disk.erase(slot));
        Ok(believed.or(earliest_end))
    }

    fn read_all(&self, batches: SyncSender<Batch>) -> Result<(), OpenError> {
        let mut rows = self
            .disk
            .scan(FIRST_SLOT)
            .map(|(slot, encoded)| {
                let row = RowKinds::ALL.decode(&encoded).map_err(|_| OpenError::UnreadableRow)?;
                Ok((row.id(), IndexEntry { slot, ..IndexEntry::new(&row, &encoded) }))
            })
            .fuse();
        loop {
            let batch: Batch = rows.by_ref().take(BATCH_ROWS).collect::<Result<_, OpenError>>()?;
            if batch.is_empty() || batches.send(batch).is_err() {
                return Ok(());
            }
        }
    }
}
