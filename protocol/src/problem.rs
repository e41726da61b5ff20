//! Errors as the JSON API reports them: RFC 9457 problem documents with a stable code.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::json::Holder;

/// What went wrong, in a form that programs can rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The request is malformed.
    InvalidRequest,
    /// A token is missing or wrong.
    Unauthorized,
    /// The operator has banned the caller's network.
    Banned,
    /// The signature does not match the record.
    BadSignature,
    /// There is no such route, record or member.
    NotFound,
    /// The namespace has no members.
    EmptyNamespace,
    /// The value was removed, and this put did not bring it back.
    Removed,
    /// A signed record with this or a higher `seq` is already stored.
    StaleSequence,
    /// Someone else holds the key.
    Claimed,
    /// The claim that was to be renewed has run out or was released.
    ClaimLost,
    /// The same member has entered the room on another stream.
    Replaced,
    /// A field or the body is past its limit.
    TooLarge,
    /// There is no space for this put now, or the room is full.
    OverCapacity,
    /// The client has too many requests or watches, or is over its share. Nothing was written.
    RateLimited,
    /// The operator has blocked the key.
    Blocked,
    /// The nodes that keep the key could not be asked. Nothing was written.
    Unavailable,
    /// The write may or may not have been stored.
    OutcomeUnknown,
    /// A code from a later release.
    #[serde(other)]
    Unknown,
}

impl ErrorCode {
    /// The HTTP status that goes with the code.
    pub fn status(self) -> u16 {
        self.describe().0
    }

    /// The code as it is written in JSON.
    pub fn as_str(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::InvalidRequest => (400, "invalid_request", "Bad Request"),
            Self::Unauthorized => (401, "unauthorized", "Unauthorized"),
            Self::Banned => (403, "banned", "Forbidden"),
            Self::BadSignature => (403, "bad_signature", "Forbidden"),
            Self::NotFound => (404, "not_found", "Not Found"),
            Self::EmptyNamespace => (404, "empty_namespace", "Not Found"),
            Self::Removed => (409, "removed", "Conflict"),
            Self::StaleSequence => (409, "stale_sequence", "Conflict"),
            Self::Claimed => (409, "claimed", "Conflict"),
            Self::ClaimLost => (409, "claim_lost", "Conflict"),
            Self::Replaced => (409, "replaced", "Conflict"),
            Self::TooLarge => (413, "too_large", "Content Too Large"),
            Self::OverCapacity => (429, "over_capacity", "Too Many Requests"),
            Self::RateLimited => (429, "rate_limited", "Too Many Requests"),
            Self::Blocked => (451, "blocked", "Unavailable For Legal Reasons"),
            Self::Unavailable => (503, "unavailable", "Service Unavailable"),
            Self::OutcomeUnknown => (504, "outcome_unknown", "Gateway Timeout"),
            Self::Unknown => (500, "unknown", "Internal Server Error"),
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The body of every error reply. Its `type` is the default, `about:blank`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[error("{detail} ({code})")]
#[non_exhaustive]
pub struct Problem {
    /// The name of the HTTP status.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// What went wrong, for programs.
    pub code: ErrorCode,
    /// What went wrong, for people: the field and the limit.
    pub detail: String,
    /// With `stale_sequence`, the `seq` to beat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current_seq: Option<u64>,
    /// With `claimed`, who has the key.
    #[serde(flatten)]
    #[cfg_attr(feature = "openapi", schema(value_type = crate::json::HolderIfClaimed))]
    pub holder: Option<Box<Holder>>,
    /// With a 404, that no majority of the nodes that keep the key could be asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
}

impl Problem {
    /// A problem with the status and title that go with `code`.
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        let (status, _, title) = code.describe();
        Self {
            title: title.to_owned(),
            status,
            code,
            detail: detail.into(),
            current_seq: None,
            holder: None,
            degraded: false,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(invalid.code(), invalid.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_from_a_later_release_still_parses() {
        let json = r#"{"title":"Gone","status":410,"code":"novel","detail":"d","more":1}"#;
        assert_eq!(serde_json::from_str::<Problem>(json).unwrap().code, ErrorCode::Unknown);
    }
}
