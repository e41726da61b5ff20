//! The tokens file: named clients, one to a line, as `NAME TOKEN [WEIGHT] [rate=N] [watches=N]`.
//!
//! Only digests of the tokens are kept. No error quotes the file, since on a bad line any field
//! might be the token.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use keyquay_node::Client;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::rate::RateLimit;

const MAX_NAME_CHARS: usize = 64;
const MIN_TOKEN_CHARS: usize = 16;
const MAX_TOKEN_CHARS: usize = 512;
const MAX_WEIGHT: u32 = 1000;

/// The tokens that a node knows.
#[derive(Clone, Default)]
pub(crate) struct Tokens {
    holders: HashMap<Fingerprint, Holder>,
    /// The most that any of them allows.
    most_watches: usize,
}

#[derive(Clone)]
pub(super) struct Holder {
    pub(super) client: Client,
    pub(super) rate: Rate,
}

#[derive(Clone, Default)]
pub(super) enum Rate {
    /// `--rate-limit`.
    #[default]
    Usual,
    /// All the tokens of a name share it.
    Own(Arc<RateLimit>),
    Off,
}

/// What follows the token on a line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Terms {
    weight: Option<u32>,
    /// Zero for no limit.
    rate: Option<u32>,
    watches: Option<NonZeroU32>,
}

impl Terms {
    fn holder(self, name: &str) -> Holder {
        let rate = match self.rate.map(NonZeroU32::new) {
            None => Rate::Usual,
            Some(None) => Rate::Off,
            Some(Some(per_second)) => Rate::Own(Arc::new(RateLimit::new(per_second))),
        };
        let client = Client::from_token(name, self.weight.unwrap_or(1)).watching(self.watches);
        Holder { client, rate }
    }
}

/// Why a tokens file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokensError {
    #[error("cannot read the tokens file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {mistake}", path.display())]
    Malformed { path: PathBuf, line: usize, mistake: Mistake },
}

/// What is wrong with one line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mistake {
    #[error(
        "expected NAME TOKEN, and then if you like WEIGHT, rate=N and watches=N, with spaces between"
    )]
    Fields,
    #[error("a name is up to {MAX_NAME_CHARS} letters, digits and any of . _ - @")]
    Name,
    #[error(
        "a token, the second field, is {MIN_TOKEN_CHARS} to {MAX_TOKEN_CHARS} ASCII characters \
         with no quotes, commas or colons; `openssl rand -hex 16` makes one"
    )]
    Token,
    #[error("a weight, the third field, is a whole number from 1 to {MAX_WEIGHT}")]
    Weight,
    #[error("the options are rate=N or rate=off, and watches=N, each once and with a whole number")]
    Option,
    #[error("an earlier line has the same token")]
    RepeatedToken,
    #[error("an earlier line gives this name another weight or other options")]
    ConflictingTerms,
}

impl Tokens {
    pub(crate) fn load(path: &Path) -> Result<Self, TokensError> {
        let bytes =
            fs::read(path).map_err(|cause| TokensError::Unreadable { path: path.into(), cause })?;
        Self::parse(&bytes).map_err(|(line, mistake)| TokensError::Malformed {
            path: path.into(),
            line,
            mistake,
        })
    }

    /// Reads the contents of a tokens file. An error comes with its line number.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, (usize, Mistake)> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // Or a first comment would hide all of a file whose lines end in CR alone.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut holders = HashMap::new();
        let mut by_name = HashMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let Some((name, token, terms)) = parse_line(line).map_err(|m| (number, m))? else {
                continue;
            };
            // A name may have several tokens, so that one can be replaced without a gap.
            let (first_terms, holder) = by_name.entry(name).or_insert((terms, terms.holder(name)));
            if *first_terms != terms {
                return Err((number, Mistake::ConflictingTerms));
            }
            if holders.insert(Fingerprint::of(token.as_bytes()), holder.clone()).is_some() {
                return Err((number, Mistake::RepeatedToken));
            }
        }
        let most_watches = holders.values().map(|it| it.client.most_watches()).max();
        Ok(Self { holders, most_watches: most_watches.unwrap_or_default() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn most_watches(&self) -> usize {
        self.most_watches
    }

    pub(super) fn holder(&self, token: &Fingerprint) -> Option<&Holder> {
        self.holders.get(token)
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.holders.values().map(|holder| &holder.client)).finish()
    }
}

/// A name, a token and its terms, or nothing for a blank line or a comment.
fn parse_line(line: &str) -> Result<Option<(&str, &str, Terms)>, Mistake> {
    let fields: Vec<_> =
        line.split_whitespace().take_while(|field| !field.starts_with('#')).collect();
    let (name, token, rest) = match &fields[..] {
        [] => return Ok(None),
        [name, token, rest @ ..] if rest.iter().skip(1).all(|field| field.contains('=')) => {
            (*name, *token, rest)
        }
        _ => return Err(Mistake::Fields),
    };
    let in_name = |c: char| c.is_alphanumeric() || "._-@".contains(c);
    if name.chars().count() > MAX_NAME_CHARS || !name.chars().all(in_name) {
        return Err(Mistake::Name);
    }
    // Quotes and commas are more likely meant as syntax, and Basic credentials split at a colon.
    let in_token = |c: char| c.is_ascii_graphic() && !"\"',:".contains(c);
    if !(MIN_TOKEN_CHARS..=MAX_TOKEN_CHARS).contains(&token.len()) || !token.chars().all(in_token) {
        return Err(Mistake::Token);
    }
    Ok(Some((name, token, parse_terms(rest)?)))
}

fn parse_terms(fields: &[&str]) -> Result<Terms, Mistake> {
    let mut terms = Terms::default();
    for field in fields {
        match field.to_ascii_lowercase().split_once('=') {
            None => {
                let weight = field.parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight));
                // One is the default, and so is no conflict with a line that gives none.
                terms.weight = Some(weight.ok_or(Mistake::Weight)?).filter(|weight| *weight != 1);
            }
            Some(("rate", "off")) if terms.rate.is_none() => terms.rate = Some(0),
            Some(("rate", rate)) if terms.rate.is_none() => {
                terms.rate = Some(rate.parse().map_err(|_| Mistake::Option)?);
            }
            Some(("watches", most)) if terms.watches.is_none() => {
                terms.watches = Some(most.parse().map_err(|_| Mistake::Option)?);
            }
            Some(_) => return Err(Mistake::Option),
        }
    }
    Ok(terms)
}

/// A token's SHA-256, compared in constant time: a near guess takes as long as a wild one.
#[derive(Clone, Eq)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(super) fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fingerprint").finish_non_exhaustive()
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for Fingerprint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
