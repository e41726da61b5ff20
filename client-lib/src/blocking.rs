//! The same client for programs without `async`. It runs one thread of its own, on which leases
//! and memberships are renewed while the program does other things.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let client = keyquay_client::blocking::Client::new("http://127.0.0.1:5851")?;
//! client.put("colors", "red", Duration::from_secs(600))?;
//! for entry in client.entries("colors") {
//!     println!("{:?}", entry?.value);
//! }
//! # Ok::<(), keyquay_client::Error>(())
//! ```
//!
//! # Panics
//!
//! Its calls panic if made from an async task, which they would otherwise stall.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub use self::claims::Claim;
pub use self::groups::Group;
use crate::{
    Builder, Consistency, ContentHash, Digest, Entry, Error, Event, Handover, Immutable, Join, Key,
    Lookup, Member, MemberEvent, MemberId, Page, PublicKey, Query, Removed, RoomEvent, RoomMember,
    Route, RouteMode, Secret, Signed, SignedRecord, SigningKey, Status, Stored,
};

/// Defines methods that wait for their async namesakes in `crate::$owner`.
macro_rules! waiting_for {
    ($owner:ident: $(fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)+) => {$(
        #[doc = concat!(
            "As [`", stringify!($owner), "::", stringify!($name), "`]",
            "(crate::", stringify!($owner), "::", stringify!($name), "), but blocking.",
        )]
        pub fn $name(&self, $($argument: $kind),*) -> Result<$output, Error> {
            self.runtime.block_on(self.inner.$name($($argument),*))
        }
    )+};
}

/// Defines a type that pairs its async namesake with the runtime that drives it.
macro_rules! wrapper {
    ($(#[$attribute:meta])* $name:ident $(<$item:ident>)?) => {
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name $(<$item>)? {
            inner: crate::$name $(<$item>)?,
            runtime: Arc<Runtime>,
        }
    };
}

// After the macros, which they use.
mod claims;
mod groups;

wrapper! {
    /// A blocking [`Client`](crate::Client). Clones are cheap and share connections.
    #[derive(Clone)]
    Client
}

wrapper! {
    /// A blocking [`Namespace`](crate::Namespace).
    ///
    /// ```no_run
    /// # let client = keyquay_client::blocking::Client::new("http://127.0.0.1:5851")?;
    /// let cache = client.namespace("cache-5be1c07a")?;
    /// let membership = cache.join("10.0.0.7:6379", std::time::Duration::from_secs(60))?;
    /// assert!(cache.lookup("user:42", 0)?.is_some());
    /// membership.leave()?;
    /// # Ok::<(), keyquay_client::Error>(())
    /// ```
    #[derive(Clone)]
    Namespace
}

wrapper! {
    /// A blocking [`Lease`](crate::Lease).
    ///
    /// ```no_run
    /// # let client = keyquay_client::blocking::Client::new("http://127.0.0.1:5851")?;
    /// let ttl = std::time::Duration::from_secs(60);
    /// let lease = client.keep_alive("printers", "10.0.0.9:631", ttl)?;
    /// // Print for a while.
    /// if let Some(error) = lease.failure() {
    ///     eprintln!("cannot renew: {error}");
    /// }
    /// lease.release()?;
    /// # Ok::<(), keyquay_client::Error>(())
    /// ```
    #[must_use = "the renewals stop when the lease is dropped"]
    Lease
}

wrapper! {
    /// A blocking [`Membership`](crate::Membership).
    #[must_use = "the refreshes stop when the membership is dropped"]
    Membership
}

wrapper! {
    /// A blocking [`Follower`](crate::Follower), which has all that one's methods.
    #[derive(Clone)]
    Follower
}

wrapper! {
    /// A [`Feed`](crate::Feed) as an iterator.
    #[must_use = "nothing is fetched until the feed is read"]
    Feed<T>
}

wrapper! {
    /// A blocking [`Room`](crate::Room). One thread can read a clone while another sends.
    #[derive(Clone)]
    #[must_use = "the room is left when this is dropped"]
    Room
}

impl Builder {
    /// As [`Builder::build`], but makes a [`blocking::Client`](Client).
    pub fn build_blocking(self) -> Result<Client, Error> {
        Ok(Client { inner: self.build()?, runtime: Arc::new(Runtime::start()?) })
    }
}

impl Client {
    /// A client of one gateway, with the default settings. For others, use
    /// [`Builder::build_blocking`].
    pub fn new(gateway: impl Into<String>) -> Result<Self, Error> {
        Builder::default().gateway(gateway).build_blocking()
    }

    /// A client on the same connections that asks for another consistency.
    pub fn with_consistency(&self, consistency: Consistency) -> Self {
        Self { inner: self.inner.with_consistency(consistency), runtime: self.runtime.clone() }
    }

    /// As [`Client::encrypted`](crate::Client::encrypted).
    pub fn encrypted(&self, secret: &str) -> Result<Self, Error> {
        Ok(Self { inner: self.inner.encrypted(secret)?, runtime: self.runtime.clone() })
    }

    waiting_for! { Client:
        fn put(key: impl Into<Key>, value: impl AsRef<[u8]>, ttl: Duration) -> Stored;
        fn put_removable(
            key: impl Into<Key>, value: impl AsRef<[u8]>, ttl: Duration, secret: &Secret
        ) -> Stored;
        fn replace(
            key: impl Into<Key>, value: impl AsRef<[u8]>, ttl: Duration, secret: &Secret
        ) -> Stored;
        fn remove(key: impl Into<Key>, value: impl AsRef<[u8]>, secret: &Secret) -> Removed;

        fn get(query: impl Into<Query>) -> Page;
        fn wait_for(query: impl Into<Query>, count: usize, patience: Duration) -> Page;
        fn wait_for_change(query: impl Into<Query>, version: Digest, patience: Duration) -> Page;

        fn put_immutable(value: impl AsRef<[u8]>, ttl: Duration) -> Immutable;
        fn get_immutable(hash: ContentHash) -> Option<Immutable>;

        fn put_signed(
            signing_key: &SigningKey, key: impl Into<Key>, value: impl AsRef<[u8]>, ttl: Duration
        ) -> Signed;
        fn remove_signed(signing_key: &SigningKey, key: impl Into<Key>) -> Removed;
        fn publish(record: &SignedRecord) -> ();
        fn get_signed(public_key: PublicKey, key: impl Into<Key>) -> Option<Signed>;
        fn wait_for_signed(
            public_key: PublicKey, key: impl Into<Key>, after: Option<u64>, patience: Duration
        ) -> Option<Signed>;

        fn status() -> Status;
        fn route(key: impl Into<Key>, mode: RouteMode) -> Route;
        fn whoami() -> IpAddr;
    }

    /// As [`Client::entries`](crate::Client::entries), but an iterator.
    pub fn entries(&self, query: impl Into<Query>) -> Feed<Entry> {
        Feed { inner: self.inner.entries(query), runtime: self.runtime.clone() }
    }

    /// As [`Client::watch`](crate::Client::watch), but an iterator.
    pub fn watch(&self, key: impl Into<Key>) -> Feed<Event> {
        Feed { inner: self.inner.watch(key), runtime: self.runtime.clone() }
    }

    /// As [`Client::keep_alive`](crate::Client::keep_alive), but blocking for the first put.
    pub fn keep_alive(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        let inner = self.runtime.block_on(self.inner.keep_alive(key, value, ttl))?;
        Ok(Lease { inner, runtime: self.runtime.clone() })
    }

    /// As [`Client::keep_removable`](crate::Client::keep_removable), but blocking for the first put.
    pub fn keep_removable(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        secret: Secret,
    ) -> Result<Lease, Error> {
        let inner = self.runtime.block_on(self.inner.keep_removable(key, value, ttl, secret))?;
        Ok(Lease { inner, runtime: self.runtime.clone() })
    }

    /// As [`Client::keep_signed`](crate::Client::keep_signed), but blocking for the first put.
    pub fn keep_signed(
        &self,
        signing_key: SigningKey,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        let inner = self.runtime.block_on(self.inner.keep_signed(signing_key, key, value, ttl))?;
        Ok(Lease { inner, runtime: self.runtime.clone() })
    }

    /// As [`Client::namespace`](crate::Client::namespace).
    pub fn namespace(&self, name: &str) -> Result<Namespace, Error> {
        Ok(Namespace { inner: self.inner.namespace(name)?, runtime: self.runtime.clone() })
    }

    /// As [`Client::namespace_with_branching`](crate::Client::namespace_with_branching).
    pub fn namespace_with_branching(&self, name: &str, branching: u16) -> Result<Namespace, Error> {
        let inner = self.inner.namespace_with_branching(name, branching)?;
        Ok(Namespace { inner, runtime: self.runtime.clone() })
    }
}

impl Namespace {
    /// As [`Namespace::join`](crate::Namespace::join), but blocking for the first join.
    pub fn join(&self, address: &str, ttl: Duration) -> Result<Membership, Error> {
        let inner = self.runtime.block_on(self.inner.join(address, ttl))?;
        Ok(Membership { inner, runtime: self.runtime.clone() })
    }

    /// As [`Namespace::join_as`](crate::Namespace::join_as), but blocking for the first join.
    pub fn join_as(
        &self,
        id: impl Into<Key>,
        address: &str,
        ttl: Duration,
    ) -> Result<Membership, Error> {
        let inner = self.runtime.block_on(self.inner.join_as(id, address, ttl))?;
        Ok(Membership { inner, runtime: self.runtime.clone() })
    }

    /// As [`Namespace::join_with`](crate::Namespace::join_with), but blocking for the first join.
    pub fn join_with(&self, join: Join) -> Result<Membership, Error> {
        let inner = self.runtime.block_on(self.inner.join_with(join))?;
        Ok(Membership { inner, runtime: self.runtime.clone() })
    }

    waiting_for! { Namespace:
        fn leave(address: &str, secret: &Secret) -> bool;
        fn leave_as(id: impl Into<Key>, address: &str, secret: &Secret) -> bool;
        fn lookup(key: impl Into<Key>, successors: usize) -> Option<Lookup>;
        fn wait_for_member(key: impl Into<Key>, successors: usize, patience: Duration) -> Option<Lookup>;
    }

    /// As [`Namespace::watch`](crate::Namespace::watch), but an iterator.
    pub fn watch(&self) -> Feed<MemberEvent> {
        Feed { inner: self.inner.watch(), runtime: self.runtime.clone() }
    }

    /// As [`Namespace::follow`](crate::Namespace::follow), but blocking for the first reading.
    pub fn follow(&self) -> Result<Follower, Error> {
        let inner = self.runtime.block_on(self.inner.follow())?;
        Ok(Follower { inner, runtime: self.runtime.clone() })
    }

    /// As [`Namespace::members`](crate::Namespace::members), but an iterator.
    pub fn members(&self) -> Feed<Member> {
        Feed { inner: self.inner.members(), runtime: self.runtime.clone() }
    }
}

impl Lease {
    /// Whether the last renewal that succeeded still holds.
    pub fn is_live(&self) -> bool {
        self.inner.is_live()
    }

    /// Why the latest renewal failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.inner.failure()
    }

    /// Stops the renewals and removes the value. If that fails, the value still expires.
    pub fn release(self) -> Result<(), Error> {
        self.runtime.block_on(self.inner.release())
    }
}

impl Membership {
    /// The member's id.
    pub fn id(&self) -> Key {
        self.inner.id()
    }

    /// Whether the last refresh that succeeded still holds.
    pub fn is_live(&self) -> bool {
        self.inner.is_live()
    }

    /// Why the latest refresh failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.inner.failure()
    }

    /// Stops the refreshes and leaves the namespace. If that fails, the member still expires.
    pub fn leave(self) -> Result<(), Error> {
        self.runtime.block_on(self.inner.leave())
    }
}

impl Follower {
    /// As [`Follower::handovers`](crate::Follower::handovers), but an iterator.
    pub fn handovers(&self, address: &str) -> Feed<Handover> {
        Feed { inner: self.inner.handovers(address), runtime: self.runtime.clone() }
    }
}

impl std::ops::Deref for Follower {
    type Target = crate::Follower;

    fn deref(&self) -> &crate::Follower {
        &self.inner
    }
}

impl Client {
    /// As [`Client::with_shared_socket`](crate::Client::with_shared_socket).
    pub fn with_shared_socket(&self) -> Self {
        Self { inner: self.inner.with_shared_socket(), runtime: self.runtime.clone() }
    }

    /// As [`Client::enter_room`](crate::Client::enter_room), but blocking.
    pub fn enter_room(&self, key: impl Into<Key>, state: impl Serialize) -> Result<Room, Error> {
        self.room(self.inner.enter_room(key, state))
    }

    /// As [`Client::enter_room_as`](crate::Client::enter_room_as), but blocking.
    pub fn enter_room_as(
        &self,
        key: impl Into<Key>,
        secret: &Secret,
        state: impl Serialize,
    ) -> Result<Room, Error> {
        self.room(self.inner.enter_room_as(key, secret, state))
    }

    /// As [`Client::watch_room`](crate::Client::watch_room), but blocking.
    pub fn watch_room(&self, key: impl Into<Key>) -> Result<Room, Error> {
        self.room(self.inner.watch_room(key))
    }

    waiting_for! { Client:
        fn room_members(key: impl Into<Key>) -> Vec<RoomMember>;
        fn send_to_room(key: impl Into<Key>, data: impl Serialize) -> ();
    }

    fn room(&self, open: impl Future<Output = Result<crate::Room, Error>>) -> Result<Room, Error> {
        Ok(Room { inner: self.runtime.block_on(open)?, runtime: self.runtime.clone() })
    }
}

impl Room {
    /// The caller's own id, unless it only watches.
    pub fn id(&self) -> Option<MemberId> {
        self.inner.id()
    }

    /// The members as last heard of, in id order.
    pub fn members(&self) -> Vec<RoomMember> {
        self.inner.members()
    }

    /// The events that [`Room::next`](crate::Room::next) gives, as an iterator.
    pub fn events(&self) -> impl Iterator<Item = Result<RoomEvent, Error>> {
        std::iter::from_fn(|| self.runtime.block_on(self.inner.next()))
    }

    waiting_for! { Room:
        fn send(data: impl Serialize) -> ();
        fn send_to(member: MemberId, data: impl Serialize) -> ();
        fn set_state(state: impl Serialize) -> ();
    }

    /// Leaves the room, and waits until the gateway knows.
    pub fn leave(self) {
        self.runtime.block_on(self.inner.leave());
    }
}

impl<T> Iterator for Feed<T> {
    type Item = Result<T, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.runtime.block_on(self.inner.next())
    }
}

/// A tokio runtime that can be dropped anywhere, and does not wait for a slow DNS query when it is.
#[derive(Debug)]
struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    fn start() -> Result<Self, Error> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("keyquay-client").enable_all();
        Ok(Self(Some(builder.build().map_err(Error::setup)?)))
    }

    fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.0.as_ref().expect("it is there until it is dropped").block_on(future)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
