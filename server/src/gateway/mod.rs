//! The public face of a node: several protocols, each a thin translation onto [`Node`].
//!
//! JSON, XML-RPC and those of other [`libraries`] share an HTTP listener, and Sun RPC has its own.
//! Each passes its calls through a [`session`], which names the client, charges it and records the outcome.

mod classic;
mod failure;
mod http;
mod json;
mod libraries;
pub(crate) mod namespaces;
mod observe;
pub(crate) mod peerjs;
mod pipeline;
pub(crate) mod pkarr;
mod rooms;
mod session;
mod signaling;
pub(crate) mod stun;
mod sunrpc;
mod tally;
mod websocket;
mod xmlrpc;
pub(crate) mod y_webrtc;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use futures_util::FutureExt as _;
use keyquay_node::Node;
use keyquay_protocol::json::Concern;
use keyquay_protocol::{ErrorCode, Key};
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt as _};

pub(crate) use self::failure::Failure;
pub(crate) use self::http::dated;
pub(crate) use self::json::json_response;
pub(crate) use self::libraries::Library;
use self::namespaces::{Followers, Trees};
pub(crate) use self::observe::ACCESS_LOG;
use self::observe::Metrics;
use self::session::Session;
#[cfg(feature = "fuzzing")]
pub(crate) use self::{
    json::socket::frame::Frame,
    websocket::{Decoder, Received},
};
use crate::access::Access;
use crate::listen::Hangup;
use crate::resolve::Resolver;
use crate::scheduler::Scheduler;
use crate::server::HostPort;

/// What the protocols share.
#[derive(Clone)]
pub(crate) struct Gateway {
    node: Node,
    pub(crate) access: Arc<Access>,
    /// What `/v1/status` says is wrong. The operator's side keeps it up to date.
    pub(crate) concerns: Arc<RwLock<Vec<Concern>>>,
    /// Looks up the members' public names.
    resolver: Resolver,
    draining: CancellationToken,
    trees: Trees,
    followers: Followers,
    disabled: Vec<Library>,
    /// Where clients are told to ask for STUN.
    stun: Option<HostPort>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) metrics: Metrics,
}

impl Gateway {
    /// Once `draining` is cancelled, `/readyz` fails and everything else is still served.
    pub(crate) fn new(
        node: Node,
        access: Arc<Access>,
        scheduler: Arc<Scheduler>,
        draining: CancellationToken,
    ) -> Self {
        Self {
            node,
            access,
            concerns: Arc::default(),
            resolver: Resolver::new(Duration::from_secs(60)),
            draining,
            trees: Trees::default(),
            followers: Followers::default(),
            scheduler,
            metrics: Metrics::new(),
            disabled: Vec::new(),
            stun: None,
        }
    }

    /// The same, without the `disabled` libraries' paths, and with a STUN server to name.
    pub(crate) fn offering(self, disabled: Vec<Library>, stun: Option<HostPort>) -> Self {
        Self { disabled, stun, ..self }
    }

    /// Whether the node should be sent requests, and if not, why.
    pub(crate) fn readiness(&self) -> Result<(), Failure> {
        let not_ready = |reason| Failure::new(ErrorCode::Unavailable, reason);
        if self.draining.is_cancelled() {
            return Err(not_ready("the node is shutting down".to_owned()));
        }
        self.node.readiness().map_err(|reason| not_ready(reason.to_string()))
    }

    /// The memory that the watchers of a key share, or those of the namespace that it stands for.
    fn watched_bytes(&self, key: Key) -> usize {
        self.node.watched_bytes(key) + self.followers.bytes_of(&self.node, key)
    }

    /// Keeps the memory of watched keys charged to their watchers, until `stop`.
    pub(crate) async fn charge_watchers(self, stop: CancellationToken) {
        let following = self.scheduler.follow_watched_keys(|key| self.watched_bytes(key));
        stop.run_until_cancelled(following).await;
    }

    /// Answers JSON and XML-RPC. The routes in `extra` are under the same tokens and rate limit,
    /// and those in `open` under neither. Both are closed to other origins.
    pub(crate) fn service(
        &self,
        extra: Router,
        open: Router,
    ) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send>
    + Clone
    + Send
    + use<> {
        let gateway = Arc::new(self.clone());
        let router = json::router(&gateway, extra, open);
        tower::service_fn(move |request: Request| {
            let gateway = Arc::clone(&gateway);
            // Each is boxed, or every connection would carry room for the largest.
            let answer = if is_xmlrpc(&request) {
                xmlrpc::answer(gateway, request).map(Ok).boxed()
            } else if let Some(found) = json::find(&request) {
                let (mut head, body) = request.into_parts();
                json::answer(Session::over_http(gateway, &mut head), found, head, body)
                    .map(Ok)
                    .boxed()
            } else if let Some((library, _)) = Library::at(request.uri().path()) {
                library.answer(gateway, request).map(Ok).boxed()
            } else {
                router.clone().oneshot(request).boxed()
            };
            answer.map(|response| response.map(dated))
        })
    }

    /// Answers Sun RPC calls until the client leaves, misbehaves or idles, or `stop` is cancelled.
    pub(crate) async fn serve_sunrpc(
        &self,
        connection: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        hangup: Hangup,
        stop: CancellationToken,
    ) {
        // The protocol has no place for a token, so a private service admits nobody.
        let session = Session::open(Arc::new(self.clone()), peer, hangup, &HeaderMap::new(), None);
        if let Err(error) = sunrpc::serve(&session, connection, stop).await {
            tracing::debug!(%peer, %error, "closed a Sun RPC connection");
        }
    }
}

/// The clients of 2005 post to `/`, to `/RPC2`, or to whatever path their user typed.
fn is_xmlrpc(request: &Request) -> bool {
    let mut segments = request.uri().path().split('/').filter(|segment| !segment.is_empty());
    request.method() == Method::POST && segments.next() != Some("v1")
}

/// Makes a property test try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let rng_seed = RngSeed::Fixed(2005);
    println!("seed: {rng_seed}");
    Config { rng_seed, failure_persistence: None, ..Config::default() }
}
