//! XML-RPC, as the OpenDHT gateways of 2005 spoke it.
//!
//! A call that fails is still HTTP 200, with a fault or a status. Only a request that is turned
//! away unread, for its token or its size, has another HTTP status.

mod call;
mod methods;
mod namespaces;
mod parse;
mod reply;
mod system;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use keyquay_protocol::ErrorCode;

use self::call::{Call, Returns};
use self::reply::Reply;
use super::Gateway;
use super::classic::{Classic, Status};
use super::failure::Failure;
use super::http::{peer, read_body, stranger};
use super::observe::{self, Finished};
use crate::access::Visitor;

const PROTOCOL: &str = "xmlrpc";

pub(super) async fn answer(gateway: Arc<Gateway>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (started, peer) = (Instant::now(), peer(&head));
    let user_agent = head.headers.get(header::USER_AGENT);
    let mut visit = Visit { gateway: &gateway, visitor: stranger(peer.ip()), peer, user_agent };

    let body = async {
        visit.visitor = gateway.identify(&head)?;
        read_body(body).await
    };
    let body = body.await;
    if body.as_ref().is_ok_and(|body| !parse::is_xml(body)) {
        return super::json::misdirected(gateway, head).await;
    }
    let (status, reply) = match body.map(|body| parse::method_call(&body)) {
        Ok(Ok((name, arguments))) => (StatusCode::OK, visit.call(&name, arguments).await),
        Ok(Err(failure)) => (StatusCode::OK, visit.refuse(started, failure)),
        Err(failure) => (failure.status(), visit.refuse(started, failure)),
    };
    response(status, &reply)
}

/// One HTTP request, which holds many calls if it is a multicall.
struct Visit<'a> {
    gateway: &'a Gateway,
    visitor: Visitor,
    peer: SocketAddr,
    user_agent: Option<&'a HeaderValue>,
}

impl Visit<'_> {
    /// Charges, runs and reports one call.
    async fn call(&self, name: &str, arguments: Vec<dxr::Value>) -> Reply {
        let started = Instant::now();
        let method = match methods::named(name) {
            Ok(method) => method,
            Err(failure) => return self.refuse(started, failure),
        };
        let classic = Classic::new(&self.gateway.node, self.visitor.client.clone());
        let call = Call { visit: self, classic, method, arguments };
        let result = async {
            self.gateway.access.charge(&self.visitor)?;
            call.check()?;
            (method.run)(&call).await
        };
        let result = result.await;
        self.observe(method.operation, observe::error_in(&result), started, call.application());
        match result {
            Err(failure) if method.returns == Returns::Status => {
                Status::after(failure).await.map_or_else(Reply::from, Reply::from)
            }
            result => result.unwrap_or_else(Reply::from),
        }
    }

    /// Charges and reports a call that names no method.
    fn refuse(&self, started: Instant, failure: Failure) -> Reply {
        // A bad token is charged to nobody, or it would spend the allowance of a whole proxy.
        let charged = match failure.code() {
            ErrorCode::Unauthorized => Ok(()),
            _ => self.gateway.access.charge(&self.visitor),
        };
        let failure = charged.map_or_else(Failure::from, |()| failure);
        self.observe(observe::UNKNOWN, Some(failure.code()), started, "");
        failure.into()
    }

    fn observe(
        &self,
        operation: &'static str,
        error: Option<ErrorCode>,
        started: Instant,
        subject: &str,
    ) {
        let (protocol, visitor) = (PROTOCOL, &self.visitor);
        let call = Finished { protocol, operation, error, started, visitor, subject };
        self.gateway.metrics.observe(call);
    }
}

/// Leaves `Content-Length` to hyper, which writes it after every other header.
fn response(status: StatusCode, reply: &Reply) -> Response {
    let mut response = Response::new(Body::from(reply.to_document()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static("text/xml") });
    headers.insert(header::CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="keyquay""#);
        headers.insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
