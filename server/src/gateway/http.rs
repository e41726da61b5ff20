//! What JSON and XML-RPC both need of HTTP: the caller, a bounded body and the date.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::SystemTime;

use axum::body::{Body, Bytes, HttpBody as _};
use axum::extract::ConnectInfo;
use axum::http::HeaderValue;
use axum::http::header::DATE;
use axum::http::request::Parts;
use axum::response::Response;
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use httpdate::HttpDate;
use keyquay_node::Client;
use keyquay_protocol::{ErrorCode, MAX_BODY_BYTES};

use super::Gateway;
use super::failure::Failure;
use crate::access::Visitor;

/// The query parameter that carries a token, for `EventSource`, which cannot set headers.
pub(super) const ACCESS_TOKEN: &str = "access_token";

impl Gateway {
    /// Works out who sent a request.
    pub(super) fn identify(&self, head: &Parts) -> Result<Visitor, Failure> {
        let token = access_token(head.uri.query().unwrap_or_default());
        Ok(self.access.identify(peer(head).ip(), &head.headers, token.as_deref())?)
    }
}

/// The other end of the connection.
pub(super) fn peer(head: &Parts) -> SocketAddr {
    let unknown = (Ipv4Addr::UNSPECIFIED, 0).into();
    head.extensions.get().map_or(unknown, |ConnectInfo(peer)| *peer)
}

/// Stands for a caller who was not asked for a token, or who showed a bad one.
pub(super) fn stranger(ip: IpAddr) -> Visitor {
    Visitor { client: Client::from_ip(ip), ip, is_proxy: false }
}

fn access_token(query: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes())
        .find(|(name, token)| name == ACCESS_TOKEN && !token.is_empty())
        // A token holds no spaces, so this was base64 pasted into a URL as it stood.
        .map(|(_, token)| token.replace(' ', "+"))
}

/// Reads a whole body. One that says it is too long is refused before any of it is read.
pub(super) async fn read_body(body: Body) -> Result<Bytes, Failure> {
    let too_large = || {
        let detail = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
        Failure::new(ErrorCode::TooLarge, detail)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(_) => Err(Failure::invalid("the body was cut short, or took too long to arrive")),
    }
}

/// Adds `Date`. hyper's own would follow `Content-Length`, which some old clients need to be last.
pub(crate) fn dated(mut response: Response) -> Response {
    thread_local! {
        static LATEST: RefCell<Option<(HttpDate, HeaderValue)>> = const { RefCell::new(None) };
    }
    let now = HttpDate::from(SystemTime::now());
    let date = LATEST.with_borrow_mut(|latest| {
        latest.take_if(|(second, _)| *second != now);
        let format = || (now, now.to_string().try_into().expect("a date is ASCII"));
        latest.get_or_insert_with(format).1.clone()
    });
    response.headers_mut().insert(DATE, date);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_a_url_may_be_escaped_or_not() {
        for query in ["access_token=a+b/c=", "limit=1&access_token=a%2Bb%2Fc%3D"] {
            assert_eq!(access_token(query).as_deref(), Some("a+b/c="));
        }
        assert_eq!(access_token("access_token="), None);
    }
}
