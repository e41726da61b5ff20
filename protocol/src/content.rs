//! The bytes that users hand over: values, and the secrets that remove them.

use std::fmt;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Digest, Invalid};

/// Up to [`Value::MAX_BYTES`] of anything. Cheap to clone; base64 in text formats.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(Bytes);

impl Value {
    /// The longest value: room for a WebRTC offer.
    pub const MAX_BYTES: usize = 6144;

    /// Copies `bytes`, unless there are too many.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Invalid> {
        let bytes = bytes.as_ref();
        Invalid::check_len("value", bytes.len(), Self::MAX_BYTES)?;
        Ok(Self(Bytes::copy_from_slice(bytes)))
    }

    /// The value as text, if it is UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    /// The value's SHA-1, by which a remove may name it.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Value {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            BASE64_STANDARD.decode(text).map_err(|_| D::Error::custom("must be base64"))?.into()
        } else {
            Bytes::deserialize(deserializer)?
        };
        Invalid::check_len("value", bytes.len(), Self::MAX_BYTES).map_err(D::Error::custom)?;
        Ok(Self(bytes))
    }
}

/// What must be shown to remove a value. Only its hash is stored, and it is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    /// The longest secret.
    pub const MAX_BYTES: usize = 1024;

    /// Copies `bytes`, unless there are too many.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Invalid> {
        let bytes = bytes.as_ref();
        Invalid::check_len("secret", bytes.len(), Self::MAX_BYTES)?;
        Ok(Self(bytes.to_vec()))
    }

    /// The secret in clear.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The secret's SHA-1, which anyone who gets the value can see.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_past_the_limit_is_refused_with_the_limit() {
        assert!(Value::new([0; 6144]).is_ok());
        let error = Value::new([0; 6145]).unwrap_err();
        assert_eq!(error.to_string(), "value is 6145 bytes; the limit is 6144");
    }

    #[test]
    fn a_secret_is_not_printed() {
        assert_eq!(format!("{:?}", Secret::new("hunter2").unwrap()), "Secret(..)");
    }
}
