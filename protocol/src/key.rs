//! Points on the 160-bit circle, and the hashes that name values.

use sha1::{Digest as _, Sha1};
use sha2::Sha256;

use crate::PublicKey;
use crate::identifier::{identifier, parsed_from_hex};

identifier! {
    /// The 160 bits under which values are put.
    ///
    /// Text of exactly 40 hex digits is the bits themselves; any other text is hashed with SHA-1.
    Key, 20, "key", "40 hex digits"
}

identifier! {
    /// A node's place on the circle of keys.
    NodeId, 20, "node id", "40 hex digits"
}

identifier! {
    /// The SHA-1 of a value or of a secret.
    Digest, 20, "hash", "40 hex digits"
}

identifier! {
    /// The SHA-256 of an immutable record's value, which is also its address.
    ContentHash, 32, "hash", "64 hex digits"
}

parsed_from_hex!(NodeId, Digest, ContentHash);

impl Key {
    /// The SHA-1 of `bytes`, even if they spell 40 hex digits.
    pub fn hash(bytes: impl AsRef<[u8]>) -> Self {
        Self(Digest::of(bytes).0)
    }

    /// Where on the circle an immutable record lives, and so the key by which to block it.
    pub fn of_immutable(hash: ContentHash) -> Self {
        Self(std::array::from_fn(|index| hash.0[index]))
    }

    /// Where on the circle a signed record or a group lives, and so the key by which to block it.
    pub fn of_signed(public_key: PublicKey, key: Key) -> Self {
        Self::of_immutable(ContentHash::of([&public_key.as_bytes()[..], &key.0].concat()))
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::from_hex(text).unwrap_or_else(|_| Self::hash(text))
    }
}

impl From<&String> for Key {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<NodeId> for Key {
    fn from(id: NodeId) -> Self {
        Self(id.0)
    }
}

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha1::digest(bytes).into())
    }
}

impl ContentHash {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "a9993e364706816aba3e25717850c26c9cd0d89d";

    #[test]
    fn forty_hex_digits_in_either_case_are_the_key_itself() {
        assert_eq!(Key::from(ABC).to_string(), ABC);
        assert_eq!(Key::from(ABC.to_uppercase()).to_string(), ABC);
    }

    #[test]
    fn keys_sort_as_their_bytes_do() {
        let with_bit = |bit: usize| std::array::from_fn(|at| u8::from(at == bit / 8) << (bit % 8));
        for (a, b) in (0..160).flat_map(|a| (0..160).map(move |b| (with_bit(a), with_bit(b)))) {
            assert_eq!(Key(a).cmp(&Key(b)), a.cmp(&b));
        }
    }

    #[test]
    fn any_other_text_is_hashed() {
        assert_eq!(Key::from("abc").to_string(), ABC);
        assert_eq!(Key::from(&ABC[1..]), Key::hash(&ABC[1..]));
    }

    #[test]
    fn a_hash_of_the_wrong_length_is_refused_without_being_repeated() {
        let error = serde_json::from_str::<Digest>("\"abcd\"").unwrap_err().to_string();
        assert!(error.starts_with("must be 40 hex digits"), "{error}");
    }
}
