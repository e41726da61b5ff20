//! Namespaces: ReDiR run here in the client, on plain puts and gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keyquay_protocol::{
    Address, Digest, ErrorCode, Key, MAX_PAGE_ENTRIES, Problem, Secret, Ttl, Value,
};
use keyquay_redir::{
    self as redir, Lookup, Member, Members, MembersCursor, Registration, Table, Tree,
};

use crate::lease::Renewable;
use crate::{Client, Cursor, Error, Feed, Lease, Query, random_secret};

/// A group of hosts that share out keys among themselves: each key belongs to the member whose id
/// is the next at or above it. Anyone who knows the name can join.
///
/// It learns where in the namespace's tree to look first, so keep it, or a clone, between lookups.
///
/// ```no_run
/// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
/// let cache = client.namespace("cache-5be1c07a")?;
/// let membership = cache.join("10.0.0.7:6379", std::time::Duration::from_secs(60)).await?;
///
/// match cache.lookup("user:42", 2).await? {
///     Some(found) => found.in_order().for_each(|member| println!("try {}", member.address)),
///     None => println!("the namespace is empty"),
/// }
/// membership.leave().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Namespace {
    client: Client,
    tree: Arc<Tree>,
}

impl Client {
    /// The namespace called `name`, of 1 to 128 bytes. Nothing is sent yet.
    pub fn namespace(&self, name: &str) -> Result<Namespace, Error> {
        self.refuse_if_encrypted("a namespace")?;
        Ok(Namespace { client: self.clone(), tree: Arc::new(Tree::new(name.parse()?)) })
    }

    /// A namespace whose tree has a branching factor other than 10, from 2 to 256. All who use it
    /// must give the same one, which rules out the gateways' own namespace routes.
    ///
    /// ```
    /// # let client = keyquay_client::Client::new("http://127.0.0.1:5851")?;
    /// let sensors = client.namespace_with_branching("sensors", 64)?;
    /// # Ok::<(), keyquay_client::Error>(())
    /// ```
    pub fn namespace_with_branching(&self, name: &str, branching: u16) -> Result<Namespace, Error> {
        self.refuse_if_encrypted("a namespace")?;
        let tree = Tree::new(name.parse()?).with_branching(branching)?;
        Ok(Namespace { client: self.clone(), tree: Arc::new(tree) })
    }
}

impl Namespace {
    /// Joins with the SHA-1 of `address` as id, and stays until the [`Membership`] leaves or is
    /// dropped. If this program dies, lookups still find it for up to `ttl`.
    ///
    /// The address is 1 to 255 bytes of any text that the other members understand. A join takes
    /// several puts. If one fails after the first, the error is [`ErrorCode::OutcomeUnknown`], and
    /// the member may be found until `ttl` has passed.
    pub async fn join(&self, address: &str, ttl: Duration) -> Result<Membership, Error> {
        self.join_as(Key::hash(address), address, ttl).await
    }

    /// Joins with an id of your choice. Joining under several evens out the members' shares.
    ///
    /// ```no_run
    /// # async fn f(cache: keyquay_client::Namespace) -> Result<(), keyquay_client::Error> {
    /// let (address, ttl) = ("10.0.0.7:6379", std::time::Duration::from_secs(60));
    /// let mut memberships = Vec::new();
    /// for share in 0..8 {
    ///     memberships.push(cache.join_as(format!("{address}#{share}"), address, ttl).await?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn join_as(
        &self,
        id: impl Into<Key>,
        address: &str,
        ttl: Duration,
    ) -> Result<Membership, Error> {
        let id = id.into();
        let member = KeptMember {
            tree: self.tree.clone(),
            registration: Registration::new(Address::new(address)?, Some(id)),
            ttl: ttl.try_into()?,
            secret: random_secret(),
        };
        Ok(Membership { id, lease: Lease::start(&self.client, member).await? })
    }

    /// Finds the member responsible for `key`, and up to `successors` members after it to try if
    /// that one has crashed. Gives `None` if the namespace is empty.
    pub async fn lookup(
        &self,
        key: impl Into<Key>,
        successors: usize,
    ) -> Result<Option<Lookup>, Error> {
        let table = Remote::new(&self.client);
        let found = self.tree.lookup(&table, key.into(), successors).await.map_err(flatten)?;
        if found.is_none() {
            table.confirm_empty()?;
        }
        Ok(found)
    }

    /// Lists every member, in id order. An error ends the feed.
    ///
    /// ```no_run
    /// # async fn f(cache: keyquay_client::Namespace) -> Result<(), keyquay_client::Error> {
    /// let mut members = cache.members();
    /// while let Some(member) = members.next().await {
    ///     println!("{}", member?.address);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn members(&self) -> Feed<Member> {
        let namespace = self.clone();
        Feed::paged(None, move |cursor: Option<MembersCursor>| {
            let namespace = namespace.clone();
            async move {
                let page = namespace.members_page(cursor.as_ref()).await?;
                Ok((page.members, page.cursor.map(Some)))
            }
        })
    }

    /// Reads one page of that list: the first, or the one at `cursor`. Unlike the feed, a page says
    /// whether it is `degraded`, which matters with [`Consistency::Available`](crate::Consistency).
    pub async fn members_page(&self, cursor: Option<&MembersCursor>) -> Result<Members, Error> {
        let table = Remote::new(&self.client);
        let page = self.tree.members(&table, cursor, MAX_PAGE_ENTRIES).await.map_err(flatten)?;
        if page.members.is_empty() {
            table.confirm_empty()?;
        }
        Ok(page)
    }
}

/// Keeps a member in its namespace. Dropping it stops the refreshes and leaves the member to
/// expire. See [`Namespace`] for an example.
#[derive(Debug)]
#[must_use = "the refreshes stop when the membership is dropped"]
pub struct Membership {
    id: Key,
    lease: Lease,
}

impl Membership {
    /// The member's id.
    pub fn id(&self) -> Key {
        self.id
    }

    /// Whether the last refresh that succeeded still holds.
    pub fn is_live(&self) -> bool {
        self.lease.is_live()
    }

    /// Why the latest refresh failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.lease.failure()
    }

    /// Waits for a refresh to fail, as [`Lease::next_failure`] does.
    pub async fn next_failure(&mut self) -> Error {
        self.lease.next_failure().await
    }

    /// Stops the refreshes and leaves the namespace. If that fails, the member still expires.
    pub async fn leave(self) -> Result<(), Error> {
        self.lease.release().await
    }
}

struct KeptMember {
    tree: Arc<Tree>,
    registration: Registration,
    ttl: Ttl,
    secret: Secret,
}

impl Renewable for KeptMember {
    async fn renew(&mut self, client: &Client) -> Result<Duration, Error> {
        let (table, secret_hash) = (Remote::new(client), Some(self.secret.digest()));
        let joined = self.tree.join(&table, &self.registration, secret_hash, self.ttl).await;
        joined.map(Ttl::as_duration).map_err(flatten)
    }

    async fn withdraw(self, client: &Client) -> Result<(), Error> {
        let left = self.tree.leave(&Remote::new(client), &self.registration, &self.secret).await;
        left.map(drop).map_err(flatten)
    }
}

/// Keyquay as ReDiR's table.
struct Remote<'a> {
    client: &'a Client,
    /// A read has lacked a majority, which only a client with a weaker consistency allows.
    degraded: AtomicBool,
}

impl<'a> Remote<'a> {
    fn new(client: &'a Client) -> Self {
        Self { client, degraded: AtomicBool::new(false) }
    }

    /// "No members" has no place to say that it is only a guess, so then it is an error.
    fn confirm_empty(&self) -> Result<(), Error> {
        if !self.degraded.load(Ordering::Relaxed) {
            return Ok(());
        }
        let detail = "no member was found, but no majority of the replicas could be asked";
        Err(refusal(ErrorCode::Unavailable, detail.into(), None))
    }
}

impl Table for Remote<'_> {
    type Error = Error;
    type Cursor = Cursor;

    async fn get(&self, key: Key, cursor: Option<Cursor>) -> Result<redir::Page<Cursor>, Error> {
        let query = Query::new(key).limit(MAX_PAGE_ENTRIES);
        let page = self.client.get(cursor.into_iter().fold(query, Query::starting_at)).await?;
        self.degraded.fetch_or(page.degraded, Ordering::Relaxed);
        let entries = page.entries.into_iter();
        let entries =
            entries.map(|entry| redir::Entry::new(entry.value, entry.secret_hash, entry.ttl));
        Ok(redir::Page::new(entries.collect(), page.cursor, page.degraded))
    }

    async fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Option<Ttl>, Error> {
        match self.client.put_entry(key, &value, secret_hash, ttl).await {
            // A grant of no time at all is not worth failing the join over: it is renewed at once.
            Ok(stored) => Ok(Some(stored.ttl.max(Duration::from_secs(1)).try_into()?)),
            Err(error) if error.code() == Some(ErrorCode::Removed) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn remove(&self, key: Key, value: Value, secret: &Secret) -> Result<(), Error> {
        self.client.remove(key, value, secret).await.map(drop)
    }
}

fn flatten(error: redir::Error<Error>) -> Error {
    let detail = error.to_string();
    match error {
        redir::Error::Table(error) => error,
        redir::Error::Removed => refusal(ErrorCode::Removed, detail, None),
        redir::Error::Unfinished(cause) => {
            refusal(ErrorCode::OutcomeUnknown, detail, flatten(*cause).retry_after())
        }
        _ => Error::Flooded,
    }
}

fn refusal(code: ErrorCode, detail: String, retry_after: Option<Duration>) -> Error {
    Error::Refused { problem: Problem::new(code, detail), retry_after }
}
