//! End-to-end encryption, in the format that docs/encryption.md gives.

use std::num::NonZeroU32;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use icu_normalizer::ComposingNormalizerBorrowed;
use keyquay_protocol::{AnyJson, Digest, Invalid, Key, MemberId, PublicKey, Value};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac, pbkdf2};

use crate::{Client, Error};

const LABEL: &[u8] = b"keyquay/v1/encryption";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
const MIN_SECRET_BYTES: usize = 16;

/// What sealing adds to a value: the nonce and the tag.
const OVERHEAD_BYTES: usize = NONCE_LEN + MAX_TAG_LEN;

impl Client {
    /// A client on the same connections that encrypts end to end with a shared secret, which is at
    /// least 16 bytes of text. The gateway sees neither the names of its keys nor what it stores and
    /// sends, and it skips whatever strangers add.
    ///
    /// This takes about a tenth of a second of CPU, to slow down guessing, so keep the client.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client, secret: &str) -> Result<(), keyquay_client::Error> {
    /// let private = client.encrypted(secret)?;
    /// private.put("plans", "dawn", std::time::Duration::from_secs(600)).await?;
    /// assert!(client.get("plans").await?.entries.is_empty());
    /// # Ok(()) }
    /// ```
    pub fn encrypted(&self, secret: &str) -> Result<Self, Error> {
        Ok(Self { encryption: Some(Arc::new(Encryption::new(secret)?)), ..self.clone() })
    }

    /// Every key that a caller gives goes through this on its way to a gateway.
    pub(crate) fn place(&self, key: impl Into<Key>) -> Place {
        match &self.encryption {
            Some(encryption) => encryption.place(key.into()),
            None => Place { key: key.into(), cipher: None },
        }
    }

    /// Guards a call that would send something in the clear.
    pub(crate) fn refuse_if_encrypted(&self, what: &'static str) -> Result<(), Invalid> {
        let refusal = Invalid::Malformed { field: what, expected: "used without encryption" };
        if self.encryption.is_some() { Err(refusal) } else { Ok(()) }
    }
}

/// The stretched secret.
pub(crate) struct Encryption(hkdf::Prk);

impl Encryption {
    fn new(secret: &str) -> Result<Self, Invalid> {
        // A secret is often typed on another keyboard, or read from a file.
        let is_blank = |character| matches!(character, ' ' | '\t' | '\r' | '\n');
        let secret = secret.trim_start_matches(|first| first == '\u{feff}' || is_blank(first));
        let secret = secret.trim_end_matches(is_blank);
        let secret = ComposingNormalizerBorrowed::new_nfc().normalize(secret);
        if secret.len() < MIN_SECRET_BYTES {
            let expected = "at least 16 bytes, and hard to guess";
            return Err(Invalid::Malformed { field: "the shared secret", expected });
        }
        let mut master = [0; 32];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            ITERATIONS,
            LABEL,
            secret.as_bytes(),
            &mut master,
        );
        Ok(Self(hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(&master)))
    }

    fn place(&self, key: Key) -> Place {
        let mut material = [0; Material::BYTES];
        let info = [LABEL, &[0], key.as_bytes()];
        let filled = self.0.expand(&info, Material).and_then(|output| output.fill(&mut material));
        filled.expect("HKDF can give this much");
        let sealing = UnboundKey::new(&AES_256_GCM, &material[20..52]).expect("these are 32 bytes");
        let nonces = hmac::Key::new(hmac::HMAC_SHA256, &material[52..]);
        Place {
            key: Key::from_bytes(std::array::from_fn(|index| material[index])),
            cipher: Some(Arc::new(Cipher { sealing: LessSafeKey::new(sealing), nonces })),
        }
    }
}

/// What is derived for one key: its hidden name, the key that seals, and the key that makes nonces.
struct Material;

impl Material {
    const BYTES: usize = 20 + 32 + 32;
}

impl hkdf::KeyType for Material {
    fn len(&self) -> usize {
        Self::BYTES
    }
}

/// What a sealed text is, and whose. It opens as nothing else, and as nobody else's.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// With the hash of the secret that removes it.
    Value(Option<Digest>),
    Immutable,
    Signed(PublicKey),
    Claim,
    /// With its writer.
    Group(PublicKey),
    State(MemberId),
    /// With its sender, if that is in the room.
    Message(Option<MemberId>),
}

impl Purpose {
    fn context(&self) -> Vec<u8> {
        let (kind, owner): (&str, &[u8]) = match self {
            Self::Value(None) => ("value", &[]),
            Self::Value(Some(secret_hash)) => ("value", secret_hash.as_bytes()),
            Self::Claim => ("claim", &[]),
            Self::Group(writer) => ("group", writer.as_bytes()),
            Self::Immutable => ("immutable", &[]),
            Self::Signed(public_key) => ("signed", public_key.as_bytes()),
            Self::State(member) => ("state", member.as_bytes()),
            Self::Message(None) => ("message", &[]),
            Self::Message(Some(sender)) => ("message", sender.as_bytes()),
        };
        [kind.as_bytes(), &[0, owner.len() as u8], owner].concat()
    }
}

/// A key as the gateway is told it. Without encryption, values pass through it unchanged.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) key: Key,
    cipher: Option<Arc<Cipher>>,
}

impl Place {
    /// A value as it is stored. It is the same each time, so that it can be renewed and removed.
    pub(crate) fn seal(&self, purpose: Purpose, plain: &[u8]) -> Result<Value, Invalid> {
        let Some(cipher) = &self.cipher else { return Value::new(plain) };
        let limit = Value::MAX_BYTES - OVERHEAD_BYTES;
        if plain.len() > limit {
            return Err(Invalid::TooLarge { field: "value", bytes: plain.len(), limit });
        }
        let mac = hmac::sign(&cipher.nonces, &[&purpose.context(), plain].concat());
        Value::new(cipher.seal(purpose, std::array::from_fn(|index| mac.as_ref()[index]), plain))
    }

    /// A stored value as its writer meant it, or `None` if a stranger wrote it.
    pub(crate) fn open(&self, purpose: Purpose, stored: Value) -> Option<Value> {
        let Some(cipher) = &self.cipher else { return Some(stored) };
        Value::new(cipher.open(purpose, &stored)?).ok()
    }

    /// The most JSON that takes no more than `bytes` once it has been sealed.
    pub(crate) fn json_limit(&self, bytes: usize) -> usize {
        let inside_quoted_base64 = (bytes - 2) / 4 * 3;
        if self.cipher.is_some() { inside_quoted_base64 - OVERHEAD_BYTES } else { bytes }
    }

    /// A state or a message as a room carries it. It is different each time.
    pub(crate) fn seal_json(&self, purpose: Purpose, plain: AnyJson) -> Result<AnyJson, Invalid> {
        let Some(cipher) = &self.cipher else { return Ok(plain) };
        let sealed = cipher.seal(purpose, rand::random(), plain.as_str().as_bytes());
        AnyJson::of(&BASE64_STANDARD.encode(sealed))
    }

    /// A state or a message as its sender meant it, or `None` if a stranger sent it.
    pub(crate) fn open_json(&self, purpose: Purpose, carried: AnyJson) -> Option<AnyJson> {
        let Some(cipher) = &self.cipher else { return Some(carried) };
        let sealed = BASE64_STANDARD.decode(carried.parse::<String>().ok()?).ok()?;
        serde_json::from_slice(&cipher.open(purpose, &sealed)?).ok()
    }
}

struct Cipher {
    sealing: LessSafeKey,
    nonces: hmac::Key,
}

impl Cipher {
    fn seal(&self, purpose: Purpose, nonce: [u8; NONCE_LEN], plain: &[u8]) -> Vec<u8> {
        let (mut sealed, context) = (plain.to_vec(), Aad::from(purpose.context()));
        self.sealing
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), context, &mut sealed)
            .expect("AES-GCM takes up to 64 GiB");
        [&nonce[..], &sealed].concat()
    }

    fn open(&self, purpose: Purpose, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        let plain = self.sealing.open_in_place(nonce, Aad::from(purpose.context()), &mut rest);
        plain.ok().map(|plain| plain.to_vec())
    }
}

#[cfg(test)]
mod tests;
