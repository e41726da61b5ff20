//! Why a call failed, in the one form that each protocol then spells in its own way.

use std::time::Duration;

use axum::http::StatusCode;
use keyquay_protocol::{ErrorCode, Invalid, Problem};

use crate::access::Denied;
use crate::scheduler::Scarce;

/// A refusal, and when it is worth trying again.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) problem: Problem,
    retry_after: Option<Duration>,
}

impl Failure {
    /// `detail` goes to the caller, so it must not repeat a secret.
    pub(crate) fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Problem::new(code, detail).into()
    }

    /// A malformed request.
    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, detail)
    }

    /// Something is not there, which without a majority is only a guess.
    pub(crate) fn absent(code: ErrorCode, detail: &str, degraded: bool) -> Self {
        let caveat = if degraded {
            ", but no majority of the nodes that keep the key could be asked"
        } else {
            ""
        };
        let mut problem = Problem::new(code, format!("{detail}{caveat}"));
        problem.degraded = degraded;
        problem.into()
    }

    pub(crate) fn code(&self) -> ErrorCode {
        self.problem.code
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// How long it is known to last, if that is known.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The `Retry-After` that every 429 and 503 carries: rounded up, and never zero.
    pub(crate) fn retry_after_secs(&self) -> Option<u64> {
        let seconds = self.retry_after.unwrap_or_default().as_secs_f64().ceil() as u64;
        matches!(self.problem.status, 429 | 503).then_some(seconds.max(1))
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, retry_after: None }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Problem::from(invalid).into()
    }
}

impl From<keyquay_node::Error> for Failure {
    fn from(error: keyquay_node::Error) -> Self {
        Self { retry_after: error.retry_after(), problem: error.into() }
    }
}

impl From<keyquay_node::RoomError> for Failure {
    fn from(error: keyquay_node::RoomError) -> Self {
        Self { retry_after: error.retry_after(), problem: error.into() }
    }
}

impl From<Denied> for Failure {
    fn from(Denied { problem, retry_after }: Denied) -> Self {
        Self { problem, retry_after }
    }
}

impl From<Scarce> for Failure {
    fn from(scarce: Scarce) -> Self {
        let detail = match scarce {
            Scarce::Work => "the gateway is busy, and this client's network has had its share",
            Scarce::Memory => "the gateway is short of memory, and this client has had its share",
            Scarce::UnsentReplies => "this client or its network has not read its earlier replies",
            Scarce::Streams(most) => {
                &format!("too many watches, rooms and waits are open; a client may have {most}")
            }
            Scarce::Sockets(most) => &format!("too many sockets; a client may have {most}"),
        };
        Self::new(ErrorCode::RateLimited, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_rounded_up_and_only_on_refusals_that_pass() {
        let after = |code, millis| {
            let retry_after = Some(Duration::from_millis(millis));
            Failure { problem: Problem::new(code, ""), retry_after }.retry_after_secs()
        };
        assert_eq!(after(ErrorCode::OverCapacity, 2001), Some(3));
        assert_eq!(after(ErrorCode::RateLimited, 0), Some(1));
        assert_eq!(Failure::new(ErrorCode::Unavailable, "").retry_after_secs(), Some(1));
        assert_eq!(after(ErrorCode::Blocked, 5000), None);
    }
}
