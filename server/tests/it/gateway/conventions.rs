//! What all routes share: errors, headers, tokens and limits; and the routes about the service.

use keyquay_protocol::MAX_BODY_BYTES;
use reqwest::Method;
use serde_json::json;

use super::xmlrpc::{bytes, put_params};
use super::{TOKEN, private_service};
use crate::harness::{Answer, Process, eventually, xml_result};

#[tokio::test]
async fn every_reply_is_open_to_other_origins_and_closed_to_caches() {
    let gateway = Process::start(&[]).await;
    let unknown = gateway.post("/v1/kyes/k", json!({})).await;
    unknown.refused(404, "not_found", "/openapi.json");
    let wrong_method = Answer::to(gateway.request(Method::DELETE, "/v1/keys/k")).await;
    wrong_method.refused(405, "invalid_request", "Allow");
    assert_eq!(wrong_method.header("allow"), "POST,PUT,GET,HEAD");
    let misspelt = gateway.get("/v1/keys/k?verbose=1").await;
    misspelt.refused(400, "invalid_request", "`verbose`");

    for answer in [gateway.get("/v1/keys/k").await, unknown, wrong_method, misspelt] {
        assert_eq!(answer.header("access-control-allow-origin"), "*");
        assert_eq!(answer.header("access-control-expose-headers"), "Retry-After");
        assert_eq!(answer.header("cache-control"), "no-store");
        assert!(answer.header("date").ends_with(" GMT"));
    }
}

#[tokio::test]
async fn a_body_is_json_whatever_it_claims_to_be() {
    let gateway = Process::start(&[]).await;
    for kind in ["application/x-www-form-urlencoded", "text/plain; charset=latin1", "text/xml"] {
        let request = gateway.request(Method::POST, "/v1/keys/k").header("content-type", kind);
        Answer::to(request.body("\u{feff}{\"value\": \"a+b é\"}\r\n")).await.ok();
    }
    assert_eq!(gateway.values("k").await, ["a+b é"]);
}

#[tokio::test]
async fn a_body_that_is_too_long_is_refused_before_it_is_sent() {
    let gateway = Process::start(&[]).await;
    let over = MAX_BODY_BYTES + 1;
    for path in ["/v1/keys/k", "/RPC2"] {
        let declared = format!("POST {path} HTTP/1.0\r\nContent-Length: {over}\r\n\r\n");
        let chunked = format!(
            "POST {path} HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\
             Transfer-Encoding: chunked\r\n\r\n{over:x}\r\n{}",
            " ".repeat(over),
        );
        for request in [declared, chunked] {
            let reply = gateway.exchange(&[request.as_bytes()]).await.concat();
            assert!(reply.contains(" 413 ") && reply.contains("65536 bytes"), "{reply}");
        }
    }
    let full = r#"{"value": "v"}"#.to_owned() + &" ".repeat(MAX_BODY_BYTES - 14);
    Answer::to(gateway.request(Method::POST, "/v1/keys/k").body(full)).await.ok();
}

#[tokio::test]
async fn a_private_service_asks_for_a_token_except_of_probes_and_preflights() {
    let gateway = private_service().await;
    for path in ["/v1/keys/k", "/v1/status?access_token=guess", "/servers.txt", "/v1/nothing"] {
        let answer = gateway.get(path).await;
        answer.refused(401, "unauthorized", "token");
        assert_eq!(answer.header("www-authenticate"), "Bearer");
        assert!(!answer.text.contains("guess"));
    }
    Answer::to(gateway.request(Method::GET, "/v1/keys/k").bearer_auth(TOKEN)).await.ok();
    gateway.get(&format!("/v1/keys/k?access_token={TOKEN}")).await.ok();
    assert_eq!(gateway.get("/healthz").await.status, 200);

    let preflight = Answer::to(gateway.request(Method::OPTIONS, "/v1/keys/k")).await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, "*"));
    assert!(preflight.header("access-control-allow-methods").contains("PUT"));
    assert!(preflight.header("access-control-allow-headers").contains("Authorization"));
}

#[tokio::test]
async fn a_private_service_takes_basic_authentication_over_xmlrpc() {
    let gateway = private_service().await;
    let ping = "<methodCall><methodName>ping</methodName></methodCall>";
    let request = || gateway.request(Method::POST, "/").body(ping);
    let refused = Answer::to(request()).await;
    assert_eq!((refused.status, xml_result(&refused.text).unwrap_err().code()), (401, 401));
    assert!(refused.header("www-authenticate").starts_with("Basic"));
    let admitted = Answer::to(request().basic_auth("alice", Some(TOKEN))).await;
    assert!(xml_result(&admitted.text).is_ok(), "{}", admitted.text);
}

#[tokio::test]
async fn a_client_over_its_rate_is_told_when_to_return_but_probes_are_not_counted() {
    let gateway = Process::start(&["--rate-limit", "1"]).await;
    let limited = eventually("the rate limit", || async {
        Some(gateway.get("/v1/keys/k").await).filter(|answer| answer.status != 200)
    });
    let limited = limited.await;
    limited.refused(429, "rate_limited", "");
    assert!(limited.header("retry-after").parse::<u32>().unwrap() >= 1);
    for _ in 0..20 {
        assert_eq!(gateway.get("/readyz").await.status, 200);
    }
}

#[tokio::test]
async fn a_full_node_refuses_puts_in_each_protocols_own_words() {
    let gateway = Process::start(&["--capacity", "64KiB", "--max-wait", "1s"]).await;
    let mut puts = 0;
    let refusal = loop {
        let body = json!({"value": "v".repeat(1024), "ttl": "7d"});
        let answer = gateway.post(&format!("/v1/keys/{puts}"), body).await;
        if answer.status != 200 {
            break answer;
        }
        puts += 1;
        assert!(puts < 64, "more was stored than fits");
    };
    refusal.refused(429, "over_capacity", "no space");
    assert!(refusal.header("retry-after").parse::<u32>().unwrap() >= 1);
    assert!(gateway.values(&puts.to_string()).await.is_empty());

    let mut params = put_params("k", "", i32::MAX);
    params[1] = bytes([0; 1024]);
    assert_eq!(gateway.call("put", params).await, Ok(dxr::Value::Integer(1)));
}

#[tokio::test]
async fn a_lone_node_describes_itself_and_its_caller() {
    let flags = ["--public-url", "https://localhost", "--trusted-proxy", "127.0.0.1"];
    let gateway = Process::start(&flags).await;
    gateway.fill("k", &["v"]).await;
    let status = gateway.get("/v1/status").await.ok();
    let figures = ["members", "records", "max_ttl", "max_value_bytes"].map(|name| &status[name]);
    assert_eq!(figures, [1, 1, 604_800, 6144]);

    let id = &status["id"];
    for query in ["", "?mode=Iterative"] {
        let route = gateway.get(&format!("/v1/route/k{query}")).await.ok();
        assert_eq!(route, json!({"root": id, "replicas": [id], "path": [id]}));
    }
    let servers = gateway.get("/servers.txt").await.text;
    assert!(servers.ends_with("\n1:\t127.0.0.1:5850\tlocalhost\n"), "{servers}");

    assert_eq!(gateway.get("/v1/whoami").await.ok(), json!({"ip": "127.0.0.1"}));
    let proxied = gateway.request(Method::GET, "/v1/whoami").header("x-forwarded-for", "192.0.2.9");
    assert_eq!(Answer::to(proxied).await.ok(), json!({"ip": "192.0.2.9"}));
}

#[tokio::test]
async fn the_access_log_is_off_by_default_and_holds_no_secret() {
    for (flags, is_on) in [(&["--log-level", "debug"][..], false), (&["--access-log"], true)] {
        let mut gateway = Process::start(flags).await;
        let body = json!({"value": "v", "secret": "hunter2"});
        gateway.post("/v1/keys/logged?access_token=hunter2", body).await.ok();
        let mut params = put_params("k", "v", 60);
        params[3] = dxr::Value::String("two\nlines".into());
        gateway.call("put", params).await.unwrap();

        let log = gateway.whole_log();
        let has_line = |words: [&str; 3]| log.lines().any(|l| words.iter().all(|w| l.contains(w)));
        assert_eq!(has_line(["json", "ip=127.0.0.1", "/v1/keys/logged"]), is_on, "{log}");
        assert_eq!(has_line(["xmlrpc", "two", "lines"]), is_on, "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn a_monitors_cache_buster_is_ignored_and_a_compressed_body_is_named() {
    let gateway = Process::start(&[]).await;
    for path in
        ["/healthz?cb=1", "/readyz?1700000000", "/v1/status?t=1", "/v1/keys/k?_=1", "/?cb=1"]
    {
        assert_eq!(gateway.get(path).await.status, 200, "{path}");
    }
    gateway.get("/v1/keys/k?wiat=1").await.refused(400, "invalid_request", "wiat");
    // Or a message that was meant for one member would go to all.
    gateway.post("/v1/rooms/r?to=a", json!({"data": 1})).await.refused(
        400,
        "invalid_request",
        "to",
    );

    for path in ["/v1/keys/k", "/RPC2"] {
        let put = gateway.request(Method::POST, path).header("content-encoding", "GZip");
        let answer = Answer::to(put.body(&b"\x1f\x8b\x08"[..])).await;
        assert!(
            answer.status == 400 && answer.text.contains("Content-Encoding"),
            "{}",
            answer.text
        );
    }
}
