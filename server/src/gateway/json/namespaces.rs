//! Namespaces: join, leave, lookup and the list of members.

use axum::http::Method;
use keyquay_protocol::json::{
    JoinReply, JoinRequest, LeaveRequest, LookupReply, MembersReply, RemoveReply, secret_from,
};
use keyquay_protocol::{Address, DEFAULT_PAGE_ENTRIES, ErrorCode, Key, Namespace, Secret, Ttl};
use keyquay_redir::{Registration, Tree};

use super::query::{Form, LIMIT, Parameter};
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::namespaces::{Local, MAX_SUCCESSORS, lookup_reply, member_reply};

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
            .taking(&[&SUCCESSORS])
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
    let member = registration(request.address, request.id);
    let (tree, table) = (Tree::new(namespace(&call)?), Local::new(&call.session, &call.caller));
    let ttl = tree.join(&table, &member, Some(secret.digest()), ttl).await?.as_secs();
    Ok(Json(JoinReply {
        id: member.id(),
        ttl,
        refresh_after: (ttl / 3).max(1),
        secret: str::from_utf8(secret.expose()).ok().map(str::to_owned),
        degraded: table.degraded(),
    }))
}

async fn leave(call: Call, request: LeaveRequest) -> Result<Json<RemoveReply>, Failure> {
    let secret = body::secret(request.secret, request.secret_base64)?;
    let member = registration(request.address, request.id);
    let (tree, table) = (Tree::new(namespace(&call)?), Local::new(&call.session, &call.caller));
    let removed = tree.leave(&table, &member, &secret).await?;
    Ok(Json(RemoveReply { removed, degraded: table.degraded() }))
}

async fn lookup(call: Call) -> Result<Json<LookupReply>, Failure> {
    let tree = call.session.gateway.trees.get(namespace(&call)?);
    let table = Local::new(&call.session, &call.caller);
    let found = tree.lookup(&table, call.key(), call.query.count(&SUCCESSORS).unwrap_or(0)).await?;
    let detail = "the namespace has no members";
    let empty = || Failure::absent(ErrorCode::EmptyNamespace, detail, table.degraded());
    let found = found.ok_or_else(empty)?;
    Ok(Json(lookup_reply(found)))
}

async fn members(call: Call) -> Result<Json<MembersReply>, Failure> {
    let cursor = call.query.text(&CURSOR).map(str::parse).transpose()?;
    let limit = call.query.count(&LIMIT).unwrap_or(DEFAULT_PAGE_ENTRIES);
    let tree = call.session.gateway.trees.get(namespace(&call)?);
    let page =
        tree.members(&Local::new(&call.session, &call.caller), cursor.as_ref(), limit).await?;
    Ok(Json(MembersReply {
        members: page.members.into_iter().map(member_reply).collect(),
        cursor: page.cursor.map(|cursor| cursor.to_string()),
        degraded: page.degraded,
    }))
}

fn namespace(call: &Call) -> Result<Namespace, Failure> {
    Ok(call.segment("ns").parse()?)
}

/// An empty id is an absent one, as in XML-RPC. Hashing it would give all such members one id.
fn registration(address: Address, id: Option<String>) -> Registration {
    Registration::new(address, id.filter(|id| !id.is_empty()).map(Key::from))
}
