//! Sun RPC over TCP (RFC 5531), the other protocol of 2005, in its versions 2 and 3.
//!
//! Calls may be pipelined. They are answered one at a time and in order, so a client that sends
//! faster than it reads is held back by TCP, and costs no more than one record of memory.

mod call;
mod record;
mod xdr;

use std::io;
use std::pin::pin;

use keyquay_protocol::ErrorCode;
use onc_rpc::auth::AuthFlavor;
use onc_rpc::{AcceptedReply, AcceptedStatus, AuthError, MessageType, RejectedReply, RpcMessage};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt as _};
use tokio_util::sync::CancellationToken;

use self::call::{Call, Mismatch, Procedure};
use self::record::Records;
use super::classic::{self, Classic, Page, Status};
use super::failure::Failure;
use super::session::{Cost, Operation, Session};

const PROTOCOL: &str = "sunrpc";

type ReplyBody = onc_rpc::ReplyBody<&'static [u8], Vec<u8>>;

pub(super) async fn serve(
    session: &Session,
    connection: impl AsyncRead + AsyncWrite + Unpin,
    stop: CancellationToken,
) -> io::Result<()> {
    let mut records = Records::new(connection);
    while let Some(Some(record)) = stop.run_until_cancelled(records.next()).await {
        let record = record?;
        let not_a_call = || io::Error::new(io::ErrorKind::InvalidData, "a record holds no call");
        let (xid, call) = call::parse(&record).ok_or_else(not_a_call)?;
        // Boxed so that an idle connection is small.
        let reply = Box::pin(answer(session, call)).await;
        let reply = RpcMessage::new(xid, MessageType::Reply(reply));
        records.connection().write_all(&reply.serialise()?).await?;
    }
    Ok(())
}

async fn answer(session: &Session, call: Result<Call<'_>, Mismatch>) -> ReplyBody {
    let Call { application, procedure } = match call {
        Ok(call) => call,
        Err(mismatch) => {
            session.refuse(PROTOCOL, Failure::invalid("no such call")).await;
            return mismatched(mismatch);
        }
    };
    // The null call is this protocol's health probe.
    let cost = if procedure == Procedure::Null { Cost::Free } else { Cost::SMALL };
    let operation = Operation { protocol: PROTOCOL, name: procedure.operation(), cost };
    let (application, work) =
        (String::from_utf8_lossy(application), pin!(run(session, &procedure)));
    let result = match session.call(operation, &application, work).await {
        Err(failure) if procedure.is_write() => Status::after(failure).await.map(status),
        result => result,
    };
    result.map_or_else(failed, |result| accepted(AcceptedStatus::Success(result)))
}

/// The procedure's result, in XDR.
async fn run(session: &Session, procedure: &Procedure<'_>) -> Result<Vec<u8>, Failure> {
    let (classic, stored) = (Classic::new(session), |()| status(Status::Stored));
    match *procedure {
        Procedure::Null => Ok(Vec::new()),
        Procedure::Put { key, value, secret_hash, ttl } => {
            classic.put(key, value, secret_hash, ttl.into()).await.map(stored)
        }
        Procedure::Get { key, maxvals, placemark, details } => {
            Ok(page(classic.get(key, maxvals.into(), placemark).await?, details))
        }
        Procedure::Remove { key, value_hash, secret, ttl } => {
            classic.remove(key, value_hash, secret, ttl.into()).await.map(stored)
        }
    }
}

fn status(status: Status) -> Vec<u8> {
    xdr::Writer::default().int(status as i32).into_bytes()
}

fn page(page: Page, details: bool) -> Vec<u8> {
    let mut xdr = xdr::Writer::default().length(page.entries.len());
    for entry in page.entries {
        xdr = xdr.opaque(&entry.value);
        if details {
            let (hash_type, hash) = (classic::HASH_TYPE.as_bytes(), entry.secret_hash.as_bytes());
            xdr = xdr.int(entry.ttl).opaque(hash_type).opaque(hash);
        }
    }
    xdr.opaque(&page.placemark).into_bytes()
}

fn mismatched(mismatch: Mismatch) -> ReplyBody {
    match mismatch {
        Mismatch::RpcVersion => {
            let (low, high) = (call::RPC_VERSION, call::RPC_VERSION);
            ReplyBody::Denied(RejectedReply::RpcVersionMismatch { low, high })
        }
        Mismatch::Program => accepted(AcceptedStatus::ProgramUnavailable),
        Mismatch::Version => {
            let (low, high) = call::VERSIONS.into_inner();
            accepted(AcceptedStatus::ProgramMismatch { low, high })
        }
        Mismatch::Procedure => accepted(AcceptedStatus::ProcedureUnavailable),
        Mismatch::Arguments => accepted(AcceptedStatus::GarbageArgs),
    }
}

/// An RPC error carries no words, only one of a few causes.
fn failed(failure: Failure) -> ReplyBody {
    match failure.code() {
        ErrorCode::InvalidRequest | ErrorCode::TooLarge => accepted(AcceptedStatus::GarbageArgs),
        ErrorCode::Unauthorized => ReplyBody::Denied(RejectedReply::AuthError(AuthError::TooWeak)),
        ErrorCode::Banned => {
            ReplyBody::Denied(RejectedReply::AuthError(AuthError::RejectedCredentials))
        }
        _ => accepted(AcceptedStatus::SystemError),
    }
}

fn accepted(status: AcceptedStatus<Vec<u8>>) -> ReplyBody {
    ReplyBody::Accepted(AcceptedReply::new(AuthFlavor::AuthNone(None), status))
}
