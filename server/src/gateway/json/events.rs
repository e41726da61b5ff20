//! Replies that are streams of server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt as _, stream};
use serde::Serialize;
use tokio::time::timeout;

use super::openapi::Shape;
use super::reply::Reply;
use crate::gateway::failure::Failure;
use crate::gateway::session::{Cost, Session};
use crate::scheduler::BYTES_PER_UNIT;

pub(super) const CONTENT_TYPE: &str = "text/event-stream";

/// Well inside the minute after which proxies give up on a silent reply.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Where a stream's events come from.
pub(super) trait Source: Send + 'static {
    /// The name of each kind of event but `error`, and the shape of its data.
    fn kinds() -> Vec<(&'static str, Shape)>;

    /// The next event, or `None` at the end.
    fn next(
        &mut self,
        session: &Session,
    ) -> impl Future<Output = Result<Option<Named>, Failure>> + Send;
}

/// One event.
pub(super) struct Named {
    name: &'static str,
    data: String,
    /// What sending it is charged as.
    bytes: usize,
}

impl Named {
    pub(super) fn new(name: &'static str, data: impl Serialize) -> Self {
        let data = serde_json::to_string(&data).expect("events have only text as keys");
        Self { name, bytes: data.len(), data }
    }

    pub(super) fn weighing(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    fn spell(&self) -> Bytes {
        ["event: ", self.name, "\ndata: ", &self.data, "\n\n"].concat().into()
    }
}

/// All that an idle watcher keeps of its request.
pub(super) struct Events<S> {
    /// `None` after an error.
    source: Option<S>,
    session: Arc<Session>,
    /// Of the events since it last waited for a turn.
    unpaid_bytes: usize,
}

impl<S: Source> Events<S> {
    pub(super) fn new(source: S, session: Arc<Session>) -> Self {
        Self { source: Some(source), session, unpaid_bytes: 0 }
    }

    async fn next(&mut self) -> Option<Bytes> {
        let failure = match self.source.as_mut()?.next(&self.session).await.transpose()? {
            Ok(event) => match self.pay_for(&event).await {
                Ok(()) => return Some(event.spell()),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        self.source = None;
        Some(spell_failure(&failure))
    }

    /// Now and then, waits for a turn.
    async fn pay_for(&mut self, event: &Named) -> Result<(), Failure> {
        self.unpaid_bytes += event.bytes;
        if self.unpaid_bytes > BYTES_PER_UNIT {
            let units = 4 * std::mem::take(&mut self.unpaid_bytes) / BYTES_PER_UNIT;
            // Boxed so that an idle watch is small.
            Box::pin(self.session.take_turn(Cost::Units(units))).await?;
            self.session.end_turn();
        }
        Ok(())
    }
}

impl<S: Source> Reply for Events<S> {
    const CONTENT_TYPE: &'static str = CONTENT_TYPE;

    fn shape() -> Shape {
        Shape::events(S::kinds())
    }
}

impl<S: Source> IntoResponse for Events<S> {
    fn into_response(self) -> Response {
        let is_on_a_socket = self.session.is_on_a_socket();
        let events =
            stream::unfold(self, |mut events| async move { Some((events.next().await?, events)) });
        respond(events, is_on_a_socket)
    }
}

/// The reply that carries `events`, each of which is spelled already.
pub(super) fn respond(
    events: impl Stream<Item = Bytes> + Send + 'static,
    is_on_a_socket: bool,
) -> Response {
    let pieces = stream::unfold(Box::pin(events), move |mut events| async move {
        // A socket has its pings in place of a heartbeat.
        let piece = match is_on_a_socket {
            true => events.next().await,
            false => timeout(HEARTBEAT, events.next()).await.unwrap_or(Some(":\n\n".into())),
        };
        Some((Ok::<_, Infallible>(piece?), events))
    });
    // nginx would otherwise hold events back until its buffer is full.
    let headers = [(header::CONTENT_TYPE.as_str(), CONTENT_TYPE), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(pieces)).into_response()
}

/// The `error` event, with which a stream ends.
pub(super) fn spell_failure(failure: &Failure) -> Bytes {
    let problem = serde_json::to_string(&failure.problem).expect("a problem is plain data");
    let retry = failure.retry_after_secs().map(|seconds| format!("retry: {seconds}000\n"));
    format!("event: error\ndata: {problem}\n{}\n", retry.unwrap_or_default()).into()
}
