//! Namespaces: join, leave, lookup and the list of members.

use axum::http::Method;
use keyquay_protocol::json::{
    JoinReply, JoinRequest, LeaveRequest, LookupReply, MembersReply, RemoveReply, secret_from,
};
use keyquay_protocol::{
    DEFAULT_PAGE_ENTRIES, ErrorCode, Invalid, Key, MAX_SUCCESSORS, Namespace, Secret, Ttl, Weight,
};
use keyquay_redir::{Lookup, Registration, Table as _, Tree};
use tokio::time::{Instant, timeout_at};

use super::query::{Form, LIMIT, Parameter, WAIT};
use super::watch::LARGEST_WATCH;
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::namespaces::{Local, Watch};

const DEFAULT_TTL_SECS: u64 = 60;

const SUCCESSORS: Parameter = Parameter {
    name: "successors",
    meaning: "How many of the members after the responsible one to name; none if absent.",
    form: Form::Number { least: 0, most: MAX_SUCCESSORS as u64 },
};

const CURSOR: Parameter = Parameter {
    name: "cursor",
    meaning: "Where to start: the `cursor` of the previous page.",
    form: Form::Text,
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::with_body(Method::POST, "/v1/namespaces/{ns}/join", join)
            .named("join", "Joins a namespace, or stays in it")
            .allowing_one_of(&["secret", "secret_base64"])
            .writing()
            .failing(&[ErrorCode::Removed]),
        Route::with_body(Method::POST, "/v1/namespaces/{ns}/leave", leave)
            .named("leave", "Leaves a namespace, given the secret of the join")
            .needing_one_of(&["secret", "secret_base64"])
            .writing(),
        Route::get("/v1/namespaces/{ns}/lookup/{*key}", lookup)
            .named("lookup", "Finds the member of a namespace that is responsible for a key")
            .taking(&[&SUCCESSORS, &WAIT])
            .reading()
            .failing(&[ErrorCode::EmptyNamespace, ErrorCode::TooLarge]),
        Route::get("/v1/namespaces/{ns}/members", members)
            .named("members", "Reads a page of a namespace's members, in id order")
            .taking(&[&LIMIT, &CURSOR])
            .reading()
            .failing(&[ErrorCode::TooLarge]),
    ]
}

async fn join(call: Call, request: JoinRequest) -> Result<Json<JoinReply>, Failure> {
    let secret = match secret_from(request.secret.as_deref(), request.secret_base64.as_deref())? {
        Some(secret) => secret,
        None => Secret::new(hex::encode(rand::random::<[u8; 16]>()))?,
    };
    body::unless_empty(secret.digest())?;
    let ttl = request.ttl.map_or_else(|| Ttl::from_secs(DEFAULT_TTL_SECS), Ok)?;
    let members = match chosen_id(request.id, request.weight)? {
        Some(id) => vec![Registration::new(request.address, Some(id))],
        None => Registration::weighted(&request.address, request.weight.unwrap_or(Weight::ONE)),
    };
    let (tree, table) = (Tree::new(namespace(&call)?), Local::new(&call.session, &call.caller));
    let ttl = tree.join_each(&table, &members, Some(secret.digest()), ttl).await?.as_secs();
    Ok(Json(JoinReply {
        id: members[0].id(),
        ttl,
        refresh_after: (ttl / 3).max(1),
        secret: str::from_utf8(secret.expose()).ok().map(str::to_owned),
        degraded: table.degraded(),
    }))
}

async fn leave(call: Call, request: LeaveRequest) -> Result<Json<RemoveReply>, Failure> {
    let secret = body::secret(request.secret, request.secret_base64)?;
    let (address, weight) = (request.address, request.weight.unwrap_or(Weight::ONE));
    let (tree, table) = (Tree::new(namespace(&call)?), Local::new(&call.session, &call.caller));
    let removed = match chosen_id(request.id, request.weight)? {
        Some(id) => tree.leave(&table, &Registration::new(address, Some(id)), &secret).await?,
        None => tree.leave_weighted(&table, &address, weight, &secret).await?,
    };
    Ok(Json(RemoveReply { removed, degraded: table.degraded() }))
}

async fn lookup(call: Call) -> Result<Json<LookupReply>, Failure> {
    let deadline = Instant::now() + call.query.time(&WAIT).unwrap_or_default();
    let table = Local::new(&call.session, &call.caller);
    let mut found = look_up(&call, &table).await?;
    if found.is_none() && Instant::now() < deadline {
        // Boxed, so that plain lookups do not pay for its size.
        found = Box::pin(wait_for_a_member(&call, &table, deadline)).await?;
    }
    let detail = "the namespace has no members";
    let empty = || Failure::absent(ErrorCode::EmptyNamespace, detail, table.degraded());
    Ok(Json(found.ok_or_else(empty)?.into()))
}

async fn look_up(call: &Call, table: &Local<'_>) -> Result<Option<Lookup>, Failure> {
    let tree = call.session.gateway.trees.get(namespace(call)?);
    Ok(tree.lookup(table, call.key(), call.query.count(&SUCCESSORS).unwrap_or(0)).await?)
}

async fn wait_for_a_member(
    call: &Call,
    table: &Local<'_>,
    deadline: Instant,
) -> Result<Option<Lookup>, Failure> {
    call.session.take_turn(LARGEST_WATCH).await?;
    let mut watch = Watch::start(&call.session, &call.caller, namespace(call)?).await?;
    loop {
        table.forget_pages();
        let event = timeout_at(deadline, watch.next()).await.unwrap_or(Ok(None))?;
        // A member that has joined may have left again.
        let found = look_up(call, table).await?;
        if found.is_some() || event.is_none() || Instant::now() >= deadline {
            return Ok(found);
        }
    }
}

async fn members(call: Call) -> Result<Json<MembersReply>, Failure> {
    let cursor = call.query.text(&CURSOR).map(str::parse).transpose()?;
    let limit = call.query.count(&LIMIT).unwrap_or(DEFAULT_PAGE_ENTRIES);
    let tree = call.session.gateway.trees.get(namespace(&call)?);
    let page =
        tree.members(&Local::new(&call.session, &call.caller), cursor.as_ref(), limit).await?;
    Ok(Json(MembersReply {
        members: page.members.into_iter().map(Into::into).collect(),
        cursor: page.cursor.map(|cursor| cursor.to_string()),
        degraded: page.degraded,
    }))
}

pub(super) fn namespace(call: &Call) -> Result<Namespace, Failure> {
    Ok(call.segment("ns").parse()?)
}

/// An empty id is an absent one, as in XML-RPC. Hashing it would give all such members one id.
fn chosen_id(id: Option<String>, weight: Option<Weight>) -> Result<Option<Key>, Invalid> {
    let id = id.filter(|id| !id.is_empty()).map(Key::from);
    if id.is_some() && weight.is_some() { Err(Invalid::Conflict("id", "weight")) } else { Ok(id) }
}
