//! Query parameters. Each is declared once, with a form that both checks and documents it.

use std::fmt;
use std::time::Duration;

use keyquay_protocol::{MAX_PAGE_ENTRIES, MAX_WAIT, parse_duration};

use super::body::excerpt;
use crate::gateway::failure::Failure;
use crate::gateway::http::ACCESS_TOKEN;

pub(crate) const CONSISTENCY: Parameter = Parameter {
    name: "consistency",
    meaning: "Several nodes keep a copy of each key. If no majority of them can be reached, \
              `quorum` (the default) fails, while `available` carries on and says `degraded`. \
              `one` reads a single copy, and writes as `quorum`.",
    form: Form::Word(&["quorum", "available", "one"]),
};

pub(crate) const LIMIT: Parameter = Parameter {
    name: "limit",
    meaning: "The most entries on the page; 100 if absent.",
    form: Form::Number { least: 1, most: MAX_PAGE_ENTRIES as u64 },
};

pub(crate) const WAIT: Parameter = Parameter {
    name: "wait",
    meaning: "How many seconds to wait. Text such as `500ms` is also read.",
    form: Form::Time { most: MAX_WAIT },
};

/// A query parameter that a route may take.
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) meaning: &'static str,
    pub(crate) form: Form,
}

/// What a parameter may hold. Letter case never matters.
pub(crate) enum Form {
    Number { least: u64, most: u64 },
    Time { most: Duration },
    Word(&'static [&'static str]),
    Hex { bytes: usize },
    Text,
}

#[derive(Debug, PartialEq)]
enum Argument {
    Number(u64),
    Time(Duration),
    Word(&'static str),
    Hex(Vec<u8>),
    Text(String),
}

impl Form {
    fn read(&self, text: &str) -> Option<Argument> {
        match *self {
            Self::Number { least, most } => {
                text.parse().ok().filter(|n| (least..=most).contains(n)).map(Argument::Number)
            }
            Self::Time { most } => {
                let time = match text.parse() {
                    Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
                    Err(_) => parse_duration(text).ok(),
                };
                time.filter(|time| *time <= most).map(Argument::Time)
            }
            Self::Word(words) => words
                .iter()
                .find(|word| word.eq_ignore_ascii_case(text))
                .copied()
                .map(Argument::Word),
            Self::Hex { bytes } => {
                hex::decode(text).ok().filter(|given| given.len() == bytes).map(Argument::Hex)
            }
            Self::Text => Some(Argument::Text(text.to_owned())),
        }
    }
}

/// Completes "it must be ...".
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number { least, most } => write!(f, "a whole number from {least} to {most}"),
            Self::Time { most } => {
                write!(f, "0 to {} seconds, as a number or as text such as 10s", most.as_secs())
            }
            Self::Word(words) => write!(f, "one of {}", words.join(", ")),
            Self::Hex { bytes } => write!(f, "the {} hex digits of an earlier reply", 2 * bytes),
            Self::Text => f.write_str("text"),
        }
    }
}

/// A query string in which everything is known, given once and well formed.
#[derive(Debug)]
pub(crate) struct Parameters(Vec<(&'static str, Option<Argument>)>);

impl Parameters {
    /// Checks `query` against the parameters `known` to a route.
    pub(super) fn parse(query: &[u8], known: &[&Parameter]) -> Result<Self, Failure> {
        let mut given = Vec::new();
        for (name, text) in form_urlencoded::parse(query) {
            let (name, argument) = match known.iter().find(|known| known.name == name) {
                Some(parameter) => (parameter.name, parameter.read(text.trim())?),
                None if name == ACCESS_TOKEN => (ACCESS_TOKEN, None),
                // jQuery's way to defeat caches.
                None if name == "_" => continue,
                None => return Err(unknown(&name, known)),
            };
            if given.iter().any(|(earlier, _)| *earlier == name) {
                return Err(Failure::invalid(format!("query parameter {name} is given twice")));
            }
            given.push((name, argument));
        }
        Ok(Self(given))
    }

    pub(crate) fn number(&self, parameter: &Parameter) -> Option<u64> {
        let Argument::Number(number) = self.argument(parameter)? else { return None };
        Some(*number)
    }

    /// A number of things.
    pub(crate) fn count(&self, parameter: &Parameter) -> Option<usize> {
        self.number(parameter)?.try_into().ok()
    }

    pub(crate) fn time(&self, parameter: &Parameter) -> Option<Duration> {
        let Argument::Time(time) = self.argument(parameter)? else { return None };
        Some(*time)
    }

    /// The word as the parameter's form spells it.
    pub(crate) fn word(&self, parameter: &Parameter) -> Option<&'static str> {
        let Argument::Word(word) = self.argument(parameter)? else { return None };
        Some(word)
    }

    pub(crate) fn hex<const BYTES: usize>(&self, parameter: &Parameter) -> Option<[u8; BYTES]> {
        let Argument::Hex(bytes) = self.argument(parameter)? else { return None };
        bytes[..].try_into().ok()
    }

    pub(crate) fn text(&self, parameter: &Parameter) -> Option<&str> {
        let Argument::Text(text) = self.argument(parameter)? else { return None };
        Some(text)
    }

    fn argument(&self, parameter: &Parameter) -> Option<&Argument> {
        self.0.iter().find(|(name, _)| *name == parameter.name)?.1.as_ref()
    }
}

impl Parameter {
    fn read(&self, text: &str) -> Result<Option<Argument>, Failure> {
        // So that a shell loop can begin with `cursor=$cursor`, before any reply has given one.
        if text.is_empty() && matches!(self.form, Form::Hex { .. } | Form::Text) {
            return Ok(None);
        }
        let malformed = || Failure::invalid(format!("{} must be {}", self.name, self.form));
        self.form.read(text).map(Some).ok_or_else(malformed)
    }
}

fn unknown(name: &str, known: &[&Parameter]) -> Failure {
    let names: Vec<_> = known.iter().map(|known| known.name).chain([ACCESS_TOKEN]).collect();
    let (name, names) = (excerpt(name), names.join(", "));
    Failure::invalid(format!("unknown query parameter `{name}`; this route takes {names}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(query: &str) -> Result<Parameters, String> {
        let known = [&LIMIT, &WAIT, &CONSISTENCY];
        Parameters::parse(query.as_bytes(), &known).map_err(|failure| failure.problem.detail)
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let query =
            parse("&limit=%207%0D&consistency=QUORUM&access_token=t&_=1700000000&").unwrap();
        assert_eq!((query.count(&LIMIT), query.word(&CONSISTENCY)), (Some(7), Some("quorum")));
        for wait in ["wait=1.5", "wait=1500MS", "wait=1s+500ms"] {
            assert_eq!(parse(wait).unwrap().time(&WAIT), Some(Duration::from_millis(1500)));
        }
    }

    #[test]
    fn a_refusal_names_the_parameter_and_its_limit() {
        let wait = "wait must be 0 to 55 seconds, as a number or as text such as 10s";
        for (query, detail) in [
            ("limit=1001", "limit must be a whole number from 1 to 1000"),
            ("limit=0", "limit must be a whole number from 1 to 1000"),
            ("wait=56", wait),
            ("wait=", wait),
            ("wait=-1", wait),
            ("wait=NaN", wait),
            ("consistency=all", "consistency must be one of quorum, available, one"),
            ("limit=1&limit=1", "query parameter limit is given twice"),
            ("access_token=a&access_token=b", "query parameter access_token is given twice"),
            (
                "secret=hunter2",
                "unknown query parameter `secret`; this route takes limit, wait, consistency, \
                 access_token",
            ),
        ] {
            assert_eq!(parse(query).unwrap_err(), detail);
        }
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn whatever_is_accepted_is_within_its_limits(
            query in "((limit|wait|%[0-9a-f]{2})=?[-+.e0-9]{0,22}(ms|s|y)?&?){0,3}",
        ) {
            if let Ok(query) = parse(&query) {
                prop_assert!(query.count(&LIMIT).is_none_or(|n| (1..=1000).contains(&n)));
                prop_assert!(query.time(&WAIT).is_none_or(|wait| wait <= MAX_WAIT));
            }
        }
    }
}
