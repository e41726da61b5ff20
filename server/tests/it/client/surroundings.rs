//! The client among the proxies, certificates, clocks and DNS servers that people really have.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Process, SlowDns, keyquay};

/// A gateway that only a proxy can reach.
const FAR_AWAY: &str = "http://gateway.invalid";

async fn run(mut command: Command, words: &str) -> Result<String, String> {
    command.args(words.split(' ')).args(["--retries", "0"]);
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Ends TLS before `node`, with a certificate like that of `openssl req -x509`: its own authority,
/// and for no name. Gives its address and the certificate's file.
async fn tls_before(node: SocketAddr) -> (SocketAddr, NamedTempFile) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap().der().clone();
    let (file, encoded) = (NamedTempFile::new().unwrap(), BASE64_STANDARD.encode(&certificate));
    fs::write(
        &file,
        format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"),
    )
    .unwrap();
    #[allow(deprecated, reason = "it is the provider that the peer links use")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![certificate], key.into()).unwrap(),
    ));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((caller, _)) = listener.accept().await {
            if let Ok(mut caller) = acceptor.accept(caller).await {
                let mut node = TcpStream::connect(node).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut caller, &mut node).await });
            }
        }
    });
    (address, file)
}

#[tokio::test]
async fn a_self_signed_authority_is_believed_only_if_it_is_the_one_given() {
    let node = Process::start(&[]).await;
    let ((address, right), (_, wrong)) =
        (tls_before(node.address()).await, tls_before(node.address()).await);
    let trusting = |file: &NamedTempFile| {
        format!("put k v --gateway https://{address} --ca-file {}", file.path().display())
    };
    assert!(run(keyquay(), &trusting(&wrong)).await.unwrap_err().contains("certificate"));
    run(keyquay(), &trusting(&right)).await.unwrap();

    let on_windows =
        format!("\u{feff}{}", fs::read_to_string(&right).unwrap().replace('\n', "\r\n"));
    fs::write(&right, Vec::from_iter(on_windows.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    run(keyquay(), &trusting(&right)).await.unwrap();
}

#[tokio::test]
async fn an_https_proxy_leads_to_a_gateway_that_speaks_http() {
    let node = Process::start(&[]).await;
    node.fill("k", &["v"]).await;
    // A node takes a request that names its host, so it can stand for the proxy.
    let (proxy, certificate) = tls_before(node.address()).await;
    let mut get = keyquay();
    get.env("http_proxy", format!("https://{proxy}")).env("SSL_CERT_FILE", certificate.path());
    let words = format!("get k --gateway {FAR_AWAY} --ca-file {}", certificate.path().display());
    assert_eq!(run(get, &words).await.unwrap(), "v\n");
}

#[tokio::test]
async fn a_socks_proxy_leads_to_a_gateway() {
    let node = Process::start(&[]).await;
    node.fill("k", &["v"]).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut get = keyquay();
    get.env("ALL_PROXY", format!("socks5h://{}", proxy.local_addr().unwrap()));
    let address = node.address();
    tokio::spawn(async move {
        let (mut caller, _) = proxy.accept().await.unwrap();
        // The greeting, and then a request that names the host.
        for (length, reply) in [(3, &[5, 0][..]), (22, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])] {
            caller.read_exact(&mut vec![0; length]).await.unwrap();
            caller.write_all(reply).await.unwrap();
        }
        copy_bidirectional(&mut caller, &mut TcpStream::connect(address).await.unwrap()).await
    });
    assert_eq!(run(get, &format!("get k --gateway {FAR_AWAY}")).await.unwrap(), "v\n");
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_clock_that_is_two_hours_off_is_named() {
    let node = Process::start(&[]).await;
    let home = tempfile::tempdir().unwrap();
    let at = |offset: &str| {
        let mut command = keyquay();
        command.current_dir(&home).env("KEYQUAY_GATEWAY", node.url()).env("FAKETIME", offset);
        command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    };
    let signer = run(at("+0"), "keygen me.pem").await.unwrap();
    let put = "put home here --sign me.pem --ttl 10m";
    let error = run(at("-2h"), put).await.unwrap_err();
    assert!(error.contains("this machine's clock is 120 min behind"), "{error}");
    run(at("+0"), put).await.unwrap();
    let error = run(at("+2h"), &format!("get home --from {}", signer.trim())).await.unwrap_err();
    assert!(error.contains("this machine's clock is 120 min ahead"), "{error}");

    let grant = run(at("+0"), &format!("grant fleet {} --sign me.pem", signer.trim())).await;
    fs::write(home.path().join("grant"), grant.unwrap()).unwrap();
    run(at("+0"), "put-in-group fleet here --sign me.pem --grant grant").await.unwrap();
    let list = format!("list-group fleet --from {}", signer.trim());
    let error = run(at("+2h"), &list).await.unwrap_err();
    assert!(error.contains("this machine's clock is 120 min ahead"), "{error}");
}

#[tokio::test]
#[ignore = "needs a C compiler"]
async fn with_lookups_that_take_five_seconds_a_node_joins_and_a_client_calls() {
    let (dns, mut seed) = (SlowDns::new(), Process::new(&[]).founding_ring());
    seed.restart().await;
    seed.fill("k", &["v"]).await;
    let name = format!("localhost:{}", seed.peer_address().port());
    let mut joiner = Process::new(&["--join", &name]).with_peer_port();
    dns.slow_down(joiner.command());
    let mut get = keyquay();
    dns.slow_down(&mut get);

    let words = format!("get k --gateway localhost:{}", seed.address().port());
    assert_eq!(tokio::join!(run(get, &words), joiner.restart()).0.unwrap(), "v\n");
    joiner.logs("is a DNS server down?").await;
}
