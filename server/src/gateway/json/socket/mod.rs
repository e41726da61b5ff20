//! `GET /v1/socket`: the JSON API over one WebSocket.
//!
//! A [`frame`] becomes an HTTP request, and the route's reply becomes the [`call`]'s frames. So a
//! route needs no code of its own here, even if it streams. All of a socket's calls are futures of
//! its one task, and whatever they have to say after one wake-up leaves in one write.

mod call;
pub(in crate::gateway) mod frame;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse as _, Response};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use serde_json::Number;
use tokio::time::timeout;

use self::call::Call;
use self::frame::Frame;
use super::{operation, reply};
use crate::gateway::Gateway;
use crate::gateway::failure::Failure;
use crate::gateway::pipeline::{CALL_BYTES, FRAMES_AT_ONCE, MAX_UNANSWERED, Pipeline, Place};
use crate::gateway::session::{Cost, Session};
use crate::gateway::websocket::{self, Ending, WebSocket};

pub(super) const PATH: &str = "/v1/socket";

/// How long the calls in hand may take once the client has gone, and once the node is stopping.
const AFTER_CLOSE: Duration = Duration::from_millis(500);
const AFTER_STOP: Duration = Duration::from_secs(12);

pub(super) async fn open(gateway: Arc<Gateway>, request: Request) -> Response {
    let (mut head, _) = request.into_parts();
    let session = Session::over_http(gateway, &mut head);
    let owner = Arc::clone(&session);
    let serve = |socket| {
        let (pipeline, places, calls) = Default::default();
        Conversation { socket, session: owner, pipeline, places, calls }.run()
    };
    let accepting = async { websocket::accept(&session, &head, serve) };
    let response = session.call(operation("socket", Cost::SMALL), PATH, accepting).await;
    response.unwrap_or_else(|failure| reply::public(failure.into_response()))
}

struct Conversation {
    socket: WebSocket,
    /// That of the upgrade request, which names the client of every call.
    session: Arc<Session>,
    pipeline: Arc<Pipeline>,
    /// By the ids that are in use.
    places: HashMap<Number, Arc<Place>>,
    calls: FuturesUnordered<BoxFuture<'static, Option<Number>>>,
}

impl Conversation {
    #[allow(clippy::manual_async_fn, reason = "an async fn would keep room for `self` twice")]
    fn run(mut self) -> impl Future<Output = ()> {
        async move {
            let ending = poll_fn(|cx| self.poll(cx)).await;
            Box::pin(self.finish(ending)).await;
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        let mut has_more_to_read = true;
        for _ in 0..FRAMES_AT_ONCE.min(MAX_UNANSWERED.saturating_sub(self.pipeline.unanswered())) {
            match self.socket.poll_receive(cx) {
                Poll::Ready(Ok(message)) => {
                    self.take(message);
                    // A call that need not wait leaves its memory, still in the cache, to the next.
                    self.advance_calls(cx);
                }
                Poll::Ready(Err(ending)) => return Poll::Ready(ending),
                Poll::Pending => {
                    has_more_to_read = false;
                    break;
                }
            }
        }
        let ending = self.poll_calls(cx);
        if has_more_to_read && self.pipeline.unanswered() < MAX_UNANSWERED {
            cx.waker().wake_by_ref();
        }
        ending
    }

    fn poll_calls(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        self.advance_calls(cx);
        self.socket.poll_upkeep(cx, self.pipeline.bytes())
    }

    fn advance_calls(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(id)) = self.calls.poll_next_unpin(cx) {
            id.map(|id| self.places.remove(&id));
            if self.places.capacity() > 4 * self.places.len().max(4) {
                self.places.shrink_to_fit();
            }
        }
    }

    fn take(&mut self, message: Result<String, Failure>) {
        let bytes = CALL_BYTES + message.as_ref().map_or(0, String::capacity);
        let (id, request) = match message.and_then(Frame::parse) {
            Ok(Frame::Cancel(id)) => return self.cancel(&id),
            Ok(Frame::Call(id, request)) => (Some(id), request),
            Err(failure) => (None, Err(failure)),
        };
        let place = self.pipeline.add(bytes);
        let (id, request) = match id.map(|id| (id.clone(), self.places.entry(id))) {
            Some((id, Entry::Occupied(_))) => {
                let detail =
                    format!("id {id} is in use by a call that has not had its final frame");
                (None, Err(Failure::invalid(detail)))
            }
            Some((id, Entry::Vacant(entry))) => {
                entry.insert(Arc::clone(&place));
                (Some(id), request)
            }
            None => (None, request),
        };
        // Boxed by itself, since a stream outlasts it.
        let response = call::respond(Arc::new(self.session.for_call(&place)), request);
        let call = Call { id, place, outbox: self.socket.outbox().clone() };
        self.calls.push(call.run(Box::pin(response)).boxed());
    }

    fn cancel(&mut self, id: &Number) {
        // A call may have ended while its cancellation was on the way.
        if let Some(place) = self.places.get(id) {
            let cancelling = call::cancel(Arc::clone(place), self.pipeline.add(CALL_BYTES));
            self.calls.push(cancelling.map(|()| None).boxed());
        }
    }

    /// What the client sent before it went is still done, if that is quick.
    async fn finish(&mut self, ending: Ending) {
        let is_stopping = ending == Ending::Stopping;
        let patience = if is_stopping { AFTER_STOP } else { AFTER_CLOSE };
        timeout(patience, self.until(|it| it.pipeline.unanswered() == 0)).await.ok();
        if is_stopping {
            // The node has told its streams and waits to end.
            timeout(AFTER_CLOSE, self.until(|it| it.calls.is_empty())).await.ok();
        }
        self.calls.clear();
        self.socket.close(ending).await;
    }

    async fn until(&mut self, is_done: fn(&Self) -> bool) {
        poll_fn(|cx| {
            _ = self.poll_calls(cx);
            if is_done(self) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
