//! Who is let into a ring, and what the log says of those who are not.

use std::fs;
use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{CLUSTER_SECRET, Process, Ring, eventually};

fn joining(seed: &Process, flags: &[&str]) -> Process {
    let mut node = Process::new(flags).with_peer_port();
    node.command().arg("--join").arg(seed.peer_address().to_string());
    node
}

async fn sees_members(node: &Process, members: usize) {
    eventually(&format!("the node sees {members} members"), || async {
        (node.status().await?["members"] == members).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_with_another_secret_or_other_terms_is_refused_and_both_logs_say_why() {
    let ring = Ring::start(1, &[]).await;
    let mut stranger = joining(&ring[0], &[]);
    stranger.command().env("KEYQUAY_CLUSTER_SECRET", CLUSTER_SECRET.to_uppercase());

    for (mut node, says, is_told) in [
        (stranger, "another cluster secret", "another cluster secret"),
        (
            joining(&ring[0], &["--replicas", "5"]),
            "it has --replicas 3, and this node 5",
            "it has --replicas 5, and this node 3",
        ),
    ] {
        node.spawn();
        node.logs(says).await;
        ring[0].logs(is_told).await;
    }
    assert_eq!(ring[0].status().await.unwrap()["members"], 1);
    assert!(!ring[0].log().contains(CLUSTER_SECRET));
}

#[tokio::test]
async fn two_secrets_get_on_only_if_each_end_accepts_the_others() {
    let new_secret = CLUSTER_SECRET.to_uppercase();
    let mut ring = Ring::start(1, &[]).await;
    let mut changed = joining(&ring[0], &[]);
    changed.command().env("KEYQUAY_CLUSTER_SECRET", &new_secret);
    changed.command().env("KEYQUAY_OTHER_CLUSTER_SECRET", CLUSTER_SECRET);
    changed.spawn();
    ring[0].logs("another cluster secret").await;

    ring[0].command().env("KEYQUAY_OTHER_CLUSTER_SECRET", &new_secret);
    ring[0].restart().await;
    sees_members(&ring[0], 2).await;
}

#[tokio::test]
async fn a_secret_file_means_the_same_however_an_editor_saved_it() {
    let ring = Ring::start(1, &[]).await;
    let windows = format!("\u{feff}{CLUSTER_SECRET} \r\n\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scratch = tempfile::tempdir().unwrap();

    let mut nodes = Vec::new();
    for (name, content) in [("utf8", windows.into_bytes()), ("utf16", utf16)] {
        let file = scratch.path().join(name);
        fs::write(&file, content).unwrap();
        let mut node = joining(&ring[0], &["--cluster-secret-file", file.to_str().unwrap()]);
        node.command().env_remove("KEYQUAY_CLUSTER_SECRET");
        node.spawn();
        nodes.push(node);
    }
    sees_members(&ring[0], 3).await;
}

#[tokio::test]
async fn nodes_that_are_all_given_the_same_list_found_one_ring() {
    let mut nodes = [(); 3].map(|()| Process::new(&[]).with_peer_port());
    let list = nodes.each_ref().map(|node| format!("localhost:{}", node.peer_address().port()));
    for node in &mut nodes {
        node.command().env("KEYQUAY_JOIN", list.join(","));
        node.spawn();
    }
    for node in &nodes {
        sees_members(node, 3).await;
        assert!(!node.log().contains("refused a peer"));
    }
}

#[tokio::test]
async fn a_copied_data_directory_is_refused_and_a_restart_is_not() {
    let mut ring = Ring::start(1, &[]).await;
    ring.add().await;
    let mut copy = joining(&ring[1], &[]);
    assert!(ring[1].terminate().success());
    let mut cp = Command::new("cp");
    assert!(cp.arg("-R").args([ring[1].data_dir(), copy.data_dir()]).status().unwrap().success());
    ring[1].restart().await;
    ring.whole().await;
    assert!(!ring[0].log().contains("refused a peer"));

    copy.spawn();
    for node in [&copy, &ring[0]] {
        node.logs("copied data directory").await;
    }
    ring.whole().await;
}

#[tokio::test]
async fn garbage_and_idle_connections_on_the_peer_port_harm_nothing() {
    let mut ring = Ring::start(1, &[]).await;
    let address = ring[0].peer_address();
    let mut noise = vec![0; 100_000];
    StdRng::seed_from_u64(5850).fill_bytes(&mut noise);
    let half_a_handshake = b"\x16\x03\x01\x3f\xff\x01";

    for garbage in [&noise[..], b"GET / HTTP/1.1\r\n\r\n", &[0xff; 64], half_a_handshake, b""] {
        let mut connection = TcpStream::connect(address).await.unwrap();
        // The node may hang up at any point.
        connection.write_all(garbage).await.ok();
        connection.shutdown().await.ok();
        connection.read_to_end(&mut Vec::new()).await.ok();
    }
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);

    ring.add().await;
    assert!(!ring[0].log().contains("refused a peer"));
}
