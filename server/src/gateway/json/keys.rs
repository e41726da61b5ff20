//! Plain keys, each of which holds a set of values: put, replace, get and remove.

use std::pin::pin;
use std::time::Duration;

use axum::http::Method;
use futures_util::future::maybe_done;
use keyquay_node::{
    Cursor, Entry, Error, Order, Page, Put, Query, Remove, Stored, Timestamp, Until,
};
use keyquay_protocol::json::{self, GetReply, PutReply, PutRequest, RemoveReply, RemoveRequest};
use keyquay_protocol::{DEFAULT_PAGE_ENTRIES, Digest, ErrorCode, Invalid, Key, MAX_PAGE_ENTRIES};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::query::{Form, LIMIT, Parameter, WAIT};
use super::reply::Written;
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::session::{Cost, SMALL_BYTES, page_bytes};

const CURSOR_BYTES: usize = 48;

/// Writing out a larger page can take a millisecond.
const LARGE_PAGE_BYTES: usize = 96 << 10;

/// The first to wait on a key has all of it read, which is work, and so keeps its turn this long.
const TIME_TO_LOAD_A_KEY: Duration = Duration::from_millis(100);

const CURSOR: Parameter = Parameter {
    name: "cursor",
    meaning: "Where to start: the `cursor` of the previous page.",
    form: Form::Hex { bytes: CURSOR_BYTES },
};

const ORDER: Parameter = Parameter {
    name: "order",
    meaning: "Which put comes first; the oldest if absent.",
    form: Form::Word(&["oldest", "newest"]),
};

pub(super) const MIN: Parameter = Parameter {
    name: "min",
    meaning: "With `wait`, how many values to wait for; 1 if absent.",
    form: Form::Number { least: 0, most: MAX_PAGE_ENTRIES as u64 },
};

pub(super) const AFTER: Parameter = Parameter {
    name: "after",
    meaning: "With `wait`, and instead of `min`: wait until the page's `version` is not this one.",
    form: Form::Hex { bytes: 20 },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::with_body(Method::POST, "/v1/keys/{*key}", put)
            .named("put", "Adds a value to a key, or refreshes it")
            .needing_one_of(&["value", "value_base64"])
            .allowing_one_of(&["secret", "secret_base64", "secret_hash"])
            .writing()
            .failing(&[ErrorCode::Removed]),
        Route::with_body(Method::PUT, "/v1/keys/{*key}", replace)
            .named("replace", "Adds a value, then removes the key's others that have its secret")
            .needing_one_of(&["value", "value_base64"])
            .needing_one_of(&["secret", "secret_base64"])
            .allowing_one_of(&["secret", "secret_base64", "secret_hash"])
            .writing()
            .failing(&[ErrorCode::Removed]),
        Route::get("/v1/keys/{*key}", get)
            .named("get", "Reads a page of a key's values, now or once there is something new")
            .taking(&[&LIMIT, &CURSOR, &ORDER, &WAIT, &MIN, &AFTER])
            .costing(Cost::Pages(1))
            .reading()
            .failing(&[ErrorCode::TooLarge]),
        Route::with_body(Method::POST, "/v1/remove/{*key}", remove)
            .named("remove", "Removes a value, given the secret that it was put with")
            .needing_one_of(&["value", "value_base64", "value_hash"])
            .needing_one_of(&["secret", "secret_base64"])
            .writing(),
    ]
}

async fn put(call: Call, request: PutRequest) -> Result<Json<PutReply>, Failure> {
    let put = read_put(call.key(), request)?;
    let (key, value_hash) = (put.key, put.value.digest());
    let stored = call.node().put(&call.caller, put).await?;
    Ok(Json(PutReply { replaced: None, ..put_reply(key, value_hash, stored) }))
}

async fn replace(call: Call, request: PutRequest) -> Result<Json<PutReply>, Failure> {
    // Anyone who gets a value sees its secret's hash, so the hash must not be enough to remove it.
    if request.secret.is_none() && request.secret_base64.is_none() {
        return Err(Failure::invalid("give secret or secret_base64; PUT needs the secret itself"));
    }
    let put = read_put(call.key(), request)?;
    let (key, value_hash) = (put.key, put.value.digest());
    let stored = call.node().replace(&call.caller, put).await?;
    Ok(Json(put_reply(key, value_hash, stored)))
}

async fn get(call: Call) -> Result<Written<GetReply>, Failure> {
    let query = read_query(&call)?;
    let until = read_until(&call)?;
    let mut page = call.node().get(&call.caller, &query).await?;
    call.session.charge_for(page_bytes(&page));
    if let Some(wait) = call.query.time(&WAIT).filter(|wait| !wait.is_zero()) {
        // Boxed, so that plain gets do not pay for its size.
        page = Box::pin(wait_for(&call, &query, until, wait, page)).await?;
    }
    let (key, now, bytes) = (query.key, call.node().now(), page_bytes(&page));
    let reply = move || GetReply {
        key,
        version: page.version(),
        cursor: page.cursor.map(|cursor| hex::encode(cursor.to_bytes())),
        values: page.entries.into_iter().map(|entry| entry_at(entry, now)).collect(),
        degraded: page.degraded,
    };
    Ok(write_page(&call, bytes, reply).await)
}

/// Writes out the `reply` to a page that takes so many `bytes`.
pub(super) async fn write_page<T: Serialize + ToSchema + 'static>(
    call: &Call,
    bytes: usize,
    reply: impl FnOnce() -> T + Send + 'static,
) -> Written<T> {
    let write = move || Written::from(Json(reply()));
    if bytes > LARGE_PAGE_BYTES {
        call.session.gateway.scheduler.offload(write).await
    } else {
        write()
    }
}

/// Waits outside its turn, unless the `first` page will do.
async fn wait_for(
    call: &Call,
    query: &Query,
    until: Until,
    wait: Duration,
    first: Page,
) -> Result<Page, Failure> {
    match until {
        Until::AtLeast(count) if first.entries.len() >= count => return Ok(first),
        Until::DiffersFrom(version) if first.version() != version => return Ok(first),
        _ => {}
    }
    let has_more = first.cursor.is_some();
    drop(first);
    let waiting = call.node().wait_for(&call.caller, query, until, wait);
    wait_outside_turn(call, query.key, has_more, waiting, page_bytes).await
}

/// Runs a wait on `key`, which `has_more` if the page that was read first is not the whole of it.
pub(super) async fn wait_outside_turn<P>(
    call: &Call,
    key: Key,
    has_more: bool,
    waiting: impl Future<Output = Result<P, Error>>,
    page_bytes: fn(&P) -> usize,
) -> Result<P, Failure> {
    let node = call.node();
    let has_more_to_load = has_more && node.watched_bytes(key) == 0;
    let _hold = call.session.follow(key)?;
    let mut waiting = pin!(maybe_done(waiting));
    if has_more_to_load {
        timeout(TIME_TO_LOAD_A_KEY, &mut waiting).await.ok();
        call.session.charge_for(node.watched_bytes(key));
    }
    call.session.end_turn();
    (&mut waiting).await;
    let page = waiting.take_output().expect("the wait is over")?;
    if page_bytes(&page) > SMALL_BYTES {
        call.session.hold(page_bytes(&page))?;
        call.session.take_turn(Cost::Pages(1)).await?;
    }
    Ok(page)
}

async fn remove(call: Call, request: RemoveRequest) -> Result<Json<RemoveReply>, Failure> {
    let value = json::value_from(request.value.as_deref(), request.value_base64.as_deref())?;
    let value_hash = match (value, request.value_hash) {
        (Some(value), None) => value.digest(),
        (None, Some(value_hash)) => value_hash,
        (Some(_), Some(_)) => return Err(Invalid::Conflict("value", "value_hash").into()),
        (None, None) => return Err(Failure::invalid("give value, value_base64 or value_hash")),
    };
    let secret_hash = body::secret(request.secret, request.secret_base64)?.digest();
    let remove = Remove { key: call.key(), value_hash, secret_hash, block_for: None };
    let outcome = call.node().remove(&call.caller, remove).await?;
    Ok(Json(RemoveReply { removed: outcome.removed, degraded: outcome.degraded }))
}

fn read_put(key: Key, request: PutRequest) -> Result<Put, Failure> {
    let value = body::value(request.value, request.value_base64)?;
    let secret = json::secret_from(request.secret.as_deref(), request.secret_base64.as_deref())?;
    if secret.is_some() && request.secret_hash.is_some() {
        return Err(Invalid::Conflict("secret", "secret_hash").into());
    }
    let secret_hash = secret.map(|secret| secret.digest()).or(request.secret_hash);
    let secret_hash = secret_hash.map(body::unless_empty).transpose()?;
    Ok(Put { key, value, ttl: request.ttl.unwrap_or_default(), secret_hash })
}

fn read_query(call: &Call) -> Result<Query, Failure> {
    let foreign = Invalid::Malformed { field: "cursor", expected: "that of an earlier page" };
    let cursor = call.query.hex::<CURSOR_BYTES>(&CURSOR);
    Ok(Query {
        order: if call.query.word(&ORDER) == Some("newest") {
            Order::Newest
        } else {
            Order::Oldest
        },
        cursor: cursor.map(|bytes| Cursor::from_bytes(&bytes).ok_or(foreign)).transpose()?,
        limit: call.query.count(&LIMIT).unwrap_or(DEFAULT_PAGE_ENTRIES),
        ..Query::new(call.key())
    })
}

pub(super) fn read_until(call: &Call) -> Result<Until, Invalid> {
    match (call.query.count(&MIN), call.query.hex(&AFTER)) {
        (Some(_), Some(_)) => Err(Invalid::Conflict("min", "after")),
        (min, None) => Ok(Until::AtLeast(min.unwrap_or(1))),
        (None, Some(version)) => Ok(Until::DiffersFrom(Digest::from_bytes(version))),
    }
}

fn put_reply(key: Key, value_hash: Digest, stored: Stored) -> PutReply {
    let Stored { ttl, replicas, replaced, degraded } = stored;
    PutReply { key, value_hash, ttl, replicas, replaced: Some(replaced), degraded }
}

/// An entry as a reader is shown it at `now`.
pub(super) fn entry_at(entry: Entry, now: Timestamp) -> json::Entry {
    json::Entry {
        value: entry.value.as_text().map(str::to_owned),
        value_hash: entry.value_hash,
        ttl: entry.ttl(now),
        secret_hash: entry.secret_hash,
        value_base64: entry.value,
    }
}
