//! Gets that wait. Each first reads for itself, and joins the key's topic only if it has to wait.

use std::time::Duration;

use keyquay_protocol::{Digest, Key, MAX_WAIT};
use tokio::time::{Instant, timeout_at};

use super::mirror::Mirror;
use super::topics::Scope;
use crate::model::{Error, Order, Row, RowId};
use crate::service::{Caller, Page, Query, Service};

/// What a get waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// This many values are there.
    AtLeast(usize),
    /// The page's version is no longer this.
    DiffersFrom(Digest),
}

impl Service {
    /// Gets a page as soon as `until` is met, or as it is after `wait`.
    pub async fn wait_for(
        &self,
        caller: &Caller,
        query: &Query,
        until: Until,
        wait: Duration,
    ) -> Result<Page, Error> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        // One value more is known of from the cursor, so most waits need no longer page.
        let limit = match until {
            Until::AtLeast(count) if !wait.is_zero() => query.limit.max(count.saturating_sub(1)),
            _ => query.limit,
        };
        // Reads are boxed so that a get is small while it waits.
        let page = Box::pin(self.get(caller, &Query { limit, ..*query })).await?;
        let (found, goes_on) = (page.entries.len(), page.cursor.is_some());
        let is_met = match until {
            _ if wait.is_zero() => true,
            Until::AtLeast(count) => found + usize::from(goes_on) >= count,
            Until::DiffersFrom(after) => has_changed(query, after, (page.version(), goes_on))?,
        };
        if is_met && found <= query.limit {
            return Ok(page);
        }
        drop(page);

        let is_whole_key =
            query.cursor.is_none() && (!goes_on || matches!(until, Until::AtLeast(_)));
        // Rounded up, so that waiters with like limits share a page.
        let limit = (limit + 1).next_power_of_two();
        let page = Scope::Page { after: query.cursor, order: query.order, limit };
        let scope = if is_whole_key { Scope::Values } else { page };
        let check = |mirror: &mut Mirror| match until {
            Until::AtLeast(count) if mirror.has_at_least(count, query, self.now()) => Ok(true),
            Until::AtLeast(_) if mirror.truncated => Err(Error::TooLargeToWait),
            Until::AtLeast(_) => Ok(false),
            Until::DiffersFrom(after) => {
                has_changed(query, after, mirror.version(query, self.now()))
            }
        };
        let answer = |mirror: &mut Mirror| mirror.page(query, self.now());
        if !is_met
            && let Some(page) =
                self.wait(caller, (query.key, scope), deadline, check, answer).await?
        {
            return Ok(page);
        }
        Box::pin(self.get(caller, query)).await
    }

    /// Reads a row as soon as it `is_met`, or as it is after `wait`. Says too if that was degraded.
    pub(in crate::service) async fn wait_for_row(
        &self,
        caller: &Caller,
        id: RowId,
        is_met: impl Fn(Option<&Row>) -> bool,
        wait: Duration,
    ) -> Result<(Option<Row>, bool), Error> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        let read = || Box::pin(self.coordinator.read_row(id, caller.consistency));
        let first = read().await?;
        if wait.is_zero() || is_met(first.0.as_ref()) {
            return Ok(first);
        }
        drop(first);
        let is_met = |mirror: &mut Mirror| Ok(is_met(mirror.row(id.entry)));
        let row = |mirror: &mut Mirror| (mirror.row(id.entry).cloned(), mirror.degraded);
        match self.wait(caller, (id.key, Scope::Row(id.entry)), deadline, is_met, row).await? {
            Some(found) => Ok(found),
            None => read().await,
        }
    }

    /// Waits until the live row, or its absence, `is_met`. False at the deadline.
    pub(in crate::service) async fn await_row(
        &self,
        caller: &Caller,
        id: RowId,
        is_met: impl Fn(Option<&Row>) -> bool,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let is_met = |mirror: &mut Mirror| Ok(is_met(mirror.row(id.entry)));
        let met = self.wait(caller, (id.key, Scope::Row(id.entry)), deadline, is_met, |_| ());
        Ok(met.await?.is_some())
    }

    /// What `answer` makes of the mirror once it `is_met`; `None` at the deadline. The caller then
    /// reads afresh, since a mirror may lack a write whose hint is still on its way.
    pub(super) async fn wait<T>(
        &self,
        caller: &Caller,
        (key, scope): (Key, Scope),
        deadline: Instant,
        is_met: impl Fn(&mut Mirror) -> Result<bool, Error>,
        answer: impl Fn(&mut Mirror) -> T,
    ) -> Result<Option<T>, Error> {
        let subscription = self.topics.subscribe(caller, key, scope)?;
        let met = subscription.until(|mirror| Ok(is_met(mirror)?.then(|| answer(mirror))));
        timeout_at(deadline, met).await.unwrap_or(Ok(None))
    }
}

/// Every new value changes the newest page. Any other page that the key goes on after could miss one.
fn has_changed(
    query: &Query,
    after: Digest,
    (version, goes_on): (Digest, bool),
) -> Result<bool, Error> {
    if version == after && goes_on && query.order == Order::Oldest {
        return Err(Error::TooLargeToWait);
    }
    Ok(version != after)
}
