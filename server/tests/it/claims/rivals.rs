//! Rivals for one key or one `seq`, through different gateways of a ring.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::future::join_all;
use keyquay_protocol::{SigningKey, Value};
use serde_json::json;
use tokio::runtime;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep_until;

use super::{claim, fence, races};
use crate::harness::{Api, Process, Ring};

async fn race_for_free_keys(gateways: &[Process], round: &str) {
    for race in 0..races() {
        let key = &format!("{round}/{race}");
        let rivals = (gateways.iter().cycle().zip(["a", "b", "c", "d", "e", "f"]))
            .map(|(gateway, secret)| claim(gateway, key, secret, 600));
        let (won, lost): (Vec<_>, Vec<_>) =
            join_all(rivals).await.into_iter().partition(|answer| answer.status == 200);
        assert_eq!(won.len(), 1, "race {key}");
        for answer in lost {
            assert_eq!(answer.refused(409, "claimed", "")["fence"], fence(&won[0]));
        }
    }
}

#[tokio::test]
async fn of_six_rivals_exactly_one_wins_and_without_a_majority_none_does() {
    let mut ring = Ring::start(3, &[]).await;
    race_for_free_keys(&ring, "whole").await;
    ring[2].kill();
    race_for_free_keys(&ring[..2], "one-dead").await;

    ring[1].kill();
    for key in ["free", "free?consistency=available", "whole/0?consistency=available"] {
        assert!([503, 504].contains(&claim(&ring[0], key, "a", 60).await.status));
        assert_eq!(ring[0].get(&format!("/v1/claims/{key}")).await.status, 503);
    }
}

#[tokio::test]
async fn of_three_records_with_one_seq_one_is_acknowledged_and_stays() {
    let ring = Ring::start(3, &[]).await;
    let [owner, writer] = [1, 2].map(|seed| SigningKey::from_seed([seed; 32]));
    let expires_at = UNIX_EPOCH.elapsed().unwrap().as_secs() + 600;
    let grant = owner.grant("race", writer.public_key(), expires_at);
    for seq in 0..races() as u64 {
        for route in ["signed", "groups"] {
            let path = &format!("/v1/{route}/{}/race", owner.public_key());
            let puts = ring.iter().zip(["a", "b", "c"]).map(|(gateway, text)| {
                let value = Value::new(text).ok();
                let mut body = json!({"value": text, "seq": seq, "expires_at": expires_at});
                if route == "signed" {
                    let record = owner.sign(grant.key, seq, expires_at, value).unwrap();
                    body["signature"] = json!(record.signature);
                } else {
                    let record = writer.sign_entry(&grant, seq, expires_at, value).unwrap();
                    body["signature"] = json!(record.signature);
                    body["writer"] = json!(grant.writer);
                    body["grant"] = json!(grant.signature);
                    body["grant_expires_at"] = json!(expires_at);
                }
                async move { (text, gateway.put(path, body).await.status) }
            });
            let mut answers = join_all(puts).await;
            answers.sort_by_key(|(_, status)| *status);
            let [(winner, 200), (_, 409), (_, 409)] = answers[..] else { panic!("{answers:?}") };
            for gateway in ring.iter() {
                let stored = gateway.get(path).await.ok();
                assert_eq!(stored.pointer("/entries/0").unwrap_or(&stored)["value"], winner);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "keeps two cores busy for 15 seconds"]
async fn a_holder_keeps_its_claim_while_a_thousand_rivals_ask_without_pause() {
    const TTL: Duration = Duration::from_secs(5);
    let ring = Ring::start(3, &[]).await;
    // Four networks of 25 addresses, each with 10 connections.
    let gateways =
        (0..100).map(|it| ring[usize::from(it) % 3].calling_from([127, 9, it / 25, it + 1]));
    let gateways: Vec<Api> = gateways.flat_map(|gateway| vec![gateway; 10]).collect();

    let mut sent = Instant::now();
    let held = fence(&claim(&ring[0], "prize", "holder", TTL.as_secs()).await);
    let (mut rivals, refusals) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    for (gateway, rival) in gateways.into_iter().zip(0..) {
        let refusals = refusals.clone();
        rivals.spawn(async move {
            loop {
                let status = claim(&gateway, "prize", &format!("rival {rival}"), 5).await.status;
                assert_ne!(status, 200, "a rival won");
                refusals.fetch_add(usize::from(status == 409), Relaxed);
            }
        });
    }

    let renewal = json!({"secret": "holder", "fence": held, "ttl": TTL.as_secs()});
    let gateways: Vec<Api> = ring.iter().cycle().take(9).map(|node| Api::clone(node)).collect();
    let renewals = async move {
        let mut slowest = Duration::ZERO;
        for gateway in gateways {
            sleep_until((sent + TTL / 3).into()).await;
            let earlier = std::mem::replace(&mut sent, Instant::now());
            gateway.post("/v1/claims/prize", renewal.clone()).await.ok();
            assert!(earlier.elapsed() < TTL, "a renewal took {:?}", sent.elapsed());
            slowest = slowest.max(sent.elapsed());
        }
        slowest
    };
    // On the rivals' runtime, the holder would wait behind them before it even reached a node.
    let runtime = || runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let slowest = spawn_blocking(move || runtime().block_on(renewals)).await.unwrap();
    println!("{refusals:?} refusals; the slowest renewal took {slowest:?}");
    assert!(rivals.try_join_next().is_none() && refusals.load(Relaxed) > 1000);
}
