//! What rivals are told by real nodes, which are killed and paused meanwhile, is linearizable.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::linearizable::{Answer, Exchange, Request, is_linearizable};
use crate::harness::{self, Api, Ring};

const FAULTS: usize = 8;

/// The rivals move on to another key this often, so that each history is short enough to search.
const KEY_LIFE_SECS: u64 = 2;

#[tokio::test]
#[ignore = "takes 20 seconds"]
async fn claims_are_linearizable_while_nodes_are_killed_and_paused() {
    let seed: u64 = rand::random();
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let mut ring = Ring::start(3, &[]).await;
    let gateways: Vec<Api> = ring.iter().map(|node| Api::clone(node)).collect();
    let (began, over) = (Instant::now(), CancellationToken::new());
    let rivals = (0..5).map(|_| contend(&gateways, began, &over, StdRng::from_rng(&mut rng)));
    let rivals = join_all(rivals.collect::<Vec<_>>());
    let faults = async {
        for fault in 0..FAULTS {
            let (victim, length) = (rng.random_range(0..3), rng.random_range(300..1500));
            ring[victim].signal(Signal::STOP);
            if fault % 2 == 0 {
                // Every other time it is a second node, which leaves no majority.
                ring[(victim + fault / 2 % 2) % 3].spawn();
            }
            sleep(Duration::from_millis(length)).await;
            ring[victim].signal(Signal::CONT);
            ring.whole().await;
            sleep(Duration::from_millis(length / 2)).await;
        }
        over.cancel();
    };
    let mut history: Vec<(u64, Exchange)> = join(rivals, faults).await.0.concat();

    let count =
        |wanted: fn(&Answer) -> bool| history.iter().filter(|it| wanted(&it.1.answer)).count();
    let granted = count(|it| matches!(it, Answer::Granted { .. }));
    println!(
        "{} requests, {granted} granted, {} unknown",
        history.len(),
        count(|it| *it == Answer::Unknown)
    );
    assert!(granted > 20 && count(|it| matches!(it, Answer::Held { .. })) > 20);
    history.sort_by_key(|(key, _)| *key);
    for of_one_key in history.chunk_by(|one, next| one.0 == next.0) {
        let exchanges: Vec<Exchange> = of_one_key.iter().map(|(_, it)| it.clone()).collect();
        assert!(is_linearizable(&exchanges), "{exchanges:#?}");
    }
}

async fn contend(
    gateways: &[Api],
    began: Instant,
    over: &CancellationToken,
    mut rng: StdRng,
) -> Vec<(u64, Exchange)> {
    let mut history = Vec::new();
    while !over.is_cancelled() {
        let (key, secret) = (began.elapsed().as_secs() / KEY_LIFE_SECS, rng.random());
        let mut claim = || Request::Claim {
            secret,
            value: rng.random(),
            ttl: Duration::from_secs(1),
            fence: None,
        };
        for request in [claim(), Request::Read, claim(), Request::Release { secret }] {
            let (gateway, start) =
                (&gateways[rng.random_range(0..gateways.len())], began.elapsed());
            if let Some(answer) = ask(gateway, key, request).await {
                history.push((key, Exchange { start, end: began.elapsed(), request, answer }));
            }
            sleep(Duration::from_millis(rng.random_range(0..30))).await;
        }
    }
    history
}

/// `None` if it was refused, and changed nothing.
async fn ask(gateway: &Api, key: u64, request: Request) -> Option<Answer> {
    let post = |route: &str, body: Value| {
        gateway.request(Method::POST, &format!("/v1/{route}/{key}")).json(&body)
    };
    let sending = match request {
        Request::Claim { secret, value, ttl, .. } => post(
            "claims",
            json!({"secret": secret.to_string(), "value": value.to_string(), "ttl": ttl.as_secs()}),
        ),
        Request::Release { secret } => post("release", json!({"secret": secret.to_string()})),
        Request::Read => gateway.request(Method::GET, &format!("/v1/claims/{key}")),
    };
    // Rivals give up on a paused node, which then carries out their requests when it wakes.
    let Some(reply) = harness::Answer::if_any(sending.timeout(Duration::from_millis(400))).await
    else {
        return Some(Answer::Unknown);
    };
    let body = reply.json();
    let fence = || body["fence"].as_u64().unwrap();
    Some(match (reply.status, request) {
        (429 | 503, _) => return None,
        (504, _) => Answer::Unknown,
        (200, Request::Claim { .. }) => Answer::Granted { fence: fence() },
        (200, Request::Release { .. }) => Answer::Released(body["released"] == true),
        (404, Request::Read) => Answer::Free,
        (200 | 409, _) => {
            Answer::Held { value: body["value"].as_str().unwrap().parse().unwrap(), fence: fence() }
        }
        _ => panic!("{body}"),
    })
}
