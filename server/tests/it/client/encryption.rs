//! End-to-end encryption: what the gateway sees, and what strangers can do with that.

use std::fs;
use std::time::Duration;

use keyquay_client::{AnyJson, ErrorCode, Query, Room, RoomEvent, generate_signing_key};
use serde_json::{Value as Json, json};
use tokio::time::timeout;

use super::commands::Shell;
use super::{TTL, next_event, secret, start, texts};
use crate::harness::{PATIENCE, keyquay, shipped};

const SHARED: &str = "café anchor lantern tide";

/// The name that the gateway knows `key` by, from the vectors.
fn hidden(key: &str) -> String {
    let vectors = fs::read(shipped("docs/encryption-vectors.json")).unwrap();
    let vectors: Json = serde_json::from_slice(&vectors).unwrap();
    assert_eq!(vectors["secret"], SHARED);
    let case = vectors["cases"].as_array().unwrap().iter().find(|case| case["key"] == key);
    case.unwrap()["name"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn encrypted_values_are_renewed_replaced_and_removed_unseen() {
    let (_node, open) = start(&[]).await;
    let (private, mine) = (open.encrypted(SHARED).unwrap(), secret("mine"));
    for _ in 0..2 {
        private.put_removable("colors", "crimson", TTL, &mine).await.unwrap();
    }
    assert_eq!(texts(&private.get("colors").await.unwrap().entries), ["crimson"]);
    assert!(open.get("colors").await.unwrap().entries.is_empty());
    let seen = open.get(hidden("colors")).await.unwrap().entries;
    assert!(seen.len() == 1 && !seen[0].value.windows(7).any(|bytes| bytes == b"crimson"));

    assert_eq!(private.replace("colors", "blue", TTL, &mine).await.unwrap().replaced, 1);
    assert!(private.remove("colors", "blue", &mine).await.unwrap().removed);
    let lease = private.keep_alive("colors", "green", TTL).await.unwrap();
    assert_eq!(texts(&private.get("colors").await.unwrap().entries), ["green"]);
    lease.release().await.unwrap();
    assert!(open.get(hidden("colors")).await.unwrap().entries.is_empty());

    private.put("large", [0; 6116], TTL).await.unwrap();
    let refusal = private.put("large", [0; 6117], TTL).await.unwrap_err();
    assert_eq!(refusal.to_string(), "value is 6117 bytes; the limit is 6116");
}

#[tokio::test]
async fn junk_and_copies_are_skipped_by_gets_waits_and_watches() {
    let (_node, stranger) = start(&[]).await;
    let private = stranger.encrypted(SHARED).unwrap();
    for junk in ["", "junk", &"j".repeat(40)] {
        stranger.put(hidden("colors"), junk, TTL).await.unwrap();
    }
    private.put("colors", "red", TTL).await.unwrap();
    let sealed = stranger.get(hidden("colors")).await.unwrap().entries.pop().unwrap().value;
    let mut watch = private.watch("colors");
    assert_eq!([next_event(&mut watch).await, next_event(&mut watch).await], ["put red", "ready"]);

    stranger.put_removable(hidden("colors"), &sealed, TTL, &secret("theirs")).await.unwrap();
    let in_vain = private.wait_for("colors", 2, Duration::from_millis(50)).await.unwrap();
    assert_eq!(texts(&in_vain.entries), ["red"]);

    let (page, _) =
        tokio::join!(private.wait_for(Query::new("colors").limit(2), 2, PATIENCE), async {
            stranger.remove(hidden("colors"), &sealed, &secret("theirs")).await.unwrap();
            private.put("colors", "blue", TTL).await.unwrap()
        });
    assert_eq!(texts(&page.unwrap().entries), ["red", "blue"]);
    assert_eq!(next_event(&mut watch).await, "put blue");
}

#[tokio::test]
async fn records_are_encrypted_and_what_cannot_be_is_refused() {
    let (_node, open) = start(&[]).await;
    let (private, signer) = (open.encrypted(SHARED).unwrap(), generate_signing_key());
    let signed = private.put_signed(&signer, "colors", "red", TTL).await.unwrap();
    assert_eq!(signed.value.as_text(), Some("red"));
    assert_eq!(private.get_signed(signer.public_key(), "colors").await.unwrap(), Some(signed));
    let seen = open.get_signed(signer.public_key(), hidden("colors")).await.unwrap().unwrap();
    assert_eq!(seen.value.len(), 3 + 28);
    assert!(private.remove_signed(&signer, "colors").await.unwrap().removed);

    let hash = private.put_immutable("terms", TTL).await.unwrap().hash;
    assert_eq!(&*private.get_immutable(hash).await.unwrap().unwrap().value, b"terms");
    assert_eq!(open.get_immutable(hash).await.unwrap().unwrap().value.len(), 5 + 28);

    let record = signer.sign("colors".into(), 1, seen.expires_at, None).unwrap();
    for error in
        [private.namespace("cache").unwrap_err(), private.publish(&record).await.unwrap_err()]
    {
        assert_eq!(error.code(), Some(ErrorCode::InvalidRequest));
        assert!(error.to_string().ends_with("must be used without encryption"), "{error}");
    }
}

/// The next state or message in a room, or that someone has left.
async fn heard(room: &Room) -> String {
    loop {
        match timeout(PATIENCE, room.next()).await.unwrap().unwrap().unwrap() {
            RoomEvent::Enter(member) if Some(member.id) == room.id() => {}
            RoomEvent::Enter(member) => return format!("enter {}", member.state),
            RoomEvent::State(member) => return format!("state {}", member.state),
            RoomEvent::Message { data, .. } => return data.to_string(),
            RoomEvent::Leave(_) => return "leave".to_owned(),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_stranger_in_an_encrypted_room_learns_nothing_and_is_neither_seen_nor_heard() {
    let (_node, open) = start(&[]).await;
    let private = open.encrypted(SHARED).unwrap();
    let ann = private.enter_room("lobby", "Ann").await.unwrap();
    let sealed_state = open.room_members(hidden("lobby")).await.unwrap().remove(0).state;
    assert_eq!(sealed_state.parse::<String>().unwrap().len(), (5 + 28) / 3 * 4);
    let stranger = open.enter_room(hidden("lobby"), &sealed_state).await.unwrap();
    let bob = private.enter_room("lobby", ()).await.unwrap();
    assert_eq!([heard(&ann).await, heard(&bob).await], ["enter null", r#"enter "Ann""#]);
    assert_eq!(private.room_members("lobby").await.unwrap().len(), 2);
    assert!(open.room_members("lobby").await.unwrap().is_empty());

    ann.send(["at dawn"]).await.unwrap();
    let overheard = [heard(&stranger).await, heard(&stranger).await, heard(&stranger).await];
    let copy: AnyJson = serde_json::from_str(&overheard[2]).unwrap();
    assert!(!overheard.concat().contains("dawn"));
    stranger.send(&copy).await.unwrap();
    stranger.send(json!({"not": "base64"})).await.unwrap();
    stranger.set_state("Ann").await.unwrap();
    open.send_to_room(hidden("lobby"), &copy).await.unwrap();
    stranger.leave().await;
    ann.set_state("away").await.unwrap();
    ann.send_to(bob.id().unwrap(), 1).await.unwrap();
    private.send_to_room("lobby", 2).await.unwrap();
    ann.leave().await;
    for expected in [r#"["at dawn"]"#, r#"state "away""#, "1", "2", "leave"] {
        assert_eq!(heard(&bob).await, expected);
    }

    bob.set_state("x".repeat(735)).await.unwrap();
    let refusal = bob.set_state("x".repeat(736)).await.unwrap_err();
    assert_eq!(refusal.to_string(), "state is 738 bytes; the limit is 737");
    bob.send("x".repeat(48_000)).await.unwrap();
    assert_eq!(bob.send("x".repeat(50_000)).await.unwrap_err().code(), Some(ErrorCode::TooLarge));
}

#[tokio::test]
async fn the_commands_take_a_shared_secret_and_never_go_on_without_it() {
    let (node, open) = start(&[]).await;
    let (shell, file) = (Shell::at(node.url()), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, format!("\u{feff}{SHARED}\r\n\r\n")).unwrap();
    shell.ok(&format!("put colors red --encrypt-with-file {}", file.path().display())).await;
    assert_eq!(open.get(hidden("colors")).await.unwrap().entries.len(), 1);

    let run = |secret: &str, words: &[&str]| {
        let mut command = keyquay();
        command.args(words).env("KEYQUAY_GATEWAY", node.url()).env("KEYQUAY_ENCRYPT_WITH", secret);
        command.output().unwrap()
    };
    assert_eq!(run(SHARED, &["get", "colors"]).stdout, b"red\n");
    for secret in ["", "hunter2"] {
        let complaint = String::from_utf8(run(secret, &["put", "colors", "blue"]).stderr).unwrap();
        assert!(complaint.contains("at least 16 bytes") && !complaint.contains("hunter2"));
    }
    assert!(open.get("colors").await.unwrap().entries.is_empty());
}
