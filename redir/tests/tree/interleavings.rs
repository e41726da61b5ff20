//! Joins, refreshes, leaves, crashes and readings all at once, request by request, in an order that
//! a seed draws. `KEYQUAY_SEEDS=0..1000` runs more seeds.

use std::collections::BTreeSet;
use std::ops::Range;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use keyquay_redir::{Key, Ttl};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};

use crate::model::{Model, registration, secret_of};
use crate::table::step;

type Operation<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Most hosts are busy most of the time, and yet no refresh is late.
const TURN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Out,
    Joining,
    In,
    Leaving,
    Crashed,
}

struct Host<'a> {
    id: Key,
    ttl: Duration,
    phase: Phase,
    /// When it is to refresh or, after a crash, has expired.
    due_at: Duration,
    operation: Option<Operation<'a, ()>>,
}

/// A lookup of a key, or a listing.
struct Reading<'a> {
    key: Option<Key>,
    /// The hosts that have been members ever since it began.
    required: BTreeSet<Key>,
    /// The hosts that have not been out all that time.
    allowed: BTreeSet<Key>,
    operation: Operation<'a, Vec<Key>>,
}

impl<'a> Host<'a> {
    fn take_turn(&mut self, model: &'a Model, now: Duration, rng: &mut StdRng) {
        // Waves, so that crowds form and then dissolve around the hosts that have long lives.
        let is_growing = (now.as_secs() / 20).is_multiple_of(2);
        let odds_of_going =
            if is_growing || self.ttl > Duration::from_secs(60) { 1000 } else { 30 };
        if !matches!(self.phase, Phase::Out | Phase::Crashed) && rng.random_ratio(1, odds_of_going)
        {
            (self.phase, self.due_at, self.operation) = (Phase::Crashed, now + self.ttl, None);
        }
        if let Some(operation) = &mut self.operation {
            if step(operation.as_mut()).is_ready() {
                self.operation = None;
                self.phase = if self.phase == Phase::Leaving { Phase::Out } else { Phase::In };
            }
            return;
        }
        match self.phase {
            Phase::Out if rng.random_ratio(1, if is_growing { 40 } else { 200 }) => {
                self.phase = Phase::Joining;
                self.join(model, now);
            }
            Phase::In if rng.random_ratio(1, odds_of_going) => {
                let (member, secret) = (registration(self.id), secret_of(self.id));
                self.phase = Phase::Leaving;
                self.operation = Some(Box::pin(async move {
                    assert_eq!(model.tree().leave(&model.table, &member, &secret).await, Ok(true));
                }));
            }
            Phase::In if now >= self.due_at => self.join(model, now),
            Phase::Crashed if now >= self.due_at => self.phase = Phase::Out,
            _ => {}
        }
    }

    fn join(&mut self, model: &'a Model, now: Duration) {
        let (member, secret_hash) = (registration(self.id), Some(secret_of(self.id).digest()));
        let ttl = Ttl::try_from(self.ttl).expect("it is not zero");
        self.due_at = now + self.ttl / 3;
        self.operation = Some(Box::pin(async move {
            assert_eq!(model.tree().join(&model.table, &member, secret_hash, ttl).await, Ok(ttl));
        }));
    }
}

impl<'a> Reading<'a> {
    fn begin(model: &'a Model, hosts: &[Host<'_>], rng: &mut StdRng) -> Self {
        let tree = model.tree().starting_at(rng.random_range(0..=4));
        let mut near = *hosts[rng.random_range(0..hosts.len())].id.as_bytes();
        near[rng.random_range(0..6)] = rng.random();
        let key = rng.random_ratio(19, 20).then_some(Key::from_bytes(near));
        let operation = Box::pin(async move {
            let members = match key {
                Some(key) => {
                    let found = tree.lookup(&model.table, key, 0).await.expect("an answer");
                    found.map(|found| found.member).into_iter().collect()
                }
                None => {
                    let page = tree.members(&model.table, None, 1000).await.expect("a page");
                    assert_eq!(page.cursor, None);
                    page.members
                }
            };
            members.iter().map(|member| member.id).collect()
        });
        let required = hosts.iter().map(|host| host.id).collect();
        let mut reading = Self { key, required, allowed: BTreeSet::new(), operation };
        hosts.iter().for_each(|host| reading.note(host));
        reading
    }

    fn note(&mut self, host: &Host<'_>) {
        if host.phase != Phase::In {
            self.required.remove(&host.id);
        }
        if host.phase != Phase::Out {
            self.allowed.insert(host.id);
        }
    }

    fn check(&self, found: &[Key]) {
        assert!(
            found.iter().all(|id| self.allowed.contains(id)),
            "one that is gone is in {found:?}"
        );
        let Some(key) = self.key else {
            return assert!(self.required.iter().all(|id| found.contains(id)), "one is not listed");
        };
        let round_from_key = |id: &Key| (*id < key, *id);
        if let Some(closest) = self.required.iter().map(round_from_key).min() {
            assert!(
                found.first().is_some_and(|id| round_from_key(id) <= closest),
                "{key} gave {found:?}"
            );
        }
    }
}

fn seeds() -> Range<u64> {
    let text = std::env::var("KEYQUAY_SEEDS").unwrap_or_else(|_| "4..8".into());
    let (first, end) = text.split_once("..").expect("KEYQUAY_SEEDS is FIRST..END");
    first.parse().expect("a number")..end.parse().expect("a number")
}

#[test]
fn every_member_is_found_and_none_that_has_gone_however_operations_overlap() {
    for seed in seeds() {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let model = &Model::new(seed, [10, 4, 16][seed as usize % 3]);
        let host = |_| {
            // Ids that share their first bytes crowd the same intervals.
            let mut bytes: [u8; 20] = rng.random();
            bytes[..rng.random_range(0..4)].fill(0x55);
            let ttl = Duration::from_secs([15, 20, 120][rng.random_range(0..3)]);
            let id = Key::from_bytes(bytes);
            Host { id, ttl, phase: Phase::Out, due_at: Duration::ZERO, operation: None }
        };
        let mut hosts: Vec<_> = (0..32).map(host).collect();
        let mut readings: Vec<_> = (0..3).map(|_| Reading::begin(model, &hosts, rng)).collect();

        for turn in 0..16_000 {
            model.pass(TURN);
            let index = rng.random_range(0..hosts.len());
            hosts[index].take_turn(model, TURN * turn, rng);
            readings.iter_mut().for_each(|reading| reading.note(&hosts[index]));

            if let Some(reading) = readings.get_mut(rng.random_range(0..4))
                && let Poll::Ready(found) = step(reading.operation.as_mut())
            {
                reading.check(&found);
                *reading = Reading::begin(model, &hosts, rng);
            }
        }
    }
}
