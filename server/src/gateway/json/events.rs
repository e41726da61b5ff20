//! Replies that are streams of server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Serialize;

use super::openapi::Shape;
use super::reply::Reply;
use crate::gateway::failure::Failure;
use crate::gateway::session::{Cost, Session};
use crate::scheduler::BYTES_PER_UNIT;

/// Well inside the minute after which proxies give up on a silent reply.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);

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
}

impl From<Named> for sse::Event {
    fn from(Named { name, data, .. }: Named) -> Self {
        Self::default().event(name).data(data)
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

    async fn next(&mut self) -> Option<sse::Event> {
        let failure = match self.source.as_mut()?.next(&self.session).await.transpose()? {
            Ok(event) => match self.pay_for(&event).await {
                Ok(()) => return Some(event.into()),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        self.source = None;
        let event = sse::Event::from(Named::new("error", &failure.problem));
        Some(match failure.retry_after_secs() {
            Some(seconds) => event.retry(Duration::from_secs(seconds)),
            None => event,
        })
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
    const CONTENT_TYPE: &'static str = "text/event-stream";

    fn shape() -> Shape {
        Shape::events(S::kinds())
    }
}

impl<S: Source> IntoResponse for Events<S> {
    fn into_response(self) -> Response {
        let events = stream::unfold(self, |mut events| async move {
            Some((Ok::<_, Infallible>(events.next().await?), events))
        });
        let events = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
        // nginx would otherwise hold events back until its buffer is full.
        ([("x-accel-buffering", "no")], events).into_response()
    }
}
