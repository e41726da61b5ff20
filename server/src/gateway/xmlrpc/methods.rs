//! The methods that put, get and remove, and the list of all methods.

use std::net::SocketAddr;

use keyquay_protocol::{ErrorCode, Invalid};

use super::call::{APPLICATION, Call, Method, Parameter, Returns, Type};
use super::reply::Reply;
use super::{namespaces, system};
use crate::gateway::classic::{self, Entry, Status};
use crate::gateway::failure::Failure;

/// A multicall repeats it a hundred times.
const MAX_USER_AGENT_BYTES: usize = 200;

pub(super) const KEY: Parameter = Parameter("key", Type::Base64);
pub(super) const SECRET: Parameter = Parameter("secret", Type::Base64);
pub(super) const SECRET_HASH: Parameter = Parameter("secret_hash", Type::Base64);
pub(super) const TTL: Parameter = Parameter("ttl", Type::Int);
const VALUE: Parameter = Parameter("value", Type::Base64);
const VALUE_HASH: Parameter = Parameter("value_hash", Type::Base64);
const HASH_TYPE: Parameter = Parameter("hash_type", Type::String);
const MAXVALS: Parameter = Parameter("maxvals", Type::Int);
const PLACEMARK: Parameter = Parameter("placemark", Type::Base64);

const RM: Method = Method {
    name: "rm",
    operation: "remove",
    parameters: &[KEY, VALUE_HASH, HASH_TYPE, SECRET, TTL, APPLICATION],
    returns: Returns::Status,
    help: "Removes the value put with this secret, and drops puts of it for ttl seconds.",
    run: |call| Box::pin(remove(call)),
};

static METHODS: &[Method] = &[
    Method {
        name: "put",
        operation: "put",
        parameters: &[KEY, VALUE, TTL, APPLICATION],
        returns: Returns::Status,
        help: "Adds a value to a key for ttl seconds. Nobody can remove it.",
        run: |call| Box::pin(put(call)),
    },
    Method {
        name: "put_removable",
        operation: "put",
        parameters: &[KEY, VALUE, HASH_TYPE, SECRET_HASH, TTL, APPLICATION],
        returns: Returns::Status,
        help: "Adds a value that the secret with this SHA-1 removes.",
        run: |call| Box::pin(put_removable(call)),
    },
    Method {
        name: "get",
        operation: "get",
        parameters: &[KEY, MAXVALS, PLACEMARK, APPLICATION],
        returns: Returns::Value(Type::Array),
        help: "Returns [values, placemark]. The placemark is empty at the start and at the end.",
        run: |call| Box::pin(get(call, |entry| Reply::bytes(entry.value))),
    },
    Method {
        name: "get_details",
        operation: "get",
        parameters: &[KEY, MAXVALS, PLACEMARK, APPLICATION],
        returns: Returns::Value(Type::Array),
        help: "As get, but each value is [value, ttl, hash_type, secret_hash].",
        run: |call| Box::pin(get(call, details)),
    },
    RM,
    Method { name: "remove", ..RM },
    Method {
        name: "update",
        operation: "replace",
        parameters: &[KEY, VALUE, SECRET, TTL, APPLICATION],
        returns: Returns::Status,
        help: "Adds a value, then removes the key's other values that have this secret.",
        run: |call| Box::pin(update(call)),
    },
    Method {
        name: "ping",
        operation: "whoami",
        parameters: &[],
        returns: Returns::Value(Type::String),
        help: "Returns the caller's address and User-Agent.",
        run: |call| Box::pin(ping(call)),
    },
];

pub(super) fn all() -> impl Iterator<Item = &'static Method> {
    [METHODS, namespaces::METHODS, system::METHODS].into_iter().flatten()
}

pub(super) fn named(name: &str) -> Result<&'static Method, Failure> {
    let unknown = || Failure::new(ErrorCode::NotFound, "no such method; see system.listMethods");
    all().find(|method| method.name.eq_ignore_ascii_case(name.trim())).ok_or_else(unknown)
}

async fn put(call: &Call<'_>) -> Result<Reply, Failure> {
    call.classic.put(call.key(KEY)?, call.bytes(VALUE)?, None, call.int(TTL)?).await?;
    Ok(Status::Stored.into())
}

async fn put_removable(call: &Call<'_>) -> Result<Reply, Failure> {
    if call.text(HASH_TYPE)?.trim().is_empty() && call.bytes(SECRET_HASH)?.is_empty() {
        return put(call).await;
    }
    check_hash_type(call)?;
    let secret_hash = Some(call.digest(SECRET_HASH)?);
    call.classic.put(call.key(KEY)?, call.bytes(VALUE)?, secret_hash, call.int(TTL)?).await?;
    Ok(Status::Stored.into())
}

async fn update(call: &Call<'_>) -> Result<Reply, Failure> {
    let (key, value) = (call.key(KEY)?, call.bytes(VALUE)?);
    call.classic.update(key, value, call.bytes(SECRET)?, call.int(TTL)?).await?;
    Ok(Status::Stored.into())
}

async fn remove(call: &Call<'_>) -> Result<Reply, Failure> {
    check_hash_type(call)?;
    let (key, value_hash) = (call.key(KEY)?, call.digest(VALUE_HASH)?);
    call.classic.remove(key, value_hash, call.bytes(SECRET)?, call.int(TTL)?).await?;
    Ok(Status::Stored.into())
}

async fn get(call: &Call<'_>, show: fn(Entry) -> Reply) -> Result<Reply, Failure> {
    let page = call.classic.get(call.key(KEY)?, call.int(MAXVALS)?, call.bytes(PLACEMARK)?).await?;
    let values = page.entries.into_iter().map(show).collect();
    Ok(Reply::Array(vec![Reply::Array(values), Reply::Bytes(page.placemark)]))
}

fn details(Entry { value, ttl, secret_hash }: Entry) -> Reply {
    let (hash_type, secret_hash) =
        (classic::HASH_TYPE.into(), Reply::bytes(secret_hash.as_bytes()));
    Reply::Array(vec![Reply::bytes(value), Reply::Int(ttl), hash_type, secret_hash])
}

async fn ping(call: &Call<'_>) -> Result<Reply, Failure> {
    let session = call.classic.session;
    let address = SocketAddr::new(session.identity.own_ip()?, session.peer.port());
    let agent = call.user_agent.map_or(&b"unknown"[..], |agent| agent.as_bytes());
    let agent = &agent[..agent.len().min(MAX_USER_AGENT_BYTES)];
    Ok(Reply::Text(format!("{address}, XML: {}", String::from_utf8_lossy(agent))))
}

fn check_hash_type(call: &Call<'_>) -> Result<(), Invalid> {
    let given = call.text(HASH_TYPE)?.trim();
    let known = [classic::HASH_TYPE, "SHA1", "SHA-1"].iter().any(|n| n.eq_ignore_ascii_case(given));
    known.then_some(()).ok_or(Invalid::Malformed { field: HASH_TYPE.0, expected: "SHA" })
}
