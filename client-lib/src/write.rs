//! Adding values to plain keys, and removing them.

use std::time::Duration;

use keyquay_protocol::json::{PutReply, PutRequest, RemoveReply, RemoveRequest};
use keyquay_protocol::{Digest, Invalid, Key, Secret, Ttl, Value};
use reqwest::Method;

use crate::encryption::Purpose;
use crate::gateways::Attempts;
use crate::request::Request;
use crate::{Client, Error};

/// A put that has reached the disk.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// The life that the value now has. It is less than was asked for if the service's maximum is,
    /// and more if an earlier put gave it more.
    pub ttl: Duration,
    /// How many copies had been flushed by the time of the reply.
    pub replicas: usize,
    /// How many other values a [`Client::replace`] removed.
    pub replaced: usize,
    /// No majority of the key's replicas could be reached.
    pub degraded: bool,
}

/// The outcome of a remove.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// Whether there was something to remove.
    pub removed: bool,
    /// A reply was lost and the remove sent again, so `removed` is the second answer. The first
    /// attempt may be why there was nothing to remove.
    pub resent: bool,
    /// No majority of the key's replicas could be reached.
    pub degraded: bool,
}

/// Makes a secret that nobody can guess, from the system's randomness. To use it again after a
/// restart, save [`Secret::expose`].
pub fn random_secret() -> Secret {
    Secret::new(rand::random::<[u8; 20]>()).expect("20 bytes are few enough")
}

impl Client {
    /// Adds `value` to the values of `key`, for `ttl`. Putting it again renews it. Nobody can
    /// remove it before its time.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let stored = client.put("colors", "red", std::time::Duration::from_secs(600)).await?;
    /// println!("stored for {:?}", stored.ttl);
    /// # Ok(()) }
    /// ```
    pub async fn put(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Stored, Error> {
        self.put_entry(key.into(), &Value::new(value)?, None, ttl.try_into()?).await
    }

    /// Adds a value that the holder of `secret` can remove or replace. Readers see the secret's
    /// SHA-1, so it must be one that cannot be guessed.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let secret = keyquay_client::random_secret();
    /// let ttl = std::time::Duration::from_secs(600);
    ///
    /// client.put_removable("colors", "red", ttl, &secret).await?;
    /// assert_eq!(client.replace("colors", "blue", ttl, &secret).await?.replaced, 1);
    /// assert!(client.remove("colors", "blue", &secret).await?.removed);
    /// # Ok(()) }
    /// ```
    pub async fn put_removable(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        secret: &Secret,
    ) -> Result<Stored, Error> {
        let secret_hash = Some(not_empty(secret)?.digest());
        self.put_entry(key.into(), &Value::new(value)?, secret_hash, ttl.try_into()?).await
    }

    /// Adds a value, and then removes the key's other values that have this secret. A reader may
    /// see both for a moment, but never neither. See [`Client::put_removable`] for an example.
    pub async fn replace(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
        secret: &Secret,
    ) -> Result<Stored, Error> {
        let place = self.place(key);
        let value =
            place.seal(Purpose::Value(Some(not_empty(secret)?.digest())), value.as_ref())?;
        let secret_base64 = Some(base64(secret.expose()));
        let body = PutRequest { secret_base64, ..put_request(&value, ttl.try_into()?) };
        self.store(Method::PUT, place.key, body).await
    }

    /// Removes a value that was put with `secret`. See [`Client::put_removable`] for an example.
    pub async fn remove(
        &self,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        secret: &Secret,
    ) -> Result<Removed, Error> {
        let place = self.place(key);
        let value = place.seal(Purpose::Value(Some(secret.digest())), value.as_ref())?;
        let body = RemoveRequest {
            value: None,
            value_base64: None,
            value_hash: Some(value.digest()),
            secret: None,
            secret_base64: Some(base64(secret.expose())),
        };
        let path = format!("remove/{}", place.key);
        let request = Request::write(Method::POST, path, &body, self.consistency);
        let attempts = Attempts::default();
        let reply = self.call_noting(&attempts, request).await;
        let RemoveReply { removed, degraded } = reply.map_err(|error| attempts.ending_in(error))?;
        Ok(Removed { removed, resent: attempts.may_have_written(), degraded })
    }

    pub(crate) async fn put_entry(
        &self,
        key: Key,
        value: &Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Stored, Error> {
        let place = self.place(key);
        let value = place.seal(Purpose::Value(secret_hash), value)?;
        let body = PutRequest { secret_hash, ..put_request(&value, ttl) };
        self.store(Method::POST, place.key, body).await
    }

    async fn store(&self, method: Method, key: Key, body: PutRequest) -> Result<Stored, Error> {
        let request = Request::write(method, format!("keys/{key}"), &body, self.consistency);
        let PutReply { ttl, replicas, replaced, degraded, .. } = self.call(request).await?;
        let ttl = Duration::from_secs(ttl.into());
        Ok(Stored { ttl, replicas, replaced: replaced.unwrap_or(0), degraded })
    }
}

/// An empty secret is what an unset variable gives, and would let anyone remove the value.
fn not_empty(secret: &Secret) -> Result<&Secret, Invalid> {
    let expected = "more than empty, or anyone could remove the value";
    let refusal = Invalid::Malformed { field: "secret", expected };
    if secret.expose().is_empty() { Err(refusal) } else { Ok(secret) }
}

fn put_request(value: &Value, ttl: Ttl) -> PutRequest {
    PutRequest {
        value: None,
        value_base64: Some(base64(value)),
        ttl: Some(ttl),
        secret: None,
        secret_base64: None,
        secret_hash: None,
    }
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes)
}
