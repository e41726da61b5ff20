//! What can go wrong, and whether anything may have been written when it did.

use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::{ErrorCode, Invalid, Problem};

/// Why a call failed, after any retries. No error holds a token or a secret.
///
/// ```no_run
/// # async fn f(client: keyquay_client::Client, ttl: std::time::Duration) {
/// use keyquay_client::ErrorCode;
///
/// match client.put("colors", "red", ttl).await {
///     Ok(_) => {}
///     Err(error) if error.code() == Some(ErrorCode::OverCapacity) => {
///         println!("no room; try again in {:?}", error.retry_after());
///     }
///     Err(error) if error.may_have_written() => println!("perhaps stored: {error}"),
///     Err(error) => println!("not stored: {error}"),
/// }
/// # }
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a setting breaks a rule. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The client could not be built from what this machine offers.
    #[error("cannot set up the client")]
    #[non_exhaustive]
    Setup {
        /// What was lacking.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A gateway, or a proxy in front of it, said no. See [`Error::may_have_written`].
    #[error("{problem}")]
    #[non_exhaustive]
    Refused {
        /// Its reason.
        problem: Problem,
        /// How long it asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// No connection could be made to any gateway. Nothing was sent.
    #[error("cannot reach {gateway}")]
    #[non_exhaustive]
    Unreachable {
        /// The last one tried.
        gateway: String,
        /// What happened to the connection.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A request went out, but its reply was late or cut short. A write may have been stored.
    #[error("no reply from {gateway}")]
    #[non_exhaustive]
    NoReply {
        /// Where it went.
        gateway: String,
        /// What happened to the connection.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// The reply was not one that a Keyquay gateway gives. A write may have been stored.
    #[error("{gateway} does not answer as a Keyquay gateway: {reason}")]
    #[non_exhaustive]
    BadReply {
        /// Who gave it.
        gateway: String,
        /// What was wrong with it.
        reason: String,
    },
    /// A record did not match its hash or its signature, and no other gateway gave one that did.
    #[error("{gateway} sent a record that does not match its hash or signature")]
    #[non_exhaustive]
    Forged {
        /// Who sent it.
        gateway: String,
    },
    /// A signed record has expired by this machine's clock, and not by the gateway's.
    #[error("cannot tell if the record has expired, since {}", crate::clock::describe(*.ahead_secs))]
    #[non_exhaustive]
    WrongClock {
        /// How far this machine's clock is ahead.
        ahead_secs: i64,
    },
    /// Strangers have put so much under a namespace's keys that no answer could be trusted.
    #[error("strangers have filled this namespace with too much junk to read through")]
    Flooded,
}

impl Error {
    /// The code that a gateway gave, or for [`Error::Invalid`] would have given.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Invalid(invalid) => Some(invalid.code()),
            Self::Refused { problem, .. } => Some(problem.code),
            _ => None,
        }
    }

    /// How long the gateway asked to be left alone, if it did.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Whether the same call might succeed later, with nothing changed but the service's health.
    pub fn is_transient(&self) -> bool {
        use ErrorCode::{OutcomeUnknown, OverCapacity, RateLimited, Unavailable};
        matches!(self, Self::Unreachable { .. } | Self::NoReply { .. })
            || matches!(
                self.code(),
                Some(OverCapacity | RateLimited | Unavailable | OutcomeUnknown)
            )
    }

    /// Whether a call that writes may have taken effect all the same, at any of its attempts. If
    /// not, nothing has changed. Either way it is safe to make the call again.
    pub fn may_have_written(&self) -> bool {
        matches!(self, Self::NoReply { .. } | Self::BadReply { .. })
            || matches!(self.code(), Some(ErrorCode::OutcomeUnknown | ErrorCode::Unknown))
    }

    /// Whether the caller was told to slow down. Going to another gateway would only dodge that.
    pub(crate) fn is_throttling(&self) -> bool {
        matches!(self, Self::Refused { problem, .. } if problem.status == 429)
    }

    /// This error, for a call of which an earlier request was written or may have been.
    pub(crate) fn after_possible_write(self) -> Self {
        if self.may_have_written() {
            return self;
        }
        // A refusal's own words may be that nothing was written.
        let then = self.code().map_or_else(|| self.to_string(), |code| format!("it got {code}"));
        let detail = format!("the write may have been stored, though at the last try {then}");
        let problem = Problem::new(ErrorCode::OutcomeUnknown, detail);
        Self::Refused { problem, retry_after: self.retry_after() }
    }

    pub(crate) fn setup(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Setup { source: Arc::new(source) }
    }

    /// Of this error and a later one, that which the caller should see.
    pub(crate) fn or_more_telling(self, later: Self) -> Self {
        let weight = |error: &Self| match error {
            Self::Unreachable { .. } => 0,
            Self::Refused { problem, .. } if problem.code != ErrorCode::OutcomeUnknown => 1,
            Self::Forged { .. } => 3,
            _ => 2,
        };
        // The caller must hear how long to stay away.
        let later_weight = if later.is_throttling() { 2 } else { weight(&later) };
        if weight(&self) > later_weight { self } else { later }
    }
}
