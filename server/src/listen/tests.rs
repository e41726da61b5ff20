//! The listener over real sockets, with its limits made small.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, State};
use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::limits::Limits;
use super::*;
use crate::access::{Access, AccessConfig, parse_network};

const SHORT: Duration = Duration::from_millis(200);
const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

/// The last byte of the address that the server trusts as a proxy.
const PROXY: u16 = 9;

/// No limit is reached unless a test lowers it.
const LAX: Limits = Limits {
    connections_and_sockets: usize::MAX,
    connections: 100,
    connections_per_client: 100,
    head: NEVER,
    body: NEVER,
    idle: NEVER,
    write_stall: NEVER,
    half_close: NEVER,
    linger: NEVER,
    drain: NEVER,
};

/// Holds requests for `/held` until it is opened.
struct Gate {
    arrivals: Semaphore,
    open: CancellationToken,
}

struct Server {
    address: SocketAddr,
    limiter: Arc<ConnectionLimiter>,
    gate: Arc<Gate>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(limits: Limits) -> Self {
        let trusted_proxies = vec![parse_network(&format!("127.0.0.{PROXY}")).unwrap()];
        let access = Access::new(AccessConfig { trusted_proxies, ..AccessConfig::default() });
        let limiter = ConnectionLimiter::with_limits(access, limits);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let gate = Arc::new(Gate { arrivals: Semaphore::new(0), open: CancellationToken::new() });
        let stop = CancellationToken::new();
        let service = routes().with_state(Arc::clone(&gate));
        let task = tokio::spawn(serve_http(listener, Arc::clone(&limiter), stop.clone(), service));
        Self { address, limiter, gate, stop, task }
    }

    /// Connects from the [`address`] of `host` and sends `bytes`.
    async fn send(&self, host: u16, bytes: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((address(host), 0).into()).unwrap();
        let mut stream = socket.connect(self.address).await.unwrap();
        stream.write_all(bytes.as_bytes()).await.unwrap();
        stream
    }

    /// A connection whose request has reached the gate.
    async fn held(&self, host: u16) -> TcpStream {
        let stream = self.send(host, "GET /held HTTP/1.0\r\n\r\n").await;
        timeout(PATIENCE, self.gate.arrivals.acquire()).await.unwrap().unwrap().forget();
        stream
    }

    async fn serves(&self, host: u16) -> bool {
        let reply = rest(self.send(host, "GET /peer HTTP/1.0\r\n\r\n").await).await;
        reply.ends_with(&address(host).to_string())
    }

    async fn until_open(&self, connections: usize) {
        let reached = async {
            while self.limiter.open_connections() != connections {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(PATIENCE, reached).await.expect("the count of open connections");
    }
}

/// In 127.0.0.0/16, so that hosts from 256 on are in other networks.
fn address(host: u16) -> std::net::Ipv4Addr {
    (0x7f00_0000 + u32::from(host)).into()
}

fn routes() -> Router<Arc<Gate>> {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string();
    let echo = async |body| to_bytes(body, 100).await.map_err(|error| error.to_string());
    let held = async |State(gate): State<Arc<Gate>>| {
        gate.arrivals.add_permits(1);
        gate.open.cancelled().await;
        "released"
    };
    let chunk = || Ok::<_, String>(Bytes::from_static(&[b'x'; 1 << 16]));
    let quiet = move || stream::iter([chunk()]).chain(stream::pending());
    Router::new()
        .route("/peer", get(peer))
        .route("/echo", post(echo))
        .route("/held", get(held))
        .route("/quiet", get(move || async move { Body::from_stream(quiet()) }))
        .route("/flood", get(move || async move { Body::from_stream(stream::repeat_with(chunk)) }))
}

/// All that the server sends before it closes the connection, in whatever manner.
async fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    _ = timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.expect("a closed connection");
    String::from_utf8(bytes).unwrap()
}

/// Sends a byte now and then, and returns the server's last word.
async fn dribble(mut stream: TcpStream) -> String {
    let (mut reader, mut writer) = stream.split();
    let mut bytes = Vec::new();
    let send = async {
        while writer.write_all(b"a").await.is_ok() {
            sleep(SHORT / 4).await;
        }
    };
    tokio::select! {
        _ = reader.read_to_end(&mut bytes) => {}
        sent = timeout(PATIENCE, send) => sent.expect("a closed connection"),
    }
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn headers_must_arrive_in_time_however_steadily_they_come() {
    let server = Server::start(Limits { head: SHORT, ..LAX }).await;
    assert_eq!(rest(server.send(1, "").await).await, "");
    assert_eq!(dribble(server.send(1, "GET /peer HTTP/1.1\r\nX: ").await).await, "");

    let mut reused = server.send(1, "GET /peer HTTP/1.1\r\n\r\n").await;
    reused.read_u8().await.unwrap();
    assert!(dribble(reused).await.ends_with("127.0.0.1"));
}

#[tokio::test]
async fn a_body_must_arrive_in_time_however_steadily_it_comes() {
    let server = Server::start(Limits { body: SHORT, ..LAX }).await;
    let stream = server.send(1, "POST /echo HTTP/1.1\r\nContent-Length: 99\r\n\r\n").await;
    assert!(dribble(stream).await.ends_with("the body took too long to arrive"));
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_a_slow_reply_is_not() {
    let server = Server::start(Limits { idle: SHORT, ..LAX }).await;
    let held = server.held(1).await;
    let mut watcher = server.send(1, "GET /quiet HTTP/1.1\r\n\r\n").await;
    watcher.read_u8().await.unwrap();

    for _ in 0..2 {
        let idle = server.send(1, "GET /peer HTTP/1.1\r\n\r\n").await;
        assert!(rest(idle).await.ends_with("127.0.0.1"));
    }
    server.until_open(2).await;
    server.gate.open.cancel();
    assert!(rest(held).await.ends_with("released"));
}

#[tokio::test]
async fn a_reader_that_stalls_is_cut_off() {
    let server = Server::start(Limits { write_stall: SHORT, linger: SHORT, ..LAX }).await;
    let mut stream = server.send(1, "GET /flood HTTP/1.1\r\n\r\n").await;
    stream.read_u8().await.unwrap();
    server.until_open(0).await;
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let server = Server::start(LAX).await;
    for bytes in [32 << 10, 100_000] {
        let request = format!("GET /peer HTTP/1.1\r\nX: {}\r\n\r\n", "a".repeat(bytes));
        assert!(rest(server.send(1, &request).await).await.starts_with("HTTP/1.1 431"));
    }
}

#[tokio::test]
async fn a_client_that_half_closes_still_gets_its_reply() {
    let server = Server::start(LAX).await;
    let mut stream = server.held(1).await;
    stream.shutdown().await.unwrap();
    assert!(server.serves(2).await);
    server.gate.open.cancel();
    assert!(rest(stream).await.ends_with("released"));
}

#[tokio::test]
async fn a_client_that_hangs_up_ends_its_request_or_its_stream() {
    let server = Server::start(Limits { half_close: Duration::ZERO, ..LAX }).await;
    let held = server.held(1).await;
    let mut watcher = server.send(1, "GET /quiet HTTP/1.1\r\n\r\n").await;
    watcher.read_u8().await.unwrap();
    server.until_open(2).await;
    drop((held, watcher));
    server.until_open(0).await;
}

#[tokio::test]
async fn bytes_after_the_body_do_not_turn_the_close_into_a_reset() {
    let server = Server::start(LAX).await;
    let mut stream = server.send(1, "POST /echo HTTP/1.0\nContent-length: 2\n\nhi").await;
    // More than socket buffers hold, so this succeeds only if the server goes on reading.
    stream.write_all(&vec![0; 16 << 20]).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("Content-Length: 2\r\n\r\nhi"), "{reply}");
}

#[tokio::test]
async fn at_its_cap_a_client_loses_its_oldest_idle_connection() {
    let server = Server::start(Limits { connections_per_client: 3, ..LAX }).await;
    let held = server.held(1).await;
    let oldest_idle = server.send(1, "").await;
    let mut newer_idle = server.send(1, "").await;

    assert!(server.serves(1).await);
    assert_eq!(rest(oldest_idle).await, "");
    newer_idle.write_all(b"GET /peer HTTP/1.0\r\n\r\n").await.unwrap();
    assert!(rest(newer_idle).await.ends_with("127.0.0.1"));
    server.gate.open.cancel();
    assert!(rest(held).await.ends_with("released"));
}

#[tokio::test]
async fn a_client_with_all_its_connections_busy_gets_no_more_but_a_proxy_does() {
    let server = Server::start(Limits { connections_per_client: 1, ..LAX }).await;
    let _held = (server.held(1).await, server.held(PROXY).await);
    assert!(!server.serves(1).await);
    assert!(server.serves(2).await);
    assert!(server.serves(PROXY).await);
}

#[tokio::test]
async fn a_full_node_makes_room_at_the_cost_of_the_client_that_holds_most() {
    let server = Server::start(Limits { connections: 3, ..LAX }).await;
    let modest = server.held(2).await;
    let (first, second) = (server.held(1).await, server.held(1).await);

    assert!(!server.serves(1).await);
    assert!(server.serves(3).await);
    server.gate.open.cancel();
    assert_eq!(rest(first).await, "");
    assert!(rest(second).await.ends_with("released"));
    assert!(rest(modest).await.ends_with("released"));
}

#[tokio::test]
async fn a_network_gains_no_connections_by_having_many_addresses() {
    let server = Server::start(Limits { connections: 7, ..LAX }).await;
    let modest = [server.held(1).await, server.held(1).await];
    let mut crowd = Vec::new();
    for host in 256..261 {
        crowd.push(server.held(host).await);
    }

    assert!(!server.serves(300).await);
    assert!(server.serves(1).await);
    server.gate.open.cancel();
    assert_eq!(rest(crowd.remove(0)).await, "");
    for stream in modest {
        assert!(rest(stream).await.ends_with("released"));
    }
}

#[tokio::test]
async fn a_body_that_is_refused_unread_leaves_the_connection_usable_or_says_that_it_closes() {
    let server = Server::start(LAX).await;
    let refused = |bytes| format!("POST /nowhere HTTP/1.1\r\nContent-Length: {bytes}\r\n\r\n");
    let mut stream = server.send(1, &refused(60_000)).await;
    assert!(server.serves(2).await);
    stream.write_all(&[b' '; 60_000]).await.unwrap();
    stream.write_all(b"GET /peer HTTP/1.0\r\n\r\n").await.unwrap();
    let replies = rest(stream).await;
    assert!(replies.starts_with("HTTP/1.1 404") && replies.ends_with("127.0.0.1"), "{replies}");

    let reply = rest(server.send(1, &refused(70_000)).await).await;
    assert!(reply.contains("Connection: close"), "{reply}");
}

#[tokio::test]
async fn stopping_finishes_requests_and_waits_for_no_idle_connection() {
    let server = Server::start(LAX).await;
    let _idle = (server.send(1, "").await, server.send(1, "GET /pe").await);
    let held = server.held(1).await;

    server.stop.cancel();
    server.until_open(1).await;
    server.gate.open.cancel();
    assert!(rest(held).await.ends_with("released"));
    timeout(PATIENCE, server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn stopping_does_not_wait_for_ever() {
    let server = Server::start(Limits { drain: SHORT, ..LAX }).await;
    let held = server.held(1).await;
    server.stop.cancel();
    timeout(PATIENCE, server.task).await.unwrap().unwrap();
    assert_eq!(rest(held).await, "");
}

#[test]
fn the_cap_leaves_descriptors_for_the_store_and_the_ring() {
    let caps = [64, 1024, 20_000, 1 << 20].map(|n| Limits::for_descriptors(n, 32_768).connections);
    assert_eq!(caps, [48, 768, 18_976, 32_768]);
}
