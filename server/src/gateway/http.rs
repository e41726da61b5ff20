//! A session over HTTP: who sent a request, its bounded body, its reply and the date.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::ConnectInfo;
use axum::http::HeaderValue;
use axum::http::header::DATE;
use axum::http::request::Parts;
use axum::response::Response;
use http_body_util::BodyExt as _;
use httpdate::HttpDate;
use hyper::body::{Frame, SizeHint};
use keyquay_protocol::{ErrorCode, MAX_BODY_BYTES};

use super::Gateway;
use super::failure::Failure;
use super::session::{Cost, SMALL_BYTES, Session};
use crate::scheduler::Hold;

/// The query parameter that carries a token, for `EventSource`, which cannot set headers.
pub(super) const ACCESS_TOKEN: &str = "access_token";

/// A body is in memory as it came, as it was parsed, and on its way to each other replica.
const COPIES_OF_A_BODY: usize = 4;

/// Parsing and storing this much of a body is about as much work as a small get.
const BODY_BYTES_PER_UNIT: usize = 2048;

impl Session {
    /// The session of one request.
    pub(super) fn over_http(gateway: Arc<Gateway>, head: &mut Parts) -> Arc<Self> {
        let token = access_token(head.uri.query().unwrap_or_default());
        Self::with_token(gateway, head, token.as_deref())
    }

    /// The same, for a protocol that has its own place for a `token`.
    pub(super) fn with_token(
        gateway: Arc<Gateway>,
        head: &mut Parts,
        token: Option<&str>,
    ) -> Arc<Self> {
        let unknown = (Ipv4Addr::UNSPECIFIED, 0).into();
        let peer = head.extensions.get().map_or(unknown, |ConnectInfo(peer)| *peer);
        let hangup = head.extensions.remove().unwrap_or_default();
        Arc::new(Self::open(gateway, peer, hangup, &head.headers, token))
    }

    /// Reads a whole body, and waits for a turn to parse a large one. One that says it is too long
    /// is refused before any of it is read.
    pub(super) async fn read_body(&self, mut body: Body) -> Result<Vec<u8>, Failure> {
        self.authorized()?;
        if self.is_compressed {
            let detail = "the body has a Content-Encoding, such as gzip; send it uncompressed";
            return Err(Failure::invalid(detail));
        }
        let too_large = || {
            let detail = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
            Failure::new(ErrorCode::TooLarge, detail)
        };
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        // Copied, since each piece of a body that dribbles would keep a whole buffer alive.
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let broken = |_| Failure::invalid("the body was cut short, or took too long to arrive");
            let piece = frame.map_err(broken)?.into_data().unwrap_or_default();
            if bytes.len() + piece.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            self.hold(COPIES_OF_A_BODY * piece.len())?;
            bytes.extend_from_slice(&piece);
        }
        if bytes.len() >= BODY_BYTES_PER_UNIT {
            self.take_turn(Cost::Units(bytes.len() / BODY_BYTES_PER_UNIT)).await?;
        }
        Ok(bytes)
    }

    /// Has the large parts of `response` count as the client's until they have been sent.
    pub(super) fn send(self: Arc<Self>, response: Response) -> Response {
        let size = response.body().size_hint();
        if size.upper().is_some_and(|bytes| bytes <= SMALL_BYTES as u64) {
            return response;
        }
        // The turn ends now, since the client decides when the body is first asked for.
        let whole = size.exact().map(|bytes| self.hold_reply(bytes as usize));
        self.end_turn();
        response.map(|body| Body::new(HeldBody { body, session: self, whole }))
    }
}

struct HeldBody {
    body: Body,
    session: Arc<Session>,
    /// The hold on a body that comes in one piece.
    whole: Option<Hold>,
}

/// A piece of a reply, held until the socket has taken the last of it.
struct Unsent {
    data: Bytes,
    _hold: Hold,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl HttpBody for HeldBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, session, whole } = &mut *self;
        let hold = |data: Bytes| {
            if data.len() <= SMALL_BYTES {
                return data;
            }
            let hold = whole.take().unwrap_or_else(|| session.hold_reply(data.len()));
            Bytes::from_owner(Unsent { data, _hold: hold })
        };
        Pin::new(body).poll_frame(cx).map_ok(|frame| frame.map_data(hold))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn access_token(query: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes())
        .find(|(name, token)| name == ACCESS_TOKEN && !token.is_empty())
        // A token holds no spaces, so this was base64 pasted into a URL as it stood.
        .map(|(_, token)| token.replace(' ', "+"))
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
