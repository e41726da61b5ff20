//! Immutable records, addressed by their hash, and signed records, addressed by their author.

use std::time::Duration;

use keyquay_protocol::{ContentHash, Key, PublicKey, SignedRecord, Ttl, Value};

use super::{Caller, Entry, Service, Stored};
use crate::model::{Content, Error, Row, RowId, Timestamp};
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
        self.put_sequenced(caller, Row::signed(record, Timestamp::ZERO)).await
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
        let signed = |row: Option<Row>| {
            let register = row.filter(|row| row.is_live(self.now()))?.into_register()?;
            if let Content::Signed(record) = register.accepted.content? {
                Some(record)
            } else {
                None
            }
        };
        let is_news = |row: Option<&Row>| match signed(row.cloned()) {
            Some(record) => Some(record.seq) > after,
            None => after.is_some(),
        };
        let (row, degraded) = self.wait_for_row(caller, id, is_news, wait).await?;
        Ok(Found { record: signed(row), degraded })
    }
}
