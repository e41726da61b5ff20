//! A ring is founded on purpose, and a node that may be missing one serves nothing.

use std::process::Command;

use crate::harness::{Process, Ring, eventually, keyquay};

async fn answer(node: &Process, path: &str) -> Option<(u16, String)> {
    let reply = node.request(reqwest::Method::GET, path).send().await.ok()?;
    Some((reply.status().as_u16(), reply.text().await.ok()?))
}

#[tokio::test]
async fn an_empty_node_that_names_no_other_is_refused_until_a_ring_is_founded_once() {
    for host in [None, Some("127.0.0.1"), Some("localhost")] {
        let mut node = Process::new(&[]).with_peer_port();
        let port = node.peer_address().port();
        node.command().args(host.map(|host| format!("--join={host}:{port}")));
        node.spawn();
        assert!(!node.wait().success());
        assert!(node.log().contains("give --join") && node.log().contains("keyquay init"));

        let mut node = node.founding_ring();
        let again = keyquay().arg("init").arg("--data-dir").arg(node.data_dir()).output().unwrap();
        assert!(!again.status.success());
        assert!(String::from_utf8_lossy(&again.stderr).contains("already belongs to a ring"));
        node.restart().await;
    }
}

#[tokio::test]
async fn copies_of_a_lone_nodes_directory_serve_nothing_and_say_why() {
    let mut original = Process::start(&[]).await;
    assert!(original.terminate().success());
    let mut copies = [(); 3].map(|()| Process::new(&[]).with_peer_port());
    let list = copies.each_ref().map(|copy| copy.peer_address().to_string()).join(",");
    for copy in &mut copies {
        let mut cp = Command::new("cp");
        cp.args(["-R", "--sparse=always"]).args([original.data_dir(), copy.data_dir()]);
        assert!(cp.status().unwrap().success());
        copy.command().env("KEYQUAY_JOIN", &list);
        copy.spawn();
    }
    for copy in &copies {
        copy.logs("copied data directory").await;
        let (status, why) = eventually("it listens", || answer(copy, "/readyz")).await;
        assert!(status == 503 && why.contains("has never been in a ring"), "{why}");
        assert_eq!(answer(copy, "/v1/keys/k?consistency=available").await.unwrap().0, 503);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn members_restart_on_their_saved_list_without_a_seed() {
    let mut ring = Ring::start(3, &[]).await;
    ring[1].kill();
    ring[0].restart().await;
    ring.whole().await;
    ring[2].kill();
    eventually("the last is not ready", || async {
        answer(&ring[0], "/readyz").await.filter(|(_, why)| why.contains("1 of the ring's 3"))
    })
    .await;
}
