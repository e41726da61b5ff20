//! Replacing a key's values that have one secret.
//!
//! A replace writes its value, and only then lists the rivals. So of two that overlap, at least one
//! sees both, and removes the one with the earlier stamp, which may be its own.
//!
//! That takes three round trips. A first listing goes with the admission, and the removes of what it
//! found go with the second.

use std::collections::BTreeMap;

use futures_util::future::{join, try_join};

use super::put::{Added, Mode};
use super::{Caller, Put, Service, Stored};
use crate::coordinator::Read;
use crate::model::{Error, NO_SECRET, Plain, Row, RowId, Selection, Timestamp};

impl Service {
    /// Stores a value for just its TTL, and removes the key's other values that have its secret.
    pub async fn replace(&self, caller: &Caller, put: Put) -> Result<Stored, Error> {
        let secret_hash = put.secret_hash.unwrap_or(NO_SECRET);
        let rivals = Selection::WithSecret { secret_hash, after: None };
        let (earlier, mut admitted) = try_join(
            self.coordinator.read_to_remove(put.key, &rivals, caller.consistency),
            self.admit_put(caller, &put, Timestamp::ZERO),
        )
        .await?;
        let latest = earlier.rows.iter().map(|row| row.stamp).max().unwrap_or_default();
        if admitted.grant.stamp <= latest.next() {
            admitted = self.admit_put(caller, &put, latest).await?;
        }
        let added = self.add(caller, &put, admitted, Mode::Replace).await?;

        let known: Vec<Row> =
            earlier.rows.into_iter().filter(|row| row.id() != added.row.id()).collect();
        let replaced = known.iter().filter(|row| row.is_live(self.now())).count();
        let tombstones = known.iter().filter_map(|row| row.removed_up_to(row.stamp)).collect();
        let known = known.iter().map(|row| (row.id(), row.stamp)).collect();
        let (removed, stored) = join(
            self.write_tombstones(caller, tombstones),
            self.remove_new_rivals(caller, rivals, added, &known),
        )
        .await;
        // The value is stored by now, whatever else has failed.
        let (Ok(degraded), Ok(mut stored)) = (removed, stored) else {
            return Err(Error::OutcomeUnknown);
        };
        stored.replaced += replaced;
        stored.degraded |= degraded || earlier.degraded;
        Ok(stored)
    }

    /// `known` has the stamps of the rivals that are being removed already.
    async fn remove_new_rivals(
        &self,
        caller: &Caller,
        mut selection: Selection,
        Added { mut stored, stamp, row: own }: Added,
        known: &BTreeMap<RowId, Timestamp>,
    ) -> Result<Stored, Error> {
        let (key, rank) = (own.key, (stamp, own.id()));
        loop {
            let Read { rows, complete_to, degraded, .. } = self
                .coordinator
                .read_while_removing(key, &selection, caller.consistency, known)
                .await?;
            let rivals = rows.into_iter().filter(|row| row.id() != own.id());
            let (earlier, later): (Vec<Row>, Vec<Row>) =
                rivals.partition(|row| (row.stamp, row.id()) < rank);
            let is_uncounted =
                |row: &&Row| row.is_live(self.now()) && !known.contains_key(&row.id());
            stored.replaced += earlier.iter().filter(is_uncounted).count();
            stored.degraded |= degraded;

            let mut tombstones: Vec<Row> =
                earlier.iter().filter_map(|row| row.removed_up_to(row.stamp)).collect();
            // One that has been put again since keeps only what it gained by that.
            let refreshed = later.iter().filter(|row| row.was_put_before(stamp));
            tombstones.extend(refreshed.filter_map(|row| row.removed_up_to(stamp.previous())));
            if later.iter().filter_map(Row::as_plain).any(Plain::is_replacing) {
                tombstones.extend(own.removed_up_to(stamp));
            }
            stored.degraded |= self.write_tombstones(caller, tombstones).await?;
            match (&mut selection, complete_to) {
                (Selection::WithSecret { after, .. }, Some(end)) => *after = Some(end.id.entry),
                _ => return Ok(stored),
            }
        }
    }

    /// Says whether the write was degraded.
    async fn write_tombstones(&self, caller: &Caller, rows: Vec<Row>) -> Result<bool, Error> {
        let Some(key) = rows.first().map(|row| row.key) else { return Ok(false) };
        Ok(self.coordinator.write(key, rows, caller.consistency).await?.degraded)
    }
}
