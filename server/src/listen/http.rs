//! HTTP/1 on one connection, from the first byte to a close that loses no reply.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use futures_util::TryFutureExt;
use futures_util::future::OptionFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};

use super::exchange::{Exchange, ReplyBody};
use super::limiter::ConnectionLimiter;
use super::limits::Limits;
use super::request_body::RequestBody;
use super::{Hangup, serve_tcp};

/// The most that a request line and its headers may take together.
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// At shutdown, how long a client has to finish its headers, or to close its end.
const PARTING: Duration = Duration::from_millis(100);

/// Serves HTTP until `stop`, then lets the requests under way finish. Each request carries its
/// peer as `ConnectInfo<SocketAddr>`, and its connection's [`Hangup`]. The service sets `Date`
/// itself, to control header order.
pub(crate) async fn serve_http<S>(
    listener: TcpListener,
    limiter: Arc<ConnectionLimiter>,
    stop: CancellationToken,
    service: S,
) where
    S: Service<Request<Body>, Response = Response, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    let limits = limiter.limits;
    serve_tcp(listener, limiter, stop.clone(), move |connection, peer| {
        // A token of its own, or every poll of every connection would take the same lock.
        let stop = stop.child_token();
        let service = service.clone();
        // Boxed, since a socket may stay for days after HTTP has had its say.
        let http = Box::pin(async move {
            let hangup = connection.hangup();
            let exchange = Exchange::new(connection);
            if converse(&exchange, peer, hangup, service, &limits, &stop).await == Ending::Orderly {
                match exchange.into_upgrade() {
                    Ok((upgrade, connection)) => return upgrade.begin(connection, stop),
                    Err(exchange) => linger(exchange, &limits, &stop).await,
                }
            }
            None
        });
        async move {
            let next_protocol = http.await;
            OptionFuture::from(next_protocol).await;
        }
    })
    .await;
}

#[derive(PartialEq, Eq)]
enum Ending {
    /// The last reply may still be on its way.
    Orderly,
    /// The client left, or took too long.
    Abandoned,
}

async fn converse<S>(
    exchange: &Exchange,
    peer: SocketAddr,
    hangup: Hangup,
    service: S,
    limits: &Limits,
    stop: &CancellationToken,
) -> Ending
where
    S: Service<Request<Body>, Response = Response, Error = Infallible> + Clone,
{
    let answer = service_fn(move |request: Request<Incoming>| {
        let (mut head, body) = request.into_parts();
        head.extensions.insert(ConnectInfo(peer));
        head.extensions.insert(hangup.clone());
        let body = exchange.begin_request(body);
        let request = Request::from_parts(head, body.clone().map_or_else(Body::empty, Body::new));
        let exchange = exchange.clone();
        service.clone().oneshot(request).and_then(|reply| begin_reply(exchange, body, reply))
    });
    let mut http = pin!(
        http1::Builder::new()
            .half_close(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD_BYTES)
            .max_header_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(exchange.clone()), answer)
    );
    let mut stopped = pin!(stop.cancelled());
    let mut is_stopping = false;
    // No deadline is nearer than this when it is set, so looking this often misses none, and a
    // request never has to touch the timer.
    let mut between_checks = limits.head.min(limits.idle);
    let mut check = pin!(sleep(between_checks));

    poll_fn(|cx| {
        if !is_stopping && stopped.as_mut().poll(cx).is_ready() {
            is_stopping = true;
            between_checks = PARTING;
            check.as_mut().reset(Instant::now() + PARTING);
            http.as_mut().graceful_shutdown();
        }
        // An error is the client's, and hyper has answered it if it could.
        if http.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Ending::Orderly);
        }
        while check.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            let next = now + between_checks;
            let deadline = exchange.deadline().unwrap_or(next);
            if deadline <= now || is_stopping && exchange.is_awaiting_head() {
                return Poll::Ready(Ending::Abandoned);
            }
            check.as_mut().reset(deadline.min(next));
        }
        if exchange.has_hung_up(cx) { Poll::Ready(Ending::Abandoned) } else { Poll::Pending }
    })
    .await
}

async fn begin_reply(
    exchange: Exchange,
    request_body: Option<RequestBody>,
    mut reply: Response,
) -> Result<Response<ReplyBody>, Infallible> {
    if let Some(body) = request_body
        && !body.finish().await
    {
        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let upgrade = reply.extensions_mut().remove();
    Ok(reply.map(|body| exchange.begin_reply(body, upgrade)))
}

/// Reads until the client closes. Closing over unread bytes, such as a stray NUL or a refused body,
/// would send a reset, and a reset can destroy a reply that the client has yet to read.
async fn linger(mut exchange: Exchange, limits: &Limits, stop: &CancellationToken) {
    let discard = async {
        _ = exchange.shutdown().await;
        copy(&mut exchange, &mut sink()).await
    };
    let parting = async {
        stop.cancelled().await;
        sleep(PARTING).await;
    };
    tokio::select! {
        _ = timeout(limits.linger, discard) => {}
        () = parting => {}
    }
}
