//! Claims: a key that one holder has, for a limited time.
//!
//! Each request is one atomic step on the key's register. That includes the lapse of a claim: the
//! first request to notice it writes it down, or a node with a slower clock could still renew.

use std::time::Duration;

use keyquay_protocol::{Digest, Key, MAX_WAIT, Ttl, Value};
use tokio::time::{Instant, sleep};

use super::{Caller, Service};
use crate::coordinator::{Decision, Moment, Target};
use crate::model::{Consistency, Content, Error, Holder, Holding, Row, Subject, Timestamp};
use crate::wire::Retention;

/// Keeps a waiter from spinning while the gateway's copy of a claim and its register differ.
const WAIT_PAUSE: Duration = Duration::from_millis(20);

/// A request to take a key, or to keep it.
#[derive(Debug, Clone)]
pub struct Claim {
    /// Which key.
    pub key: Key,
    /// The SHA-1 of the secret that identifies the holder.
    pub secret_hash: Digest,
    /// What others are shown. A renewal without one keeps the last.
    pub value: Option<Value>,
    /// For how long. It is cut to the node's maximum.
    pub ttl: Ttl,
    /// Only renew the holding that has this fence.
    pub fence: Option<u64>,
}

impl Service {
    /// Takes a key or renews it, first waiting up to `wait` for it to become free.
    pub async fn claim(
        &self,
        caller: &Caller,
        claim: &Claim,
        wait: Duration,
    ) -> Result<Holder, Error> {
        let ttl = claim.ttl.min(self.max_ttl).as_duration();
        let decide = |holding: Option<&Holding>, Moment { now, stamp }| {
            let own = holding.filter(|holding| {
                holding.secret_hash == claim.secret_hash
                    && claim.fence.is_none_or(|fence| fence == holding.fence)
            });
            let mut taken = match (own, holding, claim.fence) {
                (Some(own), ..) => own.clone(),
                (None, _, Some(_)) => return Decision::Keep(Err(Error::ClaimLost)),
                (None, Some(other), None) => {
                    return Decision::Keep(Err(Error::Claimed(other.as_seen(now))));
                }
                (None, None, None) => Holding {
                    secret_hash: claim.secret_hash,
                    fence: stamp.as_micros(),
                    expires_at: Timestamp::ZERO,
                    value: Value::default(),
                },
            };
            taken.expires_at = taken.expires_at.max(now + ttl);
            taken.value = claim.value.clone().unwrap_or(taken.value);
            let answer = Ok(taken.as_seen(now));
            Decision::Set(Some(Content::Claim(taken)), answer)
        };
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        let mut waits = !wait.is_zero();
        loop {
            match self.change_claim(caller, claim.key, Retention::For(ttl), &decide).await? {
                Err(Error::Claimed(_)) if waits => {}
                answer => return answer,
            }
            waits =
                Box::pin(self.await_fence(caller, claim.key, Option::is_none, deadline)).await?;
        }
    }

    /// Gives a key up, and says whether this secret held it.
    pub async fn release(
        &self,
        caller: &Caller,
        key: Key,
        secret_hash: Digest,
    ) -> Result<bool, Error> {
        let decide = |holding: Option<&Holding>, _| match holding {
            Some(holding) if holding.secret_hash == secret_hash => Decision::Set(None, true),
            _ => Decision::Keep(false),
        };
        self.change_claim(caller, key, Retention::Unchanged, decide).await
    }

    /// Says who has a key. It waits up to `wait` for someone to have it or, given `after`, for the
    /// holding with that fence to be over.
    pub async fn holder(
        &self,
        caller: &Caller,
        key: Key,
        after: Option<u64>,
        wait: Duration,
    ) -> Result<Option<Holder>, Error> {
        let read = |holding: Option<&Holding>, Moment { now, .. }| {
            Decision::Keep(holding.map(|holding| holding.as_seen(now)))
        };
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        let mut waits = !wait.is_zero();
        loop {
            // The answer to a read is not in doubt even if the lapse that it wrote down is.
            let holder = match self.change_claim(caller, key, Retention::Unchanged, read).await {
                Err(Error::OutcomeUnknown | Error::OverCapacity { .. }) => Err(Error::Unavailable),
                holder => holder,
            }?;
            if !waits || holder.as_ref().map(|holder| holder.fence) != after {
                return Ok(holder);
            }
            waits = Box::pin(self.await_fence(caller, key, |it| *it != after, deadline)).await?;
        }
    }

    /// Shows `decide` the holding, unless that has lapsed.
    async fn change_claim<T: Clone>(
        &self,
        caller: &Caller,
        key: Key,
        retention: Retention,
        decide: impl Fn(Option<&Holding>, Moment) -> Decision<T>,
    ) -> Result<T, Error> {
        let target = Target { key, subject: Subject::Claim, client: &caller.client, retention };
        let decide = |content: Option<&Content>, moment: Moment| {
            let holding = content.filter(|it| it.shown_until() > moment.now).and_then(holding_in);
            match decide(holding, moment) {
                Decision::Keep(answer) if content.is_some() && holding.is_none() => {
                    Decision::Set(None, answer)
                }
                decision => decision,
            }
        };
        // Boxed so that a request is small while it waits.
        Box::pin(self.coordinator.change_register(target, None, decide)).await
    }

    /// Waits until the key's fence, if it is held, seems to be as `wanted`. False at the deadline.
    async fn await_fence(
        &self,
        caller: &Caller,
        key: Key,
        wanted: impl Fn(&Option<u64>) -> bool,
        deadline: Instant,
    ) -> Result<bool, Error> {
        sleep(WAIT_PAUSE).await;
        let caller = Caller { consistency: Consistency::Quorum, ..caller.clone() };
        let fence_in = |row: &Row| Some(holding_in(row.as_register()?.content()?)?.fence);
        let is_met = |row: Option<&Row>| wanted(&row.and_then(fence_in));
        let is_met = self.await_row(&caller, Subject::Claim.at(key), is_met, deadline).await?;
        Ok(is_met && Instant::now() < deadline)
    }
}

fn holding_in(content: &Content) -> Option<&Holding> {
    if let Content::Claim(holding) = content { Some(holding) } else { None }
}

impl Holding {
    fn as_seen(&self, now: Timestamp) -> Holder {
        let ttl = self.expires_at.since(now).as_secs().try_into().unwrap_or(u32::MAX);
        Holder { value: self.value.clone(), fence: self.fence, ttl }
    }
}
