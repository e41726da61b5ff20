//! The routes for groups.

use futures_util::future::join;
use keyquay_protocol::{GroupRecord, Key, SignedRecord, SigningKey, Value};
use serde_json::json;

use super::{NAME, Writer, in_secs, owner, path, send, values};
use crate::harness::{Events, Process, Ring, keyquay};

#[tokio::test]
async fn each_writer_has_one_entry_which_gives_way_only_to_a_higher_seq() {
    let (node, ann, bob) = (Process::start(&[]).await, Writer::new(1), Writer::new(2));
    let second = ann.sign(2, Some("ann 2"));
    for record in [&ann.sign(1, Some("ann 1")), &bob.sign(1, Some("bob")), &second, &second] {
        assert_eq!(send(&node, record).await.ok()["seq"], record.seq);
    }
    for stale in [ann.sign(1, Some("old")), ann.sign(2, Some("other")), ann.sign(1, None)] {
        let problem = send(&node, &stale).await.refused(409, "stale_sequence", "seq");
        assert_eq!(problem["current_seq"], 2);
    }
    // Junk under the group's own 160 bits is in another key space.
    node.fill(&Key::of_signed(second.owner, second.key).to_string(), &["junk"; 20]).await;
    assert_eq!(values(&node).await, ["ann 2", "bob"]);

    assert_eq!(send(&node, &ann.sign(2, None)).await.ok()["removed"], true);
    send(&node, &second).await.refused(409, "stale_sequence", "2");
    assert_eq!(values(&node).await, ["bob"]);
}

#[tokio::test]
async fn a_bad_grant_or_signature_stores_nothing() {
    let (node, ann, bob) = (Process::start(&[]).await, Writer::new(1), Writer::new(2));
    let entry = ann.sign(1, Some("v"));
    let self_made = ann.key.grant(NAME, entry.writer, ann.grant.expires_at);
    let elsewhere = owner().grant("other", entry.writer, ann.grant.expires_at);
    for forged in [
        GroupRecord { value: Value::new("w").ok(), ..entry.clone() },
        GroupRecord { grant: bob.sign(1, None).grant, ..entry.clone() },
        GroupRecord { grant: Some((self_made.signature, self_made.expires_at)), ..entry.clone() },
        GroupRecord { grant: Some((elsewhere.signature, elsewhere.expires_at)), ..entry.clone() },
        GroupRecord { grant: None, ..ann.sign(1, None) },
        GroupRecord { writer: entry.writer, grant: entry.grant, ..bob.sign(1, None) },
    ] {
        send(&node, &forged).await.refused(403, "bad_signature", "grant");
    }
    let short = owner().grant(NAME, entry.writer, entry.expires_at - 1);
    let outlasting = GroupRecord { grant: Some((short.signature, short.expires_at)), ..entry };
    send(&node, &outlasting).await.refused(400, "invalid_request", "grant_expires_at");

    let year = owner().grant(NAME, ann.grant.writer, in_secs(365 * 86_400));
    let until =
        |expires_at| ann.key.sign_entry(&year, 1, expires_at, Value::new("v").ok()).unwrap();
    send(&node, &until(year.expires_at)).await.refused(400, "invalid_request", "max_ttl");
    assert_eq!(node.status().await.unwrap()["records"], 0);
    send(&node, &until(in_secs(60))).await.ok();
}

#[tokio::test]
async fn the_owner_shuts_out_a_writer_that_has_taken_the_highest_seq() {
    let (node, ann) = (Process::start(&[]).await, Writer::new(1));
    let last = SignedRecord::MAX_SEQ;
    send(&node, &ann.sign(last, Some("squatting"))).await.ok();
    for (lasts, removed) in [(60, true), (600, false), (30, false)] {
        let eviction = owner().sign_eviction(NAME, ann.grant.writer, last, in_secs(lasts)).unwrap();
        assert_eq!(
            send(&node, &eviction).await.ok(),
            json!({"removed": removed, "degraded": false})
        );
    }
    for seq in [1, last] {
        send(&node, &ann.sign(seq, Some("again"))).await.refused(409, "stale_sequence", "");
    }
    assert!(values(&node).await.is_empty());
}

#[tokio::test]
async fn pages_come_in_order_of_writer_and_skip_what_was_removed() {
    let node = Process::start(&[]).await;
    let mut expected = Vec::new();
    for (writer, number) in (0..30).map(Writer::new).zip(0..) {
        let stays = number % 3 != 0;
        send(&node, &writer.sign(1, stays.then_some("v"))).await.ok();
        expected.extend(stays.then(|| writer.grant.writer.to_string()));
    }
    expected.sort();
    let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = node.get(&format!("{}?limit=7&cursor={from}", path("groups"))).await.ok();
        listed.extend(page["entries"].as_array().unwrap().iter().map(|it| it["writer"].clone()));
        cursor = page["cursor"].as_str().map(str::to_owned);
    }
    assert_eq!(listed, expected);

    let version = node.get(&format!("{}?limit=7", path("groups"))).await.ok()["version"].take();
    let wait = format!("{}?limit=7&wait=55&after={}", path("groups"), version.as_str().unwrap());
    node.get(&wait).await.refused(413, "too_large", "limit");
}

#[tokio::test]
async fn a_group_is_waited_on_and_watched_through_other_gateways() {
    let (ring, ann, bob) = (Ring::start(3, &[]).await, Writer::new(1), Writer::new(2));
    send(&ring[0], &ann.sign(1, Some("ann 1"))).await.ok();
    let mut events = Events::at(&ring[1], &path("watch-group")).await;
    assert_eq!([events.next().await, events.next().await], ["put ann 1", "ready"]);

    let mut query = "min=2".to_owned();
    for (record, event) in [
        (bob.sign(1, Some("bob")), "put bob"),
        (ann.sign(2, Some("ann 2")), "put ann 2"),
        (bob.sign(1, None), "remove bob"),
    ] {
        let wait = format!("{}?wait=55&{query}", path("groups"));
        let (waited, _) = join(ring[2].get(&wait), send(&ring[0], &record)).await;
        assert_eq!(waited.ok(), ring[0].get(&path("groups")).await.ok());
        assert_eq!(events.next().await, event);
        query = format!("after={}", waited.ok()["version"].as_str().unwrap());
    }
    let brief = ann.key.sign_entry(&ann.grant, 3, in_secs(3), Value::new("ann 3").ok()).unwrap();
    send(&ring[0], &brief).await.ok();
    assert_eq!([events.next().await, events.next().await], ["put ann 3", "expire ann 3"]);
}

#[tokio::test]
async fn a_group_is_exported_with_its_evictions_and_is_blocked_by_its_owners_key() {
    let [mut old, mut new] = [(); 2].map(|()| Process::new(&[]).with_admin_port());
    join(old.restart(), new.restart()).await;
    let admin = |node: &Process, arguments: &[&str]| {
        let output =
            keyquay().args(["admin", "--admin", &node.admin_url()]).args(arguments).output();
        output.map(|output| (output.status.success(), output.stdout)).unwrap()
    };
    let (ann, bob) = (Writer::new(1), Writer::new(2));
    send(&old, &ann.sign(1, Some("ann"))).await.ok();
    send(&old, &owner().sign_eviction(NAME, bob.grant.writer, 9, in_secs(600)).unwrap()).await.ok();

    let file = tempfile::NamedTempFile::new().unwrap();
    let import = |export: &[u8]| {
        std::fs::write(&file, export).unwrap();
        let mut import = keyquay();
        import.args(["admin", "--admin", &new.admin_url(), "import"]);
        import.stdin(file.reopen().unwrap()).output().unwrap().status.success()
    };
    let export = String::from_utf8(admin(&old, &["export"]).1).unwrap();
    let stranger = SigningKey::from_seed([9; 32]).public_key().to_string();
    assert!(!import(export.replace(&ann.grant.writer.to_string(), &stranger).as_bytes()));
    assert!(import(export.as_bytes()));
    assert_eq!(values(&new).await, ["ann"]);
    send(&new, &bob.sign(9, Some("bob"))).await.refused(409, "stale_sequence", "9");

    assert!(admin(&new, &["block", NAME, "--from", &owner().public_key().to_string()]).0);
    new.get(&path("groups")).await.refused(451, "blocked", "");
    send(&new, &ann.sign(2, Some("ann"))).await.refused(451, "blocked", "");
}
