//! Reading and changing a [register](crate::model::Register), so that all agree on the order.
//!
//! A change takes two [steps](super::steps), each an ordinary write to a quorum. The first writes a
//! new ballot as the promise, and learns what was last accepted. The second proposes what follows
//! from that. Three rules make this safe:
//!
//! 1. Either step fails if an answer shows a higher promise.
//! 2. No two attempts have the same ballot.
//! 3. A read trusts only content that is [settled](Register::is_settled). Otherwise it takes both
//!    steps, and proposes what it found.

use std::time::Duration;

use keyquay_protocol::Key;
use tokio::time::{Instant, timeout};

use super::Coordinator;
use crate::host::Clock as _;
use crate::model::{Ballot, Client, Content, Error, Register, Subject, Timestamp};
use crate::wire::Retention;

/// A request gives up after so many attempts, and a read after so long.
const MAX_ATTEMPTS: u32 = 12;
const READ_PATIENCE: Duration = Duration::from_secs(10);

/// Which register, and who pays for keeping it how long.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub key: Key,
    pub subject: Subject,
    pub client: &'a Client,
    pub retention: Retention,
}

/// What a request makes of a register's content, and what it then answers.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Decision<T> {
    Keep(T),
    Set(Option<Content>, T),
}

/// When a request decides.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: Timestamp,
    /// Its ballot's, which is later than that of anything accepted before.
    pub stamp: Timestamp,
}

/// The latest read that settled a register, with the time at which it began.
pub(super) type LastRead = Option<(Instant, Result<Register, Error>)>;

/// The changes that one request has proposed, and that were outbid. Any may yet take effect.
struct InDoubt<T> {
    answers: Vec<(Ballot, T)>,
    /// From then on, the row that could tell may have been forgotten.
    good_until: Timestamp,
}

impl<T: Clone> InDoubt<T> {
    /// The answer of the one that led to `register`, if any did.
    fn answer_at(&self, register: &Register, now: Timestamp) -> Result<Option<T>, Error> {
        for (ballot, answer) in &self.answers {
            match register.accepted.comes_from(*ballot) {
                Some(true) => return Ok(Some(answer.clone())),
                Some(false) if now < self.good_until => {}
                _ => return Err(Error::OutcomeUnknown),
            }
        }
        Ok(None)
    }
}

impl Coordinator {
    /// Does what `decide` makes of the register's content, once, as one atomic step.
    ///
    /// `decide` is also asked about content that may be out of date, starting with what was `seen`,
    /// to tell whether a read might do. Any error but [`Error::OutcomeUnknown`] means no change.
    pub(crate) async fn change_register<T: Clone>(
        &self,
        target: Target<'_>,
        seen: Option<Register>,
        decide: impl Fn(Option<&Content>, Moment) -> Decision<T>,
    ) -> Result<T, Error> {
        let mut doubt = InDoubt { answers: Vec::new(), good_until: Timestamp::NEVER };
        let seen = seen.unwrap_or(Register::empty(target.subject));
        let outcome = self.attempt_change(target, seen, decide, &mut doubt).await;
        outcome
            .map_err(|error| if doubt.answers.is_empty() { error } else { Error::OutcomeUnknown })
    }

    async fn attempt_change<T: Clone>(
        &self,
        target: Target<'_>,
        mut known: Register,
        decide: impl Fn(Option<&Content>, Moment) -> Decision<T>,
        doubt: &mut InDoubt<T>,
    ) -> Result<T, Error> {
        let weigh = |register: &Register, now: Timestamp, doubt: &InDoubt<T>| {
            let moment = Moment { now, stamp: register.promised.stamp };
            let earlier = doubt.answer_at(register, self.clock.now())?;
            Ok::<_, Error>(
                earlier.map_or_else(|| decide(register.content(), moment), Decision::Keep),
            )
        };
        for attempt in 0..MAX_ATTEMPTS {
            if let Decision::Keep(_) = weigh(&known, self.clock.now(), doubt)? {
                known = Box::pin(self.read_register(target)).await?;
                if let Decision::Keep(answer) = weigh(&known, self.clock.now(), doubt)? {
                    return Ok(answer);
                }
            }
            let value_bytes = match weigh(&known, self.clock.now(), doubt)? {
                Decision::Set(content, _) => content.as_ref().map_or(0, Content::value_bytes),
                Decision::Keep(_) => continue,
            };
            let promise = match self.prepare(target, &known, value_bytes, attempt).await? {
                Ok(promise) => promise,
                Err(newer) => {
                    known = newer;
                    continue;
                }
            };

            let found = promise.register.clone();
            let (proposal, answer, is_change) = match weigh(&found, promise.now, doubt)? {
                Decision::Keep(answer) => (found.confirmed(), answer, false),
                Decision::Set(content, answer) => (found.changed_to(content), answer, true),
            };
            match self.propose(target.key, proposal, &promise, attempt).await {
                Ok(Ok(_)) => return Ok(answer),
                Ok(Err(newer)) => known = newer,
                Err(Error::OutcomeUnknown) if !is_change => return Err(Error::Unavailable),
                Err(error) => return Err(error),
            }
            if is_change {
                doubt.answers.push((promise.register.promised, answer));
                doubt.good_until = doubt.good_until.min(promise.good_until);
            }
        }
        Err(Error::Unavailable)
    }

    /// The register as it was at some moment during this call.
    async fn read_register(&self, target: Target<'_>) -> Result<Register, Error> {
        let arrived = Instant::now();
        if let Ok(register) = self.read_once(target).await? {
            return Ok(register);
        }
        // Settling unsettles the register for other readers, so those at one gateway share the work.
        let settled = async {
            let mut last = self.last_reads.head_of(target.subject.at(target.key)).await;
            if let Some((_, outcome)) = last.as_ref().filter(|(began, _)| *began > arrived) {
                return outcome.clone();
            }
            let began = Instant::now();
            let outcome = self.settle(Target { retention: Retention::Unchanged, ..target }).await;
            last.insert((began, outcome)).1.clone()
        };
        match timeout(READ_PATIENCE, Box::pin(settled)).await {
            Ok(outcome @ (Ok(_) | Err(Error::Blocked))) => outcome,
            _ => Err(Error::Unavailable),
        }
    }

    async fn settle(&self, target: Target<'_>) -> Result<Register, Error> {
        for attempt in 0..MAX_ATTEMPTS {
            let known = match self.read_once(target).await? {
                Ok(register) => return Ok(register),
                Err(known) => known,
            };
            if let Ok(promise) = self.prepare(target, &known, 0, attempt).await?
                && let proposal = promise.register.clone().confirmed()
                && let Ok(register) = self.propose(target.key, proposal, &promise, attempt).await?
            {
                return Ok(register);
            }
        }
        Err(Error::Unavailable)
    }
}
