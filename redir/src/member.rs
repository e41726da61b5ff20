//! A member, and the value that stands for it in a tree node: `0x01 | id | address`.

use std::time::Duration;

use keyquay_protocol::{Address, Digest, Key, Value, json};

use crate::roster::Claim;

const FORMAT: u8 = 1;

/// A host in a namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its place on the circle. It is responsible for the keys from the member before it up to here.
    pub id: Key,
    /// How to reach it. Anyone may join, so treat it as a stranger's text.
    pub address: Address,
    /// How much longer it stays, at least, if it never refreshes again.
    pub ttl: Duration,
}

#[doc(hidden)]
impl From<Member> for json::Member {
    fn from(Member { id, address, ttl }: Member) -> Self {
        Self { id, address, ttl: ttl.as_secs().try_into().unwrap_or(u32::MAX) }
    }
}

/// Who joins or leaves: an address, under one id.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Registration {
    id: Key,
    address: Address,
}

impl Registration {
    /// A member at `address`. Without an `id`, it takes the SHA-1 of the address.
    pub fn new(address: Address, id: Option<Key>) -> Self {
        Self { id: id.unwrap_or_else(|| Key::hash(address.as_str())), address }
    }

    /// The member's id.
    pub fn id(&self) -> Key {
        self.id
    }

    /// How to reach it. Anyone may join, so treat it as a stranger's text.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn value(&self) -> Value {
        encode(self.id, &self.address)
    }

    pub(crate) fn claim(&self, secret_hash: Option<Digest>) -> Claim {
        Claim { address: self.address.clone(), secret_hash }
    }
}

pub(crate) fn encode(id: Key, address: &Address) -> Value {
    let bytes = [&[FORMAT], &id.as_bytes()[..], address.as_str().as_bytes()].concat();
    Value::new(bytes).expect("an address is far shorter than the longest value")
}

/// Gives `None` for junk.
pub(crate) fn decode(value: &[u8]) -> Option<(Key, Address)> {
    let (id, address) = value.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    Some((Key::from_bytes(*id), str::from_utf8(address).ok()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_format_then_the_id_then_the_address() {
        let (id, address) = (Key::from_bytes([b'i'; 20]), "host:1".parse().unwrap());
        let value = encode(id, &address);
        assert_eq!(&*value, b"\x01iiiiiiiiiiiiiiiiiiiihost:1");
        assert_eq!(decode(&value), Some((id, address)));
    }

    #[test]
    fn anything_else_is_junk() {
        let with = |format: u8, address: &[u8]| [&[format; 21], address].concat();
        for junk in [vec![], vec![1; 20], with(1, b""), with(2, b"a"), with(1, b"\xff")] {
            assert_eq!(decode(&junk), None, "{junk:?}");
        }
        assert!(decode(&with(1, &[b'a'; 255])).is_some());
        assert_eq!(decode(&with(1, &[b'a'; 256])), None);
    }
}
