//! Claims, without `async`.

use std::sync::Arc;
use std::time::Duration;

use super::{Client, Runtime};
use crate::{Error, Holder, Key};

wrapper! {
    /// A blocking [`Claim`](crate::Claim).
    ///
    /// ```no_run
    /// # fn do_a_little_work(fence: u64) {}
    /// # let client = keyquay_client::blocking::Client::new("http://127.0.0.1:5851")?;
    /// let claim = client.claim("indexer", "", std::time::Duration::from_secs(60))?;
    /// while claim.is_held() {
    ///     do_a_little_work(claim.fence());
    /// }
    /// # Ok::<(), keyquay_client::Error>(())
    /// ```
    #[must_use = "the renewals stop when the claim is dropped"]
    Claim
}

impl Client {
    /// As [`Client::claim`](crate::Client::claim), but blocking.
    pub fn claim(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Claim, Error> {
        self.wait_to_claim(key, value, ttl, Duration::ZERO)
    }

    /// As [`Client::wait_to_claim`](crate::Client::wait_to_claim), but blocking.
    pub fn wait_to_claim(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        patience: Duration,
    ) -> Result<Claim, Error> {
        let inner = self.runtime.block_on(self.inner.wait_to_claim(key, value, ttl, patience))?;
        Ok(Claim { inner, runtime: self.runtime.clone() })
    }

    waiting_for! { Client:
        fn holder(key: impl Into<Key>) -> Option<Holder>;
        fn wait_for_holder(
            key: impl Into<Key>, after: Option<u64>, patience: Duration
        ) -> Option<Holder>;
    }
}

impl Claim {
    /// As [`Claim::fence`](crate::Claim::fence).
    pub fn fence(&self) -> u64 {
        self.inner.fence()
    }

    /// As [`Claim::is_held`](crate::Claim::is_held).
    pub fn is_held(&self) -> bool {
        self.inner.is_held()
    }

    /// As [`Claim::time_left`](crate::Claim::time_left).
    pub fn time_left(&self) -> Duration {
        self.inner.time_left()
    }

    /// As [`Claim::lost`](crate::Claim::lost), but blocking.
    pub fn wait_until_lost(&self) -> Error {
        self.runtime.block_on(self.inner.lost())
    }

    waiting_for! { Claim:
        fn set_value(value: impl AsRef<[u8]>) -> ();
    }

    /// Frees the key at once. If that fails, the claim still runs out.
    pub fn release(self) -> Result<(), Error> {
        self.runtime.block_on(self.inner.release())
    }
}
