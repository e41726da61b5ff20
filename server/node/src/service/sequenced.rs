//! Writing what is ordered by its `seq`: a signed record, or an entry of a group.
//!
//! A higher `seq` wins any merge, so a vote is needed only to settle which of two records with one
//! `seq` stays. A caller who can do without a majority has the record written without a vote.

use keyquay_protocol::Invalid;

use super::{Caller, Service, Stored};
use crate::coordinator::{Decision, Target};
use crate::model::{Consistency, Content, Error, Register, Row, Timestamp};
use crate::wire::Retention;

impl Service {
    /// Stores an authentic record, which `row` holds without a stamp or a vote.
    pub(super) async fn put_sequenced(&self, caller: &Caller, row: Row) -> Result<Stored, Error> {
        let (id, expires_at) = (row.id(), row.keep_until);
        let ttl = expires_at.since(self.now());
        if ttl.is_zero() || ttl > self.max_ttl.as_duration() {
            let expected = "a Unix time in the future, and no further ahead than the node's max_ttl; \
                 if it seems so, check the clock of the machine that signed it";
            return Err(Invalid::Malformed { field: "expires_at", expected }.into());
        }
        let Register { subject, accepted, .. } = row.clone().into_register().expect("it is signed");
        let record = accepted.content.expect("the row was made of a record");

        let (seen, degraded) =
            self.coordinator.read_row(id, caller.consistency.for_writing()).await?;
        let register = seen.clone().and_then(Row::into_register);
        let is_new = judge(&record, register.as_ref().and_then(Register::content))?;
        let replaced = is_new && seen.as_ref().is_some_and(|row| row.is_live(self.now()));
        let ttl = ttl.as_secs().try_into().unwrap_or(u32::MAX);
        let stored = Stored { ttl, replicas: 0, replaced: replaced.into(), degraded };
        // A remove needs no room unless it outlasts what it removes.
        let is_free =
            record.value().is_none() && seen.as_ref().is_some_and(|it| it.keep_until >= expires_at);
        let retention = if is_free { Retention::Unchanged } else { Retention::Until(expires_at) };

        let needs_vote = !is_group_remove(&record);
        let mut is_in_doubt = false;
        if needs_vote && !degraded {
            let decide = |stored: Option<&Content>, _| match judge(&record, stored) {
                Ok(true) => Decision::Set(Some(record.clone()), Ok(())),
                answer => Decision::Keep(answer.map(drop)),
            };
            let target = Target { key: id.key, subject, client: &caller.client, retention };
            match Box::pin(self.coordinator.change_register(target, register, decide)).await {
                Err(error @ (Error::Unavailable | Error::OutcomeUnknown))
                    if caller.consistency == Consistency::Available =>
                {
                    is_in_doubt = error == Error::OutcomeUnknown;
                }
                answer => return answer?.map(|()| stored),
            }
        }

        let write = async {
            let grant =
                self.admit(caller, id, record.value_bytes(), retention, Timestamp::ZERO).await?;
            let row = Row { stamp: grant.stamp, ..row }.over(seen);
            self.coordinator.write(id.key, vec![row], caller.consistency).await
        };
        let mut written =
            write.await.map_err(|error| if is_in_doubt { Error::OutcomeUnknown } else { error })?;
        // Another record may have won meanwhile.
        let winner = written.rows.pop().and_then(Row::into_register);
        judge(&record, winner.as_ref().and_then(Register::content))?;
        Ok(Stored { degraded: needs_vote || degraded || written.degraded, ..stored })
    }
}

/// Such a remove beats whatever else has its `seq`, so there is no tie to settle.
fn is_group_remove(record: &Content) -> bool {
    record.precedence().1.is_some()
}

/// Whether `record` is news. If it is neither that nor the `stored` one over again, an error.
fn judge(record: &Content, stored: Option<&Content>) -> Result<bool, Error> {
    let Some(stored) = stored else { return Ok(true) };
    let ((seq, _), (current_seq, _)) = (record.precedence(), stored.precedence());
    let is_repeat = (record.expires_at(), record.value()) == (stored.expires_at(), stored.value());
    if record.precedence() > stored.precedence() {
        Ok(true)
    } else if seq == current_seq && (is_repeat || is_group_remove(record)) {
        Ok(false)
    } else {
        Err(Error::StaleSequence { current_seq })
    }
}
