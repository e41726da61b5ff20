//! Signed groups: entries that only the writers whom an owner has admitted can set.

use axum::http::Method;
use keyquay_node::{GroupPage, GroupQuery, Timestamp, Until};
use keyquay_protocol::json::{
    GroupEntry, GroupReply, PutInGroupRequest, PutSignedReply, RemoveFromGroupRequest, RemoveReply,
};
use keyquay_protocol::{DEFAULT_PAGE_ENTRIES, ErrorCode, GroupRecord, Key, PublicKey};

use super::events::Events;
use super::keys::{AFTER, MIN, read_until, wait_outside_turn, write_page};
use super::query::{Form, LIMIT, Parameter, WAIT};
use super::reply::Written;
use super::watch::{Changes, LARGEST_WATCH, Shown};
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

const TWO_SIGNATURE_CHECKS: Cost = Cost::Units(8);

/// What an entry takes in memory, and in a reply, beside its value.
const ENTRY_BYTES: usize = 640;

const CURSOR: Parameter = Parameter {
    name: "cursor",
    meaning: "Where to start: the `cursor` of the previous page.",
    form: Form::Hex { bytes: 32 },
};

pub(super) fn routes() -> Vec<Route> {
    let unless_authentic_and_newer = &[ErrorCode::BadSignature, ErrorCode::StaleSequence];
    let events = "Streams a group's entries as `put` events, then `ready`, then each `put`, \
                  `remove` and `expire` as it happens";
    vec![
        Route::with_body(Method::PUT, "/v1/groups/{owner}/{*key}", put)
            .named("put_in_group", "Stores a writer's entry in place of one with a lower `seq`")
            .needing_one_of(&["value", "value_base64"])
            .writing()
            .costing(TWO_SIGNATURE_CHECKS)
            .failing(unless_authentic_and_newer),
        Route::get("/v1/groups/{owner}/{*key}", list)
            .named("list_group", "Reads a page of a group, now or once there is something new")
            .taking(&[&LIMIT, &CURSOR, &WAIT, &MIN, &AFTER])
            .costing(Cost::Pages(2))
            .reading()
            .failing(&[ErrorCode::TooLarge]),
        Route::get("/v1/watch-group/{owner}/{*key}", watch)
            .named("watch_group", events)
            .costing(LARGEST_WATCH)
            .reading()
            .failing(&[ErrorCode::TooLarge]),
        Route::with_body(Method::POST, "/v1/remove-from-group/{owner}/{*key}", remove)
            .named("remove_from_group", "Removes a writer's entry, and keeps it out up to `seq`")
            .writing()
            .costing(TWO_SIGNATURE_CHECKS)
            .failing(unless_authentic_and_newer),
    ]
}

async fn put(call: Call, request: PutInGroupRequest) -> Result<Json<PutSignedReply>, Failure> {
    let PutInGroupRequest { writer, seq, expires_at, signature, .. } = request;
    let ((owner, key), grant) = (name(&call)?, Some((request.grant, request.grant_expires_at)));
    let value = Some(body::value(request.value, request.value_base64)?);
    let record = GroupRecord { owner, key, writer, seq, expires_at, value, signature, grant };
    let stored = call.node().put_in_group(&call.caller, record).await?;
    Ok(Json(PutSignedReply { seq, ttl: stored.ttl, degraded: stored.degraded }))
}

async fn remove(call: Call, request: RemoveFromGroupRequest) -> Result<Json<RemoveReply>, Failure> {
    let RemoveFromGroupRequest { writer, grant, grant_expires_at, seq, expires_at, signature } =
        request;
    if grant.is_some() != grant_expires_at.is_some() {
        return Err(Failure::invalid("give both grant and grant_expires_at, or neither"));
    }
    let ((owner, key), grant) = (name(&call)?, grant.zip(grant_expires_at));
    let record = GroupRecord { owner, key, writer, seq, expires_at, value: None, signature, grant };
    let stored = call.node().put_in_group(&call.caller, record).await?;
    Ok(Json(RemoveReply { removed: stored.replaced > 0, degraded: stored.degraded }))
}

async fn list(call: Call) -> Result<Written<GroupReply>, Failure> {
    let ((owner, key), until) = (name(&call)?, read_until(&call)?);
    let query = GroupQuery {
        cursor: call.query.hex(&CURSOR).map(PublicKey::from_bytes),
        limit: call.query.count(&LIMIT).unwrap_or(DEFAULT_PAGE_ENTRIES),
        ..GroupQuery::new(owner, key)
    };
    let mut page = call.node().list_group(&call.caller, &query).await?;
    call.session.charge_for(page_bytes(&page));
    let is_met = match until {
        Until::AtLeast(count) => page.entries.len() >= count,
        Until::DiffersFrom(version) => page.version() != version,
    };
    if let Some(wait) = call.query.time(&WAIT).filter(|wait| !wait.is_zero() && !is_met) {
        // The whole group is loaded, wherever the page starts.
        let has_more = page.cursor.or(query.cursor).is_some();
        drop(page);
        let waiting = call.node().wait_for_group(&call.caller, &query, until, wait);
        page = Box::pin(wait_outside_turn(&call, query.key, has_more, waiting, page_bytes)).await?;
    }
    let bytes = page_bytes(&page);
    let reply = move || GroupReply {
        version: page.version(),
        cursor: page.cursor.map(|writer| writer.to_string()),
        entries: page.entries.into_iter().filter_map(GroupEntry::of).collect(),
        degraded: page.degraded,
    };
    Ok(write_page(&call, bytes, reply).await)
}

async fn watch(call: Call) -> Result<Events<Changes<GroupRecord>>, Failure> {
    let (owner, key) = name(&call)?;
    let watch = call.node().watch_group(&call.caller, owner, key);
    Changes::start(&call, Key::of_signed(owner, key), watch).await
}

impl Shown for GroupRecord {
    type Data = GroupEntry;

    fn bytes(&self) -> usize {
        self.value.as_ref().map_or(0, |value| value.len()) + ENTRY_BYTES
    }

    fn data(self, _: Timestamp) -> Option<GroupEntry> {
        GroupEntry::of(self)
    }
}

fn page_bytes(page: &GroupPage) -> usize {
    page.entries.iter().map(Shown::bytes).sum()
}

fn name(call: &Call) -> Result<(PublicKey, Key), Failure> {
    Ok((call.segment("owner").parse()?, call.key()))
}
