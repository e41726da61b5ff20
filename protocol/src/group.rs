//! Signed groups: an owner admits writers by signing grants, and each writer signs its one entry.

use serde::{Deserialize, Serialize};

use crate::{Digest, Invalid, Key, PublicKey, Signature, SignedRecord, SigningKey, Value};

/// An owner's leave for one writer to have an entry in one group. It is no secret: it is worth
/// nothing without the writer's private key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Whose group it is.
    pub owner: PublicKey,
    /// Which of their groups it is.
    pub key: Key,
    /// Who may write.
    pub writer: PublicKey,
    /// Until when, in Unix seconds.
    #[serde(rename = "grant_expires_at")]
    pub expires_at: u64,
    /// The owner's signature, which covers all of the above.
    #[serde(rename = "grant")]
    pub signature: Signature,
}

impl Grant {
    /// Whether the owner signed it.
    pub fn is_authentic(&self) -> bool {
        self.owner.has_signed(&self.message(), self.signature)
    }

    fn message(&self) -> Vec<u8> {
        let Self { owner, key, writer, expires_at, .. } = self;
        let prefix: &[u8] = b"keyquay/v1/grant\0";
        [prefix, owner.as_bytes(), key.as_bytes(), writer.as_bytes(), &expires_at.to_be_bytes()]
            .concat()
    }
}

/// A writer's entry in a group, or its remove, with all that is needed to check it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupRecord {
    /// Whose group it is.
    pub owner: PublicKey,
    /// Which of their groups it is.
    pub key: Key,
    /// Whose entry it is.
    pub writer: PublicKey,
    /// The higher replaces the lower.
    pub seq: u64,
    /// The end of its life, in Unix seconds.
    pub expires_at: u64,
    /// The value, or `None` in a remove.
    pub value: Option<Value>,
    /// Covers all of the above. It is the writer's, or in a remove it may be the owner's.
    pub signature: Signature,
    /// The signature of the writer's [`Grant`], and its expiry. An owner's remove needs none.
    pub grant: Option<(Signature, u64)>,
}

impl GroupRecord {
    /// Whether the owner signed it, or admitted the writer who did. Times are not looked at.
    pub fn is_authentic(&self) -> bool {
        let message = self.message();
        let is_by = |signer: PublicKey| signer.has_signed(&message, self.signature);
        let is_owners_remove = || self.value.is_none() && is_by(self.owner);
        let Self { owner, key, writer, .. } = *self;
        match self.grant {
            Some((signature, expires_at)) => {
                Grant { owner, key, writer, expires_at, signature }.is_authentic()
                    && (is_by(writer) || is_owners_remove())
            }
            None => is_owners_remove(),
        }
    }

    /// Refuses a `seq` that is too high, and a record that would outlast its grant.
    pub fn check_limits(&self) -> Result<(), Invalid> {
        SignedRecord::check_seq(self.seq)?;
        if self.grant.is_some_and(|(_, grant_expires_at)| self.expires_at > grant_expires_at) {
            let expected = "no later than grant_expires_at";
            return Err(Invalid::Malformed { field: "expires_at", expected });
        }
        Ok(())
    }

    /// The `version` of a page that holds these entries, which are in order of writer.
    pub fn version_of<'a>(entries: impl IntoIterator<Item = &'a Self>) -> Digest {
        let bytes =
            |entry: &Self| (*entry.writer.as_bytes()).into_iter().chain(entry.seq.to_be_bytes());
        Digest::of(entries.into_iter().flat_map(bytes).collect::<Vec<u8>>())
    }

    fn message(&self) -> Vec<u8> {
        let (prefix, value): (&[u8], &[u8]) = match &self.value {
            Some(value) => (b"keyquay/v1/group-put\0", value),
            None => (b"keyquay/v1/group-remove\0", &[]),
        };
        let Self { owner, key, writer, .. } = self;
        let (seq, expires_at) = (self.seq.to_be_bytes(), self.expires_at.to_be_bytes());
        [prefix, owner.as_bytes(), key.as_bytes(), writer.as_bytes(), &seq, &expires_at, value]
            .concat()
    }
}

/// Times are in Unix seconds.
impl SigningKey {
    /// As the owner of the group `key`, admits `writer` until `expires_at`.
    pub fn grant(&self, key: impl Into<Key>, writer: PublicKey, expires_at: u64) -> Grant {
        let (owner, key, signature) = (self.public_key(), key.into(), Signature::BLANK);
        let grant = Grant { owner, key, writer, expires_at, signature };
        Grant { signature: self.sign_bytes(&grant.message()), ..grant }
    }

    /// As the writer of `grant`, signs a put of `value`, or a remove if there is none.
    pub fn sign_entry(
        &self,
        grant: &Grant,
        seq: u64,
        expires_at: u64,
        value: Option<Value>,
    ) -> Result<GroupRecord, Invalid> {
        let Grant { owner, key, writer, .. } = *grant;
        if writer != self.public_key() {
            let expected = "for the public key of the writer who signs";
            return Err(Invalid::Malformed { field: "the grant", expected });
        }
        let (signature, grant) = (Signature::BLANK, Some((grant.signature, grant.expires_at)));
        self.signed(GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant })
    }

    /// As the owner of the group `key`, signs a remove of `writer`'s entry.
    pub fn sign_eviction(
        &self,
        key: impl Into<Key>,
        writer: PublicKey,
        seq: u64,
        expires_at: u64,
    ) -> Result<GroupRecord, Invalid> {
        let (owner, key, signature) = (self.public_key(), key.into(), Signature::BLANK);
        let (value, grant) = (None, None);
        self.signed(GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant })
    }

    fn signed(&self, record: GroupRecord) -> Result<GroupRecord, Invalid> {
        record.check_limits()?;
        Ok(GroupRecord { signature: self.sign_bytes(&record.message()), ..record })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> [SigningKey; 3] {
        [1, 2, 3].map(|seed| SigningKey::from_seed([seed; 32]))
    }

    #[test]
    fn the_two_signatures_cover_every_field() {
        let [owner, writer, other] = keys();
        let grant = owner.grant("fleet", writer.public_key(), 200);
        let entry = writer.sign_entry(&grant, 3, 100, Some(Value::new("v").unwrap())).unwrap();
        assert!(entry.is_authentic());
        for forged in [
            GroupRecord { owner: other.public_key(), ..entry.clone() },
            GroupRecord { key: "other".into(), ..entry.clone() },
            GroupRecord { writer: other.public_key(), ..entry.clone() },
            GroupRecord { seq: 4, ..entry.clone() },
            GroupRecord { expires_at: 101, ..entry.clone() },
            GroupRecord { value: Some(Value::default()), ..entry.clone() },
            GroupRecord { value: None, ..entry.clone() },
            GroupRecord { grant: Some((grant.signature, 201)), ..entry.clone() },
            GroupRecord { grant: None, ..entry.clone() },
        ] {
            assert!(!forged.is_authentic(), "{forged:?}");
        }
    }

    #[test]
    fn an_owner_can_remove_an_entry_and_cannot_write_one() {
        let [owner, writer, _] = keys();
        let grant = owner.grant("fleet", writer.public_key(), 200);
        let eviction = owner.sign_eviction("fleet", writer.public_key(), 3, 100).unwrap();
        assert!(eviction.is_authentic());
        for grant in [None, Some((grant.signature, grant.expires_at))] {
            let put = GroupRecord { value: Some(Value::default()), grant, ..eviction.clone() };
            assert!(!owner.signed(put).unwrap().is_authentic());
        }
    }

    #[test]
    fn a_writer_cannot_remove_without_its_grant() {
        let [owner, writer, _] = keys();
        let grant = owner.grant("fleet", writer.public_key(), 200);
        let remove = writer.sign_entry(&grant, 3, 100, None).unwrap();
        assert!(remove.is_authentic());
        assert!(!GroupRecord { grant: None, ..remove }.is_authentic());
    }
}
