//! pkarr's signed packets: a DNS message under an Ed25519 key, signed as BEP 44 says.

use serde::{Deserialize, Serialize};

use crate::{ContentHash, Invalid, Key, PublicKey, Signature, Value};

const SIGNATURE_BYTES: usize = 64;
const HEADER_BYTES: usize = SIGNATURE_BYTES + size_of::<u64>();

/// A packet whose signature has been checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    public_key: PublicKey,
    payload: Value,
}

impl Packet {
    /// A signature, a timestamp and a message of 1000 bytes.
    pub const MAX_PAYLOAD_BYTES: usize = HEADER_BYTES + 1000;

    /// Checks a payload, as a relay is sent it.
    pub fn new(public_key: PublicKey, payload: Value) -> Result<Self, Invalid> {
        let malformed = |expected| Invalid::Malformed { field: "a pkarr packet", expected };
        if !(HEADER_BYTES..=Self::MAX_PAYLOAD_BYTES).contains(&payload.len()) {
            return Err(malformed("a signature, a timestamp and a message: 72 to 1072 bytes"));
        }
        let signature = Signature::from_bytes(std::array::from_fn(|index| payload[index]));
        let packet = Self { public_key, payload };
        let (timestamp, message) = packet.rank();
        let prefix = format!("3:seqi{timestamp}e1:v{}:", message.len());
        let is_authentic = public_key.has_signed(&[prefix.as_bytes(), message].concat(), signature);
        is_authentic.then_some(packet).ok_or(malformed("signed by its public key"))
    }

    /// Where on the circle the packet of `public_key` lives, and so the key by which to block it.
    pub fn key_of(public_key: PublicKey) -> Key {
        let name = [b"keyquay/v1/pkarr\0", &public_key.as_bytes()[..]].concat();
        Key::of_immutable(ContentHash::of(name))
    }

    /// Whose it is.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// All of it but the key.
    pub fn payload(&self) -> &Value {
        &self.payload
    }

    /// The DNS message.
    pub fn message(&self) -> &[u8] {
        &self.payload[HEADER_BYTES..]
    }

    /// Its timestamp and its message. The greater is the newer packet.
    pub fn rank(&self) -> (u64, &[u8]) {
        let timestamp = std::array::from_fn(|index| self.payload[SIGNATURE_BYTES + index]);
        (u64::from_be_bytes(timestamp), self.message())
    }
}
