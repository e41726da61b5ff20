//! One call on a socket: it goes to its route, and its reply or its events become frames.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body_util::BodyExt as _;
use hyper::body::Frame;
use keyquay_protocol::{ErrorCode, Problem};
use serde_json::Number;

use crate::gateway::failure::Failure;
use crate::gateway::json::{PROTOCOL, answer_on_socket};
use crate::gateway::pipeline::{Interruption, Place};
use crate::gateway::session::Session;
use crate::gateway::websocket::Outbox;
use crate::scheduler::Scarce;

pub(super) struct Call {
    /// `None` for a frame that could not be taken as a call.
    pub(super) id: Option<Number>,
    pub(super) place: Arc<Place>,
    pub(super) outbox: Outbox,
}

/// A call's final frame.
struct Outcome {
    status: u16,
    /// JSON.
    body: Bytes,
    retry_after_secs: Option<u64>,
}

impl Outcome {
    const ENDED: Self =
        Self { status: 200, body: Bytes::from_static(b"null"), retry_after_secs: None };

    async fn of(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok());
        let retry_after_secs = retry_after.and_then(|seconds| seconds.parse().ok());
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let is_json = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().ends_with(b"json"));
        let body = match is_json {
            true => body,
            false => serde_json::Value::from(String::from_utf8_lossy(&body)).to_string().into(),
        };
        Self { status: head.status.as_u16(), body, retry_after_secs }
    }
}

/// Has `request` answered as if it had come over HTTP, in the `session` of its call.
pub(super) async fn respond(session: Arc<Session>, request: Result<Request, Failure>) -> Response {
    match request {
        Ok(request) => answer_on_socket(session, request).await,
        Err(failure) => Box::pin(session.refuse(PROTOCOL, failure)).await.into_response(),
    }
}

impl Call {
    /// Sends all the call's frames, and gives back its id.
    pub(super) async fn run(
        self,
        response: impl Future<Output = Response> + Unpin,
    ) -> Option<Number> {
        let Self { id, place, outbox } = self;
        let start = id.as_ref().map_or(r#"{"id":null"#.to_owned(), |id| format!(r#"{{"id":{id}"#));
        let outcome = match begin(response, &place).await {
            Break(outcome) => outcome,
            Continue(events) => {
                place.stop_counting();
                let relaying = pin!(relay(events, &start, &outbox));
                match select(relaying, pin!(place.interruption())).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right((interruption, _)) => Box::pin(end(interruption)).await,
                }
            }
        };
        place.leave_line();
        place.stop_counting();

        let Outcome { status, body, retry_after_secs } = outcome;
        let fields = match retry_after_secs {
            None if status == 200 => r#","status":200,"body":"#.into(),
            None => format!(r#","status":{status},"body":"#),
            Some(seconds) => format!(r#","status":{status},"retry_after":{seconds},"body":"#),
        };
        outbox.send(&[start.as_bytes(), fields.as_bytes(), body.trim_ascii_end(), b"}"]);
        id
    }
}

/// Waits for the reply, which is either the whole outcome or a stream of events.
async fn begin(
    response: impl Future<Output = Response> + Unpin,
    place: &Place,
) -> ControlFlow<Outcome, Body> {
    let response = match select(response, pin!(place.interruption())).await {
        Either::Left((response, _)) => response,
        // The calls after it count on it: who enters, speaks and cancels must have entered.
        Either::Right((Interruption::Cancelled, response)) if place.has_lined_up() => {
            response.await
        }
        Either::Right((interruption, _)) => return Break(Box::pin(end(interruption)).await),
    };
    if response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "text/event-stream") {
        return Continue(response.into_body());
    }
    // Boxed, so that a stream does not keep room for it.
    Break(Box::pin(Outcome::of(response)).await)
}

/// Cancels `call`. That has its `own` place in line, so who speaks and then leaves is heard first.
pub(super) async fn cancel(call: Arc<Place>, own: Arc<Place>) {
    if call.has_lined_up() {
        own.line_up().await;
    }
    call.cancel();
    own.leave_line();
    own.stop_counting();
}

async fn end(interruption: Interruption) -> Outcome {
    let failure = match interruption {
        Interruption::Cancelled => return Outcome::ENDED,
        Interruption::CutOff { was_lasting: true } => Failure::from(Scarce::Memory),
        Interruption::CutOff { was_lasting: false } => {
            let detail = "the node is short of memory, and cut this call off part of the way";
            Failure::new(ErrorCode::OutcomeUnknown, detail)
        }
    };
    Outcome::of(failure.into_response()).await
}

/// Passes on a stream's events.
async fn relay(mut events: Body, start: &str, outbox: &Outbox) -> Outcome {
    let mut is_first = true;
    while let Some(Ok(Ok(piece))) = events.frame().await.map(|it| it.map(Frame::into_data)) {
        // The first may be a whole room's list, and is charged to the client only once it is taken.
        if std::mem::take(&mut is_first) {
            poll_fn(|cx| outbox.poll_room(cx)).await;
        }
        match pass_on(piece, start, outbox) {
            Err(outcome) => return outcome,
            Ok(true) => {}
            Ok(false) => continue,
        }
        outbox.drained().await;
    }
    Outcome::ENDED
}

/// Sends the server-sent events in `piece`, and says whether the outbox has ample. The event
/// `error` is the stream's end.
///
/// Every route's stream comes in pieces of whole events, each with one line of JSON as its data.
fn pass_on(piece: Bytes, start: &str, outbox: &Outbox) -> Result<bool, Outcome> {
    let (mut name, mut data, mut retry_ms) = (&b"message"[..], None, None);
    let (mut has_ample, mut line_start) = (false, 0);
    for line_end in memchr::memchr_iter(b'\n', &piece) {
        let line = &piece[std::mem::replace(&mut line_start, line_end + 1)..line_end];
        let field = |name: &[u8]| line.strip_prefix(name).map(<[u8]>::trim_ascii_start);
        (name, data) = (field(b"event:").unwrap_or(name), field(b"data:").or(data));
        retry_ms = field(b"retry:").or(retry_ms);
        let Some(data) = data.take_if(|_| line.is_empty()) else { continue };
        if name == b"error" {
            let retry_ms = retry_ms.and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
            return Err(Outcome {
                status: serde_json::from_slice(data).map_or(500, |problem: Problem| problem.status),
                body: piece.slice_ref(data),
                retry_after_secs: retry_ms.map(|ms| ms.div_ceil(1000)),
            });
        }
        let parts = [start.as_bytes(), br#","event":""#, name, br#"","data":"#, data, b"}"];
        has_ample = outbox.send(&parts);
    }
    Ok(has_ample)
}
