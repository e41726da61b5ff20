//! Bytes in a request, which come as text in one field or as base64 in its twin.

use base64::Engine as _;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::{Invalid, Secret, Value};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads the fields `value` and `value_base64`.
pub fn value_from(text: Option<&str>, base64: Option<&str>) -> Result<Option<Value>, Invalid> {
    either(("value", text), ("value_base64", base64), |bytes| Value::new(bytes))
}

/// Reads the fields `secret` and `secret_base64`.
pub fn secret_from(text: Option<&str>, base64: Option<&str>) -> Result<Option<Secret>, Invalid> {
    either(("secret", text), ("secret_base64", base64), |bytes| Secret::new(bytes))
}

fn either<T>(
    (text_field, text): (&'static str, Option<&str>),
    (base64_field, base64): (&'static str, Option<&str>),
    new: fn(&[u8]) -> Result<T, Invalid>,
) -> Result<Option<T>, Invalid> {
    match (text, base64) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(Invalid::Conflict(text_field, base64_field)),
        (Some(text), None) => new(text.as_bytes()).map(Some),
        (None, Some(base64)) => {
            // The base64 command wraps its lines.
            let joined: String = base64.split_ascii_whitespace().collect();
            // Browsers and JWT libraries write the URL-safe alphabet.
            let joined = joined.replace('-', "+").replace('_', "/");
            let malformed = Invalid::Malformed { field: base64_field, expected: "base64" };
            new(&BASE64.decode(joined).map_err(|_| malformed)?).map(Some)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_may_be_wrapped_or_unpadded() {
        for base64 in ["aGVsbG8=", "aGVsbG8", "aGVs\r\nbG8=\n"] {
            assert_eq!(&*value_from(None, Some(base64)).unwrap().unwrap(), b"hello");
        }
    }

    #[test]
    fn base64_may_be_in_either_alphabet() {
        assert_eq!(value_from(None, Some("-_-_")), value_from(None, Some("+/+/")));
        assert_eq!(&*value_from(None, Some("-_-_")).unwrap().unwrap(), b"\xfb\xff\xbf");
    }

    #[test]
    fn both_spellings_at_once_are_ambiguous() {
        let error = secret_from(Some("a"), Some("YQ==")).unwrap_err();
        assert_eq!(error.to_string(), "give secret or secret_base64, not both");
    }
}
