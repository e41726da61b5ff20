//! Immutable records: values addressed by their own SHA-256, which the client checks.

use std::time::Duration;

use keyquay_protocol::json::{GetImmutableReply, PutImmutableReply, PutImmutableRequest};
use keyquay_protocol::{ContentHash, Key, Value};
use reqwest::Method;

use crate::encryption::Purpose;
use crate::request::{Request, optional};
use crate::write::base64;
use crate::{Client, Error};

/// These records have no key, so they are all encrypted as if under this one.
const NO_KEY: Key = Key::from_bytes([0; 20]);

/// A value that is known to have its hash.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Immutable {
    /// The SHA-256 of the value as it is stored, by which to get it.
    pub hash: ContentHash,
    /// The value.
    pub value: Value,
    /// The whole seconds it has left.
    pub ttl: Duration,
    /// No majority of its replicas could be reached.
    pub degraded: bool,
}

impl Client {
    /// Stores `value` under its own SHA-256, for `ttl`. Anyone can renew it; nobody can change or
    /// remove it.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let stored = client.put_immutable("terms", std::time::Duration::from_secs(600)).await?;
    /// let found = client.get_immutable(stored.hash).await?;
    /// assert_eq!(found.map(|found| found.value), Some(stored.value));
    /// # Ok(()) }
    /// ```
    pub async fn put_immutable(
        &self,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Immutable, Error> {
        let (value, ttl) = (Value::new(value)?, Some(ttl.try_into()?));
        let stored = self.place(NO_KEY).seal(Purpose::Immutable, &value)?;
        let body = PutImmutableRequest { value: None, value_base64: Some(base64(&stored)), ttl };
        let request = Request::write(Method::POST, "immutable".into(), &body, self.consistency);
        let PutImmutableReply { ttl, degraded, .. } = self.call(request).await?;
        let ttl = Duration::from_secs(ttl.into());
        Ok(Immutable { hash: ContentHash::of(&stored), value, ttl, degraded })
    }

    /// Reads the value that has `hash`, if there is one. A gateway that sends any other is passed
    /// over. See [`Client::put_immutable`] for an example.
    pub async fn get_immutable(&self, hash: ContentHash) -> Result<Option<Immutable>, Error> {
        let request = &Request::read(format!("immutable/{hash}"), self.consistency);
        let found = self.with_failover(|gateway| async move {
            let GetImmutableReply { value_base64: value, ttl, degraded, .. } =
                gateway.fetch(request, self.timeout).await?;
            if ContentHash::of(&value) != hash {
                return Err(gateway.forged());
            }
            let ttl = Duration::from_secs(ttl.into());
            let value = self.place(NO_KEY).open(Purpose::Immutable, value);
            Ok(value.map(|value| Immutable { hash, value, ttl, degraded }))
        });
        Ok(optional(found.await)?.flatten())
    }
}
