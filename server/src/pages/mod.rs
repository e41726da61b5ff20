//! The two web pages, `/` and `/dashboard`, and the JavaScript client, compiled into the binary.
//!
//! They are fixed files. Their scripts fetch whatever varies and insert it as text, and the policy
//! below has the browser refuse anything else.

mod client;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse as _, Redirect, Response};
use axum::routing::{MethodRouter, get};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const HOME: &str = include_str!("home.html");
const DASHBOARD_LINK: &str = r#"<a href="dashboard">Dashboard</a>"#;

/// `/`, for visitors.
pub(crate) fn home() -> Router {
    Router::new().route("/", file(HTML, HOME.replace(DASHBOARD_LINK, "")))
}

/// `/`, on a listener that also has the dashboard.
pub(crate) fn home_with_dashboard_link() -> Router {
    Router::new().route("/", file(HTML, HOME))
}

/// `/dashboard`, without the figures that it shows.
pub(crate) fn dashboard() -> Router {
    Router::new()
        .route("/dashboard", file(HTML, include_str!("dashboard.html")))
        .route("/dashboard/", get(without_the_slash))
}

/// The query may hold a token, without which a private service would not show the page.
async fn without_the_slash(uri: Uri) -> Redirect {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Redirect::permanent(&format!("../dashboard{query}"))
}

/// What a browser gets in place of a page, if it shows no token or one that `is_wrong`.
pub(crate) fn ask_for_token(is_wrong: bool) -> Response {
    let page = include_str!("token.html");
    let page = if is_wrong { page.to_owned() } else { page.replace(r#"role="alert""#, "hidden") };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], headers(HTML), page)
        .into_response()
}

/// What the pages load. A browser sends no token for these, and they are the same on every node.
pub(crate) fn assets() -> Router {
    macro_rules! assets {
        ($($name:literal: $kind:expr,)*) => {
            Router::new()
                $(.route(concat!("/assets/", $name), file($kind, include_str!(concat!("assets/", $name)))))*
        };
    }
    let assets = assets! {
        "api.js": SCRIPT,
        "base.css": CSS,
        "chart.js": SCRIPT,
        "dashboard.css": CSS,
        "dashboard.js": SCRIPT,
        "dom.js": SCRIPT,
        "format.js": SCRIPT,
        "home-code.js": SCRIPT,
        "home-examples.js": SCRIPT,
        "home-keys.css": CSS,
        "home-keys.js": SCRIPT,
        "home-room.css": CSS,
        "home-room.js": SCRIPT,
        "home.css": CSS,
        "home.js": SCRIPT,
        "icon.svg": "image/svg+xml",
        "members.js": SCRIPT,
        "ring.js": SCRIPT,
        "token.css": CSS,
        "update.js": SCRIPT,
    };
    assets.route("/keyquay.js", get(client::serve))
}

fn file(content_type: &'static str, content: impl Into<Bytes>) -> MethodRouter {
    get((headers(content_type), content.into()))
}

fn headers(content_type: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // A page's address may hold a token.
        (header::REFERRER_POLICY, "no-referrer"),
        // So that an upgrade cannot pair a new page with an old script.
        (header::CACHE_CONTROL, "no-cache"),
    ]
}
