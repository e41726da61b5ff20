//! Rooms and the shared socket, in the Rust client and in `keyquay room`.

use std::process::Stdio;

use futures_util::future::join_all;
use keyquay_client::{Client, ErrorCode, Room, RoomEvent};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{TTL, client_of, next_event, secret, start};
use crate::harness::{PATIENCE, Process, Ring, eventually, keyquay};
use crate::rooms::{metric, root_and_others};

/// The next event, in words, passing over spells without a gateway.
async fn next(room: &Room) -> String {
    loop {
        return match timeout(PATIENCE, room.next()).await.unwrap() {
            Some(Ok(RoomEvent::Enter(member))) => format!("enter {}", member.state),
            Some(Ok(RoomEvent::State(member))) => format!("state {}", member.state),
            Some(Ok(RoomEvent::Leave(_))) => "leave".into(),
            Some(Ok(RoomEvent::Message { data, .. })) => format!("message {data}"),
            Some(Ok(other)) => format!("{other:?}").to_lowercase(),
            Some(Err(error)) if error.is_transient() => continue,
            Some(Err(error)) => format!("error {}", error.code().unwrap()),
            None => "end".into(),
        };
    }
}

async fn until(room: &Room, wanted: &str) -> Vec<String> {
    let mut before = Vec::new();
    loop {
        match next(room).await {
            event if event == wanted => return before,
            event => before.push(event),
        }
        assert_ne!(before.last().unwrap(), "end", "{before:?}");
    }
}

#[tokio::test]
async fn members_talk_change_and_leave() {
    let (_node, client) = start(&[]).await;
    let ann = client.enter_room_as("r", &secret("ann"), 1).await.unwrap();
    assert_eq!(until(&ann, "ready").await, ["enter 1"]);
    let (bob, watcher) =
        (client.enter_room("r", 2).await.unwrap(), client.watch_room("r").await.unwrap());
    assert_eq!(client.room_members("r").await.unwrap(), watcher.members());

    bob.send_to(ann.id().unwrap(), json!({"to": "ann"})).await.unwrap();
    bob.set_state(3).await.unwrap();
    client.send_to_room("r", "from outside").await.unwrap();
    // What one reader cannot parse must not end its stream.
    let deep: keyquay_client::AnyJson =
        serde_json::from_str(&("[".repeat(200) + &"]".repeat(200))).unwrap();
    watcher.send(&deep).await.unwrap();
    let gone = bob.id().unwrap();
    bob.leave().await;
    let said = [r#"message {"to":"ann"}"#, "state 3", r#"message "from outside""#];
    assert_eq!(
        until(&ann, "leave").await,
        [&["enter 2"], &said[..], &[&format!("message {deep}")]].concat()
    );

    let code = |outcome: Result<(), keyquay_client::Error>| outcome.unwrap_err().code().unwrap();
    assert_eq!(code(ann.send_to(gone, 1).await), ErrorCode::NotFound);
    assert_eq!(code(ann.send("x".repeat(200_000)).await), ErrorCode::TooLarge);
    assert_eq!(code(watcher.set_state(1).await), ErrorCode::InvalidRequest);
    ann.send_to(ann.id().unwrap(), "x".repeat(65_400)).await.unwrap();

    let usurper = client.enter_room_as("r", &secret("ann"), 4).await.unwrap();
    assert_eq!(until(&ann, "end").await, ["error replaced"]);
    assert_eq!(code(ann.send(1).await), ErrorCode::Replaced);
    drop(usurper);
    eventually("a dropped room is left", || async { watcher.members().is_empty().then_some(()) })
        .await;
}

#[tokio::test]
async fn a_member_fails_over_by_itself_as_the_same_member_and_reports_a_gap() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let at = |nodes: &[usize]| client_of(nodes.iter().map(|node| ring[*node].url()));
    let ann = at(&[others[0], others[1]]).enter_room("r", "ann").await.unwrap();
    let bob = at(&[root]).enter_room("r", "bob").await.unwrap();
    ann.set_state("anna").await.unwrap();
    until(&ann, r#"state "anna""#).await;
    until(&bob, r#"state "anna""#).await;

    // Nobody reads Ann's room meanwhile.
    ring[others[0]].kill();
    assert_eq!(until(&bob, r#"enter "anna""#).await, [""; 0]);
    ann.send("back").await.unwrap();
    assert_eq!(next(&bob).await, r#"message "back""#);
    bob.send("welcome").await.unwrap();
    assert_eq!(until(&ann, r#"message "welcome""#).await, ["gap"]);
    assert_eq!((ann.members().len(), ann.members()), (2, bob.members()));
}

#[tokio::test]
#[ignore = "takes 12 s"]
async fn members_who_lose_their_gateway_together_see_only_those_leave_who_stay_away() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let at = |nodes: &[usize]| client_of(nodes.iter().map(|node| ring[*node].url()));
    let lost = at(&[root]).enter_room("r", "lost").await.unwrap();
    let ann = at(&[root, others[0]]).enter_room("r", "ann").await.unwrap();
    let bob = at(&[root, others[1]]).enter_room("r", "bob").await.unwrap();
    until(&ann, r#"enter "bob""#).await;

    ring[root].kill();
    for room in [&ann, &bob] {
        let first_to_leave = async {
            loop {
                if let Ok(RoomEvent::Leave(id)) = room.next().await.unwrap() {
                    return id;
                }
            }
        };
        assert_eq!(timeout(PATIENCE, first_to_leave).await.ok(), lost.id());
        assert_eq!(room.members().len(), 2);
    }
}

#[tokio::test]
async fn many_watches_and_a_room_share_one_socket_and_outlive_a_restart() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let client = client_of([node.url()]).with_shared_socket();
    let room = client.enter_room("r", ()).await.unwrap();
    let mut watches = Vec::from_iter((0..300).map(|key| client.watch(key.to_string())));
    assert!(join_all(watches.iter_mut().map(next_event)).await.iter().all(|it| it == "ready"));
    assert_eq!((metric(&node, "sockets").await, metric(&node, "watchers").await), (1, 300));

    watches.truncate(2);
    eventually("the rest have ended", || async {
        (metric(&node, "watchers").await == 2).then_some(())
    })
    .await;
    node.restart().await;
    client.put("1", "red", TTL).await.unwrap();
    assert_eq!(next_event(&mut watches[1]).await, "put red");
    until(&room, "gap").await;

    drop((watches, room));
    eventually("the socket closes", || async {
        (metric(&node, "sockets").await == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_blocking_client_sends_on_one_thread_while_it_listens_on_another() {
    let node = Process::start(&[]).await;
    let url = node.url();
    let heard = tokio::task::spawn_blocking(move || {
        let client = Client::builder().gateway(url).timeout(PATIENCE).build_blocking().unwrap();
        let (ann, bob) = (client.enter_room("r", 1).unwrap(), client.enter_room("r", 2).unwrap());
        let listener = std::thread::spawn(move || {
            bob.events().find_map(|event| match event.unwrap() {
                RoomEvent::Message { from, data } => Some((from, data.parse::<String>().unwrap())),
                _ => None,
            })
        });
        ann.send("hello").unwrap();
        assert_eq!(listener.join().unwrap(), Some((ann.id(), "hello".to_owned())));
    });
    heard.await.unwrap();
}

fn room_command(node: &Process, flags: &[&str]) -> Child {
    let mut command = Command::from(keyquay());
    command.args(["room", "r", "--gateway", &node.url()]).args(flags).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

async fn type_into(node: &Process, flags: &[&str], input: &[u8]) -> std::process::Output {
    let mut child = room_command(node, flags);
    child.stdin.take().unwrap().write_all(input).await.ok();
    child.wait_with_output().await.unwrap()
}

#[tokio::test]
async fn the_command_sends_lines_as_they_are_saved_and_prints_strangers_safely() {
    let node = Process::start(&[]).await;
    let mut listeners =
        [&["--watch"][..], &["--watch", "--json"]].map(|flags| room_command(&node, flags));
    let [mut text, mut json] =
        listeners.each_mut().map(|child| BufReader::new(child.stdout.take().unwrap()).lines());
    let mut next_text =
        async || timeout(PATIENCE, text.next_line()).await.unwrap().unwrap().unwrap();
    assert_eq!(next_text().await, "ready");
    assert_eq!(json.next_line().await.unwrap().unwrap(), r#"{"event":"ready","id":null}"#);

    let id = keyquay_client::MemberId::of("r".into(), &secret("s"));
    let saved = "\u{feff}café\r\n\r\n\u{1b}[2J";
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for input in [saved.as_bytes(), &utf16] {
        let output = type_into(&node, &["--secret", "s", "--state", "a\nb"], input).await;
        assert!(output.status.success(), "{output:?}");
        for line in ["enter ID a\\nb", "message ID café", "message ID \\u{1b}[2J", "leave ID"] {
            assert_eq!(next_text().await, line.replace("ID", &format!("{id:.12}")));
        }
    }
    let mut next_json =
        async || serde_json::from_str::<Value>(&json.next_line().await.unwrap().unwrap());
    assert_eq!(next_json().await.unwrap(), json!({"event": "enter", "id": id, "state": "a\nb"}));
    assert_eq!(next_json().await.unwrap(), json!({"event": "message", "from": id, "data": "café"}));

    for (flags, input, words) in [
        (&["--json"][..], &b"{\"x\": 1}\nnot json\n"[..], "line 2 is not JSON"),
        (&[], b"caf\xe9\n", "not UTF-8"),
        (&[], &[b'x'; 70_000], "over the limit"),
    ] {
        let output = type_into(&node, flags, input).await;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.code() == Some(1) && said.contains(words), "{said}");
    }
    next_text().await;
    assert!(next_text().await.ends_with(r#" {"x":1}"#));
}
