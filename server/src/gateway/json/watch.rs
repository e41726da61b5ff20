//! The changes to a key or a group, as server-sent events.

use std::sync::Arc;

use keyquay_node::{Entry, Error, Event, Timestamp, Watch};
use keyquay_protocol::json::{self, Ready};
use keyquay_protocol::{ErrorCode, Key};
use serde::Serialize;
use utoipa::ToSchema;

use super::events::{Events, Named, Source};
use super::keys::entry_at;
use super::openapi::Shape;
use super::{Call, Route};
use crate::gateway::failure::Failure;
use crate::gateway::session::{Cost, ENTRY_BYTES, Session};
use crate::scheduler::Hold;

/// What the first reading of the largest key that can be watched takes.
pub(super) const LARGEST_WATCH: Cost = Cost::Pages(16);

pub(super) fn routes() -> Vec<Route> {
    let summary = "Streams a key's values as `put` events, then `ready`, then each `put`, \
                   `remove` and `expire` as it happens";
    let route = Route::get("/v1/watch/{*key}", watch).named("watch", summary);
    vec![route.costing(LARGEST_WATCH).reading().failing(&[ErrorCode::TooLarge])]
}

async fn watch(call: Call) -> Result<Events<Changes<Entry>>, Failure> {
    Changes::start(&call, call.key(), call.node().watch(&call.caller, call.key())).await
}

/// What an event is about.
pub(super) trait Shown: Send + Sync + 'static {
    type Data: Serialize + ToSchema;

    /// About what it takes in a reply.
    fn bytes(&self) -> usize;

    fn data(self, now: Timestamp) -> Option<Self::Data>;
}

impl Shown for Entry {
    type Data = json::Entry;

    fn bytes(&self) -> usize {
        self.value.len() + ENTRY_BYTES
    }

    fn data(self, now: Timestamp) -> Option<json::Entry> {
        Some(entry_at(self, now))
    }
}

pub(super) struct Changes<T> {
    watch: Watch<T>,
    _hold: Hold,
}

impl<T: Shown> Changes<T> {
    /// Starts a `watch` of what lives at `key`, and charges for it.
    pub(super) async fn start(
        call: &Call,
        key: Key,
        watch: impl Future<Output = Result<Watch<T>, Error>>,
    ) -> Result<Events<Self>, Failure> {
        let shared_bytes = call.node().watched_bytes(key);
        let watch = watch.await?;
        call.session.charge_for(call.node().watched_bytes(key).saturating_sub(shared_bytes));
        let changes = Self { watch, _hold: call.session.follow(key)? };
        call.session.end_turn();
        Ok(Events::new(changes, Arc::clone(&call.session)))
    }
}

impl<T: Shown> Source for Changes<T> {
    fn kinds() -> Vec<(&'static str, Shape)> {
        let entry = |name| (name, Shape::of::<T::Data>());
        vec![entry("put"), ("ready", Shape::of::<Ready>()), entry("remove"), entry("expire")]
    }

    async fn next(&mut self, session: &Session) -> Result<Option<Named>, Failure> {
        let named = |name, entry: T| {
            let bytes = entry.bytes();
            Named::new(name, entry.data(session.node().now())).weighing(bytes)
        };
        Ok(self.watch.next().await.transpose()?.map(|event| match event {
            Event::Put(entry) => named("put", entry),
            Event::Ready => Named::new("ready", Ready {}),
            Event::Remove(entry) => named("remove", entry),
            Event::Expire(entry) => named("expire", entry),
        }))
    }
}
