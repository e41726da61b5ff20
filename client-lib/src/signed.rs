//! Signed records: one value per (public key, key), whose signature and expiry the client checks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keyquay_protocol::json::{
    GetSignedReply, PutSignedReply, PutSignedRequest, RemoveReply, RemoveSignedRequest,
};
use keyquay_protocol::{
    ErrorCode, Key, PublicKey, Signature, SignedRecord, SigningKey, Ttl, Value,
};
use reqwest::Method;

use crate::encryption::Purpose;
use crate::gateways::{Attempts, keep_asking};
use crate::request::{Request, optional};
use crate::write::base64;
use crate::{Client, Error, Removed};

/// How many times a record is signed anew, with a higher `seq` or a nearer expiry.
const MAX_CORRECTIONS: usize = 4;

/// Makes a new private key from the system's randomness.
///
/// ```
/// let signing_key = keyquay_client::generate_signing_key();
/// let saved = signing_key.to_pem();
/// let loaded = keyquay_client::SigningKey::from_pem(&saved)?;
/// assert_eq!(loaded.public_key(), signing_key.public_key());
/// # Ok::<(), keyquay_client::Error>(())
/// ```
pub fn generate_signing_key() -> SigningKey {
    SigningKey::from_seed(rand::random())
}

/// A value that the holder of a private key is known to have signed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signed {
    /// The value.
    pub value: Value,
    /// Its sequence number. The higher replaces the lower.
    pub seq: u64,
    /// The end of its life, in Unix seconds.
    pub expires_at: u64,
    /// The signature of the record as it is stored, for passing it on.
    pub signature: Signature,
    /// No majority of its replicas could be reached.
    pub degraded: bool,
}

/// What a gateway says to a signed put or remove.
struct Published {
    removed: bool,
    degraded: bool,
}

impl Client {
    /// Signs `value` and makes it the one value of `key` under this signer, for `ttl` or as long
    /// as the service allows.
    ///
    /// Its `seq` is the time in milliseconds, or one above the stored record's if the gateway
    /// reports that to be higher. To choose it yourself, use [`Client::publish`].
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// let signing_key = keyquay_client::generate_signing_key();
    /// let ttl = std::time::Duration::from_secs(600);
    /// client.put_signed(&signing_key, "home", "203.0.113.7", ttl).await?;
    ///
    /// // Elsewhere, knowing only the public key:
    /// if let Some(record) = client.get_signed(signing_key.public_key(), "home").await? {
    ///     println!("home is at {:?}", record.value);
    /// }
    ///
    /// client.remove_signed(&signing_key, "home").await?;
    /// # Ok(()) }
    /// ```
    pub async fn put_signed(
        &self,
        signing_key: &SigningKey,
        key: impl Into<Key>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Signed, Error> {
        let (value, ttl) = (Value::new(value)?, ttl.try_into()?);
        let (place, attempts) = (self.place(key), Attempts::default());
        let stored = place.seal(Purpose::Signed(signing_key.public_key()), &value)?;
        let sent = self.sign_and_send(&attempts, signing_key, place.key, Some(stored), ttl);
        let (SignedRecord { seq, expires_at, signature, .. }, Published { degraded, .. }) =
            sent.await.map_err(|error| attempts.ending_in(error))?;
        Ok(Signed { value, seq, expires_at, signature, degraded })
    }

    /// Removes the signer's record under `key`. See [`Client::put_signed`] for an example.
    pub async fn remove_signed(
        &self,
        signing_key: &SigningKey,
        key: impl Into<Key>,
    ) -> Result<Removed, Error> {
        let (key, attempts) = (self.place(key).key, Attempts::default());
        let sent = self.sign_and_send(&attempts, signing_key, key, None, Ttl::default());
        let (_, Published { removed, degraded }) =
            sent.await.map_err(|error| attempts.ending_in(error))?;
        Ok(Removed { removed, resent: attempts.may_have_written(), degraded })
    }

    /// Sends a put or a remove that is already signed, exactly as it is. Unless its `seq` is the
    /// highest, that fails with [`ErrorCode::StaleSequence`].
    ///
    /// ```no_run
    /// # use keyquay_client::{Client, Error, SigningKey, Value};
    /// # async fn f(client: Client, signing_key: SigningKey, expires_at: u64) -> Result<(), Error> {
    /// let record = signing_key.sign("home".into(), 7, expires_at, Some(Value::new("10.0.0.1")?))?;
    /// client.publish(&record).await?;
    /// # Ok(()) }
    /// ```
    pub async fn publish(&self, record: &SignedRecord) -> Result<(), Error> {
        self.refuse_if_encrypted("a record that is already signed")?;
        let attempts = Attempts::default();
        let sent = self.send_signed(&attempts, record).await;
        sent.map(drop).map_err(|error| attempts.ending_in(error))
    }

    /// Reads the record that the owner of `public_key` has under `key`. A gateway that sends a
    /// forgery is passed over, and a record that has expired by this machine's clock is no record.
    /// See [`Client::put_signed`] for an example.
    pub async fn get_signed(
        &self,
        public_key: PublicKey,
        key: impl Into<Key>,
    ) -> Result<Option<Signed>, Error> {
        self.fetch_signed(public_key, key.into(), |request| request).await
    }

    /// Reads a signed record as soon as there is one. Given `after`, reads it as soon as its `seq`
    /// is above that, or it is gone. When `patience` runs out, gives what is there.
    ///
    /// ```no_run
    /// # use keyquay_client::{Client, Error, PublicKey};
    /// # async fn f(client: Client, friend: PublicKey) -> Result<(), Error> {
    /// let mut seq = None;
    /// loop {
    ///     let record = client.wait_for_signed(friend, "home", seq, std::time::Duration::MAX).await?;
    ///     println!("home is now {:?}", record.as_ref().map(|record| &record.value));
    ///     seq = record.map(|record| record.seq);
    /// }
    /// # }
    /// ```
    pub async fn wait_for_signed(
        &self,
        public_key: PublicKey,
        key: impl Into<Key>,
        after: Option<u64>,
        patience: Duration,
    ) -> Result<Option<Signed>, Error> {
        let key = key.into();
        let ask_until = |deadline| {
            self.fetch_signed(public_key, key, move |request| {
                request.with_some("after", after).waiting_until(deadline)
            })
        };
        let is_awaited = |found: &Option<Signed>| match found {
            Some(record) => Some(record.seq) > after,
            None => after.is_some(),
        };
        keep_asking(patience, ask_until, is_awaited).await
    }

    async fn fetch_signed(
        &self,
        public_key: PublicKey,
        key: Key,
        refine: impl FnOnce(Request) -> Request,
    ) -> Result<Option<Signed>, Error> {
        let place = &self.place(key);
        let key = place.key;
        let request =
            &refine(Request::read(format!("signed/{public_key}/{key}"), self.consistency));
        let found = self.with_failover(|gateway| async move {
            let GetSignedReply {
                value_base64: value, seq, expires_at, signature, degraded, ..
            } = gateway.fetch(request, self.timeout).await?;
            let record =
                SignedRecord::new(public_key, key, seq, expires_at, Some(value.clone()), signature);
            if !record.is_ok_and(|record| record.is_authentic()) {
                return Err(gateway.forged());
            }
            gateway.check_clock(expires_at)?;
            let value = place.open(Purpose::Signed(public_key), value);
            Ok(value.map(|value| Signed { value, seq, expires_at, signature, degraded }))
        });
        Ok(optional(found.await)?
            .flatten()
            .filter(|record| record.expires_at > unix_time().as_secs()))
    }

    async fn sign_and_send(
        &self,
        attempts: &Attempts,
        signing_key: &SigningKey,
        key: Key,
        value: Option<Value>,
        ttl: Ttl,
    ) -> Result<(SignedRecord, Published), Error> {
        let send = |seq, expires_at| {
            let record = signing_key.sign(key, seq, expires_at, value.clone());
            async move {
                let record = record?;
                self.send_signed(attempts, &record).await.map(|published| (record, published))
            }
        };
        self.with_corrections(ttl, send).await
    }

    /// Has `send` sign and send a record, given its `seq` and expiry, until one is accepted. The
    /// gateway can neither number a record nor cut its life, since both are signed.
    pub(crate) async fn with_corrections<T, F: Future<Output = Result<T, Error>>>(
        &self,
        ttl: Ttl,
        send: impl Fn(u64, u64) -> F,
    ) -> Result<T, Error> {
        let (mut seq, mut ttl_secs) = (unix_time().as_millis() as u64, ttl.as_secs());
        let mut corrections = 0;
        loop {
            let expires_at = unix_time().as_secs() + u64::from(ttl_secs);
            let error = match send(seq, expires_at).await {
                Ok(sent) => return Ok(sent),
                Err(error) => error,
            };
            match &error {
                Error::Refused { problem, .. } if corrections < MAX_CORRECTIONS => {
                    if let Some(current_seq) = problem.current_seq {
                        // Or a gateway could use up the numbers, by naming the last of them.
                        if u128::from(current_seq) > unix_time().as_micros() {
                            return Err(error);
                        }
                        seq = current_seq + 1;
                    } else if problem.code == ErrorCode::InvalidRequest {
                        match self.longest_signed_ttl_secs().await {
                            Ok(longest_secs) if longest_secs < ttl_secs => ttl_secs = longest_secs,
                            _ => return Err(error),
                        }
                    } else {
                        return Err(error);
                    }
                }
                _ => return Err(error),
            }
            corrections += 1;
        }
    }

    /// The service's maximum, less an allowance for this machine's clock being ahead.
    async fn longest_signed_ttl_secs(&self) -> Result<u32, Error> {
        let max_ttl = self.status().await?.max_ttl;
        Ok(max_ttl - (max_ttl / 10).min(60))
    }

    async fn send_signed(
        &self,
        attempts: &Attempts,
        record: &SignedRecord,
    ) -> Result<Published, Error> {
        let &SignedRecord { public_key, key, seq, expires_at, signature, .. } = record;
        if let Some(value) = &record.value {
            let value_base64 = Some(base64(value));
            let body = PutSignedRequest { value: None, value_base64, seq, expires_at, signature };
            let path = format!("signed/{public_key}/{key}");
            let request = Request::write(Method::PUT, path, &body, self.consistency);
            let PutSignedReply { degraded, .. } = self.call_noting(attempts, request).await?;
            Ok(Published { removed: false, degraded })
        } else {
            let body = RemoveSignedRequest { seq, expires_at, signature };
            let path = format!("remove-signed/{public_key}/{key}");
            let request = Request::write(Method::POST, path, &body, self.consistency);
            let RemoveReply { removed, degraded } = self.call_noting(attempts, request).await?;
            Ok(Published { removed, degraded })
        }
    }
}

pub(crate) fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
