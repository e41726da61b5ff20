//! Groups through the Rust client and the command line.

use std::fs;
use std::time::Duration;

use axum::Router;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use keyquay_client::{Client, Error, ErrorCode, Event, Feed, Group, GroupEntry, blocking};
use keyquay_protocol::json::{self, GroupReply};
use keyquay_protocol::{Digest, GroupRecord, Value};
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::time::timeout;

use super::{NAME, Writer, in_secs, owner, send};
use crate::client::commands::Shell;
use crate::client::impostor;
use crate::harness::{Api, PATIENCE, Process, Ring, eventually};

const TTL: Duration = Duration::from_secs(600);

fn group_at(urls: &[String]) -> Group {
    Client::builder()
        .gateways(urls)
        .timeout(PATIENCE)
        .build()
        .unwrap()
        .group(owner().public_key(), NAME)
}

async fn values(group: &Group) -> Result<Vec<String>, Error> {
    group.entries().map_ok(|entry| entry.value.as_text().unwrap().to_owned()).try_collect().await
}

/// The next event, in words, passing over spells without a gateway.
async fn next_event(watch: &mut Feed<Event<GroupEntry>>) -> String {
    loop {
        let (name, entry) = match timeout(PATIENCE, watch.next()).await.unwrap().unwrap() {
            Ok(Event::Ready) => return "ready".into(),
            Ok(Event::Put(entry)) => ("put", entry),
            Ok(Event::Remove(entry)) => ("remove", entry),
            Err(error) if error.is_transient() => continue,
            other => panic!("{other:?}"),
        };
        return format!("{name} {}", entry.value.as_text().unwrap());
    }
}

#[tokio::test]
async fn a_writer_puts_and_leaves_until_it_is_evicted_and_a_watch_outlasts_a_restart() {
    let mut node = Process::start(&["--max-ttl", "20m"]).await;
    let (group, Writer { key: ann, .. }) = (group_at(&[node.url()]), Writer::new(1));
    let grant = group.grant(&owner(), ann.public_key(), 10 * TTL).unwrap();
    group.put(&ann, &grant, "first", 100 * TTL).await.unwrap();
    let mut watch = group.watch();
    assert_eq!(
        [next_event(&mut watch).await, next_event(&mut watch).await],
        ["put first", "ready"]
    );

    node.restart().await;
    let lease = group.keep_alive(ann.clone(), grant, "second", TTL).await.unwrap();
    assert_eq!(next_event(&mut watch).await, "put second");
    lease.release().await.unwrap();
    assert_eq!(next_event(&mut watch).await, "remove second");

    group.put(&ann, &grant, "third", TTL).await.unwrap();
    assert_eq!(group.wait_for(1, PATIENCE).await.unwrap()[0].grant, grant);
    let evicted = group.evict(&owner(), ann.public_key(), 100 * TTL).await.unwrap();
    assert!(evicted.removed && evicted.expires_at <= in_secs(1200));
    let refusal = group.put(&ann, &grant, "fourth", TTL).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::StaleSequence));
}

#[tokio::test]
async fn a_gateway_that_forges_or_repeats_an_entry_is_passed_over() {
    let (node, ann) = (Process::start(&[]).await, Writer::new(1));
    let honest = ann.sign(1, Some("honest"));
    send(&node, &honest).await.ok();
    let self_made = ann.key.grant(NAME, honest.writer, ann.grant.expires_at);
    let ended = owner().grant(NAME, honest.writer, 1);
    for lie in [
        vec![GroupRecord { value: Value::new("altered").ok(), ..honest.clone() }],
        vec![GroupRecord {
            grant: Some((self_made.signature, self_made.expires_at)),
            ..honest.clone()
        }],
        vec![GroupRecord { grant: Some((ended.signature, 1)), ..honest.clone() }],
        vec![honest.clone(), honest.clone()],
    ] {
        let entries: Vec<_> = lie.into_iter().filter_map(json::GroupEntry::of).collect();
        let is_forgery = entries.len() == 1;
        let events = format!(
            "event: put\ndata: {}\n\nevent: ready\ndata: {{}}\n\n",
            serde_json::json!(entries[0])
        );
        let page = GroupReply { entries, cursor: None, version: Digest::of(""), degraded: false };
        let page = serde_json::to_string(&page).unwrap();
        let liar = Router::new()
            .route("/v1/groups/{*rest}", axum::routing::get(page))
            .fallback(([("content-type", "text/event-stream")], events));
        let urls = [impostor(liar).await, node.url()];

        assert!(values(&group_at(&urls[..1])).await.is_err());
        assert_eq!(values(&group_at(&urls)).await.unwrap(), ["honest"]);
        if is_forgery {
            assert!(matches!(
                group_at(&urls[..1]).watch().next().await,
                Some(Err(Error::Forged { .. }))
            ));
            assert_eq!(next_event(&mut group_at(&urls).watch()).await, "put honest");
        }
    }
}

#[tokio::test]
async fn a_blocking_client_uses_a_group_under_encryption() {
    let node = Process::start(&[]).await;
    let blocked = tokio::task::spawn_blocking(move || {
        let (open, ann) = (blocking::Client::new(node.url()).unwrap(), Writer::new(1));
        let group =
            open.encrypted("a secret of sixteen bytes").unwrap().group(owner().public_key(), NAME);
        let refusal = group.put(&ann.key, &ann.grant, "v", TTL).unwrap_err();
        assert!(refusal.to_string().contains("same encryption"));
        let grant = group.grant(&owner(), ann.grant.writer, TTL).unwrap();
        group.put(&ann.key, &grant, "v", TTL).unwrap();
        assert_eq!(&*group.entries().next().unwrap().unwrap().value, b"v");
        assert_eq!(open.group(owner().public_key(), NAME).entries().count(), 0);
    });
    blocked.await.unwrap();
}

#[tokio::test]
async fn the_commands_read_a_grant_as_an_editor_saves_it_and_name_what_is_wrong_with_one() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let (owner, ann) = (shell.ok("keygen owner.pem").await, shell.ok("keygen ann.pem").await);
    let grant = shell.ok(&format!("grant fleet {} --sign owner.pem", ann.trim())).await;
    fs::write(shell.path("grant"), format!("\u{feff}\r\n{}\r\n", grant.trim())).unwrap();
    shell.ok("put-in-group fleet here --sign ann.pem --grant grant").await;
    let list = format!("list-group fleet --from {}", owner.trim());
    assert_eq!(shell.ok(&format!("{list} --wait")).await, format!("{} here\n", ann.trim()));

    for (line, words) in [
        ("put-in-group other v --sign ann.pem --grant grant", "for this group"),
        ("put-in-group fleet v --sign owner.pem --grant grant", "the writer who signs"),
        ("put-in-group fleet v --sign ann.pem --grant ann.pem", "not what `keyquay grant` prints"),
    ] {
        assert!(shell.fails(line).await.contains(words), "{line}");
    }
    assert_eq!(shell.ok("remove-from-group fleet --sign ann.pem --grant grant").await, "removed\n");
    assert!(shell.fails(&format!("{list} --wait 10ms")).await.contains("0 of 1"));

    shell.ok("put-in-group fleet again --sign ann.pem --grant grant").await;
    for (group, is_missed) in [("flet --sign owner.pem", true), ("fleet --sign owner.pem", false)] {
        let evicted = shell.run(&format!("evict {group} {}", ann.trim()), b"").await;
        let has_warned = String::from_utf8_lossy(&evicted.stderr).contains("had no entry");
        assert!(evicted.status.success() && has_warned == is_missed, "{evicted:?}");
    }
}

#[tokio::test]
async fn a_kept_entry_passes_over_a_bad_grant_file_and_takes_up_a_renewed_one() {
    let node = Process::start(&[]).await;
    let (shell, group, ann) = (Shell::at(node.url()), group_at(&[node.url()]), Writer::new(1));
    let save = |text: String| {
        fs::write(shell.path("next"), text).unwrap();
        fs::rename(shell.path("next"), shell.path("grant")).unwrap();
    };
    fs::write(shell.path("ann.pem"), ann.key.to_pem().as_bytes()).unwrap();
    save(serde_json::to_string(&ann.grant).unwrap());
    let line = format!("put-in-group {NAME} here --sign ann.pem --grant grant --ttl 3s --keep");
    let mut keeper = shell.spawn(&line);
    let mut warnings = BufReader::new(keeper.stderr.take().unwrap()).lines();
    assert_eq!(group.wait_for(1, PATIENCE).await.unwrap()[0].grant, ann.grant);

    let another = serde_json::to_string(&Writer::new(2).grant).unwrap();
    for (text, words) in [(String::new(), "cannot read grant"), (another, "another group")] {
        save(text);
        let warned =
            async { while !warnings.next_line().await.unwrap().unwrap().contains(words) {} };
        timeout(PATIENCE, warned).await.unwrap();
    }
    let renewed = owner().grant(NAME, ann.grant.writer, ann.grant.expires_at + 1);
    save(serde_json::to_string(&renewed).unwrap());
    eventually("the entry has the new grant", || async {
        (group.wait_for(1, PATIENCE).await.unwrap()[0].grant == renewed).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "takes half a minute"]
async fn a_group_of_ten_thousand_is_listed_and_watched_and_a_larger_one_only_listed() {
    const SIZE: u16 = 10_000;
    let ring = Ring::start(3, &[]).await;
    let gateway = &Api::at(ring[0].url());
    let put =
        async |number, seq| _ = send(gateway, &Writer::new(number).sign(seq, Some("v"))).await.ok();
    stream::iter(0..SIZE).for_each_concurrent(32, |number| put(number, 1)).await;

    let group = group_at(&[ring[1].url()]);
    assert_eq!(values(&group).await.unwrap().len(), usize::from(SIZE));
    let mut watch = group.watch();
    for _ in 0..SIZE {
        assert_eq!(next_event(&mut watch).await, "put v");
    }
    assert_eq!(next_event(&mut watch).await, "ready");
    put(SIZE - 1, 2).await;
    assert_eq!(next_event(&mut watch).await, "put v");

    put(SIZE, 1).await;
    let ended = timeout(PATIENCE, watch.next()).await.unwrap().unwrap().unwrap_err();
    assert_eq!(ended.code(), Some(ErrorCode::TooLarge));
    assert_eq!(values(&group).await.unwrap().len(), usize::from(SIZE) + 1);
}
