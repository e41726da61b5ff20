//! Immutable records, addressed by their hash, and signed records, addressed by their author.

use std::time::Duration;

use keyquay_protocol::{ContentHash, Invalid, Key, PublicKey, SignedRecord, Ttl, Value};

use super::{Caller, Entry, Service, Stored};
use crate::model::{Body, Error, Row, RowId, Timestamp};
use crate::wire::Retention;

/// The answer to a get of a single record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Found<T> {
    /// The record, if there is a live one.
    pub record: Option<T>,
    /// No majority could be reached.
    pub degraded: bool,
}

impl Service {
    /// Stores a value under its SHA-256. If it is already there, the later expiry wins.
    pub async fn put_immutable(
        &self,
        caller: &Caller,
        value: Value,
        ttl: Ttl,
    ) -> Result<Stored, Error> {
        let ttl = ttl.min(self.max_ttl);
        let id = RowId::immutable(ContentHash::of(&value));
        let retention = Retention::For(ttl.as_duration());
        let grant = self.admit(caller, id, value.len(), retention, Timestamp::ZERO).await?;
        let row =
            Row::immutable(value, grant.stamp, grant.now + ttl.as_duration()).over(grant.held);
        let written = self.coordinator.write(id.key, vec![row], caller.consistency).await?;
        Ok(Stored::new(written.rows[0].expires_at().since(grant.now), &written))
    }

    /// Gets the value whose SHA-256 is `hash`.
    pub async fn get_immutable(
        &self,
        caller: &Caller,
        hash: ContentHash,
    ) -> Result<Found<Entry>, Error> {
        let (row, degraded) =
            self.coordinator.read_row(RowId::immutable(hash), caller.consistency).await?;
        let record =
            row.filter(|row| row.is_live(self.now())).and_then(|row| Entry::of(&row, self.now()));
        Ok(Found { record, degraded })
    }

    /// Stores a signed put or remove, unless a higher `seq` is there.
    pub async fn put_signed(&self, caller: &Caller, record: SignedRecord) -> Result<Stored, Error> {
        if !record.is_authentic() {
            return Err(Error::BadSignature);
        }
        let expires_at = Timestamp::from_secs(record.expires_at);
        let ttl = expires_at.since(self.now());
        if ttl.is_zero() || ttl > self.max_ttl.as_duration() {
            let expected =
                "a Unix time in the future, and no further ahead than the node's max_ttl";
            return Err(Invalid::Malformed { field: "expires_at", expected }.into());
        }

        let id = RowId::signed(record.public_key, record.key);
        let (seen, degraded) =
            self.coordinator.read_row(id, caller.consistency.for_writing()).await?;
        let is_repeat = seen.as_ref().map_or(Ok(false), |row| judge(&record, row))?;
        let replaced = !is_repeat && seen.as_ref().is_some_and(|row| row.is_live(self.now()));
        let row = match seen {
            Some(row) if is_repeat => row,
            seen => {
                // A remove needs no room unless it outlasts what it removes.
                let is_free = record.value.is_none()
                    && seen.as_ref().is_some_and(|row| row.keep_until >= expires_at);
                let retention =
                    if is_free { Retention::Unchanged } else { Retention::Until(expires_at) };
                let value_bytes = record.value.as_ref().map_or(0, |value| value.len());
                let grant = self.admit(caller, id, value_bytes, retention, Timestamp::ZERO).await?;
                Row::signed(record.clone(), grant.stamp).over(seen)
            }
        };

        let written = self.coordinator.write(id.key, vec![row], caller.consistency).await?;
        // Another record may have won meanwhile.
        judge(&record, &written.rows[0])?;
        Ok(Stored {
            replaced: replaced.into(),
            degraded: degraded || written.degraded,
            ..Stored::new(ttl, &written)
        })
    }

    /// Gets a signed record. It waits up to `wait` for there to be one or, given `after`, for the
    /// one with that `seq` to be replaced, be removed or expire.
    pub async fn get_signed(
        &self,
        caller: &Caller,
        public_key: PublicKey,
        key: Key,
        after: Option<u64>,
        wait: Duration,
    ) -> Result<Found<SignedRecord>, Error> {
        let id = RowId::signed(public_key, key);
        let signed = |row: Option<Row>| match row.filter(|row| row.is_live(self.now()))?.body {
            Body::Signed(record) => Some(*record),
            _ => None,
        };
        let is_news = |row: Option<&Row>| match signed(row.cloned()) {
            Some(record) => Some(record.seq) > after,
            None => after.is_some(),
        };
        let (row, degraded) = self.wait_for_row(caller, id, is_news, wait).await?;
        Ok(Found { record: signed(row), degraded })
    }
}

/// Whether `record` is the one in `row` over again, or an error if it does not outrank that.
fn judge(record: &SignedRecord, row: &Row) -> Result<bool, Error> {
    let Body::Signed(stored) = &row.body else { return Ok(false) };
    let is_repeat = (stored.seq, stored.expires_at, &stored.value)
        == (record.seq, record.expires_at, &record.value);
    if is_repeat || record.seq > stored.seq {
        Ok(is_repeat)
    } else {
        Err(Error::StaleSequence { current_seq: stored.seq })
    }
}
