//! Putting a plain value.

use std::time::Duration;

use keyquay_protocol::{Digest, Key, Ttl, Value};

use super::{Caller, Service};
use crate::coordinator::{Grant, Written};
use crate::model::{EntryId, Error, FAR_AHEAD, Life, NO_SECRET, Plain, Row, RowId, Timestamp};
use crate::wire::Retention;

/// A value to add to a key. Putting the same value with the same secret again is a refresh.
#[derive(Debug, Clone)]
pub struct Put {
    /// Where to put it.
    pub key: Key,
    /// What to put.
    pub value: Value,
    /// How long it should live. It is cut to the node's maximum.
    pub ttl: Ttl,
    /// The SHA-1 of the secret that removes it. Twenty zero bytes mean none.
    pub secret_hash: Option<Digest>,
}

/// A write that has reached the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    /// The seconds that the value has to live, which an earlier put may have made more.
    pub ttl: u32,
    /// How many copies had been flushed by the time of the answer. Not counted for what is signed.
    pub replicas: usize,
    /// How many other values it took the place of.
    pub replaced: usize,
    /// No majority could be reached.
    pub degraded: bool,
}

impl Stored {
    pub(super) fn new(life: Duration, written: &Written) -> Self {
        let ttl = life.as_secs().try_into().unwrap_or(u32::MAX);
        Self { ttl, replicas: written.replicas, replaced: 0, degraded: written.degraded }
    }
}

/// What a put does to the lives that its entry already has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The longest stays.
    Add,
    /// They end.
    Replace,
}

/// A put that the root has admitted.
pub(super) struct Admitted {
    hashes: (Digest, Digest),
    pub grant: Grant,
}

/// A put that a majority has.
pub(super) struct Added {
    pub stored: Stored,
    pub stamp: Timestamp,
    pub row: Row,
}

impl Service {
    /// Adds a value. If it is already there with a longer life, nothing changes.
    pub async fn put(&self, caller: &Caller, put: Put) -> Result<Stored, Error> {
        let admitted = self.admit_put(caller, &put, Timestamp::ZERO).await?;
        Ok(self.add(caller, &put, admitted, Mode::Add).await?.stored)
    }

    pub(super) async fn admit_put(
        &self,
        caller: &Caller,
        put: &Put,
        above: Timestamp,
    ) -> Result<Admitted, Error> {
        let hashes @ (secret_hash, value_hash) =
            (put.secret_hash.unwrap_or(NO_SECRET), put.value.digest());
        let id = RowId { key: put.key, entry: EntryId::Plain { secret_hash, value_hash } };
        let retention = Retention::For(put.ttl.min(self.max_ttl).as_duration());
        let grant = self.admit(caller, id, put.value.len(), retention, above).await?;
        Ok(Admitted { hashes, grant })
    }

    pub(super) async fn add(
        &self,
        caller: &Caller,
        put: &Put,
        mut admitted: Admitted,
        mode: Mode,
    ) -> Result<Added, Error> {
        let (ttl, is_replace) = (put.ttl.min(self.max_ttl).as_duration(), mode == Mode::Replace);
        // With a stamp to outrank, the put is stamped even if it seems to add no life.
        let mut must_outrank = is_replace;
        loop {
            let Admitted { hashes, grant } = admitted;
            let (stamp, expires_at) = (grant.stamp, grant.now + ttl);
            // A life that a fast clock gave may end sooner than it says.
            let outlives =
                |row: &Row| row.expires_at() >= expires_at && row.stamp <= grant.now + FAR_AHEAD;
            let changes_nothing =
                |held: &Row| held.turns_away_puts(grant.now) || (!must_outrank && outlives(held));
            let (row, is_stamped) = match grant.held {
                // Even so, a majority must hold the row before we vouch for it.
                Some(held) if changes_nothing(&held) => (held, false),
                held => {
                    let life = Life::new(grant.now, stamp, ttl);
                    let plain = Plain::put(hashes, put.value.clone(), life);
                    let plain = if is_replace { plain.replacing() } else { plain };
                    (Row::plain(put.key, plain).over(held), true)
                }
            };

            let written = self.coordinator.write(put.key, vec![row], caller.consistency).await?;
            let row = &written.rows[0];
            // A rival's replace came after it, if that stamped its remove with the put's own stamp, or
            // has put a life that was not there when this replace looked.
            let was_replaced =
                is_stamped && (row.stamp == stamp || (is_replace && row.is_live(grant.now)));
            let blocked = row.turns_away_puts(grant.now);
            let may_end_early = row.expires_by(grant.now) < row.expires_at();
            if is_stamped && may_end_early && row.stamp > stamp + FAR_AHEAD {
                // The root had missed such a life, which would take this one with it when it ends.
                return Err(Error::OutcomeUnknown);
            }
            let has_its_life = if is_stamped {
                row.expires_at() >= expires_at
            } else {
                !is_replace && outlives(row)
            };
            if has_its_life || (was_replaced && !blocked) {
                let life = row.expires_by(grant.now).since(grant.now).max(ttl);
                return Ok(Added { stored: Stored::new(life, &written), stamp, row: row.clone() });
            }
            // A write is never stamped twice: the remove that beat it may be of this very put.
            if blocked || is_stamped {
                return Err(Error::Removed { blocked });
            }
            admitted = Box::pin(self.admit_put(caller, put, row.stamp)).await?;
            must_outrank = true;
        }
    }
}
