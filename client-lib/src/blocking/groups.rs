//! Groups, without `async`.

use std::sync::Arc;
use std::time::Duration;

use super::{Client, Feed, Lease, Runtime};
use crate::{Error, Event, Evicted, Grant, GroupEntry, Key, PublicKey, Removed, SigningKey};

wrapper! {
    /// A blocking [`Group`](crate::Group).
    #[derive(Clone)]
    Group
}

impl Client {
    /// As [`Client::group`](crate::Client::group).
    pub fn group(&self, owner: PublicKey, key: impl Into<Key>) -> Group {
        Group { inner: self.inner.group(owner, key), runtime: self.runtime.clone() }
    }
}

impl Group {
    /// As [`Group::grant`](crate::Group::grant).
    pub fn grant(
        &self,
        owner: &SigningKey,
        writer: PublicKey,
        ttl: Duration,
    ) -> Result<Grant, Error> {
        self.inner.grant(owner, writer, ttl)
    }

    waiting_for! { Group:
        fn put(
            writer: &SigningKey, grant: &Grant, value: impl AsRef<[u8]>, ttl: Duration
        ) -> GroupEntry;
        fn remove(writer: &SigningKey, grant: &Grant) -> Removed;
        fn evict(owner: &SigningKey, writer: PublicKey, ttl: Duration) -> Evicted;
        fn wait_for(count: usize, patience: Duration) -> Vec<GroupEntry>;
    }

    /// As [`Group::keep_alive`](crate::Group::keep_alive), but blocking for the first put.
    pub fn keep_alive(
        &self,
        writer: SigningKey,
        grant: Grant,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        self.keep_alive_with(writer, move || grant, value, ttl)
    }

    /// As [`Group::keep_alive_with`](crate::Group::keep_alive_with), but blocking for the first
    /// put.
    pub fn keep_alive_with(
        &self,
        writer: SigningKey,
        grant: impl FnMut() -> Grant + Send + 'static,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        let inner = self.runtime.block_on(self.inner.keep_alive_with(writer, grant, value, ttl))?;
        Ok(Lease { inner, runtime: self.runtime.clone() })
    }

    /// As [`Group::entries`](crate::Group::entries), but an iterator.
    pub fn entries(&self) -> Feed<GroupEntry> {
        Feed { inner: self.inner.entries(), runtime: self.runtime.clone() }
    }

    /// As [`Group::watch`](crate::Group::watch), but an iterator.
    pub fn watch(&self) -> Feed<Event<GroupEntry>> {
        Feed { inner: self.inner.watch(), runtime: self.runtime.clone() }
    }
}
