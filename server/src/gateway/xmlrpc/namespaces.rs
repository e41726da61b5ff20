//! The methods that join, leave and look up in a namespace.

use keyquay_protocol::{Namespace, Weight};
use keyquay_redir::{Registration, Tree};

use super::call::{APPLICATION, Call, Method, Parameter, Returns, Type};
use super::methods::{KEY, SECRET, SECRET_HASH, TTL};
use super::reply::Reply;
use crate::gateway::classic::{self, Status};
use crate::gateway::failure::Failure;
use crate::gateway::namespaces::Local;

const NAMESPACE: Parameter = Parameter("namespace", Type::String);
const ID: Parameter = Parameter("id", Type::Base64);
const ADDRESS: Parameter = Parameter("address", Type::String);

pub(super) static METHODS: &[Method] = &[
    Method {
        name: "join",
        operation: "join",
        parameters: &[NAMESPACE, ID, ADDRESS, SECRET_HASH, TTL, APPLICATION],
        returns: Returns::Status,
        help: "Joins a namespace for ttl seconds. An empty id means the SHA-1 of the address.",
        run: |call| Box::pin(join(call)),
    },
    Method {
        name: "leave",
        operation: "leave",
        parameters: &[NAMESPACE, ID, ADDRESS, SECRET, APPLICATION],
        returns: Returns::Status,
        help: "Leaves a namespace that was joined with the SHA-1 of this secret.",
        run: |call| Box::pin(leave(call)),
    },
    Method {
        name: "lookup",
        operation: "lookup",
        parameters: &[NAMESPACE, KEY, APPLICATION],
        returns: Returns::Value(Type::Array),
        help: "Returns [id, address] of the member responsible for a key, or [] if there is none.",
        run: |call| Box::pin(lookup(call)),
    },
];

async fn join(call: &Call<'_>) -> Result<Reply, Failure> {
    let (tree, member) = (Tree::new(namespace(call)?), registration(call)?);
    // As in a put, no hash or one of zeros means that there is no secret.
    let secret_hash = match call.bytes(SECRET_HASH)? {
        [] => None,
        _ => Some(call.digest(SECRET_HASH)?).filter(|hash| *hash.as_bytes() != [0; 20]),
    };
    if let Some(ttl) = classic::ttl(call.int(TTL)?) {
        tree.join(&table(call), &member, secret_hash, ttl).await?;
    }
    Ok(Status::Stored.into())
}

async fn leave(call: &Call<'_>) -> Result<Reply, Failure> {
    let (member, secret) = (registration(call)?, classic::secret(call.bytes(SECRET)?)?);
    let (tree, table) = (Tree::new(namespace(call)?), table(call));
    match call.bytes(ID)? {
        [] => tree.leave_weighted(&table, member.address(), Weight::ONE, &secret).await?,
        _ => tree.leave(&table, &member, &secret).await?,
    };
    Ok(Status::Stored.into())
}

async fn lookup(call: &Call<'_>) -> Result<Reply, Failure> {
    let tree = call.classic.session.gateway.trees.get(namespace(call)?);
    let member = tree.lookup(&table(call), call.key(KEY)?, 0).await?.map(|found| found.member);
    Ok(Reply::Array(member.map_or_else(Vec::new, |member| {
        vec![Reply::bytes(member.id.as_bytes()), Reply::Text(member.address.to_string())]
    })))
}

fn table<'a>(call: &'a Call<'_>) -> Local<'a> {
    Local::new(call.classic.session, &call.classic.caller)
}

fn namespace(call: &Call<'_>) -> Result<Namespace, Failure> {
    Ok(call.text(NAMESPACE)?.parse()?)
}

fn registration(call: &Call<'_>) -> Result<Registration, Failure> {
    let id = if call.bytes(ID)?.is_empty() { None } else { Some(call.key(ID)?) };
    Ok(Registration::new(call.text(ADDRESS)?.parse()?, id))
}
