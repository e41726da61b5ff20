//! PeerJS and y-webrtc as their makers ship them: their clients in Chromium, and their servers as a
//! check on our own cases. Those run in a network of their own, since browsers offer every address
//! that they have, and y-webrtc's server listens on all.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::json;
use tokio::process::Command;

use crate::harness::{
    Process, Proxy, Ring, eventually, is_in_own_network, output, shielded, shipped,
};

fn node() -> Command {
    let mut node = Command::from(shielded("node"));
    node.current_dir(shipped("")).kill_on_drop(true);
    node
}

async fn passes_the_cases(peerjs: [String; 2], y_webrtc: [String; 2]) {
    let mut node = node();
    node.env("PEERJS", peerjs.join(" ")).env("Y_WEBRTC", y_webrtc.join(" "));
    let flags = ["--experimental-websocket", "--test", "--test-timeout=60000"];
    output(node.args(flags), &["server/tests/it/libraries/cases.js"]).await;
}

#[tokio::test]
#[ignore = "needs npm ci"]
async fn two_gateways_of_a_ring_pass_the_protocol_cases() {
    let ring = Ring::start(3, &[]).await;
    let at = |path| [0, 1].map(|index| ring[index].url() + path);
    passes_the_cases(at("/peerjs"), at("/y-webrtc")).await;
}

#[tokio::test]
#[ignore = "needs unshare, ip and npm ci"]
async fn the_projects_own_servers_pass_the_protocol_cases() {
    if !is_in_own_network().await {
        return;
    }
    let flags = ["--host", "127.0.0.1", "--port", "9000", "--path", "/peerjs"];
    let _peerjs = node().arg("node_modules/peer/dist/bin/peerjs.js").args(flags).spawn().unwrap();
    let _y = node().arg("node_modules/y-webrtc/bin/server.js").env("PORT", "4444").spawn().unwrap();
    for port in [9000, 4444] {
        eventually("it listens", || async { TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok() })
            .await;
    }
    let twice = |url| [url; 2].map(String::from);
    passes_the_cases(twice("http://127.0.0.1:9000/peerjs"), twice("http://127.0.0.1:4444")).await;
}

#[tokio::test]
#[ignore = "needs chromium, nginx, unshare, ip, nft and npm ci"]
async fn the_real_clients_work_in_chromium_behind_nginx_and_again_after_a_node_is_killed() {
    if !is_in_own_network().await {
        return;
    }
    // A NAT between the browser and STUN, so that it has an address to learn.
    let nat = "table ip nat { chain out { type nat hook postrouting priority srcnat; \
               ip daddr 127.0.0.3 snat to 127.0.0.77; }; }";
    output(&mut Command::from(shielded("nft")), &[nat]).await;
    let flags = ["--trusted-proxy", "127.0.0.1", "--rate-limit", "50"];
    let ring = Ring::start(3, &flags).await;
    let proxy = Proxy::nginx(&ring).await;
    // Not one of the three, any of which may be killed.
    let spare = Process::start(&["--stun-listen", "127.0.0.3:0"]).await;

    let nodes =
        ring.iter().map(|it| json!({"pid": it.pid().as_raw_pid(), "admin": it.admin_url()}));
    let stun = spare.status().await.unwrap()["stun"].take();
    let settings = json!({"proxy": proxy.url(), "stun": stun, "nodes": Vec::from_iter(nodes)});
    let script = "server/tests/it/libraries/browser.js";
    let transcript = output(&mut node(), &[script, &settings.to_string()]).await;
    let expected = [
        "STUN: 127.0.0.77",
        "taken id: unavailable-id",
        "absent peer: peer-unavailable",
        "data: hello back",
        "media: a picture",
        "document: abc",
        "data after the kill: again back",
        "media after the kill: a picture",
        "document after the kill: abcd",
    ];
    assert_eq!(Vec::from_iter(transcript.lines()), expected);
}
