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
        // Reads are boxed so that a get is small while it waits.
        let page = Box::pin(self.get(caller, query)).await?;
        let is_met = match until {
            _ if wait.is_zero() => true,
            Until::AtLeast(count) => {
                page.entries.len() + usize::from(page.cursor.is_some()) >= count
            }
            Until::DiffersFrom(after) => {
                has_changed(query, after, (page.version(), page.cursor.is_some()))?
            }
        };
        if is_met {
            return Ok(page);
        }
        drop(page);

        let is_met = |mirror: &mut Mirror| match until {
            Until::AtLeast(count) => Ok(mirror.has_at_least(count, query, self.now())),
            Until::DiffersFrom(after) => {
                has_changed(query, after, mirror.version(query, self.now()))
            }
        };
        let page = |mirror: &mut Mirror| mirror.page(query, self.now());
        let mut found = self.wait(caller, (query.key, Scope::Values), deadline, is_met, page).await;
        if found == Err(Error::TooLargeToWatch)
            && matches!((query.order, until), (Order::Newest, Until::DiffersFrom(_)))
        {
            found = self
                .wait(caller, (query.key, Scope::Newest(query.cursor)), deadline, is_met, page)
                .await;
        }
        match found? {
            Some(page) => Ok(page),
            None => Box::pin(self.get(caller, query)).await,
        }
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

    /// What `answer` makes of the mirror once it `is_met`; `None` at the deadline. The caller then
    /// reads afresh, since a mirror may lack a write whose hint is still on its way.
    async fn wait<T>(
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
