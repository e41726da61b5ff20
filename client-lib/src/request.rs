//! One request to one gateway: what is sent, and what each kind of reply means.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keyquay_protocol::{ErrorCode, MAX_WAIT, Problem};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::clock::{self, Skew};
use crate::{Consistency, Error};

/// Longer than anyone waits, and short enough to add to any instant.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

/// Above the largest page, even if every byte of its values needs an escape.
pub(crate) const MAX_REPLY_BYTES: usize = 4 << 20;

pub(crate) struct Request {
    method: Method,
    /// Below `/v1/`. Keys go in as hex, so nothing in it needs escaping.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<Vec<u8>>,
    wait_until: Option<Instant>,
}

impl Request {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        let (query, body, wait_until) = Default::default();
        Self { method: Method::GET, path: path.into(), query, body, wait_until }
    }

    pub(crate) fn read(path: String, consistency: Consistency) -> Self {
        match consistency {
            Consistency::Quorum => Self::get(path),
            Consistency::Available => Self::get(path).with("consistency", "available"),
            Consistency::One => Self::get(path).with("consistency", "one"),
        }
    }

    pub(crate) fn write(
        method: Method,
        path: String,
        body: &impl Serialize,
        consistency: Consistency,
    ) -> Self {
        let body = Some(serde_json::to_vec(body).expect("request bodies have only text as keys"));
        let request = Self { method, body, ..Self::get(path) };
        let is_lax = consistency == Consistency::Available;
        request.with_some("consistency", is_lax.then_some("available"))
    }

    pub(crate) fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub(crate) fn with(self, name: &'static str, value: impl ToString) -> Self {
        self.with_some(name, Some(value))
    }

    pub(crate) fn with_some(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    /// Asks the gateway to hold the request until `deadline`, or for as long as it will.
    pub(crate) fn waiting_until(self, deadline: Instant) -> Self {
        Self { wait_until: Some(deadline), ..self }
    }

    /// As a call on a socket. It must not be one that waits.
    pub(crate) fn as_frame(&self, id: u64) -> String {
        let Self { method, path, query, body, .. } = self;
        let query = query.iter().map(|(name, value)| format!("{name}={value}"));
        let path =
            serde_json::Value::from(format!("/v1/{path}?{}", Vec::from_iter(query).join("&")));
        let body = String::from_utf8_lossy(body.as_deref().unwrap_or(b"null"));
        format!(r#"{{"id":{id},"method":"{method}","path":{path},"body":{body}}}"#)
    }

    /// Worked out for each attempt, so that a failover does not start the wait again.
    fn wait(&self) -> Option<Duration> {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.wait_until.map(|deadline| left(deadline).min(MAX_WAIT))
    }
}

#[derive(Clone)]
pub(crate) struct Gateway {
    /// Without a slash at the end.
    pub(crate) url: String,
    pub(crate) http: reqwest::Client,
    pub(crate) socket: crate::socket::Slot,
    pub(crate) skew: Skew,
}

impl Gateway {
    /// Sends `request` and reads the JSON of its reply, within `limit` on top of its wait.
    pub(crate) async fn fetch<T: DeserializeOwned>(
        &self,
        request: &Request,
        limit: Duration,
    ) -> Result<T, Error> {
        let exchange = async { self.read_body(self.open(request).await?).await };
        self.parse(&self.within(limit + request.wait().unwrap_or_default(), exchange).await?)
    }

    /// Sends `request`. Gives the reply, with its body still to read, only if it is a success.
    pub(crate) async fn open(&self, request: &Request) -> Result<Response, Error> {
        let url = format!("{}/v1/{}", self.url, request.path);
        let mut sending = self.http.request(request.method.clone(), url).query(&request.query);
        if let Some(wait) = request.wait() {
            sending = sending.query(&[("wait", format!("{}ms", wait.as_micros().div_ceil(1000)))]);
        }
        if let Some(body) = &request.body {
            sending = sending.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        let response = sending.send().await.map_err(|error| self.broken(error))?;
        self.skew.note(&response);
        if response.status().is_success() {
            Ok(response)
        } else {
            self.refusal(request, response).await
        }
    }

    /// The error that a reply of the wrong status stands for.
    pub(crate) async fn refusal<T>(
        &self,
        request: &Request,
        response: Response,
    ) -> Result<T, Error> {
        let (status, retry_after) = (response.status(), retry_after(&response));
        let mut problem = match serde_json::from_slice::<Problem>(&self.read_body(response).await?)
        {
            // Other software writes problem documents too, with codes of its own.
            Ok(problem) if problem.code == ErrorCode::Unknown => {
                self.problem_of_proxy(request, status).unwrap_or(problem)
            }
            Ok(problem) => problem,
            Err(_) => self.problem_of_proxy(request, status)?,
        };
        if let Some(ahead_secs) =
            self.skew.ahead_secs().filter(|_| problem.detail.contains("expires_at"))
        {
            problem.detail = format!("{}: {}", problem.detail, clock::describe(ahead_secs));
        }
        Err(Error::Refused { problem, retry_after })
    }

    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        timeout(limit, work).await.map_err(|_| self.no_reply(std::io::ErrorKind::TimedOut))?
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(json).map_err(|error| self.bad_reply(error))
    }

    pub(crate) fn broken(&self, error: reqwest::Error) -> Error {
        let (gateway, source) = (self.url.clone(), Arc::new(error.without_url()));
        match source.is_connect() {
            true => Error::Unreachable { gateway, source },
            false => Error::NoReply { gateway, source },
        }
    }

    pub(crate) fn unreachable(&self, kind: std::io::ErrorKind) -> Error {
        let source = Arc::new(std::io::Error::from(kind));
        Error::Unreachable { gateway: self.url.clone(), source }
    }

    pub(crate) fn no_reply(&self, kind: std::io::ErrorKind) -> Error {
        Error::NoReply { gateway: self.url.clone(), source: Arc::new(std::io::Error::from(kind)) }
    }

    pub(crate) fn bad_reply(&self, reason: impl ToString) -> Error {
        Error::BadReply { gateway: self.url.clone(), reason: reason.to_string() }
    }

    /// Fails if a record that this gateway has sent has expired only by this machine's clock.
    pub(crate) fn check_clock(&self, expires_at: u64) -> Result<(), Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        match self.skew.ahead_secs() {
            Some(ahead_secs)
                if expires_at <= now && expires_at.saturating_add_signed(ahead_secs) > now =>
            {
                Err(Error::WrongClock { ahead_secs })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn forged(&self) -> Error {
        Error::Forged { gateway: self.url.clone() }
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(self.bad_reply(format!("its reply is over {MAX_REPLY_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// A proxy in front of the gateway reports its own troubles by status alone. It may have passed
    /// the request on first, so its 429 and 503 do not mean that nothing was written.
    fn problem_of_proxy(&self, request: &Request, status: StatusCode) -> Result<Problem, Error> {
        let mut detail = format!("{} answered {status}", self.url);
        let code = match status.as_u16() {
            429 | 500.. if request.is_write() => {
                detail += "; the write may or may not be stored";
                ErrorCode::OutcomeUnknown
            }
            429 => ErrorCode::RateLimited,
            503 => ErrorCode::Unavailable,
            500.. => ErrorCode::OutcomeUnknown,
            _ => return Err(self.bad_reply(format!("its status is {status}"))),
        };
        let mut problem = Problem::new(code, detail);
        problem.status = status.as_u16();
        problem.title = status.canonical_reason().unwrap_or_default().to_owned();
        Ok(problem)
    }
}

/// `Retry-After` is seconds from a gateway, but may be a date from a proxy.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(FOR_EVER))
}

/// Turns "there is no such record" from an error into an answer, if a majority stands behind it.
pub(crate) fn optional<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused { problem, .. })
            if problem.code == ErrorCode::NotFound && !problem.degraded =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
