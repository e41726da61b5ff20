//! How long a value lives, and how people write lengths of time.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Invalid;

const BAD_TTL: Invalid = Invalid::Malformed {
    field: "ttl",
    expected: "at least one second, as a number or with the unit s, m, h or d, as in \"10m\"",
};

/// A time to live: whole seconds, at least one. A gateway cuts it to its own maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Ttl(NonZeroU32);

impl Ttl {
    /// Refuses zero; more seconds than 32 bits hold are cut to that.
    pub fn from_secs(seconds: u64) -> Result<Self, Invalid> {
        NonZeroU32::new(seconds.try_into().unwrap_or(u32::MAX)).map(Self).ok_or(BAD_TTL)
    }

    /// The number of seconds.
    pub fn as_secs(self) -> u32 {
        self.0.get()
    }

    /// The same length of time.
    pub fn as_duration(self) -> Duration {
        Duration::from_secs(self.0.get().into())
    }
}

/// One hour.
impl Default for Ttl {
    fn default() -> Self {
        Self(const { NonZeroU32::new(3600).unwrap() })
    }
}

/// Rounds down to whole seconds.
impl TryFrom<Duration> for Ttl {
    type Error = Invalid;

    fn try_from(duration: Duration) -> Result<Self, Invalid> {
        Self::from_secs(duration.as_secs())
    }
}

impl FromStr for Ttl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_unambiguous("ttl", text)?;
        parse_duration(text).map_err(|_| BAD_TTL)?.try_into()
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.as_duration()).fmt(f)
    }
}

/// Reads a length of time: bare seconds (`90`), or numbers with units (`250ms`, `10m`, `1h 30m`).
///
/// Letter case does not matter, except that `1M` is refused: it might mean a minute or a month.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    const FIELD: &str = "a length of time";
    check_unambiguous(FIELD, text)?;
    let text = text.trim();
    // Many languages print a whole number of seconds as 600.0.
    let number = text.strip_prefix('+').unwrap_or(text);
    let number = number.strip_suffix(".0").unwrap_or(number);
    if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(Duration::from_secs(number.parse().unwrap_or(u32::MAX).into()));
    }
    // humantime panics on a sum near 2^64 seconds, which text within these bounds cannot reach.
    let is_modest = text.len() <= 64
        && text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 10);
    let parsed = is_modest.then(|| humantime::parse_duration(&text.to_lowercase()).ok());
    parsed.flatten().ok_or(Invalid::Malformed {
        field: FIELD,
        expected: "seconds, or a number with a unit such as 10s, 5m, 2h or 7d",
    })
}

/// Refuses what humantime would read in one way, and its writer may have meant in another.
fn check_unambiguous(field: &'static str, text: &str) -> Result<(), Invalid> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let words = text.split_whitespace();
    let mut gaps = words.clone().zip(words.skip(1));
    if gaps.any(|(before, after)| before.ends_with(in_number) && after.starts_with(in_number)) {
        let expected = "written with a unit after each number, as in 1h 30m";
        return Err(Invalid::Malformed { field, expected });
    }
    let units = text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty());
    // After hours, as in 1H30M, it can only be minutes.
    if units.take_while(|unit| !unit.starts_with(['h', 'H'])).any(|unit| unit == "M") {
        let expected = "written with m for minutes or d for days, since M might mean months";
        return Err(Invalid::Malformed { field, expected });
    }
    Ok(())
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(SecondsOrText)
        } else {
            NonZeroU32::deserialize(deserializer).map(Self)
        }
    }
}

struct SecondsOrText;

impl Visitor<'_> for SecondsOrText {
    type Value = Ttl;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("seconds, or text such as \"10m\"")
    }

    fn visit_u64<E: Error>(self, seconds: u64) -> Result<Ttl, E> {
        Ttl::from_secs(seconds).map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, seconds: i64) -> Result<Ttl, E> {
        self.visit_u64(seconds.try_into().unwrap_or(0))
    }

    fn visit_f64<E: Error>(self, seconds: f64) -> Result<Ttl, E> {
        // The cast rounds down and saturates at both ends.
        self.visit_u64(seconds as u64)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Ttl, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for Ttl {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};
        let usual_text = "^[1-9][0-9]{0,8}[smhd]?$";
        OneOfBuilder::new()
            .description(Some("Seconds, or text such as \"90\" or \"10m\"."))
            .item(ObjectBuilder::new().schema_type(Type::Number).minimum(Some(1)))
            .item(ObjectBuilder::new().schema_type(Type::String).pattern(Some(usual_text)))
            .into()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for Ttl {}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(json: &str) -> Option<u32> {
        serde_json::from_str(json).ok().map(Ttl::as_secs)
    }

    #[test]
    fn a_ttl_is_a_number_or_text_in_any_case() {
        for json in ["600", "600.0", r#""600""#, r#"" 10m ""#, r#""10 MIN""#, r#""9m 60S""#] {
            assert_eq!(seconds(json), Some(600), "{json}");
        }
        assert_eq!(seconds(r#""1H30M""#), Some(5400));
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused_with_the_reason() {
        for (text, reason) in [
            ("1M", "months"),
            ("1y 6 M", "months"),
            ("1 30m", "a unit after each number"),
            ("1h 2\t0m", "a unit after each number"),
            ("1. 5h", "a unit after each number"),
        ] {
            for error in [parse_duration(text).unwrap_err(), text.parse::<Ttl>().unwrap_err()] {
                assert!(error.to_string().contains(reason), "{text}: {error}");
            }
        }
    }

    #[test]
    fn less_than_a_second_is_refused() {
        for json in ["0", "-1", "0.5", r#""0""#, r#""-5""#, r#""500ms""#, r#""""#, "true"] {
            assert_eq!(seconds(json), None, "{json}");
        }
    }

    #[test]
    fn a_long_number_keeps_its_unit_and_cannot_overflow() {
        assert_eq!(seconds(r#""5000000000ns""#), Some(5));
        for text in
            ["99999999999junk", "0s 18446744073709551615s 1000ms", "1844674407 3709551615s 1000ms"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_huge_ttl_is_cut_rather_than_refused() {
        for json in ["1e30", "99999999999", r#""99999999999999999999999""#] {
            assert_eq!(seconds(json), Some(u32::MAX), "{json}");
        }
    }
}
