//! What a group's owner and its writers sign.

use std::time::Duration;

use keyquay_protocol::json::{
    PutInGroupRequest, PutSignedReply, RemoveFromGroupRequest, RemoveReply,
};
use keyquay_protocol::{
    Grant, GroupRecord, Invalid, PublicKey, SignedRecord, SigningKey, Ttl, Value,
};
use reqwest::Method;

use super::{Group, GroupEntry};
use crate::encryption::Purpose;
use crate::gateways::Attempts;
use crate::lease::Renewable;
use crate::request::Request;
use crate::signed::unix_time;
use crate::write::base64;
use crate::{Client, Error, Lease, Removed};

/// A writer that has been shut out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evicted {
    /// Whether it had an entry.
    pub removed: bool,
    /// Until when, in Unix seconds. If its grant lasts longer, evict it again before then.
    pub expires_at: u64,
    /// No majority of the group's replicas could be reached.
    pub degraded: bool,
}

impl Group {
    /// Admits `writer` for `ttl`. This sends nothing: pass the grant to the writer yourself.
    pub fn grant(
        &self,
        owner: &SigningKey,
        writer: PublicKey,
        ttl: Duration,
    ) -> Result<Grant, Error> {
        self.check_owner(owner)?;
        let expires_at = unix_time().as_secs() + u64::from(Ttl::try_from(ttl)?.as_secs());
        Ok(owner.grant(self.place.key, writer, expires_at))
    }

    /// Makes `value` the entry of `writer`, for `ttl` or as long as the grant and the service allow.
    /// Its `seq` is chosen as by [`Client::put_signed`]. For a writer that has been shut out, this
    /// fails with [`StaleSequence`](crate::ErrorCode::StaleSequence).
    pub async fn put(
        &self,
        writer: &SigningKey,
        grant: &Grant,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<GroupEntry, Error> {
        self.check_grant(grant)?;
        let value = self.place.seal(Purpose::Group(grant.writer), value.as_ref())?;
        let sign = |seq, until: u64| {
            writer.sign_entry(grant, seq, until.min(grant.expires_at), Some(value.clone()))
        };
        let (record, Removed { degraded, .. }) = self.send(ttl.try_into()?, sign).await?;
        Ok(GroupEntry { degraded, ..self.open(record).expect("it was sealed here") })
    }

    /// Puts an entry, and signs it anew until the [`Lease`] is released or dropped.
    pub async fn keep_alive(
        &self,
        writer: SigningKey,
        grant: Grant,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        self.keep_alive_with(writer, move || grant, value, ttl).await
    }

    /// The same, but asks `grant` each time that it signs, so that the entry can outlast any one
    /// grant.
    pub async fn keep_alive_with(
        &self,
        writer: SigningKey,
        grant: impl FnMut() -> Grant + Send + 'static,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<Lease, Error> {
        let (group, grant, value) = (self.clone(), Box::new(grant), Value::new(value)?);
        Lease::start(&self.client, KeptEntry { group, writer, grant, value, ttl }).await
    }

    /// Removes the writer's own entry. It may put another.
    pub async fn remove(&self, writer: &SigningKey, grant: &Grant) -> Result<Removed, Error> {
        self.check_grant(grant)?;
        let sign =
            |seq, until: u64| writer.sign_entry(grant, seq, until.min(grant.expires_at), None);
        Ok(self.send(Ttl::default(), sign).await?.1)
    }

    /// Removes a writer's entry, and refuses any other from it for `ttl` or as long as the service
    /// allows. That cannot be undone.
    pub async fn evict(
        &self,
        owner: &SigningKey,
        writer: PublicKey,
        ttl: Duration,
    ) -> Result<Evicted, Error> {
        self.check_owner(owner)?;
        let sign =
            |_, until| owner.sign_eviction(self.place.key, writer, SignedRecord::MAX_SEQ, until);
        let (record, Removed { removed, degraded, .. }) = self.send(ttl.try_into()?, sign).await?;
        Ok(Evicted { removed, expires_at: record.expires_at, degraded })
    }

    /// Sends what `sign` makes of a `seq` and an expiry.
    async fn send(
        &self,
        ttl: Ttl,
        sign: impl Fn(u64, u64) -> Result<GroupRecord, Invalid>,
    ) -> Result<(GroupRecord, Removed), Error> {
        let attempts = &Attempts::default();
        let send = |seq, expires_at| {
            let record = sign(seq, expires_at);
            async move { self.send_once(attempts, record?).await }
        };
        self.client.with_corrections(ttl, send).await.map_err(|error| attempts.ending_in(error))
    }

    async fn send_once(
        &self,
        attempts: &Attempts,
        record: GroupRecord,
    ) -> Result<(GroupRecord, Removed), Error> {
        let GroupRecord { writer, seq, expires_at, signature, .. } = record;
        let client = &self.client;
        let (removed, degraded) = match record.value.as_ref().zip(record.grant) {
            Some((value, (grant, grant_expires_at))) => {
                let (value, value_base64) = (None, Some(base64(value)));
                let body = PutInGroupRequest {
                    writer,
                    grant,
                    grant_expires_at,
                    value,
                    value_base64,
                    seq,
                    expires_at,
                    signature,
                };
                let request =
                    Request::write(Method::PUT, self.path("groups"), &body, client.consistency);
                (false, client.call_noting::<PutSignedReply>(attempts, request).await?.degraded)
            }
            None => {
                let (grant, grant_expires_at) = record.grant.unzip();
                let body = RemoveFromGroupRequest {
                    writer,
                    grant,
                    grant_expires_at,
                    seq,
                    expires_at,
                    signature,
                };
                let path = self.path("remove-from-group");
                let request = Request::write(Method::POST, path, &body, client.consistency);
                let RemoveReply { removed, degraded } =
                    client.call_noting(attempts, request).await?;
                (removed, degraded)
            }
        };
        Ok((record, Removed { removed, resent: attempts.may_have_written(), degraded }))
    }

    fn check_owner(&self, signing_key: &SigningKey) -> Result<(), Invalid> {
        let wrong =
            Invalid::Malformed { field: "the signing key", expected: "the group's owner's" };
        if signing_key.public_key() == self.owner { Ok(()) } else { Err(wrong) }
    }

    fn check_grant(&self, grant: &Grant) -> Result<(), Invalid> {
        let expected = if (grant.owner, grant.key) != (self.owner, self.place.key) {
            "for this group, and made with the same encryption if any"
        } else if grant.expires_at <= unix_time().as_secs() {
            "renewed, since it has expired"
        } else {
            return Ok(());
        };
        Err(Invalid::Malformed { field: "the grant", expected })
    }
}

struct KeptEntry {
    group: Group,
    writer: SigningKey,
    grant: Box<dyn FnMut() -> Grant + Send>,
    value: Value,
    ttl: Duration,
}

impl Renewable for KeptEntry {
    async fn renew(&mut self, client: &Client) -> Result<Duration, Error> {
        self.group.client = client.clone();
        let grant = (self.grant)();
        let entry = self.group.put(&self.writer, &grant, &self.value, self.ttl).await?;
        Ok(Duration::from_secs(entry.expires_at).saturating_sub(unix_time()))
    }

    async fn withdraw(mut self, _: &Client) -> Result<(), Error> {
        let grant = (self.grant)();
        self.group.remove(&self.writer, &grant).await.map(drop)
    }
}
