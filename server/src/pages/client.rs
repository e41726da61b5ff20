//! `/keyquay.js`: the JavaScript client, for pages anywhere. It is kept built, so that Rust alone
//! builds a node.

use std::io::Read as _;
use std::sync::LazyLock;

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse as _, Response};
use flate2::Compression;
use flate2::read::GzEncoder;

const MODULE: &[u8] = include_bytes!("keyquay.js");

static GZIPPED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut gzipped = Vec::new();
    let mut encoder = GzEncoder::new(MODULE, Compression::best());
    encoder.read_to_end(&mut gzipped).expect("memory can be read");
    gzipped
});

pub(super) async fn serve(request: HeaderMap) -> Response {
    let headers = [
        (header::CONTENT_TYPE, super::SCRIPT),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "Accept-Encoding"),
    ];
    if accepts_gzip(&request) {
        (headers, [(header::CONTENT_ENCODING, "gzip")], GZIPPED.as_slice()).into_response()
    } else {
        (headers, MODULE).into_response()
    }
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let lists = request.get_all(header::ACCEPT_ENCODING).iter().flat_map(|list| list.to_str());
    lists.flat_map(|list| list.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let is_refused = weight.split_once('=').is_some_and(|(_, q)| q.trim().parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
