//! Claims: a key that one holder has, for a limited time.

use axum::http::Method;
use keyquay_node::Claim;
use keyquay_protocol::json::{
    ClaimReply, ClaimRequest, Holder, ReleaseReply, ReleaseRequest, value_from,
};
use keyquay_protocol::{Digest, ErrorCode, SignedRecord, Ttl};

use super::query::{Form, Parameter, WAIT};
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

const DEFAULT_TTL_SECS: u64 = 60;

/// A change takes two writes.
const CHANGE: Cost = Cost::Units(2);

const AFTER: Parameter = Parameter {
    name: "after",
    meaning: "With `wait`: wait until the claim with this `fence` is over.",
    form: Form::Number { least: 0, most: SignedRecord::MAX_SEQ },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::with_body(Method::POST, "/v1/claims/{*key}", claim)
            .named("claim", "Takes a key for one holder, now or once it is free, or renews it")
            .needing_one_of(&["secret", "secret_base64"])
            .allowing_one_of(&["value", "value_base64"])
            .taking(&[&WAIT])
            .writing()
            .costing(CHANGE)
            .failing(&[ErrorCode::Claimed, ErrorCode::ClaimLost]),
        Route::get("/v1/claims/{*key}", holder)
            .named("holder", "Says who holds a key, now or once that changes")
            .taking(&[&WAIT, &AFTER])
            .reading()
            .failing(&[ErrorCode::NotFound]),
        Route::with_body(Method::POST, "/v1/release/{*key}", release)
            .named("release", "Gives up a claim, given the secret that it was made with")
            .needing_one_of(&["secret", "secret_base64"])
            .writing()
            .costing(CHANGE),
    ]
}

async fn claim(call: Call, request: ClaimRequest) -> Result<Json<ClaimReply>, Failure> {
    let ClaimRequest { secret, secret_base64, value, value_base64, ttl, fence } = request;
    let claim = Claim {
        key: call.key(),
        secret_hash: secret_hash(secret, secret_base64)?,
        value: value_from(value.as_deref(), value_base64.as_deref())?,
        ttl: ttl.map_or(Ttl::from_secs(DEFAULT_TTL_SECS), Ok)?,
        fence,
    };
    drop((value, value_base64));
    let wait = call.begin_wait_for_row()?;
    let held = call.node().claim(&call.caller, &claim, wait).await?;
    Ok(Json(ClaimReply { key: claim.key, fence: held.fence, ttl: held.ttl }))
}

async fn holder(call: Call) -> Result<Json<Holder>, Failure> {
    let (after, wait) = (call.query.number(&AFTER), call.begin_wait_for_row()?);
    let holder = call.node().holder(&call.caller, call.key(), after, wait).await?;
    let holder =
        holder.ok_or_else(|| Failure::new(ErrorCode::NotFound, "nobody holds this key"))?;
    Ok(Json(holder.into()))
}

async fn release(call: Call, request: ReleaseRequest) -> Result<Json<ReleaseReply>, Failure> {
    let secret_hash = secret_hash(request.secret, request.secret_base64)?;
    let released = call.node().release(&call.caller, call.key(), secret_hash).await?;
    Ok(Json(ReleaseReply { released }))
}

fn secret_hash(text: Option<String>, base64: Option<String>) -> Result<Digest, Failure> {
    let secret = body::secret(text, base64)?;
    if secret.expose().is_empty() {
        return Err(Failure::invalid(
            "secret is empty, so anyone could pass for the holder; `openssl rand -hex 16` makes one",
        ));
    }
    Ok(secret.digest())
}
