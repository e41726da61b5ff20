//! What a handler is given: the node, the caller, and the parts of the URL.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, header};
use keyquay_node::{Caller, Consistency, Node};
use keyquay_protocol::Key;
use percent_encoding::percent_decode_str;

use super::query::{CONSISTENCY, Parameters, WAIT};
use super::route::Route;
use crate::gateway::failure::Failure;
use crate::gateway::session::Session;

/// What waiting for one row takes, with a copy of the largest.
const WAIT_BYTES: usize = 20 << 10;

/// A request whose path and query have been checked.
pub(crate) struct Call {
    pub(crate) session: Arc<Session>,
    pub(crate) caller: Caller,
    /// The name by which the caller knows this gateway.
    pub(crate) host: Option<HeaderValue>,
    pub(crate) query: Parameters,
    segments: Segments,
}

/// The parts of a path that its route names, percent-decoded.
pub(super) struct Segments(Vec<(&'static str, String)>);

impl Segments {
    pub(super) fn decode(raw: &matchit::Params<'static, '_>) -> Result<Self, Failure> {
        let decode = |(name, raw)| Some((name, percent_decode_str(raw).decode_utf8().ok()?.into()));
        raw.iter().map(decode).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Failure::invalid("the path must be UTF-8; write any other key as 40 hex digits")
        })
    }
}

impl Call {
    pub(super) fn new(
        session: &Arc<Session>,
        route: &Route,
        segments: Segments,
        head: &mut Parts,
    ) -> Result<Self, Failure> {
        // Monitors add a parameter to defeat caches. On a read that takes none, it can be no slip.
        let is_heeded = route.method != Method::GET || !route.parameters.is_empty();
        let query = head.uri.query().filter(|_| is_heeded).unwrap_or_default();
        let query = Parameters::parse(query.as_bytes(), &route.parameters)?;
        let consistency = match query.word(&CONSISTENCY) {
            Some("available") => Consistency::Available,
            Some("one") => Consistency::One,
            _ => Consistency::Quorum,
        };
        let (caller, host) = (session.caller(consistency), head.headers.remove(header::HOST));
        Ok(Self { session: Arc::clone(session), caller, host, query, segments })
    }

    pub(crate) fn node(&self) -> &Node {
        self.session.node()
    }

    /// The part of the path that the route calls `{name}`, percent-decoded.
    pub(crate) fn segment(&self, name: &str) -> &str {
        let found = self.segments.0.iter().find(|(segment, _)| *segment == name);
        &found.expect("a handler names only the segments of its own route").1
    }

    pub(crate) fn key(&self) -> Key {
        self.segment("key").into()
    }

    /// How long the caller will wait for a record or a claim. Waiting takes memory, and no turn.
    pub(super) fn begin_wait_for_row(&self) -> Result<Duration, Failure> {
        let wait = self.query.time(&WAIT).unwrap_or_default();
        if !wait.is_zero() {
            self.session.begin_wait(WAIT_BYTES)?;
        }
        Ok(wait)
    }
}
