//! `ban`, `unban` and `bans`.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpSocket, UdpSocket};

use super::{admin, admin_at, start};
use crate::harness::{Answer, Events, Process, Ring, Socket, eventually};

const ABUSER: [u8; 4] = [127, 0, 9, 9];

async fn gets(node: &Process, from: [u8; 4], status: u16) {
    let caller = node.calling_from(from);
    // A ban cuts off a request that is under way.
    let get = || Answer::if_any(caller.request(Method::GET, "/v1/keys/k"));
    let is_so = || async { (get().await?.status == status).then_some(()) };
    eventually(&format!("{from:?} gets {status} from {}", node.url()), is_so).await;
}

#[tokio::test]
async fn a_ban_reaches_every_gateway_ends_streams_and_outlasts_a_restart_until_it_is_lifted() {
    // More nodes than copies, so that one gateway holds none of the bans.
    let mut ring = Ring::start(4, &[]).await;
    let mut watches = Vec::new();
    for node in ring.iter() {
        watches.push(Events::of(&node.calling_from(ABUSER), "k").await);
    }
    let mut bystander = Events::of(&ring[2].calling_from([127, 0, 8, 9]), "k").await;

    assert_eq!(admin(&ring[0], &["ban", "127.0.9.1/24"]).await.unwrap(), "banned 127.0.9.0/24\n");
    for (node, watch) in ring.iter().zip(watches) {
        watch.cut_off().await;
        node.calling_from(ABUSER).get("/v1/keys/k").await.refused(403, "banned", "");
    }
    ring[3].fill("k", &["v"]).await;
    assert_eq!([bystander.next().await, bystander.next().await], ["ready", "put v"]);

    ring.iter_mut().for_each(Process::kill);
    ring.iter_mut().for_each(Process::spawn);
    ring.whole().await;
    for node in ring.iter() {
        gets(node, ABUSER, 403).await;
    }
    let listed = admin(&ring[1], &["bans"]).await.unwrap();
    assert!(listed.starts_with("127.0.9.0/24 ") && listed.ends_with("until lifted\n"), "{listed}");

    let error = admin(&ring[2], &["unban", "127.0.9.9"]).await.unwrap_err();
    assert!(error.contains("no ban of its own"), "{error}");
    admin(&ring[2], &["unban", "127.0.9.0/24"]).await.unwrap();
    for node in ring.iter() {
        gets(node, ABUSER, 200).await;
    }
    assert_eq!(admin(&ring[3], &["bans"]).await.unwrap(), "");
}

#[tokio::test]
async fn a_member_that_slept_through_the_lifting_of_a_ban_does_not_bring_it_back() {
    let mut ring = Ring::start(3, &["--replace-after", "1d"]).await;
    admin(&ring[0], &["ban", "127.0.9.9"]).await.unwrap();
    gets(&ring[2], ABUSER, 403).await;
    ring[2].terminate();
    admin(&ring[0], &["unban", "127.0.9.9"]).await.unwrap();
    ring[0].terminate();
    assert!(admin(&ring[1], &["bans"]).await.unwrap_err().contains("too few"));
    ring[2].restart().await;
    for node in &ring[1..] {
        gets(node, ABUSER, 200).await;
    }
}

#[tokio::test]
async fn a_ban_covers_every_protocol_and_clients_behind_a_proxy_but_no_probe() {
    let node = start(&["--trusted-proxy", "127.0.0.1"]).await;
    admin(&node, &["ban", "127.0.9.9"]).await.unwrap();
    assert_eq!(admin(&node, &["ban", "2001:DB8::7"]).await.unwrap(), "banned 2001:db8::/64\n");

    let abuser = node.calling_from(ABUSER);
    let ping = "<methodCall><methodName>ping</methodName></methodCall>";
    assert_eq!(Answer::to(abuser.request(Method::POST, "/").body(ping)).await.status, 403);
    assert_eq!(abuser.get("/").await.status, 403);
    assert_eq!(abuser.get("/readyz").await.status, 200);
    for (client, status) in [("2001:db8::1:2", 403), ("::ffff:127.0.9.9", 403), ("2001:db9::", 200)]
    {
        let request = node.request(Method::GET, "/v1/keys/k").header("x-forwarded-for", client);
        assert_eq!(Answer::to(request).await.status, status, "{client}");
    }

    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((ABUSER, 0).into()).unwrap();
    let mut connection = socket.connect(node.sunrpc_address()).await.unwrap();
    // A get of version 2, with empty strings and a key of zeros.
    let call = [7, 0, 2, 708_655_600, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
    let record = [1 << 31 | (4 * call.len() as u32)].into_iter().chain(call);
    connection.write_all(&Vec::from_iter(record.flat_map(u32::to_be_bytes))).await.unwrap();
    let mut reply = [0; 24];
    connection.read_exact(&mut reply).await.unwrap();
    // Denied, for its credentials, which were rejected.
    assert_eq!(reply[12..], [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 2]);
}

#[tokio::test]
async fn a_ban_ends_sockets_and_rooms_and_covers_other_projects_clients() {
    let node = start(&["--stun-listen", "127.0.0.1:0"]).await;
    let abuser = node.calling_from(ABUSER);
    let sockets = Socket::of_each_protocol(&abuser, "any").await;
    let entering = abuser.request(Method::POST, "/v1/enter-room/r").body("{}");
    let member = Events::from(entering.send().await.unwrap());
    let mut bystander = Events::at(&node, "/v1/watch-room/r").await;
    assert_eq!(bystander.next().await, "ready");

    admin(&node, &["ban", "127.0.9.9"]).await.unwrap();
    member.cut_off().await;
    for mut socket in sockets {
        socket.closed().await;
    }
    assert_eq!([bystander.next().await, bystander.next().await], ["leave"; 2]);
    for path in ["/v1/socket", "/y-webrtc", "/peerjs/peerjs/id", "/pkarr/key"] {
        Answer::to(Socket::request(&abuser, path)).await.refused(403, "banned", "");
    }
    // A page can learn why only from a frame.
    let peerjs = Socket::request(&abuser, "/peerjs/peerjs?key=k&id=i&token=t");
    assert_eq!(Socket::open_by(peerjs).await.next_of(json!(null)).await["type"], "ERROR");

    let stun = node.status().await.unwrap()["stun"].as_str().unwrap().replace("stun:", "");
    let binding = [&[0, 1, 0, 0, 0x21, 0x12, 0xa4, 0x42][..], &[7; 12]].concat();
    let mut askers = Vec::new();
    for own in ["127.0.9.9:0", "127.0.0.1:0"] {
        askers.push(UdpSocket::bind(own).await.unwrap());
        askers[askers.len() - 1].send_to(&binding, &stun).await.unwrap();
    }
    askers[1].recv(&mut [0; 64]).await.unwrap();
    assert!(askers[0].try_recv(&mut [0; 64]).is_err(), "STUN answered a banned address");
}

#[tokio::test]
async fn a_ban_ends_in_its_time_and_a_later_one_takes_its_place() {
    let node = start(&[]).await;
    for time in ["1d", "2s"] {
        admin(&node, &["ban", "127.0.9.9", time]).await.unwrap();
    }
    gets(&node, ABUSER, 200).await;
    assert_eq!(admin(&node, &["bans"]).await.unwrap(), "");
    assert!(
        admin(&node, &["ban", "example.org"]).await.unwrap_err().contains("such as 10.0.0.0/8")
    );
}

#[tokio::test]
async fn a_full_node_takes_a_ban_which_no_client_can_touch_and_an_export_keeps() {
    let mut node = start(&["--capacity", "8KiB", "--max-wait", "0"]).await;
    let key_of_bans = "0".repeat(40);
    for size in [6144, 1700] {
        node.post(
            &format!("/v1/keys/{key_of_bans}"),
            json!({"value": "v".repeat(size), "ttl": 60}),
        )
        .await;
    }
    admin(&node, &["block", &key_of_bans]).await.unwrap();
    admin(&node, &["ban", "127.0.9.9"]).await.unwrap();
    node.restart().await;
    assert_eq!(node.calling_from(ABUSER).get("/v1/keys/k").await.status, 403);

    let copy = start(&[]).await;
    // As jq leaves "never".
    let export = admin(&node, &["export"]).await.unwrap();
    let rounded = export.replace(&u64::MAX.to_string(), "18446744073709552000");
    admin_at(&copy.admin_url(), &["import"], rounded.as_bytes()).await.unwrap();
    gets(&copy, ABUSER, 403).await;
    assert_eq!(admin(&copy, &["export"]).await.unwrap(), export);
}
