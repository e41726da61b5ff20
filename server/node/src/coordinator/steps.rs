//! The single rounds of which a read or a change of a [register](super::register) is made.

use std::time::Duration;

use keyquay_protocol::Key;
use rand::RngExt as _;
use tokio::time::sleep;

use super::admit::Admitted;
use super::quorum::{QuorumResult, ReplicaOp};
use super::write::Purpose;
use super::{Coordinator, Target};
use crate::host::Clock as _;
use crate::model::{Ballot, Consistency, Error, Register, Row, Selection, Timestamp};
use crate::placement::Goal;
use crate::wire::{AdmitRequest, BallotRequest};

/// A promise is kept for at least this long, so that there is time for the second step.
const PROMISE_LIFE: Duration = Duration::from_secs(5);

/// For so many attempts a request would rather hear of a newer value than have a ballot, since that
/// may answer it. Rivals for a claim thus learn who won without writing anything.
const YIELDING_ATTEMPTS: u32 = 2;

/// The pause after being outbid. It doubles with each attempt, up to 128 times this.
const BACKOFF: Duration = Duration::from_millis(4);

/// A ballot that a quorum has promised.
pub(super) struct Promise {
    /// What those replicas hold between them.
    pub register: Register,
    pub now: Timestamp,
    /// Until when they keep the promise for certain, and until when they keep the row.
    pub good_until: Timestamp,
    keep_until: Timestamp,
}

/// A step succeeded, or else it met this newer state of the register.
pub(super) type Step<T> = Result<T, Register>;

impl Coordinator {
    /// Succeeds if a quorum has the same settled register, or can be given it.
    pub(super) async fn read_once(
        &self,
        Target { key, subject, .. }: Target<'_>,
    ) -> Result<Step<Register>, Error> {
        self.gossip.probed().await;
        let selection = Selection::row(subject.at(key).entry);
        let op = ReplicaOp::Read { selection: &selection, now: self.clock.now(), watcher: None };
        let result = self.run(key, op, Goal::Quorum).await;
        check_quorum(&result)?;
        let mut merged: Option<Row> = None;
        for row in result.answers.iter().flat_map(|answer| &answer.rows) {
            merged = Some(self.kinds.decode(row).map_err(|_| Error::Unavailable)?.over(merged));
        }
        let Some(row) = merged else { return Ok(Ok(Register::empty(subject))) };
        let register = register_in(row.clone());
        if !register.is_settled() {
            return Ok(Err(register));
        }
        if result.answers.iter().all(|answer| answer.rows == result.answers[0].rows) {
            return Ok(Ok(register));
        }
        // This passes on the second step for whoever proposed it, and so needs no new ballot.
        let (row, result) = self.write_step(row, Purpose::Write).await;
        check_quorum(&result)?;
        Ok(unless_outbid(row, register.promised).map(|_| register))
    }

    /// The first step. The root gives the ballot's stamp, and admits what is to be proposed.
    pub(super) async fn prepare(
        &self,
        Target { key, subject, client, retention }: Target<'_>,
        known: &Register,
        value_bytes: usize,
        attempt: u32,
    ) -> Result<Step<Promise>, Error> {
        let unless_newer_than = (attempt < YIELDING_ATTEMPTS).then_some(known.accepted.ballot);
        let request = AdmitRequest {
            client: client.clone(),
            id: subject.at(key),
            value_bytes,
            retention,
            above: known.promised.stamp,
            ballot: Some(BallotRequest { unless_newer_than }),
        };
        let stamp = match self.seek_admission(request, Consistency::Quorum).await? {
            Admitted::Granted(grant) => grant.stamp,
            Admitted::Outdated(row) => return Ok(Err(register_in(row))),
        };

        // The promise outlasts whatever is proposed under it. So by the time that the replicas have
        // forgotten a higher one, a proposal that arrives late has expired.
        let now = self.clock.now();
        let good_until = (now + PROMISE_LIFE).max(retention.end(now).unwrap_or_default());
        let promised = Ballot { stamp, nonce: self.rng.lock().random() };
        let promise = Register { promised, ..Register::empty(subject) };
        let row = Row::register(key, promise, good_until);
        let (row, result) = self.write_step(row, Purpose::Promise).await;
        if result.degraded && result.any_full {
            return Err(Error::OverCapacity { retry_after: Error::RETRY_WHEN_FULL });
        }
        check_quorum(&result)?;
        let keep_until = row.keep_until;
        Ok(match unless_outbid(row, promised) {
            // A fence is a stamp without its nonce, so a tie will not do.
            Ok(register) if register.accepted.ballot.stamp < stamp => {
                Ok(Promise { register, now, good_until, keep_until })
            }
            Ok(newer) | Err(newer) => Err(self.back_off(attempt, newer).await),
        })
    }

    /// The second step.
    pub(super) async fn propose(
        &self,
        key: Key,
        proposal: Register,
        promise: &Promise,
        attempt: u32,
    ) -> Result<Step<Register>, Error> {
        let row = Row::register(key, proposal.clone(), promise.keep_until);
        let (row, result) = self.write_step(row, Purpose::Write).await;
        self.judge(Vec::new(), &result, Consistency::Quorum)?;
        if result.block().blocked || self.clock.now() >= promise.good_until {
            return Err(Error::OutcomeUnknown);
        }
        Ok(match unless_outbid(row, promise.register.promised) {
            Ok(_) => Ok(proposal),
            Err(newer) => Err(self.back_off(attempt, newer).await),
        })
    }

    /// Writes `row` to a quorum, and merges into it whatever more the answers hold. That may be
    /// a higher `seq` which only one replica has, so it is never the result of a step.
    async fn write_step(&self, row: Row, purpose: Purpose) -> (Row, QuorumResult) {
        let (key, mut rows) = (row.key, [row]);
        let (result, _) = self.send_rows(key, &mut rows, purpose).await;
        let [row] = rows;
        (row, result)
    }

    async fn back_off(&self, attempt: u32, newer: Register) -> Register {
        sleep(self.rng.jitter(BACKOFF * (1 << attempt.min(7)))).await;
        newer
    }
}

fn check_quorum(result: &QuorumResult) -> Result<(), Error> {
    if result.degraded {
        Err(Error::Unavailable)
    } else if result.block().blocked {
        Err(Error::Blocked)
    } else {
        Ok(())
    }
}

#[expect(clippy::result_large_err, reason = "both sides are the same")]
fn unless_outbid(row: Row, ballot: Ballot) -> Step<Register> {
    let register = register_in(row);
    if register.promised == ballot { Ok(register) } else { Err(register) }
}

fn register_in(row: Row) -> Register {
    row.into_register().expect("a row with a register's id is one")
}
