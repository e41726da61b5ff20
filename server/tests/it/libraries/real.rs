//! PeerJS and y-webrtc as their makers ship them: their clients in Chromium, and their servers as a
//! check on our own cases.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;

use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process, Proxy, Ring, eventually, shielded, shipped};

/// Says whether the test is in a network that has only loopback. If not, it runs it in one: browsers
/// offer every address that they have, and y-webrtc's server listens on all.
async fn is_in_own_network() -> bool {
    const INSIDE: &str = "IN_OWN_NETWORK";
    if std::env::var_os(INSIDE).is_some() {
        output(&mut Command::from(shielded("ip")), &["link", "set", "lo", "up"]).await;
        return true;
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut unshare = Command::from(shielded("unshare"));
    unshare.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    unshare.arg(program).env(INSIDE, "1");
    let text = output(&mut unshare, &["--ignored", "--exact", test.name().unwrap()]).await;
    assert!(text.contains("1 passed"), "{text}");
    false
}

async fn output(command: &mut Command, arguments: &[&str]) -> String {
    let child = command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let output = timeout(4 * PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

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
