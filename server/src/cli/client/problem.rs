//! A command's failure as a problem document, which is how `--json` tells it to a script.

use keyquay_client::{Error, ErrorCode, Invalid, Problem};

use super::child::Exit;

/// A failure that the reply, which has been printed, tells of already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unmet(pub(super) String);

/// The gateway's own document, or one with the code that a gateway would have used.
pub(super) fn of(error: &anyhow::Error) -> Option<Problem> {
    if error.is::<Unmet>() || error.is::<Exit>() {
        return None;
    }
    let code = match error.downcast_ref() {
        Some(Error::Refused { problem, .. }) => return Some(problem.clone()),
        Some(Error::Invalid(invalid)) => invalid.code(),
        Some(Error::Unreachable { .. }) => ErrorCode::Unavailable,
        Some(Error::NoReply { .. } | Error::BadReply { .. }) => ErrorCode::OutcomeUnknown,
        Some(Error::Forged { .. }) => ErrorCode::BadSignature,
        Some(Error::Flooded) => ErrorCode::TooLarge,
        _ if let Some(problem) = error.downcast_ref::<Problem>() => return Some(problem.clone()),
        _ => error.downcast_ref().map_or(ErrorCode::InvalidRequest, Invalid::code),
    };
    Some(Problem::new(code, format!("{error:#}")))
}

pub(super) fn not_found(detail: &str) -> Problem {
    Problem::new(ErrorCode::NotFound, detail)
}
