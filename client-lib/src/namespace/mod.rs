//! Namespaces: ReDiR run here in the client, on plain puts and gets.

mod follower;
mod membership;
mod table;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{Key, MAX_PAGE_ENTRIES};
use keyquay_redir::{Lookup, Member, Members, MembersCursor, Tree};
use tokio::time::timeout;

pub use self::follower::{Follower, Handover};
pub use self::membership::{Join, Membership};
use self::table::{Remote, flatten};
pub use self::watch::MemberEvent;
use crate::request::FOR_EVER;
use crate::{Client, Error, Feed};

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
    /// must give the same one, which rules out the gateways' own namespace routes, and watches.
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

    /// The same, but if the namespace is empty, waits up to `patience` for its first member.
    pub async fn wait_for_member(
        &self,
        key: impl Into<Key>,
        successors: usize,
        patience: Duration,
    ) -> Result<Option<Lookup>, Error> {
        let key = key.into();
        if let Some(found) = self.lookup(key, successors).await? {
            return Ok(Some(found));
        }
        let waiting = async {
            let mut watch = self.watch();
            // A member that has joined may have left again.
            while watch.next().await.transpose()?.is_some() {
                if let Some(found) = self.lookup(key, successors).await? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        timeout(patience.min(FOR_EVER), waiting).await.unwrap_or(Ok(None))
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
