//! Records that a reader can check: immutable ones by their hash, signed ones by their signature.

use axum::http::Method;
use keyquay_node::Stored;
use keyquay_protocol::json::{
    GetImmutableReply, GetSignedReply, PutImmutableReply, PutImmutableRequest, PutSignedReply,
    PutSignedRequest, RemoveReply, RemoveSignedRequest,
};
use keyquay_protocol::{ContentHash, ErrorCode, Signature, SignedRecord, Value};

use super::query::{Form, Parameter, WAIT};
use super::{Call, Json, Route, body};
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

const SIGNATURE_CHECK: Cost = Cost::Units(4);

const AFTER: Parameter = Parameter {
    name: "after",
    meaning: "With `wait`: wait until the record's `seq` is above this, or the record is gone.",
    form: Form::Number { least: 0, most: SignedRecord::MAX_SEQ },
};

pub(super) fn routes() -> Vec<Route> {
    let unless_authentic_and_newer = &[ErrorCode::BadSignature, ErrorCode::StaleSequence];
    vec![
        Route::with_body(Method::POST, "/v1/immutable", put_immutable)
            .named("put_immutable", "Stores a value under its own SHA-256")
            .needing_one_of(&["value", "value_base64"])
            .writing(),
        Route::get("/v1/immutable/{hash}", get_immutable)
            .named("get_immutable", "Reads the value that has this SHA-256")
            .reading()
            .failing(&[ErrorCode::NotFound]),
        Route::with_body(Method::PUT, "/v1/signed/{public_key}/{*key}", put_signed)
            .named("put_signed", "Stores a signed record in place of one with a lower `seq`")
            .needing_one_of(&["value", "value_base64"])
            .writing()
            .costing(SIGNATURE_CHECK)
            .failing(unless_authentic_and_newer),
        Route::get("/v1/signed/{public_key}/{*key}", get_signed)
            .named("get_signed", "Reads a signed record, now or once there is a newer one")
            .taking(&[&WAIT, &AFTER])
            .reading()
            .failing(&[ErrorCode::NotFound]),
        Route::with_body(Method::POST, "/v1/remove-signed/{public_key}/{*key}", remove_signed)
            .named("remove_signed", "Removes a signed record, and keeps lower ones out")
            .writing()
            .costing(SIGNATURE_CHECK)
            .failing(unless_authentic_and_newer),
    ]
}

async fn put_immutable(
    call: Call,
    request: PutImmutableRequest,
) -> Result<Json<PutImmutableReply>, Failure> {
    let value = body::value(request.value, request.value_base64)?;
    let (hash, ttl) = (ContentHash::of(&value), request.ttl.unwrap_or_default());
    let stored = call.node().put_immutable(&call.caller, value, ttl).await?;
    Ok(Json(PutImmutableReply { hash, ttl: stored.ttl, degraded: stored.degraded }))
}

async fn get_immutable(call: Call) -> Result<Json<GetImmutableReply>, Failure> {
    let found = call.node().get_immutable(&call.caller, call.segment("hash").parse()?).await?;
    let entry = found.record.ok_or_else(|| not_found("value has this hash", found.degraded))?;
    Ok(Json(GetImmutableReply {
        value: entry.value.as_text().map(str::to_owned),
        ttl: entry.ttl(call.node().now()),
        value_base64: entry.value,
        degraded: found.degraded,
    }))
}

async fn put_signed(
    call: Call,
    request: PutSignedRequest,
) -> Result<Json<PutSignedReply>, Failure> {
    let PutSignedRequest { value, value_base64, seq, expires_at, signature } = request;
    let value = body::value(value, value_base64)?;
    let stored = store_signed(&call, seq, expires_at, Some(value), signature).await?;
    Ok(Json(PutSignedReply { seq, ttl: stored.ttl, degraded: stored.degraded }))
}

async fn remove_signed(
    call: Call,
    RemoveSignedRequest { seq, expires_at, signature }: RemoveSignedRequest,
) -> Result<Json<RemoveReply>, Failure> {
    let stored = store_signed(&call, seq, expires_at, None, signature).await?;
    Ok(Json(RemoveReply { removed: stored.replaced > 0, degraded: stored.degraded }))
}

async fn get_signed(call: Call) -> Result<Json<GetSignedReply>, Failure> {
    let public_key = call.segment("public_key").parse()?;
    let (after, wait) = (call.query.number(&AFTER), call.begin_wait_for_row()?);
    let found = call.node().get_signed(&call.caller, public_key, call.key(), after, wait).await?;
    let Some(SignedRecord { value: Some(value), seq, expires_at, signature, .. }) = found.record
    else {
        return Err(not_found("signed record has this public key and key", found.degraded));
    };
    Ok(Json(GetSignedReply {
        value: value.as_text().map(str::to_owned),
        value_base64: value,
        seq,
        expires_at,
        signature,
        degraded: found.degraded,
    }))
}

async fn store_signed(
    call: &Call,
    seq: u64,
    expires_at: u64,
    value: Option<Value>,
    signature: Signature,
) -> Result<Stored, Failure> {
    let public_key = call.segment("public_key").parse()?;
    let record = SignedRecord::new(public_key, call.key(), seq, expires_at, value, signature)?;
    Ok(call.node().put_signed(&call.caller, record).await?)
}

fn not_found(what: &str, degraded: bool) -> Failure {
    Failure::absent(ErrorCode::NotFound, &format!("no {what}"), degraded)
}
