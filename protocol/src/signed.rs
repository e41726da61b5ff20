//! Signed records: one value per (Ed25519 public key, key), replaced only by a higher `seq`.

use std::fmt;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey as _, EncodePrivateKey as _, KeypairBytes};
use ed25519_dalek::{Signer as _, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::identifier::{identifier, parsed_from_hex};
use crate::{Invalid, Key, Value};

identifier! {
    /// An Ed25519 public key, which owns a key space of its own.
    PublicKey, 32, "public key", "64 hex digits"
}

identifier! {
    /// An Ed25519 signature.
    Signature, 64, "signature", "128 hex digits"
}

parsed_from_hex!(PublicKey, Signature);

impl PublicKey {
    /// Checks a signature strictly: weak keys and malleable signatures are refused.
    pub(crate) fn has_signed(self, message: &[u8], signature: Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(signature.as_bytes());
        VerifyingKey::from_bytes(self.as_bytes())
            .is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
    }
}

impl Signature {
    /// Stands in a record until that is signed.
    pub(crate) const BLANK: Self = Self([0; 64]);
}

/// A put or a remove that only the holder of a private key could have made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SignedRecord {
    /// Whose record it is.
    pub public_key: PublicKey,
    /// Which of their records it is.
    pub key: Key,
    /// The higher replaces the lower.
    pub seq: u64,
    /// The end of its life, in Unix seconds.
    pub expires_at: u64,
    /// The value, or `None` in a remove.
    pub value: Option<Value>,
    /// Covers all of the above.
    pub signature: Signature,
}

impl SignedRecord {
    /// The highest `seq`: JavaScript still counts exactly up to here.
    pub const MAX_SEQ: u64 = (1 << 53) - 1;

    /// Gathers a record's parts. Nothing is known of the signature until [`Self::is_authentic`].
    pub fn new(
        public_key: PublicKey,
        key: Key,
        seq: u64,
        expires_at: u64,
        value: Option<Value>,
        signature: Signature,
    ) -> Result<Self, Invalid> {
        Self::check_seq(seq)?;
        Ok(Self { public_key, key, seq, expires_at, value, signature })
    }

    pub(crate) fn check_seq(seq: u64) -> Result<(), Invalid> {
        let too_high = Invalid::Malformed { field: "seq", expected: "below 2^53" };
        if seq > Self::MAX_SEQ { Err(too_high) } else { Ok(()) }
    }

    /// Checks the signature strictly: weak keys and malleable signatures are refused.
    pub fn is_authentic(&self) -> bool {
        self.public_key.has_signed(&self.message(), self.signature)
    }

    /// The bytes that the signature covers.
    fn message(&self) -> Vec<u8> {
        let (prefix, value): (&[u8], &[u8]) = match &self.value {
            Some(value) => (b"keyquay/v1/put\0", value),
            None => (b"keyquay/v1/remove\0", &[]),
        };
        let (seq, expires_at) = (self.seq.to_be_bytes(), self.expires_at.to_be_bytes());
        [prefix, self.public_key.as_bytes(), self.key.as_bytes(), &seq, &expires_at, value].concat()
    }
}

/// An Ed25519 private key. It is never printed.
#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    /// The key that 32 secret, random bytes stand for.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(&seed))
    }

    /// Reads PKCS#8 PEM, as `openssl genpkey -algorithm ed25519` writes it.
    pub fn from_pem(text: &str) -> Result<Self, Invalid> {
        // Editors and chat windows add byte-order marks, indentation and blank lines.
        let (text, ..) = encoding_rs::UTF_8.decode(text.as_bytes());
        let lines = text.lines().map(str::trim);
        let pem = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        ed25519_dalek::SigningKey::from_pkcs8_pem(&pem).map(Self).map_err(|_| Invalid::Malformed {
            field: "a key file",
            expected: "an unencrypted Ed25519 private key in PKCS#8 PEM",
        })
    }

    /// Writes PKCS#8 PEM in the form that openssl does, without the public key.
    pub fn to_pem(&self) -> String {
        let pair = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        pair.to_pkcs8_pem(LineEnding::LF).expect("32 bytes always encode").to_string()
    }

    /// The public half.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs a put of `value`, or a remove if there is none. `expires_at` is in Unix seconds.
    pub fn sign(
        &self,
        key: Key,
        seq: u64,
        expires_at: u64,
        value: Option<Value>,
    ) -> Result<SignedRecord, Invalid> {
        let unsigned = Signature::BLANK;
        let record = SignedRecord::new(self.public_key(), key, seq, expires_at, value, unsigned)?;
        Ok(SignedRecord { signature: self.sign_bytes(&record.message()), ..record })
    }

    pub(crate) fn sign_bytes(&self, message: &[u8]) -> Signature {
        Signature(self.0.sign(message).to_bytes())
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey(for {})", self.public_key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(value: Option<&str>) -> SignedRecord {
        let value = value.map(|text| Value::new(text).unwrap());
        SigningKey::from_seed([7; 32]).sign("home".into(), 3, 1_900_000_000, value).unwrap()
    }

    #[test]
    fn the_signature_covers_every_field() {
        let record = signed(Some("10.0.0.1"));
        assert!(record.is_authentic());
        let other = SigningKey::from_seed([8; 32]).public_key();
        for forged in [
            SignedRecord { public_key: other, ..record.clone() },
            SignedRecord { key: "work".into(), ..record.clone() },
            SignedRecord { seq: 4, ..record.clone() },
            SignedRecord { expires_at: 1_900_000_001, ..record.clone() },
            SignedRecord { value: Some(Value::default()), ..record.clone() },
        ] {
            assert!(!forged.is_authentic(), "{forged:?}");
        }
    }

    #[test]
    fn an_empty_put_cannot_pass_for_a_remove() {
        assert!(signed(None).is_authentic());
        assert!(!SignedRecord { value: None, ..signed(Some("")) }.is_authentic());
    }

    #[test]
    fn a_weak_key_that_would_verify_anything_is_refused() {
        let identity: [u8; 32] = std::array::from_fn(|index| u8::from(index == 0));
        let signature = Signature(std::array::from_fn(|index| u8::from(index == 0)));
        let record = SignedRecord { public_key: PublicKey(identity), signature, ..signed(None) };
        assert!(!record.is_authentic());
    }

    #[test]
    fn a_key_file_reads_the_same_after_an_editor_has_saved_it() {
        let key = SigningKey::from_seed([7; 32]);
        let saved = format!("\u{feff}\r\n{}\r\n", key.to_pem().replace('\n', " \r\n\r\n"));
        assert_eq!(SigningKey::from_pem(&saved).unwrap().public_key(), key.public_key());
    }
}
