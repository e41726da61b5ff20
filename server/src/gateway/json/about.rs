//! Routes about the service itself: its state, its ring, its gateways and its API.

use std::fmt::Write as _;
use std::time::{Duration, UNIX_EPOCH};

use axum::http::Uri;
use keyquay_node::{RouteMode, Timestamp};
use keyquay_protocol::ErrorCode;
use keyquay_protocol::json::{RouteReply, StatusReply, WhoamiReply};

use super::openapi::Document;
use super::query::{Form, Parameter};
use super::{Call, Json, Route};
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

/// Writing out a document of some tens of kilobytes.
pub(super) const REPORT: Cost = Cost::Units(8);

const MODE: Parameter = Parameter {
    name: "mode",
    meaning: "Whether each hop forwards the question (the default), or this node asks each hop.",
    form: Form::Word(&["recursive", "iterative"]),
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/whoami", whoami).named("whoami", "Tells the caller's address"),
        Route::get("/v1/status", status).named("status", "Describes this node and its limits"),
        Route::get("/v1/route/{*key}", route)
            .named("route", "Walks the overlay from this node to a key's root")
            .taking(&[&MODE])
            .costing(Cost::Units(4))
            .failing(&[ErrorCode::Unavailable]),
        Route::get("/healthz", healthz)
            .named("healthz", "Succeeds while the node runs")
            .costing(Cost::Free),
        Route::get("/readyz", readyz)
            .named("readyz", "Succeeds while the node should be sent requests")
            .failing(&[ErrorCode::Unavailable])
            .costing(Cost::Free),
        Route::get("/servers.txt", servers)
            .named("servers", "Lists the gateways, in the format of 2005"),
        Route::get("/openapi.json", openapi).named("openapi", "Describes this API").costing(REPORT),
    ]
}

async fn whoami(call: Call) -> Result<Json<WhoamiReply>, Failure> {
    Ok(Json(WhoamiReply { ip: call.session.identity.own_ip()? }))
}

async fn status(call: Call) -> Result<Json<StatusReply>, Failure> {
    let host = call.host.as_ref().and_then(|host| host.to_str().ok());
    Ok(Json(StatusReply { stun: call.session.gateway.stun_url(host), ..call.node().status() }))
}

async fn route(call: Call) -> Result<Json<RouteReply>, Failure> {
    let iterative = call.query.word(&MODE) == Some("iterative");
    let mode = if iterative { RouteMode::Iterative } else { RouteMode::Recursive };
    Ok(Json(call.node().route(call.key(), mode).await?))
}

async fn healthz(_: Call) -> Result<String, Failure> {
    Ok("alive\n".to_owned())
}

async fn readyz(call: Call) -> Result<String, Failure> {
    call.session.gateway.readiness()?;
    Ok("ready\n".to_owned())
}

async fn servers(call: Call) -> Result<String, Failure> {
    let mut urls = call.node().public_urls();
    // The address that it listens on may be private, or a wildcard. The caller's name for it works.
    if call.node().config().public_url.is_empty() && call.session.gateway.readiness().is_ok() {
        let host = call.host.as_ref().and_then(|host| host.to_str().ok());
        urls.extend(host.map(|host| format!("http://{host}")));
    }
    Ok(server_list(call.node().now(), &urls))
}

async fn openapi(_: Call) -> Result<Document, Failure> {
    Ok(Document)
}

/// Clients skip the date, take the third field of each line, and dial port 5851 there. The second
/// was the ring's own address, which is private now, so it only repeats the host.
fn server_list(now: Timestamp, public_urls: &[String]) -> String {
    let urls = public_urls.iter().filter_map(|url| url.parse::<Uri>().ok());
    let mut hosts: Vec<_> = urls.filter_map(|url| url.host().map(str::to_owned)).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let mut list = unix_date(now) + "\n";
    for (number, host) in (1..).zip(hosts) {
        writeln!(list, "{number}:\t{host}:5850\t{host}").expect("a String takes any text");
    }
    list
}

/// The time as `date -u` prints it.
fn unix_date(now: Timestamp) -> String {
    // Such as "Mon, 22 Aug 2005 09:30:00 GMT": every field has a fixed width.
    let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(now.as_secs()));
    let (weekday, day, month) = (&date[..3], date[5..7].trim_start_matches('0'), &date[8..11]);
    format!("{weekday} {month} {day:>2} {} UTC {}", &date[17..25], &date[12..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_list_has_a_date_and_then_each_host_once() {
        let urls = ["https://b.example/", "http://a.example:5851", "http://a.example:6000"];
        assert_eq!(
            server_list(Timestamp::from_secs(1_123_061_400), &urls.map(String::from)),
            "Wed Aug  3 09:30:00 UTC 2005\n\
             1:\ta.example:5850\ta.example\n\
             2:\tb.example:5850\tb.example\n",
        );
    }
}
