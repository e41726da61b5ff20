//! A ring behind nginx, one of whose nodes is cut off from the others and still takes requests.

#![cfg(target_os = "linux")]

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::SocketAddr;

use futures_util::future::{join, join_all};
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::harness::{Api, Process, Proxy, eventually};

/// Passes peers' connections on to `node`. Once `cut` names a process, those to it and from it stay
/// open and carry nothing.
async fn relay(listener: TcpListener, node: SocketAddr, pid: i32, cut: watch::Receiver<i32>) {
    while let Ok((mut caller, from)) = listener.accept().await {
        let mut cut = cut.clone();
        tokio::spawn(async move {
            let Ok(mut callee) = TcpStream::connect(node).await else { return };
            let is_cut =
                async { cut.wait_for(|cut| *cut == pid || owns(*cut, from)).await.is_ok() };
            tokio::select! {
                biased;
                true = is_cut => std::future::pending().await,
                _ = copy_bidirectional(&mut caller, &mut callee) => {}
            }
        });
    }
}

/// Whether the process has the socket at `address`.
fn owns(pid: i32, address: SocketAddr) -> bool {
    let (table, port) = (fs::read_to_string("/proc/net/tcp").unwrap(), address.port());
    let sockets: Vec<_> = (table.lines().map(|line| Vec::from_iter(line.split_whitespace())))
        .filter(|fields| fields[1].ends_with(&format!(":{port:04X}")))
        .map(|fields| format!("socket:[{}]", fields[9]))
        .collect();
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.any(|target| sockets.iter().any(|socket| target.as_os_str() == &**socket))
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn behind_nginx_a_node_that_is_cut_off_empties_no_get_and_loses_no_put() {
    let (cut, is_cut) = watch::channel(0);
    let (mut nodes, mut seed) = (Vec::new(), None::<String>);
    for _ in 0..3 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let flags = ["--trusted-proxy", "127.0.0.1", "--advertise", &address];
        let mut node = match &seed {
            None => Process::new(&flags).founding_ring(),
            Some(seed) => Process::new(&[&flags[..], &["--join", seed]].concat()).with_peer_port(),
        };
        node.spawn();
        tokio::spawn(relay(listener, node.peer_address(), node.pid().as_raw_pid(), is_cut.clone()));
        node.ready().await;
        seed.get_or_insert(address);
        nodes.push(node);
    }
    let proxy = Proxy::nginx(&nodes).await;

    let (gateway, stored) = (Api::at(proxy.url()), RefCell::new(Vec::new()));
    let (next_key, done) = (Cell::new(0_usize), Cell::new(false));
    let client = async |_| {
        while !done.get() {
            let key = next_key.replace(next_key.get() + 1);
            let put = gateway.post(&format!("/v1/keys/{key}"), json!({"value": "v"})).await;
            if put.status != 200 {
                put.refused(504, "outcome_unknown", "");
                continue;
            }
            stored.borrow_mut().push(key);
            let earlier = stored.borrow()[key % stored.borrow().len() / 2];
            for key in [key, earlier] {
                assert_eq!(gateway.values(&key.to_string()).await, ["v"], "key {key}");
            }
        }
    };
    let more_puts = async || {
        let goal = stored.borrow().len() + 200;
        eventually("more puts", || async { (stored.borrow().len() >= goal).then_some(()) }).await;
    };
    let partition = async {
        more_puts().await;
        cut.send_replace(nodes[1].pid().as_raw_pid());
        let knows = || async { (!nodes[1].is_ready().await).then_some(()) };
        eventually("the node finds itself cut off", knows).await;
        more_puts().await;
        done.set(true);
    };
    join(join_all((0..8).map(client)), partition).await;
    let was_asked = || async { proxy.log().contains("503, 200").then_some(()) };
    eventually("the cut-off node has been asked", was_asked).await;

    nodes[1].kill();
    for key in stored.take() {
        assert_eq!(nodes[key % 2 * 2].values(&key.to_string()).await, ["v"], "key {key}");
    }
}
