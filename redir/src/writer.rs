//! The writes of one join or leave, so that a failure can say whether any came before it.

use keyquay_protocol::{Digest, Key, Secret, Ttl, Value};

use crate::pointer::Pointer;
use crate::{Error, Table};

pub(crate) struct Writer<'a, T> {
    table: &'a T,
    has_written: bool,
}

impl<'a, T: Table> Writer<'a, T> {
    pub(crate) fn new(table: &'a T) -> Self {
        Self { table, has_written: false }
    }

    /// Gives the TTL granted, or `ttl` if the entry was there already for longer.
    pub(crate) async fn put(
        &mut self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Ttl, Error<T::Error>> {
        let stored = self.table.put(key, value, secret_hash, ttl).await.map_err(Error::Table);
        self.note(stored.and_then(|granted| Ok(granted.ok_or(Error::Removed)?.min(ttl))))
    }

    pub(crate) async fn point(
        &mut self,
        key: Key,
        pointer: Pointer,
        ttl: Ttl,
    ) -> Result<Ttl, Error<T::Error>> {
        self.put(key, pointer.encode(), None, ttl).await
    }

    pub(crate) async fn remove(
        &mut self,
        key: Key,
        value: Value,
        secret: &Secret,
    ) -> Result<(), Error<T::Error>> {
        let removed = self.table.remove(key, value, secret).await;
        self.note(removed.map_err(Error::Table))
    }

    fn note<R>(&mut self, outcome: Result<R, Error<T::Error>>) -> Result<R, Error<T::Error>> {
        self.has_written |= outcome.is_ok();
        outcome.map_err(|cause| match self.has_written {
            true => Error::Unfinished(Box::new(cause)),
            false => cause,
        })
    }
}
