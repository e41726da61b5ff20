//! The JSON API. One table of [`Route`]s yields both the routing and the OpenAPI document, and every
//! request passes through [`answer`], which holds the conventions that all routes share.

mod about;
mod body;
mod call;
mod claims;
mod events;
mod groups;
mod keys;
mod namespace_watch;
mod namespaces;
mod openapi;
mod query;
mod records;
mod reply;
mod rooms;
mod route;
pub(super) mod socket;
mod watch;

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use keyquay_protocol::{ErrorCode, Problem};

pub(super) use self::call::Call;
use self::call::Segments;
pub(crate) use self::reply::json_response;
pub(super) use self::reply::{Json, preflight, public};
pub(super) use self::route::Route;
use super::Gateway;
use super::failure::Failure;
use super::http::ACCESS_TOKEN;
use super::session::{Cost, Operation, Session};
use crate::pages;

const PROTOCOL: &str = "json";

static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let topics = [
        keys::routes(),
        watch::routes(),
        records::routes(),
        claims::routes(),
        groups::routes(),
        namespaces::routes(),
        namespace_watch::routes(),
        rooms::routes(),
        about::routes(),
    ];
    topics.into_iter().flatten().collect()
});

/// The table's routes by path. This is the matcher of axum's router, without the dozen allocations
/// that the router adds to each request.
static PATHS: LazyLock<matchit::Router<Vec<&Route>>> = LazyLock::new(|| {
    let mut paths = matchit::Router::new();
    for path in BTreeSet::from_iter(ROUTES.iter().map(|route| route.path)) {
        let routes = ROUTES.iter().filter(|route| route.path == path);
        paths.insert(path, routes.collect()).expect("no two paths overlap");
    }
    paths
});

/// What the table has at a request's path.
pub(super) struct Found {
    routes: &'static [&'static Route],
    segments: Result<Segments, Failure>,
}

pub(super) fn find(request: &Request) -> Option<Found> {
    let matchit::Match { value, params } = PATHS.at(request.uri().path()).ok()?;
    Some(Found { routes: value, segments: Segments::decode(&params) })
}

/// Serves the socket and the routes given, and says what is wrong with any other request.
pub(super) fn router(gateway: &Arc<Gateway>, extra: Router, open: Router) -> Router {
    let socket = {
        let gateway = Arc::clone(gateway);
        |request| socket::open(gateway, request)
    };
    let mut router = open.route(socket::PATH, get(socket));
    if extra.has_routes() {
        let gateway = Arc::clone(gateway);
        let guard = move |request, next| guard(Arc::clone(&gateway), request, next);
        router = router.merge(extra.route_layer(middleware::from_fn(guard)));
    }
    let refusing = |reason| {
        let gateway = Arc::clone(gateway);
        async move |mut head: Parts| {
            refuse(&Session::over_http(gateway, &mut head), &head, reason).await
        }
    };
    router.method_not_allowed_fallback(refusing(wrong_method)).fallback(refusing(no_route))
}

/// Answers a call on a socket. That reaches only `/v1`, and never the operator's routes, since a
/// frame would pass the proxy that hides them.
async fn answer_on_socket(session: Arc<Session>, request: Request) -> Response {
    let found = find(&request).filter(|_| request.uri().path().starts_with("/v1/"));
    let (head, body) = request.into_parts();
    match found {
        Some(found) => answer(session, found, head, body).await,
        None => Box::pin(refuse(&session, &head, no_route)).await,
    }
}

/// Answers a request for one of the table's paths.
pub(super) async fn answer(
    session: Arc<Session>,
    found: Found,
    mut head: Parts,
    body: Body,
) -> Response {
    let Some(route) = found.routes.iter().find(|route| route.methods().any(|it| it == head.method))
    else {
        let methods = Vec::from_iter(found.routes.iter().flat_map(|route| route.methods()));
        let allowed = Vec::from_iter(methods.iter().map(Method::as_str)).join(",");
        let refusal = Box::pin(refuse(&session, &head, wrong_method)).await;
        return ([(header::ALLOW, allowed)], refusal).into_response();
    };
    if route.keeps_order {
        session.line_up().await;
    }
    let call = found.segments.and_then(|segments| Call::new(&session, route, segments, &mut head));
    let body = if route.body.is_some() { session.read_body(body).await } else { Ok(Vec::new()) };
    // Time spent waiting on purpose would drown the latency of plain reads.
    let waits = call.as_ref().is_ok_and(|call| call.query.time(&query::WAIT).is_some());
    let operation = operation(if waits { "wait" } else { route.operation }, route.cost);
    let result = session.call(operation, head.uri.path(), async {
        let answer = route.run(call?, &body?);
        answer.await
    });
    let response = result.await.into_response();
    session.leave_line();
    let response = if session.is_on_a_socket() { response } else { reply::public(response) };
    session.send(response)
}

/// Lets a request through to one of the extra routes.
async fn guard(gateway: Arc<Gateway>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let (session, uri) = (Session::over_http(gateway, &mut head), head.uri.clone());
    let accepted = head.headers.get(header::ACCEPT).and_then(|kinds| kinds.to_str().ok());
    let is_browser = accepted.is_some_and(|kinds| kinds.contains("text/html"));
    let page = async { Ok(next.run(Request::from_parts(head, body)).await) };
    let result = session.call(operation("page", about::REPORT), uri.path(), page).await;
    session.send(match result {
        Err(failure) if is_browser && failure.code() == ErrorCode::Unauthorized => {
            pages::ask_for_token(uri.query().is_some_and(|query| query.contains(ACCESS_TOKEN)))
        }
        result => result.into_response(),
    })
}

/// Answers a request that no route takes. That includes a preflight, which carries no token.
async fn refuse(session: &Session, head: &Parts, reason: fn(&Parts) -> Failure) -> Response {
    let (operation, result) = match head.method {
        Method::OPTIONS => (operation("preflight", Cost::Free), Ok(reply::preflight())),
        _ => (Operation::unknown(PROTOCOL), Err(reason(head))),
    };
    reply::public(session.call(operation, head.uri.path(), ready(result)).await.into_response())
}

/// Answers a post outside `/v1` that is not XML, whose sender would take a fault for success.
pub(super) async fn misdirected(session: &Session, head: &Parts) -> Response {
    reply::public(session.refuse(PROTOCOL, no_route(head)).await.into_response())
}

fn operation(name: &'static str, cost: Cost) -> Operation {
    Operation { protocol: PROTOCOL, name, cost }
}

pub(super) fn wrong_method(_: &Parts) -> Failure {
    let detail = "this route does not take that method; the Allow header lists those it does";
    let mut problem = Problem::new(ErrorCode::InvalidRequest, detail);
    problem.status = StatusCode::METHOD_NOT_ALLOWED.as_u16();
    problem.title = "Method Not Allowed".to_owned();
    problem.into()
}

fn no_route(head: &Parts) -> Failure {
    // Usually a shell variable that was not set.
    let lacks_its_key = |route: &&Route| {
        let stem = route.path.strip_suffix("/{*key}");
        stem == Some(head.uri.path().trim_end_matches('/'))
    };
    if let Some(route) = ROUTES.iter().find(lacks_its_key) {
        return Failure::invalid(format!("key is empty; the route is {}", route.template()));
    }
    let advice = match path_meant(head.uri.path()) {
        Some(path) => format!("the path should be {}", body::excerpt(&path)),
        None => "the JSON API is under /v1, as in /v1/keys/KEY".to_owned(),
    };
    Failure::new(ErrorCode::NotFound, format!("no such route; {advice} (see /openapi.json)"))
}

/// `/v1/keys/a` for `/keys/a` or `/api/v1/keys/a`.
fn path_meant(path: &str) -> Option<String> {
    let topics =
        || ROUTES.iter().filter_map(|route| route.path.strip_prefix("/v1/")?.split('/').next());
    let meant = path.match_indices('/').find_map(|(slash, _)| {
        let tail = &path[slash + 1..];
        let (segment, rest) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
        let topic = topics().find(|topic| topic.eq_ignore_ascii_case(segment))?;
        Some(format!("/v1/{topic}{rest}"))
    });
    meant.filter(|meant| meant != path)
}
