//! A write whose reply is lost is never reported as one that changed nothing.

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use keyquay_client::{Client, Error, ErrorCode, Problem, generate_signing_key};

use super::commands::Shell;
use super::{TTL, impostor, secret};
use crate::harness::{Answer, Api, Port, Process};

/// A proxy that passes each write on to `node`, and then answers it with `status` and `body`.
async fn losing_replies(node: &Api, status: u16, body: &'static str) -> String {
    let node = node.clone();
    let forward = async move |method: Method, uri: Uri, request: String| {
        let answer = Answer::to(node.request(method.clone(), &uri.to_string()).body(request)).await;
        match method {
            Method::GET => (StatusCode::from_u16(answer.status).unwrap(), answer.text),
            _ => (StatusCode::from_u16(status).unwrap(), body.to_owned()),
        }
    };
    impostor(Router::new().fallback(forward)).await
}

async fn refusing(code: ErrorCode) -> String {
    let body = serde_json::to_string(&Problem::new(code, "nothing was written")).unwrap();
    let answer = (StatusCode::from_u16(code.status()).unwrap(), body);
    impostor(Router::new().fallback(async move || answer)).await
}

fn without_retries(urls: &[&String]) -> Client {
    Client::builder().gateways(urls.iter().copied()).retries(0).build().unwrap()
}

/// Makes each kind of write with a client of its own. All must fail.
async fn errors_of_every_write(urls: &[&String]) -> Vec<Error> {
    let (client, key, secret) = (|| without_retries(urls), generate_signing_key(), secret("s"));
    let record = key.sign("k".into(), 1, 1, None).unwrap();
    vec![
        client().put("k", "v", TTL).await.unwrap_err(),
        client().put_removable("k", "w", TTL, &secret).await.unwrap_err(),
        client().replace("k", "x", TTL, &secret).await.unwrap_err(),
        client().remove("k", "x", &secret).await.unwrap_err(),
        client().put_immutable("v", TTL).await.unwrap_err(),
        client().put_signed(&key, "k", "v", TTL).await.unwrap_err(),
        client().remove_signed(&key, "k").await.unwrap_err(),
        client().publish(&record).await.unwrap_err(),
        client().keep_alive("kept", "v", TTL).await.unwrap_err(),
    ]
}

#[tokio::test]
async fn a_proxys_own_503_or_429_leaves_the_outcome_unknown() {
    let node = Process::start(&[]).await;
    let foreign = r#"{"title": "", "status": 503, "code": "no_upstream", "detail": ""}"#;
    for (status, body) in [(503, "upstream connect error"), (429, ""), (503, foreign)] {
        let proxy = losing_replies(&node, status, body).await;
        let mut errors = errors_of_every_write(&[&proxy]).await;
        let crew = without_retries(&[&proxy]).namespace("crew").unwrap();
        errors.push(crew.join("here", TTL).await.unwrap_err());
        for error in errors {
            assert_eq!(error.code(), Some(ErrorCode::OutcomeUnknown), "{error}");
            assert!(error.may_have_written() && error.is_transient(), "{error}");
        }
    }
    assert_eq!(node.values("k").await, ["v"]);
}

#[tokio::test]
async fn a_later_refusal_does_not_hide_that_the_first_try_may_have_been_stored() {
    let node = Process::start(&[]).await;
    let (proxy, dead) = (losing_replies(&node, 502, "").await, Port::reserve());
    let mut others = vec![dead.to_string()];
    for code in [ErrorCode::Unavailable, ErrorCode::OverCapacity, ErrorCode::Blocked] {
        others.push(refusing(code).await);
    }
    for other in &others {
        for error in errors_of_every_write(&[other]).await {
            assert!(!error.may_have_written(), "{error}");
        }
        for error in errors_of_every_write(&[&proxy, other]).await {
            assert!(error.may_have_written() && !error.to_string().contains("nothing"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_remove_that_was_sent_twice_does_not_say_that_nothing_was_removed() {
    let node = Process::start(&[]).await;
    Shell::at(node.url()).ok("put k v --secret s").await;
    let shell = Shell::at(format!("{},{}", losing_replies(&node, 503, "").await, node.url()));
    let said = shell.fails("remove k v --secret s").await;
    assert!(said.contains("may have removed it") && !said.contains("nothing"), "{said}");
    assert!(node.values("k").await.is_empty());
}

#[tokio::test]
async fn a_release_that_arrives_late_does_not_end_the_same_clients_next_claim() {
    let node = Process::start(&[]).await;
    let (gateway, (sent, requests)) = (Api::clone(&node), std::sync::mpsc::channel());
    let forward = async move |method: Method, uri: Uri, body: String| {
        sent.send((uri.to_string(), body.clone())).ok();
        Answer::to(gateway.request(method, &uri.to_string()).body(body)).await.text
    };
    let client = without_retries(&[&impostor(Router::new().fallback(forward)).await]);
    client.claim("job", "first", TTL).await.unwrap().release().await.unwrap();
    let (path, body) = requests.try_iter().last().unwrap();

    let claim = client.claim("job", "second", TTL).await.unwrap();
    let late = Answer::to(node.request(Method::POST, &path).body(body)).await;
    assert_eq!(late.ok()["released"], false);
    assert_eq!(node.get("/v1/claims/job").await.ok()["fence"], claim.fence());
}
