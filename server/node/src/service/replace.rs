//! Replacing a key's values that have one secret.
//!
//! A replace writes its value, and only then lists the rivals. So of two that overlap, at least one
//! sees both, and removes the one with the earlier stamp, which may be its own.

use super::put::{Added, Mode};
use super::{Caller, Put, Service, Stored};
use crate::coordinator::Read;
use crate::model::{Error, NO_SECRET, Plain, Row, Selection};

impl Service {
    /// Stores a value for just its TTL, and removes the key's other values that have its secret.
    pub async fn replace(&self, caller: &Caller, put: Put) -> Result<Stored, Error> {
        let secret_hash = put.secret_hash.unwrap_or(NO_SECRET);
        let rivals = Selection::WithSecret { secret_hash, after: None };
        let earlier = self.coordinator.read_to_remove(put.key, &rivals, caller.consistency).await?;
        let latest = earlier.rows.iter().map(|row| row.stamp).max().unwrap_or_default();
        let mut added = self.add(caller, &put, Mode::Replace { latest }).await?;
        added.stored.degraded |= earlier.degraded;
        // The value is stored by now, whatever else fails.
        self.remove_rivals(caller, rivals, added).await.map_err(|_| Error::OutcomeUnknown)
    }

    async fn remove_rivals(
        &self,
        caller: &Caller,
        mut selection: Selection,
        Added { mut stored, stamp, row: own }: Added,
    ) -> Result<Stored, Error> {
        let (key, rank) = (own.key, (stamp, own.id()));
        loop {
            let Read { rows, complete_to, degraded, .. } =
                self.coordinator.read_to_remove(key, &selection, caller.consistency).await?;
            let rivals = rows.into_iter().filter(|row| row.id() != rank.1);
            let (earlier, later): (Vec<Row>, Vec<Row>) =
                rivals.partition(|row| (row.stamp, row.id()) < rank);
            stored.replaced += earlier.iter().filter(|row| row.is_live(self.now())).count();
            stored.degraded |= degraded;

            let mut tombstones: Vec<Row> =
                earlier.iter().filter_map(|row| row.removed_up_to(row.stamp)).collect();
            // One that has been put again since keeps only what it gained by that.
            let refreshed = later.iter().filter(|row| row.was_put_before(stamp));
            tombstones.extend(refreshed.filter_map(|row| row.removed_up_to(stamp.previous())));
            if later.iter().filter_map(Row::as_plain).any(Plain::is_replacing) {
                tombstones.extend(own.removed_up_to(stamp));
            }
            if !tombstones.is_empty() {
                stored.degraded |=
                    self.coordinator.write(key, tombstones, caller.consistency).await?.degraded;
            }
            match (&mut selection, complete_to) {
                (Selection::WithSecret { after, .. }, Some(end)) => *after = Some(end.id.entry),
                _ => return Ok(stored),
            }
        }
    }
}
