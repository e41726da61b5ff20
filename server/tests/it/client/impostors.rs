//! The client when something other than an honest gateway answers: a liar, or a proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Redirect};
use keyquay_client::{Client, ContentHash, Error, SignedRecord, Value, generate_signing_key};
use rustls::ServerConfig;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{TTL, client_of, impostor, start};
use crate::harness::{Process, Ring};

async fn always_saying(body: impl ToString) -> String {
    let body = body.to_string();
    impostor(Router::new().fallback(async move || body)).await
}

async fn serving(record: SignedRecord) -> String {
    let SignedRecord { value, seq, expires_at, signature, .. } = record;
    always_saying(json!({
        "value_base64": value, "seq": seq, "expires_at": expires_at, "signature": signature,
        "degraded": false,
    }))
    .await
}

#[tokio::test]
async fn an_immutable_record_with_other_content_is_refused_and_sought_elsewhere() {
    let (node, client) = start(&[]).await;
    client.put_immutable("terms", TTL).await.unwrap();
    let liar = always_saying(json!({"value_base64": "bGll", "ttl": 9, "degraded": false})).await;
    let hash = ContentHash::of("terms");

    let alone = client_of([liar.clone()]).get_immutable(hash).await;
    assert!(matches!(alone, Err(Error::Forged { .. })), "{alone:?}");
    let found = client_of([liar, node.url()]).get_immutable(hash).await.unwrap();
    assert_eq!(found.unwrap().value.as_text(), Some("terms"));
}

#[tokio::test]
async fn a_signed_record_that_is_altered_misplaced_or_expired_is_not_believed() {
    let signing_key = generate_signing_key();
    let sign = |key: &str, expires_at| {
        signing_key.sign(key.into(), 1, expires_at, Some(Value::new("true").unwrap())).unwrap()
    };
    let read = async |record| {
        client_of([serving(record).await]).get_signed(signing_key.public_key(), "home").await
    };
    let honest = sign("home", u32::MAX.into());
    assert!(read(honest.clone()).await.unwrap().is_some());

    let mut altered = honest;
    altered.value = Some(Value::new("false").unwrap());
    for forged in [altered, sign("work", u32::MAX.into())] {
        assert!(matches!(read(forged).await, Err(Error::Forged { .. })));
    }
    assert_eq!(read(sign("home", 1_000_000_000)).await.unwrap(), None);
}

#[tokio::test]
async fn a_gateway_cannot_have_a_record_signed_with_the_last_sequence_number() {
    let stale = json!({
        "title": "Conflict", "status": 409, "code": "stale_sequence", "detail": "",
        "current_seq": (1_u64 << 53) - 2,
    });
    let liar = impostor(Router::new().fallback(async move |request: String| {
        let seq = serde_json::from_str::<serde_json::Value>(&request).unwrap()["seq"].take();
        if seq.as_u64().unwrap() < 1 << 52 {
            (StatusCode::CONFLICT, stale.to_string())
        } else {
            (StatusCode::OK, json!({"seq": seq, "ttl": 9, "degraded": false}).to_string())
        }
    }));
    let outcome = client_of([liar.await]).put_signed(&generate_signing_key(), "k", "v", TTL).await;
    assert_eq!(outcome.unwrap_err().code(), Some(keyquay_client::ErrorCode::StaleSequence));
}

#[tokio::test]
async fn a_record_that_no_majority_could_be_asked_for_is_not_reported_as_absent() {
    let mut ring = Ring::start(2, &[]).await;
    let (client, hash) = (client_of([ring[0].url()]), ContentHash::of("terms"));
    assert!(client.get_immutable(hash).await.unwrap().is_none());
    ring[1].kill();
    let client = client.with_consistency(keyquay_client::Consistency::Available);
    assert!(client.get_immutable(hash).await.unwrap_err().to_string().contains("no majority"));
}

#[tokio::test]
async fn a_web_page_a_redirect_or_an_outsized_reply_is_never_taken_for_success() {
    let node = Process::start(&[]).await;
    let target = format!("{}/v1/keys/k", node.url());
    let redirect = impostor(Router::new().fallback(async move || Redirect::to(&target))).await;
    for (url, reason) in [
        (always_saying("<html>").await, "expected value"),
        (redirect, "303 See Other"),
        (always_saying(" ".repeat(5 << 20)).await, "over 4194304 bytes"),
    ] {
        let client = client_of([url]);
        let error = client.put("k", "v", TTL).await.unwrap_err();
        assert!(matches!(&error, Error::BadReply { .. }), "{error:?}");
        assert!(error.to_string().contains(reason), "{error}");
        assert!(matches!(client.watch("k").next().await, Some(Err(Error::BadReply { .. }))));
    }
}

#[tokio::test]
async fn a_proxy_that_says_retry_after_is_obeyed() {
    let has_refused = Arc::new(AtomicBool::new(false));
    let answer = async move || match has_refused.swap(true, Ordering::SeqCst) {
        false => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")], "slow").into_response(),
        true => r#"{"ip": "192.0.2.1"}"#.into_response(),
    };
    let client = client_of([impostor(Router::new().fallback(answer)).await]);
    let started = Instant::now();
    assert_eq!(client.whoami().await.unwrap().to_string(), "192.0.2.1");
    assert!(started.elapsed() >= Duration::from_secs(1));
}

/// Puts TLS in front of `node`. Gives the URL, and the certificate to trust as PEM.
pub(super) async fn behind_tls(node: &Process) -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated, reason = "it is the provider that the server uses")]
    let provider = rustls::crypto::ring::default_provider();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let (acceptor, upstream) = (TlsAcceptor::from(Arc::new(config)), node.address());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            tokio::spawn(async move {
                let (mut outer, mut inner) =
                    (handshake.await?, TcpStream::connect(upstream).await?);
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    let base64 = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, identity.cert.der());
    (url, format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n"))
}

#[tokio::test]
async fn https_works_with_a_trusted_certificate_and_not_with_another() {
    let node = Process::start(&[]).await;
    let ((url, pem), (_, other_pem)) = (behind_tls(&node).await, behind_tls(&node).await);
    let trusting = |pem: &str| Client::builder().gateway(&url).root_certificates(pem).retries(0);

    trusting(&pem).build().unwrap().put("k", "v", TTL).await.unwrap();
    let refused = trusting(&other_pem).build().unwrap().get("k").await;
    assert!(matches!(refused, Err(Error::Unreachable { .. })), "{refused:?}");
    assert!(matches!(trusting("not a certificate").build(), Err(Error::Invalid(_))));
}
