//! Routes about the service itself: its state, its ring, its gateways and its API.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use axum::http::Uri;
use futures_util::future::join_all;
use keyquay_node::{RouteMode, Timestamp};
use keyquay_protocol::ErrorCode;
use keyquay_protocol::json::{RouteReply, StatusReply, WhoamiReply};
use tokio::time::timeout;

use super::openapi::Document;
use super::query::{Form, Parameter};
use super::{Call, Json, Route};
use crate::gateway::failure::Failure;
use crate::gateway::session::Cost;

/// Writing out a document of some tens of kilobytes.
pub(super) const REPORT: Cost = Cost::Units(8);

/// How long `/servers.txt` waits for a name that it has never looked up.
const LOOKUP_TIME: Duration = Duration::from_secs(2);

const MODE: Parameter = Parameter {
    name: "mode",
    meaning: "Whether each node passes the question on (the default), or the gateway asks each.",
    form: Form::Word(&["recursive", "iterative"]),
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/whoami", whoami).named("whoami", "Tells the caller's address"),
        Route::get("/v1/status", status).named("status", "Describes this node and its limits"),
        Route::get("/v1/route/{*key}", route)
            .named("route", "Names the nodes that keep a key, and the path to the first of them")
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
    let gateway = &call.session.gateway;
    let stun = gateway.stun_url(call.host.as_ref().and_then(|host| host.to_str().ok()));
    let concerns = gateway.concerns.read().clone();
    Ok(Json(StatusReply { stun, concerns, ..call.node().status() }))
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
    let gateway = &call.session.gateway;
    let with_address = async |host: String| {
        let found = timeout(LOOKUP_TIME, gateway.resolver.resolve(&format!("{host}:0"))).await;
        // The clients of 2005 know only IPv4.
        (host, found.unwrap_or_default().into_iter().find(SocketAddr::is_ipv4).map(|it| it.ip()))
    };
    let hosts = call.node().public_urls().into_iter().filter_map(|url| host_of(&url));
    let mut hosts =
        BTreeMap::from_iter(join_all(hosts.map(with_address).collect::<Vec<_>>()).await);
    // The address that it listens on may be private, or a wildcard. The caller's name for it works,
    // but is not looked up: that would let strangers read a private network's DNS.
    if call.node().config().public_url.is_empty() && gateway.readiness().is_ok() {
        let asked = call.host.as_ref().and_then(|host| host_of(host.to_str().ok()?));
        asked.map(|host| hosts.entry(host).or_default());
    }
    Ok(server_list(call.node().now(), hosts))
}

fn host_of(url: &str) -> Option<String> {
    url.parse::<Uri>().ok()?.host().map(str::to_owned)
}

async fn openapi(_: Call) -> Result<Document, Failure> {
    Ok(Document)
}

/// Clients skip the date, and dial port 5851 at the address in the second field of a line, or at the
/// name in the third. The second was the ring's own, which is private now, so it is the name's.
fn server_list(now: Timestamp, hosts: BTreeMap<String, Option<IpAddr>>) -> String {
    let mut list = unix_date(now) + "\n";
    for (number, (host, ip)) in (1..).zip(hosts) {
        let address = ip.map_or(host.clone(), |ip| ip.to_string());
        writeln!(list, "{number}:\t{address}:5850\t{host}").expect("a String takes any text");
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
    fn the_server_list_has_a_date_and_then_each_host_with_its_address_if_that_is_known() {
        let hosts = [("b.example".into(), None), ("a.example".into(), Some([192, 0, 2, 1].into()))];
        assert_eq!(
            server_list(Timestamp::from_secs(1_123_061_400), hosts.into()),
            "Wed Aug  3 09:30:00 UTC 2005\n\
             1:\t192.0.2.1:5850\ta.example\n\
             2:\tb.example:5850\tb.example\n",
        );
    }
}
