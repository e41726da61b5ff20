//! A node under a crowd of connections that ask for nothing, or ask very slowly.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{Api, Process};

/// How a connection leaves off: before a request, in its headers, and in its body.
const BEGINNINGS: [&str; 3] = [
    "",
    "GET /v1/keys/colors HTTP/1.1\r\nX-Slow: ",
    "POST /v1/keys/colors HTTP/1.1\r\nContent-Length: 1000\r\n\r\n{",
];

async fn crowd(node: &Process, size: usize) -> Vec<TcpStream> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut streams = Vec::new();
    for beginning in BEGINNINGS.iter().cycle().take(size) {
        let mut stream = TcpStream::connect(node.address()).await.unwrap();
        stream.write_all(beginning.as_bytes()).await.unwrap();
        streams.push(stream);
    }
    streams
}

async fn assert_served(caller: &Api) {
    caller.fill("colors", &["red"]).await;
}

/// The processor time that the node has used, in hundredths of a second.
fn processor_ticks(node: &Process) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", node.pid().as_raw_pid())).unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn over_a_thousand_idle_and_dribbling_connections_keep_nobody_out() {
    let node = Process::start(&[]).await;
    // More than one client may hold, so even a caller at the same address needs room made.
    let crowd = crowd(&node, 1100).await;
    assert_served(&node.calling_from([127, 0, 1, 1])).await;
    assert_served(&node).await;

    // They were served beside the crowd, and not after its time ran out.
    let newest = crowd.last().unwrap().try_read(&mut [0]);
    assert_eq!(newest.unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_node_out_of_file_descriptors_neither_dies_nor_spins() {
    let node = Process::start(&[]).await;
    let established = Api::at(node.url());
    assert_served(&established).await;

    // Lowered behind its back, or its own cap would keep it from ever running out.
    let few = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Some(node.pid()), Resource::Nofile, few).unwrap();
    let crowd = crowd(&node, 100).await;
    node.logs("cannot accept connections").await;

    let before = processor_ticks(&node);
    assert!(established.values("nothing?wait=1").await.is_empty());
    assert!(processor_ticks(&node) - before < 20);
    assert_served(&established).await;

    drop(crowd);
    assert_served(&node).await;
    assert_eq!(node.log().matches("cannot accept connections").count(), 1);
}
