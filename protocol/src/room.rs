//! What rooms are made of: members' ids, and the JSON that members show and send.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::identifier::{identifier, parsed_from_hex};
use crate::{ContentHash, Invalid, Key, Secret};

identifier! {
    /// Who a member of a room is. Only the holder of the member's secret can speak under it.
    MemberId, 16, "member id", "32 hex digits"
}

parsed_from_hex!(MemberId);

impl MemberId {
    /// The member who enters `room` with `secret`.
    pub fn of(room: Key, secret: &Secret) -> Self {
        let parts = [b"keyquay/v1/member\0", &room.as_bytes()[..], secret.expose()];
        let hash = ContentHash::of(parts.concat());
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

/// Any JSON, as it was written but for the white space between its tokens. So it fits on one line,
/// and no number loses a digit on its way through a room.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct AnyJson(Box<RawValue>);

impl AnyJson {
    /// The most bytes in a member's state.
    pub const MAX_STATE_BYTES: usize = 1024;

    /// Writes `value` as JSON. This fails for a map whose keys are not text.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Result<Self, Invalid> {
        let unwritable = Invalid::Malformed { field: "data", expected: "what JSON can express" };
        serde_json::value::to_raw_value(value).map(Self::compact).map_err(|_| unwritable)
    }

    /// The JSON's text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Reads it as a `T`. It may have come from anyone, so be ready for this to fail.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.as_str())
    }

    /// The JSON's text, without a copy.
    pub fn into_string(self) -> String {
        Box::<str>::from(self.0).into()
    }

    /// Itself, unless it is too long to be a member's state.
    pub fn for_state(self) -> Result<Self, Invalid> {
        Invalid::check_len("state", self.as_str().len(), Self::MAX_STATE_BYTES).map(|()| self)
    }

    fn compact(json: Box<RawValue>) -> Self {
        if !json.get().bytes().any(|byte| byte.is_ascii_whitespace()) {
            return Self(json);
        }
        let (mut is_in_string, mut is_escaped) = (false, false);
        let mut text = json.get().to_owned();
        text.retain(|character| {
            is_in_string ^= character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            is_in_string || !character.is_ascii_whitespace()
        });
        Self(RawValue::from_string(text).expect("JSON needs no white space"))
    }
}

impl<'de> Deserialize<'de> for AnyJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::compact)
    }
}

impl PartialEq for AnyJson {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Debug for AnyJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for AnyJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for AnyJson {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        let any = utoipa::openapi::schema::SchemaType::AnyValue;
        utoipa::openapi::ObjectBuilder::new().schema_type(any).into()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for AnyJson {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_id_is_the_documented_hash() {
        let id = MemberId::of("lobby".into(), &Secret::new("hunter2").unwrap());
        assert_eq!(id.to_string(), "4eeee3650adead10dbe01e84a841891b");
    }

    #[test]
    fn json_loses_the_space_between_its_tokens_and_nothing_else() {
        let typed = "{\r\n\t\"a b\": [1.10, 1e999, \"\\\" \\\\\" ] ,\n \"é\" : null }";
        let json: AnyJson = serde_json::from_str(typed).unwrap();
        assert_eq!(json.as_str(), r#"{"a b":[1.10,1e999,"\" \\"],"é":null}"#);
    }
}
