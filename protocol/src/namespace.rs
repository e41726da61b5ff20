//! The names in a ReDiR tree: the namespace, and the address and weight of each member.

use std::fmt;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Invalid;

/// Defines a newtype over text of 1 to `$max` bytes.
macro_rules! bounded_text {
    ($(#[$doc:meta])* $name:ident, $max:literal, $field:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The most bytes of UTF-8 it may hold.
            pub const MAX_BYTES: usize = $max;

            /// Takes `text`, unless it is empty or too long.
            pub fn new(text: impl Into<String>) -> Result<Self, Invalid> {
                let text = text.into();
                if !(1..=Self::MAX_BYTES).contains(&text.len()) {
                    return Err(Invalid::Malformed { field: $field, expected: $expected });
                }
                Ok(Self(text))
            }

            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                Self::new(text)
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                Self::new(text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .description(Some(concat!("Text of ", $expected, ".")))
                    .min_length(Some(1))
                    .max_length(Some($max))
                    .into()
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $name {}
    };
}

bounded_text! {
    /// The name under which an application's hosts register: 1 to 128 bytes.
    Namespace, 128, "namespace", "1 to 128 bytes"
}

bounded_text! {
    /// How to reach a member of a namespace, in any form its application likes: 1 to 255 bytes.
    Address, 255, "address", "1 to 255 bytes"
}

/// Under how many ids an address joins a namespace: 1 to 256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Weight(u16);

impl Weight {
    /// That of a member which names none.
    pub const ONE: Self = Self(1);

    /// The greatest.
    pub const MAX: Self = Self(256);

    const MALFORMED: Invalid =
        Invalid::Malformed { field: "weight", expected: "a whole number from 1 to 256" };

    /// Takes `ids`, unless it is out of range.
    pub fn new(ids: u16) -> Result<Self, Invalid> {
        (1..=Self::MAX.0).contains(&ids).then_some(Self(ids)).ok_or(Self::MALFORMED)
    }

    /// The number of ids.
    pub fn get(self) -> u16 {
        self.0
    }
}

impl FromStr for Weight {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::new(text.trim().parse().map_err(|_| Self::MALFORMED)?)
    }
}

/// Also reads `7.0`, as languages with one type of number may write it.
impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let whole = f64::deserialize(deserializer).ok().filter(|ids| ids.fract() == 0.0);
        Self::new(whole.unwrap_or_default() as u16).map_err(D::Error::custom)
    }
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for Weight {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        utoipa::openapi::ObjectBuilder::new()
            .schema_type(utoipa::openapi::Type::Integer)
            .minimum(Some(Self::ONE.0))
            .maximum(Some(Self::MAX.0))
            .into()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for Weight {}
