//! Rivals for a claim. Each takes it if it can, renews it a few times, and mostly releases it.

use std::time::Duration;

use futures_util::future::join_all;
use keyquay_node::{Claim, Error, Holder};
use keyquay_protocol::{Digest, Key, Ttl, Value};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::time::sleep;

use super::{Client, Workload, outcome};
use crate::trial::checkers::linearizable::{Answer, Exchange, Request};
use crate::trial::history::Outcome;
use crate::world::EPOCH;

/// The rivals move on to another key this often, so that each history is short enough to search.
const KEY_LIFE_SECS: u64 = 20;

impl Workload {
    /// Starts a contest about every `pause`.
    pub(crate) async fn hold_contests(self, pause: Duration, mut rng: StdRng) {
        loop {
            sleep(pause.mul_f64(rng.random_range(0.1..1.9))).await;
            let at_work = self.at_work.clone().read_owned().await;
            if !self.network.knows_all_rows() {
                continue;
            }
            let (workload, mut rng) = (self.clone(), StdRng::from_rng(&mut rng));
            tokio::spawn(async move {
                let key = workload.now().as_secs() / KEY_LIFE_SECS;
                let rivals = 0..rng.random_range(1..=3);
                join_all(rivals.map(|_| workload.contend(key, StdRng::from_rng(&mut rng)))).await;
                drop(at_work);
            });
        }
    }

    /// Each request goes to another gateway.
    async fn contend(&self, key: u64, mut rng: StdRng) {
        let (secret, mut fence) = (rng.random(), None);
        for step in 0..rng.random_range(2..=4) {
            let request = match rng.random_range(0..10) {
                0..3 => Request::Read,
                3..5 if step > 0 => break,
                _ => {
                    let (value, ttl) = (rng.random(), Duration::from_secs(rng.random_range(1..=3)));
                    Request::Claim { secret, value, ttl, fence: fence.filter(|_| rng.random()) }
                }
            };
            let wait = Duration::from_millis(if rng.random_bool(0.1) { 700 } else { 0 });
            let Some(client) = self.any_client(&mut rng) else { return };
            match client.exchange(key, request, wait).await {
                Some(Answer::Granted { fence: granted }) => fence = Some(granted),
                Some(Answer::Held { .. }) if request != Request::Read && rng.random_bool(0.8) => {
                    return;
                }
                _ => {}
            }
            sleep(Duration::from_millis(rng.random_range(0..3) * rng.random_range(0..30))).await;
        }
        if let Some(client) = self.any_client(&mut rng).filter(|_| rng.random_bool(0.97)) {
            client.exchange(key, Request::Release { secret }, Duration::ZERO).await;
        }
    }
}

impl Client {
    /// `None` if it was refused, and changed nothing.
    async fn exchange(&self, key: u64, request: Request, wait: Duration) -> Option<Answer> {
        let answer = self.answer(format!("claim {key}").into(), request, wait);
        let (during, result) = self.ask(answer).await;
        let answer = match result {
            Ok(answer) => answer,
            Err(error) if outcome(Err(&error)) == Outcome::Refused => return None,
            Err(_) => Answer::Unknown,
        };
        let [start, end] = [during.start, during.end].map(|time| time.since(EPOCH));
        let exchange = Exchange { start, end, request, answer };
        self.note(|history| history.claims.entry(key).or_default().push(exchange));
        Some(answer)
    }

    async fn answer(&self, key: Key, request: Request, wait: Duration) -> Result<Answer, Error> {
        let (node, hash) = (&self.gateway.node, |secret: u64| Digest::of(secret.to_be_bytes()));
        let held = |Holder { value, fence, .. }| Answer::Held {
            value: u64::from_be_bytes(value[..].try_into().unwrap()),
            fence,
        };
        Ok(match request {
            Request::Claim { secret, value, ttl, fence } => {
                let (value, ttl) = (Value::new(value.to_be_bytes()).ok(), Ttl::try_from(ttl)?);
                let claim = Claim { key, secret_hash: hash(secret), value, ttl, fence };
                match node.claim(&self.caller, &claim, wait).await {
                    Err(Error::Claimed(holder)) => held(holder),
                    Err(Error::ClaimLost) => Answer::Lost,
                    granted => Answer::Granted { fence: granted?.fence },
                }
            }
            Request::Release { secret } => {
                Answer::Released(node.release(&self.caller, key, hash(secret)).await?)
            }
            Request::Read => {
                node.holder(&self.caller, key, None, wait).await?.map_or(Answer::Free, held)
            }
        })
    }
}
