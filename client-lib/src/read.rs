//! Reading plain keys: a page, all pages, or a page once it has become interesting.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keyquay_protocol::json::{self, GetReply};
use keyquay_protocol::{DEFAULT_PAGE_ENTRIES, Digest, Invalid, Key, MAX_PAGE_ENTRIES, Value};

use crate::encryption::{Place, Purpose};
use crate::gateways::keep_asking;
use crate::request::Request;
use crate::{Client, Error, Feed};

/// Which of a key's values to read. A key alone converts into the query for its 100 oldest.
///
/// ```no_run
/// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
/// use keyquay_client::Query;
///
/// let query = Query::new("colors").newest_first().limit(10);
/// if let Some(cursor) = client.get(query.clone()).await?.cursor {
///     let next_ten = client.get(query.starting_at(cursor)).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    key: Key,
    limit: usize,
    newest_first: bool,
    cursor: Option<Cursor>,
}

impl Query {
    /// The first page of `key`, oldest put first. A refresh moves a value to the end.
    pub fn new(key: impl Into<Key>) -> Self {
        Self { key: key.into(), limit: DEFAULT_PAGE_ENTRIES, newest_first: false, cursor: None }
    }

    /// Sets the most entries in a page, from 1 to 1000. A page also ends at 256 KiB of values.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Reverses the order.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self }
    }

    /// Carries on where an earlier page of the same query ended.
    pub fn starting_at(self, cursor: Cursor) -> Self {
        Self { cursor: Some(cursor), ..self }
    }
}

impl<K: Into<Key>> From<K> for Query {
    fn from(key: K) -> Self {
        Self::new(key)
    }
}

/// Where a page ended. It is good at any gateway of the ring, and can be kept as text.
///
/// ```no_run
/// # fn f(cursor: keyquay_client::Cursor) -> Result<(), keyquay_client::Error> {
/// let saved = cursor.to_string();
/// assert_eq!(saved.parse::<keyquay_client::Cursor>()?, cursor);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor(String);

impl Cursor {
    /// The cursor as the JSON API writes it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Only a gateway can tell whether the text is a cursor that it gave.
impl FromStr for Cursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim() {
            // A gateway would take it for none, and start again.
            "" => Err(Invalid::Malformed { field: "cursor", expected: "one that a page gave" }),
            text => Ok(Self(text.to_owned())),
        }
    }
}

/// Some of a key's values.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The entries; none if the key has no values.
    pub entries: Vec<Entry>,
    /// Where the next page starts, or `None` at the end.
    pub cursor: Option<Cursor>,
    /// A digest of which entries these are, for [`Client::wait_for_change`].
    pub version: Digest,
    /// No majority of the key's replicas could be reached, so a value may be missing.
    pub degraded: bool,
}

/// One of a key's values. Anyone may have put it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// What was put.
    pub value: Value,
    /// The whole seconds it had left when it was read.
    pub ttl: Duration,
    /// The SHA-1 of the secret that removes it, if any does.
    pub secret_hash: Option<Digest>,
}

impl Entry {
    pub(crate) fn from_json(entry: json::Entry) -> Self {
        let ttl = Duration::from_secs(entry.ttl.into());
        Self { value: entry.value_base64, ttl, secret_hash: entry.secret_hash }
    }

    /// `None` if a stranger added it to an encrypted key.
    pub(crate) fn opened(self, place: &Place) -> Option<Self> {
        Some(Self { value: place.open(Purpose::Value(self.secret_hash), self.value)?, ..self })
    }
}

impl Client {
    /// Reads one page of a key's values. [`Client::entries`] reads them all.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let newest_ten = keyquay_client::Query::new("colors").newest_first().limit(10);
    /// for entry in client.get(newest_ten).await?.entries {
    ///     println!("{:?} for another {:?}", entry.value.as_text(), entry.ttl);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn get(&self, query: impl Into<Query>) -> Result<Page, Error> {
        Ok(self.page(&query.into(), |request| request).await?.0)
    }

    /// Reads all of a key's values, fetching page after page. An error ends the feed. A value that
    /// is refreshed meanwhile may come twice. See [`Feed`] for an example.
    pub fn entries(&self, query: impl Into<Query>) -> Feed<Entry> {
        let client = self.clone();
        Feed::paged(query.into(), move |query| {
            let client = client.clone();
            async move {
                let page = client.get(query.clone()).await?;
                Ok((page.entries, page.cursor.map(|cursor| query.starting_at(cursor))))
            }
        })
    }

    /// Reads a page as soon as the key holds `count` values (1000 at most). When `patience` runs
    /// out, gives what is there. [`Duration::MAX`] waits for ever. If the values are too large for
    /// one page, its `cursor` leads to the rest.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let page = client.wait_for("lobby", 4, std::time::Duration::from_secs(120)).await?;
    /// if page.entries.len() < 4 {
    ///     println!("not everyone came");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn wait_for(
        &self,
        query: impl Into<Query>,
        count: usize,
        patience: Duration,
    ) -> Result<Page, Error> {
        let mut query = query.into();
        query.limit = query.limit.max(count);
        // The gateway also counts what strangers have added to an encrypted key.
        let (query, skipped) = (&query, &AtomicUsize::new(0));
        let ask_until = |deadline| async move {
            let min = (count + skipped.load(Ordering::Relaxed)).min(MAX_PAGE_ENTRIES.max(count));
            let waiting = |request: Request| request.with("min", min).waiting_until(deadline);
            let (mut page, mut junk) = self.page(query, waiting).await?;
            let (mut held, mut cursor) = (page.entries.len(), page.cursor.clone());
            // A full page does not say whether the wait was met or ran out.
            while let Some(start) = cursor.filter(|_| held < count) {
                let rest = query.clone().starting_at(start);
                let (next, more_junk) = self.page(&rest, |request| request).await?;
                (held, cursor) = (held + next.entries.len(), next.cursor);
                // Junk must not crowd out what was waited for.
                if junk > 0 {
                    page.entries.extend(next.entries);
                    page.cursor = cursor.clone();
                    page.degraded |= next.degraded;
                    junk += more_junk;
                }
            }
            skipped.store(junk, Ordering::Relaxed);
            Ok((page, held))
        };
        Ok(keep_asking(patience, ask_until, |(_, held)| *held >= count).await?.0)
    }

    /// Reads a page as soon as its [`version`](Page::version) is not the one given. When
    /// `patience` runs out, gives it unchanged. A refresh is not a change.
    ///
    /// A key that holds more than the page could change beyond it, so the wait then fails with
    /// [`TooLarge`](crate::ErrorCode::TooLarge). Ask for the newest first, as each new value
    /// changes that page, or use [`Client::watch`] to hear of every change.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// # use std::time::Duration;
    /// let latest = keyquay_client::Query::new("news").newest_first().limit(1);
    /// let mut page = client.get(latest.clone()).await?;
    /// loop {
    ///     println!("{:?}", page.entries.first());
    ///     page = client.wait_for_change(latest.clone(), page.version, Duration::MAX).await?;
    /// }
    /// # }
    /// ```
    pub async fn wait_for_change(
        &self,
        query: impl Into<Query>,
        version: Digest,
        patience: Duration,
    ) -> Result<Page, Error> {
        let query = query.into();
        let ask_until = |deadline| {
            self.page(&query, move |request| request.with("after", version).waiting_until(deadline))
        };
        Ok(keep_asking(patience, ask_until, |(page, _)| page.version != version).await?.0)
    }

    /// Also says how many of the gateway's entries were skipped.
    async fn page(
        &self,
        query: &Query,
        refine: impl FnOnce(Request) -> Request,
    ) -> Result<(Page, usize), Error> {
        let place = self.place(query.key);
        let request = Request::read(format!("keys/{}", place.key), self.consistency)
            .with("limit", query.limit)
            .with_some("order", query.newest_first.then_some("newest"))
            .with_some("cursor", query.cursor.as_ref().map(Cursor::as_str));
        let GetReply { values, cursor, version, degraded, .. } = self.call(refine(request)).await?;
        let sent = values.len();
        let entries: Vec<_> =
            values.into_iter().filter_map(|entry| Entry::from_json(entry).opened(&place)).collect();
        let skipped = sent - entries.len();
        Ok((Page { entries, cursor: cursor.map(Cursor), version, degraded }, skipped))
    }
}
