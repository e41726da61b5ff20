//! Sun RPC, with messages packed here by hand.

use keyquay_protocol::Digest;
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::{private_service, soon};
use crate::harness::Process;

const PROGRAM: u32 = 708_655_600;
const LAST_FRAGMENT: u32 = 1 << 31;

/// What follows the transaction id and `REPLY` when a call has been run.
const SUCCESS: [u32; 4] = [0; 4];

pub(super) fn ints(ints: &[u32]) -> Vec<u8> {
    ints.iter().flat_map(|int| int.to_be_bytes()).collect()
}

fn opaque(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut padded = [&ints(&[bytes.as_ref().len() as u32]), bytes.as_ref()].concat();
    padded.resize(padded.len().next_multiple_of(4), 0);
    padded
}

fn hash(algorithm: &str, text: &str) -> Vec<u8> {
    [opaque(algorithm), opaque(Digest::of(text).as_bytes())].concat()
}

/// A call on the key `k`, without its record mark.
fn call(version: u32, procedure: u32, arguments: &[Vec<u8>]) -> Vec<u8> {
    let head = ints(&[7, 0, 2, PROGRAM, version, procedure, 0, 0, 0, 0]);
    let key = Digest::of("k").as_bytes().to_vec();
    [head, opaque("test"), opaque("by hand"), key, arguments.concat()].concat()
}

pub(super) fn put(value: impl AsRef<[u8]>) -> Vec<u8> {
    call(2, 2, &[opaque(value), ints(&[600])])
}

pub(super) fn get(version: u32, maxvals: u32, placemark: &[u8]) -> Vec<u8> {
    call(version, 3, &[ints(&[maxvals]), opaque(placemark)])
}

fn record(message: &[u8]) -> Vec<u8> {
    [&ints(&[LAST_FRAGMENT | message.len() as u32]), message].concat()
}

pub(super) struct Connection(TcpStream);

impl Connection {
    pub(super) async fn to(gateway: &Process) -> Self {
        Self(TcpStream::connect(gateway.sunrpc_address()).await.unwrap())
    }

    /// The next reply's transaction id, and all that follows `REPLY`.
    async fn reply(&mut self) -> (u32, Vec<u8>) {
        let mark = soon(self.0.read_u32()).await.unwrap();
        let (xid, kind) = (self.0.read_u32().await.unwrap(), self.0.read_u32().await.unwrap());
        assert_eq!((mark & LAST_FRAGMENT, kind), (LAST_FRAGMENT, 1));
        let mut rest = vec![0; (mark - LAST_FRAGMENT - 8) as usize];
        self.0.read_exact(&mut rest).await.unwrap();
        (xid, rest)
    }

    pub(super) async fn ask(&mut self, message: &[u8]) -> Vec<u8> {
        self.0.write_all(&record(message)).await.unwrap();
        self.reply().await.1
    }

    pub(super) async fn result(&mut self, message: &[u8]) -> Vec<u8> {
        let reply = self.ask(message).await;
        reply.strip_prefix(&ints(&SUCCESS)[..]).expect("the call was run").to_vec()
    }
}

#[tokio::test]
async fn both_versions_share_the_store_with_json() {
    let gateway = Process::start(&[]).await;
    let mut rpc = Connection::to(&gateway).await;
    let removable = call(3, 2, &[opaque("three"), hash("whatever", "s"), ints(&[600])]);
    let plain = call(3, 2, &[opaque("plain"), opaque(""), opaque(""), ints(&[600])]);
    for put in [put("two"), removable, plain] {
        assert_eq!(rpc.result(&put).await, ints(&[0]));
    }
    gateway.post("/v1/keys/k", json!({"value": "json", "secret": "t"})).await.ok();
    let values = ["two", "three", "plain", "json"].map(opaque).concat();
    assert_eq!(rpc.result(&get(2, 10, b"")).await, [ints(&[4]), values, opaque("")].concat());

    let rm = call(3, 4, &[hash("SHA1", "json"), opaque("SHA1"), opaque("t"), ints(&[60])]);
    assert_eq!(rpc.result(&rm).await, ints(&[0]));
    gateway.post("/v1/remove/k", json!({"value": "three", "secret": "s"})).await.ok();
    assert_eq!(gateway.values("k").await, ["two", "plain"]);
}

#[tokio::test]
async fn version_3_pages_with_details() {
    let gateway = Process::start(&[]).await;
    gateway.fill("k", &["first"]).await;
    gateway.post("/v1/keys/k", json!({"value": "last", "secret": "s"})).await.ok();
    let mut rpc = Connection::to(&gateway).await;

    let page = rpc.result(&get(3, 1, b"")).await;
    let rest = page.strip_prefix(&[ints(&[1]), opaque("first")].concat()[..]).unwrap();
    let (ttl, rest) = rest.split_first_chunk().unwrap();
    assert!((3500..3600).contains(&u32::from_be_bytes(*ttl)));
    let placemark = rest.strip_prefix(&[opaque("SHA"), opaque([0; 20])].concat()[..]).unwrap();

    let page = rpc.result(&get(3, 1, &placemark[4..])).await;
    assert!(page.starts_with(&[ints(&[1]), opaque("last")].concat()));
    assert!(page.ends_with(&[hash("SHA", "s"), opaque("")].concat()));
}

#[tokio::test]
async fn a_call_that_does_not_fit_gets_the_standard_error_and_the_connection_lives() {
    let gateway = Process::start(&[]).await;
    let mut rpc = Connection::to(&gateway).await;
    let bare = |rpc, program, version, procedure| {
        ints(&[7, 0, rpc, program, version, procedure, 0, 0, 0, 0])
    };
    for (message, reply) in [
        (bare(3, PROGRAM, 3, 1), &[1, 0, 2, 2][..]),
        (bare(2, 100_000, 3, 1), &[0, 0, 0, 1]),
        (bare(2, PROGRAM, 9, 1), &[0, 0, 0, 2, 2, 3]),
        (bare(2, PROGRAM, 2, 4), &[0, 0, 0, 3]),
        (bare(2, PROGRAM, 3, 2), &[0, 0, 0, 4]),
        (put([0; 1025]), &[0, 0, 0, 4]),
        (get(2, 1, b"forged"), &[0, 0, 0, 4]),
        (bare(2, PROGRAM, 2, 0), &SUCCESS),
        (bare(2, PROGRAM, 3, 1), &SUCCESS),
    ] {
        assert_eq!(rpc.ask(&message).await, ints(reply));
    }
}

#[tokio::test]
async fn pipelined_and_fragmented_calls_are_answered_in_order() {
    let gateway = Process::start(&[]).await;
    let mut rpc = Connection::to(&gateway).await;
    let values: Vec<_> = (0..20).map(|n| n.to_string()).collect();
    let calls = (0..)
        .zip(&values)
        .flat_map(|(xid, value)| [ints(&[4, xid]), record(&put(value)[4..])].concat());
    rpc.0.write_all(&Vec::from_iter(calls)).await.unwrap();
    rpc.0.shutdown().await.unwrap();
    for xid in 0..20 {
        assert_eq!(rpc.reply().await, (xid, ints(&[0; 5])));
    }
    assert_eq!(gateway.values("k").await, values);
}

#[tokio::test]
async fn what_is_not_a_call_of_a_sane_size_closes_the_connection() {
    let gateway = Process::start(&[]).await;
    for bytes in [b"GET ".to_vec(), record(&ints(&[7, 1, 0])), record(b"")] {
        let mut rpc = Connection::to(&gateway).await;
        rpc.0.write_all(&bytes).await.unwrap();
        assert_eq!(soon(rpc.0.read(&mut [0])).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn calls_count_against_the_rate_limit() {
    let gateway = Process::start(&["--rate-limit", "1"]).await;
    let mut rpc = Connection::to(&gateway).await;
    let (over_capacity, system_error) = (ints(&[0, 0, 0, 0, 1]), ints(&[0, 0, 0, 5]));
    for (message, refusal) in [(get(2, 1, b""), system_error), (put("v"), over_capacity)] {
        soon(async { while rpc.ask(&message).await != refusal {} }).await;
    }
}

#[tokio::test]
async fn calls_that_do_not_fit_count_against_the_rate_limit_too() {
    let gateway = Process::start(&["--rate-limit", "10"]).await;
    let mut rpc = Connection::to(&gateway).await;
    let (unknown_version, system_error) = (get(9, 1, b""), ints(&[0, 0, 0, 5]));
    // Too few good calls to reach the limit by themselves.
    for _ in 0..5 {
        for _ in 0..200 {
            rpc.ask(&unknown_version).await;
        }
        if rpc.ask(&get(2, 1, b"")).await == system_error {
            return;
        }
    }
    panic!("a thousand calls were not charged");
}

#[tokio::test]
async fn a_private_service_refuses_sun_rpc() {
    let gateway = private_service().await;
    let too_weak = ints(&[1, 1, 5]);
    assert_eq!(Connection::to(&gateway).await.ask(&put("v")).await, too_weak);
}
