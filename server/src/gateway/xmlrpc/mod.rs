//! XML-RPC, as the OpenDHT gateways of 2005 spoke it.
//!
//! A call that fails is still HTTP 200, with a fault or a status. Only a request that is turned
//! away unread, for its token, its size or want of memory, has another HTTP status.

mod call;
mod methods;
mod namespaces;
mod parse;
mod reply;
mod system;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;

use self::call::{Call, Returns};
use self::reply::Reply;
use super::classic::{Classic, Status};
use super::session::{Cost, Operation, Session};
use super::{Gateway, json};

const PROTOCOL: &str = "xmlrpc";

pub(super) async fn answer(gateway: Arc<Gateway>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let session = Session::over_http(gateway, &mut head);
    let user_agent = head.headers.get(header::USER_AGENT);
    let (status, reply) = match session.read_body(body).await {
        Ok(body) if !parse::is_xml(&body) => return json::misdirected(&session, &head).await,
        Ok(body) => match parse::method_call(&body) {
            Ok((name, arguments)) => {
                (StatusCode::OK, call(&session, user_agent, &name, &arguments).await)
            }
            Err(failure) => (StatusCode::OK, session.refuse(PROTOCOL, failure).await.into()),
        },
        Err(failure) => {
            let failure = session.refuse(PROTOCOL, failure).await;
            (failure.status(), failure.into())
        }
    };
    session.send(response(status, &reply))
}

/// Answers one call, of which a multicall holds many.
async fn call(
    session: &Session,
    user_agent: Option<&HeaderValue>,
    name: &str,
    arguments: &[dxr::Value],
) -> Reply {
    let method = match methods::named(name) {
        Ok(method) => method,
        Err(failure) => return session.refuse(PROTOCOL, failure).await.into(),
    };
    let call = Call { classic: Classic::new(session), user_agent, method, arguments };
    let operation = Operation { protocol: PROTOCOL, name: method.operation, cost: Cost::SMALL };
    let work = async {
        call.check()?;
        (method.run)(&call).await
    };
    match session.call(operation, call.application(), work).await {
        Err(failure) if method.returns == Returns::Status => {
            Status::after(failure).await.map_or_else(Reply::from, Reply::from)
        }
        result => result.unwrap_or_else(Reply::from),
    }
}

/// Leaves `Content-Length` to hyper, which writes it after every other header.
fn response(status: StatusCode, reply: &Reply) -> Response {
    let mut response = Response::new(Body::from(reply.to_document()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("text/xml") });
    headers.insert(header::CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    if let Reply::Fault(failure) = reply
        && let Some(seconds) = failure.retry_after_secs()
    {
        headers.insert(header::RETRY_AFTER, seconds.into());
    }
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="keyquay""#);
        headers.insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
