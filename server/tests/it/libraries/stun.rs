//! STUN, with datagrams spelt out by hand, and with coturn's client.

use std::net::SocketAddr;

use tokio::net::UdpSocket;
use tokio::process::Command;
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process, keyquay, shielded};

const COOKIE: [u8; 4] = [0x21, 0x12, 0xa4, 0x42];
const BINDING: u16 = 1;

/// A node, and the port at which it says that it answers.
async fn start(host: &str) -> (Process, u16) {
    let node = Process::start(&["--stun-listen", &format!("{host}:0")]).await;
    let url = node.status().await.unwrap()["stun"].as_str().unwrap().to_owned();
    let port = url.strip_prefix("stun:127.0.0.1:").unwrap().parse().unwrap();
    (node, port)
}

fn message(kind: u16, id: u8, attributes: &[u8]) -> Vec<u8> {
    let length = attributes.len() as u16;
    [&kind.to_be_bytes()[..], &length.to_be_bytes(), &COOKIE, &[id; 12], attributes].concat()
}

/// A socket that hears only from `server`, as behind a NAT.
async fn client(own: &str, server: String) -> UdpSocket {
    let socket = UdpSocket::bind(format!("{own}:0")).await.unwrap();
    socket.connect(server).await.unwrap();
    socket
}

async fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut reply = Vec::with_capacity(1500);
    timeout(PATIENCE, socket.recv_buf(&mut reply)).await.unwrap().unwrap();
    reply
}

/// The success that tells `address` to the request with this `id`.
fn success(id: u8, address: SocketAddr) -> Vec<u8> {
    let (family, ip) = match address {
        SocketAddr::V4(address) => (1, address.ip().octets().to_vec()),
        SocketAddr::V6(address) => (2, address.ip().octets().to_vec()),
    };
    let mut attribute = vec![0, 0x20, 0, 4 + ip.len() as u8, 0, family];
    attribute.extend((address.port() ^ 0x2112).to_be_bytes());
    attribute.extend(ip.iter().zip(COOKIE.iter().chain(&[id; 12])).map(|(byte, mask)| byte ^ mask));
    message(0x101, id, &attribute)
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs IPv6"]
async fn a_reply_comes_from_the_address_that_was_asked_in_either_family() {
    for (host, routes) in [
        ("0.0.0.0", &[("127.0.0.2", "127.0.0.3")][..]),
        ("[::]", &[("127.0.0.2", "127.0.0.3"), ("[::1]", "[::1]")]),
    ] {
        let (_node, port) = start(host).await;
        for (own, server) in routes {
            let socket = client(own, format!("{server}:{port}")).await;
            socket.send(&message(BINDING, 7, &[])).await.unwrap();
            assert_eq!(receive(&socket).await, success(7, socket.local_addr().unwrap()));
        }
    }
}

#[tokio::test]
async fn what_is_no_request_gets_silence_and_a_bad_request_a_small_error() {
    let (node, port) = start("127.0.0.1").await;
    let socket = client("127.0.0.1", format!("127.0.0.1:{port}")).await;
    let own = socket.local_addr().unwrap();
    let (indication, wrong_fingerprint) = (0x11, [0x80, 0x28, 0, 4, 1, 2, 3, 4]);
    for junk in [
        Vec::new(),
        vec![0xff; 9000],
        message(BINDING, 1, &[])[..19].to_vec(),
        message(BINDING, 1, &[0, 6, 0, 200]),
        message(BINDING, 1, &wrong_fingerprint),
        message(indication, 1, &[]),
        success(1, own),
    ] {
        socket.send(&junk).await.unwrap();
    }
    let (username, allocate) = ([0, 6, 0, 4, b'u', b's', b'e', b'r'], 3);
    socket.send(&message(BINDING, 2, &username)).await.unwrap();
    assert_eq!(receive(&socket).await, success(2, own));

    let unknown: Vec<_> = (0..200).flat_map(|kind| [0x7f, kind, 0, 0]).collect();
    for (request, code) in
        [(message(allocate, 3, &[]), [4, 0]), (message(BINDING, 4, &unknown), [4, 20])]
    {
        socket.send(&request).await.unwrap();
        let reply = receive(&socket).await;
        assert_eq!((&reply[..2], &reply[26..28]), (&[1, 0x10 | request[1]][..], &code[..]));
        assert!(reply.len() <= 64, "{reply:?}");
    }
    assert!(!node.log().contains("WARN"), "a stranger wrote to the log");
    let counted = r#"requests_total{protocol="stun",operation="binding",outcome="ok"} 1"#;
    assert!(node.get("/metrics").await.text.contains(counted));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_flood_from_one_network_is_rationed_and_another_is_answered() {
    let (node, port) = start("127.0.0.1").await;
    let flood = client("127.0.9.1", format!("127.0.0.1:{port}")).await;
    let rationed = || async {
        for _ in 0..100 {
            flood.send(&message(BINDING, 1, &[])).await.unwrap();
        }
        node.get("/metrics")
            .await
            .text
            .contains(r#""binding",outcome="rate_limited""#)
            .then_some(())
    };
    crate::harness::eventually("the flood is rationed", rationed).await;
    let other = client("127.0.0.1", format!("127.0.0.1:{port}")).await;
    other.send(&message(BINDING, 2, &[])).await.unwrap();
    assert_eq!(receive(&other).await, success(2, other.local_addr().unwrap()));
}

#[tokio::test]
async fn the_status_names_the_server_that_is_advertised_or_none() {
    let flags = ["--stun-advertise", "Stun.Example.org:3478"];
    let (named, plain) = tokio::join!(Process::start(&flags), Process::start(&[]));
    assert_eq!(named.status().await.unwrap()["stun"], "stun:stun.example.org:3478");
    assert_eq!(plain.status().await.unwrap().get("stun"), None);
}

/// Whether `keyquay whoami --stun` succeeds, and all that it prints.
async fn whoami(node: &Process, flags: &[&str]) -> (bool, String) {
    let mut command = Command::from(keyquay());
    command.args(["whoami", "--gateway", &node.url(), "--stun"]).args(flags).kill_on_drop(true);
    let output = timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn whoami_asks_again_and_believes_only_the_answer_to_its_own_request() {
    let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let name = server.local_addr().unwrap().to_string();
    let node = Process::start(&["--stun-advertise", &name]).await;
    let serve = async {
        receive(&server).await;
        let mut request = [0; 20];
        let (_, source) = server.recv_from(&mut request).await.unwrap();
        let mut reply = success(1, "192.0.2.66:1".parse().unwrap());
        server.send_to(b"junk", source).await.unwrap();
        server.send_to(&reply, source).await.unwrap();
        reply = success(1, "192.0.2.7:40001".parse().unwrap());
        reply[8..20].copy_from_slice(&request[8..]);
        server.send_to(&reply, source).await.unwrap();
    };
    let (printed, ()) = tokio::join!(whoami(&node, &["--json"]), serve);
    assert_eq!(printed, (true, "{\"ip\":\"192.0.2.7\",\"port\":40001}\n".into()));

    let (is_ok, text) = whoami(&node, &["--json"]).await;
    assert!(!is_ok && text.contains("unavailable") && text.contains("no answer"), "{text}");
}

#[tokio::test]
async fn whoami_prints_what_a_node_sees_or_that_it_has_no_stun() {
    let ((node, _), plain) = tokio::join!(start("127.0.0.1"), Process::start(&[]));
    let (is_ok, text) = whoami(&node, &[]).await;
    assert!(is_ok && text.trim().parse::<SocketAddr>().unwrap().ip().is_loopback(), "{text}");
    let (is_ok, text) = whoami(&plain, &[]).await;
    assert!(!is_ok && text.contains("--stun-listen"), "{text}");
}

#[tokio::test]
#[ignore = "needs coturn"]
async fn coturns_client_learns_its_address() {
    let (_node, port) = start("127.0.0.1").await;
    let mut command = Command::from(shielded("turnutils_stunclient"));
    command.args(["-p", &port.to_string(), "-L", "127.0.0.5", "127.0.0.1"]).kill_on_drop(true);
    let output = timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("reflexive addr: 127.0.0.5:"), "{output:?}");
}
