//! Gets that wait.

use std::time::Duration;

use keyquay_protocol::{Digest, Key, MAX_WAIT};
use tokio::time::{Instant, sleep};

use super::{RENEWAL, pause_after_reading};
use crate::{Caller, Error, Node, Order, Page, Query, Timestamp};

/// What a get waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// This many values are there.
    AtLeast(usize),
    /// The page's version is no longer this.
    DiffersFrom(Digest),
}

impl Node {
    /// Gets a page as soon as `until` is met, or as it is after `wait`.
    pub async fn wait_for(
        &self,
        caller: &Caller,
        query: &Query,
        until: Until,
        wait: Duration,
    ) -> Result<Page, Error> {
        let limit =
            if let Until::AtLeast(count) = until { count.max(query.limit) } else { query.limit };
        let counted = Query { limit, ..*query };
        let read = |watching| self.read_page(&counted, caller.consistency, watching);
        let is_met = |page: &Page| match until {
            Until::AtLeast(count) if page.entries.len() >= count => Ok(true),
            Until::DiffersFrom(version) if page.version() != version => Ok(true),
            // Every new value changes the newest page. Any other could miss one.
            Until::DiffersFrom(_) if query.order == Order::Newest => Ok(false),
            _ if page.cursor.is_some() => Err(Error::TooLargeToWait),
            _ => Ok(false),
        };
        let outlook = |page: &Page| {
            Some((page.entries.len(), page.entries.iter().map(|e| e.expires_at).min()?))
        };
        let page = self.read_until(caller, query.key, wait, read, is_met, outlook).await?;
        if page.entries.len() > query.limit { self.get(caller, query).await } else { Ok(page) }
    }

    /// Repeats `read` whenever `key` may have changed, until what it gives `is_met` or `wait` is over.
    /// `outlook` tells how many entries were read, and when the first of them expires.
    pub(crate) async fn read_until<T, F: Future<Output = Result<T, Error>>>(
        &self,
        caller: &Caller,
        key: Key,
        wait: Duration,
        read: impl Fn(bool) -> F,
        is_met: impl Fn(&T) -> Result<bool, Error>,
        outlook: impl Fn(&T) -> Option<(usize, Timestamp)>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        // Reads are boxed so that a get is small while it waits.
        let first = Box::pin(read(false)).await?;
        if wait.is_zero() || is_met(&first)? {
            return Ok(first);
        }
        drop(first);

        let subscription = self.subscribe(&caller.client, key)?;
        let hints = &subscription.topic.hints;
        loop {
            let seen = hints.count();
            let found = Box::pin(read(true)).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if is_met(&found)? || left.is_zero() || self.topics.have_ended() {
                return Ok(found);
            }
            let (entries, quiet) = outlook(&found).map_or((0, RENEWAL), |(entries, expiry)| {
                (entries, expiry.since(self.now()).min(RENEWAL))
            });
            drop(found);
            let pause = pause_after_reading(entries).min(left);
            sleep(pause).await;
            hints.after_or(seen, quiet.min(left).saturating_sub(pause)).await;
        }
    }
}
