//! The operator's side of a node: routes that watch it, and commands that change it.
//!
//! What watches is served on the admin listener or, if there is none, in public. Commands exist
//! only on the admin listener, where [`auth`] says who may give them, and [`browsers`] keeps web
//! pages from borrowing the operator's place on the network.

mod auth;
mod bans;
mod browsers;
mod commands;
mod export;
mod health;
mod history;
mod import;
mod metrics;
mod overview;
pub(crate) mod wire;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use keyquay_node::{Node, Timestamp};
use keyquay_protocol::ErrorCode;
use tokio_util::sync::CancellationToken;

pub(crate) use self::auth::AdminToken;
pub(crate) use self::bans::enforce_bans;
use self::health::Losses;
use self::history::History;
use self::overview::{Audience, Heaviest};
use crate::gateway::{Failure, Gateway, dated, json_response};
use crate::listen::ConnectionLimiter;
use crate::pages;

/// What the operator's routes share.
pub(crate) struct Admin {
    node: Node,
    gateway: Gateway,
    /// The public listeners'.
    limiter: Arc<ConnectionLimiter>,
    started_at: Timestamp,
    history: History,
    heaviest: Heaviest,
    losses: Losses,
    left: CancellationToken,
    closing: CancellationToken,
}

impl Admin {
    /// `left` is cancelled once the node has left its ring, and `closing` as its listeners close.
    pub(crate) fn new(
        node: Node,
        gateway: Gateway,
        limiter: Arc<ConnectionLimiter>,
        left: CancellationToken,
        closing: CancellationToken,
    ) -> Arc<Self> {
        let (started_at, (history, heaviest, losses)) = (node.now(), Default::default());
        Arc::new(Self {
            node,
            gateway,
            limiter,
            started_at,
            history,
            heaviest,
            losses,
            left,
            closing,
        })
    }

    /// What the public listener adds when there is no admin listener.
    pub(crate) fn public_routes(self: &Arc<Self>) -> Router {
        self.watching(|_| Audience::Anyone)
    }

    /// All that the admin listener serves.
    pub(crate) fn private_routes(self: &Arc<Self>, token: Option<AdminToken>) -> Router {
        Router::new()
            .route(wire::BLOCK, post(commands::block))
            .route(wire::BLOCKS, post(commands::blocks))
            .route(wire::BAN, post(bans::set))
            .route(wire::BANS, post(bans::list))
            .route(wire::INSPECT, post(commands::inspect))
            .route(wire::TOP, post(commands::top))
            .route(wire::RELOAD, post(commands::reload))
            .route(wire::LEAVE, post(commands::leave))
            .route(wire::FORGET, post(commands::forget))
            .route(wire::EXPORT, post(export::export))
            .route(wire::IMPORT, post(import::import))
            .route_layer(middleware::from_fn_with_state(token, auth::require_operator))
            .route_layer(middleware::from_fn(browsers::keep_out))
            .route("/", get(Redirect::temporary("dashboard")))
            .route("/healthz", get("alive\n"))
            .route("/readyz", get(readyz))
            .with_state(Arc::clone(self))
            .merge(self.watching(browsers::audience))
            .merge(pages::assets())
            .fallback(no_route)
            .layer(middleware::map_response(async |response| dated(response)))
    }

    fn watching(self: &Arc<Self>, audience: fn(&HeaderMap) -> Audience) -> Router {
        let overview = move |State(admin): State<Arc<Self>>, headers: HeaderMap| async move {
            json_response(&admin.overview(audience(&headers)).await)
        };
        let scrape =
            move |State(admin), headers: HeaderMap| metrics::scrape(admin, audience(&headers));
        Router::new()
            .route("/dashboard/overview", get(overview))
            .route("/metrics", get(scrape))
            .route("/v1/cluster", get(cluster))
            .route_layer(middleware::map_response(uncached))
            .with_state(Arc::clone(self))
            .merge(pages::dashboard())
    }
}

async fn cluster(State(admin): State<Arc<Admin>>) -> Result<Response, Failure> {
    let none_yet = || Failure::new(ErrorCode::Unavailable, "no leader has taken a census yet");
    let census = admin.node.census().ok_or_else(none_yet)?;
    Ok(json_response(&census))
}

async fn readyz(State(admin): State<Arc<Admin>>) -> Result<&'static str, Failure> {
    admin.gateway.readiness().map(|()| "ready\n")
}

async fn no_route() -> Failure {
    Failure::new(ErrorCode::NotFound, "no such route on --admin-listen; the API is on --listen")
}

async fn uncached(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
