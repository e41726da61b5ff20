//! Replacing a key's values that have one secret.
//!
//! A replace writes its value, and only then lists the rivals. So of two that overlap, at least one
//! sees both, and removes the one with the earlier stamp, which may be its own.

use std::ops::Bound::Included;

use keyquay_protocol::{Digest, Key};

use super::put::{Added, Mode};
use super::{Caller, Put, Stored};
use crate::circle::RowRange;
use crate::record::{Body, EntryId, NO_SECRET, Plain, Row, RowId};
use crate::replication::Read;
use crate::table::Selection;
use crate::{Error, Node, Timestamp};

impl Node {
    /// Stores a value for just its TTL, and removes the key's other values that have its secret.
    pub async fn replace(&self, caller: &Caller, put: Put) -> Result<Stored, Error> {
        let range = with_secret(put.key, put.secret_hash.unwrap_or(NO_SECRET));
        let earlier = self.live_rows(caller, put.key, range).await?.rows;
        let latest = earlier.iter().map(|row| row.stamp).max().unwrap_or_default();
        let added = self.add(caller, &put, Mode::Replace { latest }).await?;
        // The value is stored by now, whatever else fails.
        self.remove_rivals(caller, range, added).await.map_err(|_| Error::OutcomeUnknown)
    }

    async fn remove_rivals(
        &self,
        caller: &Caller,
        mut range: RowRange,
        Added { mut stored, stamp, row: own }: Added,
    ) -> Result<Stored, Error> {
        let (key, rank) = (own.key, (stamp, own.id()));
        loop {
            let Read { rows, complete_to, degraded, .. } =
                self.live_rows(caller, key, range).await?;
            let rivals = rows.into_iter().filter(|row| row.id() != rank.1);
            let (earlier, later): (Vec<Row>, Vec<Row>) =
                rivals.partition(|row| (row.stamp, row.id()) < rank);
            stored.replaced += earlier.len();
            stored.degraded |= degraded;

            let mut tombstones: Vec<Row> =
                earlier.iter().filter_map(|row| removed(row, row.stamp)).collect();
            if later.iter().any(|row| matches!(&row.body, Body::Plain(it) if it.is_replacing())) {
                tombstones.extend(removed(&own, stamp));
            }
            if !tombstones.is_empty() {
                stored.degraded |= self.write(key, tombstones, caller.consistency).await?.degraded;
            }
            let Some(place) = complete_to else { return Ok(stored) };
            range = range.after(place.id);
        }
    }

    async fn live_rows(&self, caller: &Caller, key: Key, range: RowRange) -> Result<Read, Error> {
        let selection = Selection::Range { range, live_only: true };
        self.read(key, selection, caller.consistency.for_writing(), false).await?.unless_blocked()
    }
}

fn with_secret(key: Key, secret_hash: Digest) -> RowRange {
    let bound = |byte| {
        let entry = EntryId::Plain { secret_hash, value_hash: Digest::from_bytes([byte; 20]) };
        Included(RowId { key, entry })
    };
    RowRange { start: bound(0), end: bound(255) }
}

/// `row` without the puts stamped up to `stamp`.
fn removed(row: &Row, stamp: Timestamp) -> Option<Row> {
    let Body::Plain(plain) = &row.body else { return None };
    let remove = Plain::remove((plain.secret_hash, plain.value_hash), stamp, Timestamp::ZERO);
    Some(Row::plain(row.key, remove).merge(row.clone()))
}
