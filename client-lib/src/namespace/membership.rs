//! Joining a namespace, staying in it, and leaving.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{Address, Invalid, Key, Secret, Ttl, Weight};
use keyquay_redir::{Registration, Tree};

use super::Namespace;
use super::table::{Remote, flatten};
use crate::lease::Renewable;
use crate::{Client, Error, Lease, random_secret};

/// The terms on which to join a namespace.
///
/// ```no_run
/// # async fn f(cache: keyquay_client::Namespace) -> Result<(), keyquay_client::Error> {
/// let join = keyquay_client::Join::new("10.0.0.7:6379", std::time::Duration::from_secs(60));
/// let membership = cache.join_with(join.weight(64)).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Join {
    address: String,
    ttl: Duration,
    id: Option<Key>,
    weight: Option<u16>,
    secret: Option<Secret>,
}

impl Join {
    /// The terms of [`Namespace::join`].
    pub fn new(address: &str, ttl: Duration) -> Self {
        Self { address: address.to_owned(), ttl, id: None, weight: None, secret: None }
    }

    /// Joins under 1 to 256 ids, derived from the address. The more ids the members have, the closer
    /// each one's share of the keys comes to its share of the weight.
    pub fn weight(self, weight: u16) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Instead of a weight: joins under this id.
    pub fn id(self, id: impl Into<Key>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Lets whoever knows `secret` make the member [leave](Namespace::leave).
    pub fn secret(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }
}

impl Namespace {
    /// Joins with the SHA-1 of `address` as id, and stays until the [`Membership`] leaves or is
    /// dropped. If this program dies, lookups still find it for up to `ttl`.
    ///
    /// The address is 1 to 255 bytes of any text that the other members understand. A join takes
    /// several puts. If one fails after the first, the error is [`OutcomeUnknown`](crate::ErrorCode), and
    /// the member may be found until `ttl` has passed.
    pub async fn join(&self, address: &str, ttl: Duration) -> Result<Membership, Error> {
        self.join_with(Join::new(address, ttl)).await
    }

    /// Joins with an id of your choice.
    pub async fn join_as(
        &self,
        id: impl Into<Key>,
        address: &str,
        ttl: Duration,
    ) -> Result<Membership, Error> {
        self.join_with(Join::new(address, ttl).id(id)).await
    }

    /// Joins with a weight, an id or a secret. See [`Join`] for an example.
    pub async fn join_with(&self, join: Join) -> Result<Membership, Error> {
        let (address, ttl) = (Address::new(join.address)?, join.ttl.try_into()?);
        let ids = match (join.id, join.weight) {
            (Some(_), Some(_)) => return Err(Invalid::Conflict("id", "weight").into()),
            (Some(id), None) => vec![Registration::new(address, Some(id))],
            (None, weight) => Registration::weighted(&address, Weight::new(weight.unwrap_or(1))?),
        };
        let (id, secret) = (ids[0].id(), join.secret.unwrap_or_else(random_secret));
        let member = KeptMember { tree: self.tree.clone(), ids, ttl, secret };
        Ok(Membership { id, lease: Lease::start(&self.client, member).await? })
    }

    /// Removes the member that joined at `address` with this secret, under all the ids of its
    /// weight, and says whether there was one. One that is still refreshing will come back.
    pub async fn leave(&self, address: &str, secret: &Secret) -> Result<bool, Error> {
        let (table, address) = (Remote::new(&self.client), Address::new(address)?);
        self.tree.leave_weighted(&table, &address, Weight::ONE, secret).await.map_err(flatten)
    }

    /// The same, for a member that chose its id.
    pub async fn leave_as(
        &self,
        id: impl Into<Key>,
        address: &str,
        secret: &Secret,
    ) -> Result<bool, Error> {
        let member = Registration::new(Address::new(address)?, Some(id.into()));
        self.tree.leave(&Remote::new(&self.client), &member, secret).await.map_err(flatten)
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
    /// The member's id, or the first of them.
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
    ids: Vec<Registration>,
    ttl: Ttl,
    secret: Secret,
}

impl Renewable for KeptMember {
    async fn renew(&mut self, client: &Client) -> Result<Duration, Error> {
        let (table, secret_hash) = (Remote::new(client), Some(self.secret.digest()));
        let joined = self.tree.join_each(&table, &self.ids, secret_hash, self.ttl).await;
        joined.map(Ttl::as_duration).map_err(flatten)
    }

    async fn withdraw(self, client: &Client) -> Result<(), Error> {
        let left = self.tree.leave_each(&Remote::new(client), &self.ids, &self.secret).await;
        left.map(drop).map_err(flatten)
    }
}
