//! The changes to a key or a group, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use keyquay_node::{Entry, Error, Event, Timestamp, Watch};
use keyquay_protocol::{ErrorCode, Key};
use serde::Serialize;

use super::keys::entry_at;
use super::reply::Reply;
use super::{Call, Route};
use crate::gateway::failure::Failure;
use crate::gateway::session::{Cost, ENTRY_BYTES, Session};
use crate::scheduler::{BYTES_PER_UNIT, Hold};

/// What the first reading of the largest key that can be watched takes.
pub(super) const LARGEST_WATCH: Cost = Cost::Pages(16);

/// Well inside the minute after which proxies give up on a silent reply.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) fn routes() -> Vec<Route> {
    let summary = "Streams a key's values as `put` events, then `ready`, then each `put`, \
                   `remove` and `expire` as it happens";
    let route = Route::get("/v1/watch/{*key}", watch).named("watch", summary);
    vec![route.costing(LARGEST_WATCH).reading().failing(&[ErrorCode::TooLarge])]
}

async fn watch(call: Call) -> Result<Events<Entry>, Failure> {
    Events::start(&call, call.key(), call.node().watch(&call.caller, call.key())).await
}

/// What an event is about.
pub(super) trait Shown: Send + Sync + 'static {
    /// About what it takes in a reply.
    fn bytes(&self) -> usize;

    fn data(self, now: Timestamp) -> impl Serialize;
}

impl Shown for Entry {
    fn bytes(&self) -> usize {
        self.value.len() + ENTRY_BYTES
    }

    fn data(self, now: Timestamp) -> impl Serialize {
        entry_at(self, now)
    }
}

/// All that an idle watcher keeps of its request.
pub(super) struct Events<T> {
    /// `None` after an error.
    watch: Option<(Watch<T>, Hold)>,
    session: Arc<Session>,
    /// Of the events since it last waited for a turn.
    unpaid_bytes: usize,
}

impl<T: Shown> Events<T> {
    /// Starts a `watch` of what lives at `key`, and charges for it.
    pub(super) async fn start(
        call: &Call,
        key: Key,
        watch: impl Future<Output = Result<Watch<T>, Error>>,
    ) -> Result<Self, Failure> {
        let shared_bytes = call.node().watched_bytes(key);
        let watch = watch.await?;
        call.session.charge_for(call.node().watched_bytes(key).saturating_sub(shared_bytes));
        let hold = call.session.follow(key)?;
        call.session.end_turn();
        Ok(Self { watch: Some((watch, hold)), session: Arc::clone(&call.session), unpaid_bytes: 0 })
    }

    async fn next(&mut self) -> Option<sse::Event> {
        let event = match self.watch.as_mut()?.0.next().await? {
            Ok(event) => self.pay_for(&event).await.map(|()| event),
            Err(error) => Err(error.into()),
        };
        if event.is_err() {
            self.watch = None;
        }
        Some(spell(event, self.session.node().now()))
    }

    /// Now and then, waits for a turn.
    async fn pay_for(&mut self, event: &Event<T>) -> Result<(), Failure> {
        let bytes = match event {
            Event::Put(entry) | Event::Remove(entry) | Event::Expire(entry) => entry.bytes(),
            Event::Ready => 0,
        };
        self.unpaid_bytes += bytes;
        if self.unpaid_bytes > BYTES_PER_UNIT {
            let units = 4 * std::mem::take(&mut self.unpaid_bytes) / BYTES_PER_UNIT;
            // Boxed so that an idle watch is small.
            Box::pin(self.session.take_turn(Cost::Units(units))).await?;
            self.session.end_turn();
        }
        Ok(())
    }
}

impl<T: Shown> Reply for Events<T> {
    const CONTENT_TYPE: &'static str = "text/event-stream";
}

impl<T: Shown> IntoResponse for Events<T> {
    fn into_response(self) -> Response {
        let events = stream::unfold(self, |mut events| async move {
            Some((Ok::<_, Infallible>(events.next().await?), events))
        });
        let events = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
        // nginx would otherwise hold events back until its buffer is full.
        ([("x-accel-buffering", "no")], events).into_response()
    }
}

fn spell(event: Result<Event<impl Shown>, Failure>, now: Timestamp) -> sse::Event {
    match event {
        Ok(Event::Put(entry)) => named("put", entry.data(now)),
        // `EventSource` drops an event that has no data.
        Ok(Event::Ready) => named("ready", serde_json::Map::new()),
        Ok(Event::Remove(entry)) => named("remove", entry.data(now)),
        Ok(Event::Expire(entry)) => named("expire", entry.data(now)),
        Err(failure) => match (failure.retry_after_secs(), named("error", failure.problem)) {
            (Some(seconds), event) => event.retry(Duration::from_secs(seconds)),
            (None, event) => event,
        },
    }
}

fn named(name: &str, data: impl Serialize) -> sse::Event {
    let data = serde_json::to_string(&data).expect("events have only text as keys");
    sse::Event::default().event(name).data(data)
}
