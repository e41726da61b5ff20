//! Each call of the library, against one node.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::TryStreamExt as _;
use keyquay_client::{
    ContentHash, Error, ErrorCode, Query, RouteMode, Value, blocking, generate_signing_key,
};

use super::{TTL, next_event, secret, start, texts};
use crate::harness::{PATIENCE, Process, eventually};

#[tokio::test]
async fn values_are_put_replaced_and_removed() {
    let (_node, client) = start(&["--max-ttl", "5m"]).await;
    assert_eq!(client.put("colors", "red", TTL).await.unwrap().ttl, Duration::from_secs(300));
    client.put_removable("colors", "green", TTL, &secret("s")).await.unwrap();
    assert_eq!(client.replace("colors", "blue", TTL, &secret("s")).await.unwrap().replaced, 1);
    let entries = client.get("colors").await.unwrap().entries;
    assert_eq!(texts(&entries), ["red", "blue"]);
    assert_eq!(entries[1].secret_hash, Some(secret("s").digest()));

    assert!(!client.remove("colors", "blue", &secret("wrong")).await.unwrap().removed);
    assert!(client.remove("colors", "blue", &secret("s")).await.unwrap().removed);
    assert_eq!(texts(&client.get("colors").await.unwrap().entries), ["red"]);
}

#[tokio::test]
async fn any_key_and_any_bytes_come_back_and_what_is_past_a_limit_is_not_sent() {
    let (mut node, client) = start(&[]).await;
    let bytes: Vec<u8> = (0..=255).cycle().take(Value::MAX_BYTES).collect();
    client.put("../a/?b#c %2F", &bytes, TTL).await.unwrap();
    assert_eq!(*client.get("../a/?b#c %2F").await.unwrap().entries[0].value, bytes);

    node.kill();
    let too_large = client.put("k", [0; 6145], TTL).await.unwrap_err();
    assert_eq!(too_large.code(), Some(ErrorCode::TooLarge));
    let too_brief = client.put("k", "v", Duration::from_millis(999)).await;
    assert!(matches!(too_brief, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn entries_come_page_after_page_in_either_order() {
    let (_node, client) = start(&[]).await;
    for value in ["a", "b", "c", "d", "e"] {
        client.put("letters", value, TTL).await.unwrap();
    }
    let query = Query::new("letters").limit(2);
    assert_eq!(texts(&client.get(query.clone()).await.unwrap().entries), ["a", "b"]);
    for (query, expected) in [(query.clone(), "abcde"), (query.newest_first(), "edcba")] {
        let entries: Vec<_> = client.entries(query).try_collect().await.unwrap();
        assert_eq!(texts(&entries).concat(), expected);
    }
    let query = Query::new("letters").limit(2);
    let saved = format!("{}\n", client.get(query.clone()).await.unwrap().cursor.unwrap());
    let page = client.get(query.starting_at(saved.parse().unwrap())).await.unwrap();
    assert_eq!(texts(&page.entries), ["c", "d"]);
    assert!("".parse::<keyquay_client::Cursor>().is_err());
}

#[tokio::test]
async fn a_wait_ends_when_it_is_satisfied_or_with_what_is_there() {
    let (_node, client) = start(&[]).await;
    client.put("lobby", "first", TTL).await.unwrap();
    let (started, patience) = (Instant::now(), Duration::from_millis(300));
    let alone = client.wait_for("lobby", 2, patience).await.unwrap();
    assert!(started.elapsed() >= patience);
    assert_eq!(texts(&alone.entries), ["first"]);

    let (full, changed, _) = tokio::try_join!(
        client.wait_for("lobby", 2, Duration::MAX),
        client.wait_for_change("lobby", alone.version, PATIENCE),
        client.put("lobby", "second", TTL),
    )
    .unwrap();
    assert_eq!(texts(&full.entries), ["first", "second"]);
    assert_eq!(changed.version, full.version);
}

#[tokio::test]
async fn a_watch_reports_changes_and_not_refreshes() {
    let (_node, client) = start(&[]).await;
    client.put_removable("peers", "old", TTL, &secret("s")).await.unwrap();
    let mut watch = client.watch("peers");
    assert_eq!([next_event(&mut watch).await, next_event(&mut watch).await], ["put old", "ready"]);

    client.put_removable("peers", "old", 2 * TTL, &secret("s")).await.unwrap();
    client.remove("peers", "old", &secret("s")).await.unwrap();
    assert_eq!(next_event(&mut watch).await, "remove old");
    client.put("peers", "brief", Duration::from_secs(3)).await.unwrap();
    assert_eq!(next_event(&mut watch).await, "put brief");
    assert_eq!(next_event(&mut watch).await, "expire brief");
}

#[tokio::test]
async fn an_immutable_record_is_found_by_its_hash() {
    let (_node, client) = start(&[]).await;
    let hash = ContentHash::of("terms");
    assert_eq!(client.get_immutable(hash).await.unwrap(), None);
    assert_eq!(client.put_immutable("terms", TTL).await.unwrap().hash, hash);
    assert_eq!(client.get_immutable(hash).await.unwrap().unwrap().value.as_text(), Some("terms"));
}

#[tokio::test]
async fn a_signed_record_is_followed_from_its_first_put_to_its_remove() {
    let (_node, client) = start(&[]).await;
    let signing_key = generate_signing_key();
    let newer_than = |seq| client.wait_for_signed(signing_key.public_key(), "home", seq, PATIENCE);
    let mut seq = None;
    for address in ["10.0.0.1", "10.0.0.2"] {
        let put = client.put_signed(&signing_key, "home", address, TTL);
        let (heard, put) = tokio::try_join!(newer_than(seq), put).unwrap();
        seq = Some(put.seq);
        assert_eq!(heard, Some(put));
    }
    let remove = client.remove_signed(&signing_key, "home");
    let (heard, remove) = tokio::try_join!(newer_than(seq), remove).unwrap();
    assert!(heard.is_none() && remove.removed);
}

#[tokio::test]
async fn a_signed_put_outbids_the_stored_seq_and_fits_the_longest_ttl() {
    let (_node, client) = start(&["--max-ttl", "5m"]).await;
    let signing_key = generate_signing_key();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let record = |seq| signing_key.sign("home".into(), seq, now + 200, Some(Value::default()));
    client.publish(&record(1 << 50).unwrap()).await.unwrap();
    let stale = client.publish(&record(7).unwrap()).await.unwrap_err();
    assert_eq!(stale.code(), Some(ErrorCode::StaleSequence));

    let put = client.put_signed(&signing_key, "home", "new", TTL).await.unwrap();
    assert_eq!(put.seq, (1 << 50) + 1);
    assert!((now + 270..now + 400).contains(&put.expires_at));
    assert!(client.remove_signed(&signing_key, "home").await.unwrap().removed);
}

#[tokio::test]
async fn a_node_tells_of_itself_and_of_its_caller() {
    let (node, client) = start(&[]).await;
    let status = client.status().await.unwrap();
    let (ours, theirs) = (serde_json::to_value(&status).unwrap(), node.status().await.unwrap());
    assert!(ours.as_object().unwrap().keys().eq(theirs.as_object().unwrap().keys()));
    assert_eq!(client.route("k", RouteMode::Iterative).await.unwrap().replicas, [status.id]);
    assert_eq!(client.whoami().await.unwrap(), node.address().ip());
}

#[tokio::test]
async fn a_lease_reports_an_outage_puts_its_value_back_and_cleans_up() {
    let (mut node, client) = start(&["--max-ttl", "3s"]).await;
    let mut lease = client.keep_alive("printers", "mine", TTL).await.unwrap();
    node.kill();
    assert!(lease.next_failure().await.is_transient());
    eventually("the lease lapses", || async { (!lease.is_live()).then_some(()) }).await;

    node.restart().await;
    let page = client.wait_for("printers", 1, PATIENCE).await.unwrap();
    assert_eq!(texts(&page.entries), ["mine"]);
    lease.release().await.unwrap();
    assert_eq!(client.get("printers").await.unwrap().entries, []);
}

#[tokio::test]
async fn a_private_service_takes_a_token_as_it_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let tokens = directory.path().join("tokens");
    std::fs::write(&tokens, "alice 0123456789abcdef\n").unwrap();
    let flags = ["--require-token", "--tokens-file", tokens.to_str().unwrap()];
    let (node, stranger) = start(&flags).await;
    assert_eq!(stranger.get("k").await.unwrap_err().code(), Some(ErrorCode::Unauthorized));
    let mut watch = stranger.watch("k");
    assert!(watch.next().await.unwrap().is_err() && watch.next().await.is_none());

    let alice = keyquay_client::Client::builder().gateway(node.url());
    let alice = alice.token("\u{feff}0123456789abcdef\r\n").build().unwrap();
    assert_eq!(next_event(&mut alice.watch("k")).await, "ready");
}

#[tokio::test]
async fn the_blocking_client_renews_while_its_caller_is_idle() {
    let node = Process::start(&[]).await;
    let client = blocking::Client::new(node.url()).unwrap();
    let user = std::thread::spawn(move || {
        let membership = client.namespace("ns")?.join("here", TTL)?;
        let lease = client.keep_alive("printers", "mine", Duration::from_secs(3))?;
        // A refresh moves a value behind those that were put since.
        client.put("printers", "theirs", TTL)?;
        let first = Query::new("printers").newest_first().limit(1);
        let mut page = client.get(first.clone())?;
        while texts(&page.entries) != ["mine"] || page.cursor.is_none() {
            page = client.wait_for_change(first.clone(), page.version, Duration::from_secs(1))?;
        }
        lease.release()?;
        let entries = client.entries("printers").collect::<Result<Vec<_>, _>>()?;
        assert_eq!(texts(&entries), ["theirs"]);

        let found = client.namespace("ns")?.lookup("key", 0)?;
        assert_eq!(found.map(|found| found.member.id), Some(membership.id()));
        membership.leave()
    });
    eventually("the thread ends", || async { user.is_finished().then_some(()) }).await;
    user.join().unwrap().unwrap();
}
