//! Requests for plain and immutable values. Their names are few, so that writes often meet.

use std::time::Duration;

use keyquay_node::{Entry, Error, Page, Put, Query, Remove, Stored, Timestamp, Until};
use keyquay_protocol::{ContentHash, Digest, Key, Ttl, Value};
use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;

use super::operator::BLOCKED_KEY;
use super::{Client, outcome};
use crate::trial::history::{Get, Interval, Name, Reading, Reply, Scope, Verb, Write};
use crate::world::EPOCH;

/// The keys below this hold plain values. Each of the others stands for an immutable record.
pub(super) const KEYS: u64 = 5;

pub(crate) const SHORT_TTLS: [u64; 3] = [3, 10, 30];

/// Longer than any trial.
const LONG_TTL: u64 = 900;

/// A new secret comes into use this often, and the oldest falls out of use.
const SECRET_SECS: u64 = 20;

pub(super) fn any_name(now: Timestamp, rng: &mut StdRng) -> Name {
    let secret = now.since(EPOCH).as_secs() / SECRET_SECS + rng.random_range(0..2);
    Name { key: rng.random_range(0..KEYS), secret, value: 0 }
}

pub(crate) fn is_immutable(key: u64) -> bool {
    key >= KEYS
}

pub(super) fn key(key: u64) -> Key {
    key.to_string().into()
}

/// The name of an entry under `key`, and its expiry.
pub(super) fn shown(key: u64, entry: &Entry) -> (Name, Timestamp) {
    let numbers: Vec<u64> =
        entry.value.as_text().unwrap().split('/').map(|part| part.parse().unwrap()).collect();
    let name = Name { key, secret: numbers[1], value: numbers[2] };
    assert_eq!(entry.value, name.value());
    assert_eq!(entry.secret_hash, (key < KEYS).then(|| name.secret_hash()));
    (name, entry.expires_at)
}

fn any_ttl(rng: &mut StdRng) -> Ttl {
    let seconds = if rng.random_bool(0.35) { LONG_TTL } else { *SHORT_TTLS.choose(rng).unwrap() };
    Ttl::from_secs(seconds).unwrap()
}

impl Name {
    fn value(self) -> Value {
        Value::new(format!("{}/{}/{}", self.key, self.secret, self.value)).unwrap()
    }

    fn secret_hash(self) -> Digest {
        Digest::of(self.secret.to_string())
    }
}

impl Client {
    /// Makes one request for a value with the key and secret of `target`.
    pub(super) async fn use_value(&self, target: Name, rng: &mut StdRng) {
        let name = Name { value: rng.random_range(0..2), ..target };
        // A replace excuses the loss of any value with its secret, so most secrets have none.
        let replaces = (name.key + name.secret).is_multiple_of(3) && rng.random_bool(0.8);
        match rng.random_range(0..20) {
            0..9 if replaces => self.put(Verb::Replace, name, any_ttl(rng)).await,
            0..9 => self.put(Verb::Put, name, any_ttl(rng)).await,
            9..13 => self.remove(name, *[0, 0, 0, 0, 0, 1, 4, 12].choose(rng).unwrap()).await,
            13..19 => self.get(name.key, rng.random_range(1..12), self.workload.now()).await,
            _ => self.wait(name.key, rng.random_range(1..12)).await,
        }
    }

    pub(super) async fn use_immutable(&self, target: Name, rng: &mut StdRng) {
        let name = Name { key: KEYS + target.secret, secret: 0, value: 0 };
        let node = &self.gateway.node;
        if rng.random() {
            let ttl = any_ttl(rng);
            let put = node.put_immutable(&self.caller, name.value(), ttl);
            self.note_put(Verb::Put, name, ttl, self.ask(put).await);
        } else {
            self.get_immutable(name.key, self.workload.now()).await;
        }
    }

    /// Reads a key of either kind, for data that is as it was at some time after `since`.
    pub(crate) async fn read(&self, key: u64, since: Timestamp) {
        if key < KEYS {
            self.get(key, 100, since).await;
        } else {
            self.get_immutable(key, since).await;
        }
    }

    async fn put(&self, verb: Verb, name: Name, ttl: Ttl) {
        let secret_hash = Some(name.secret_hash());
        let put = Put { key: key(name.key), value: name.value(), ttl, secret_hash };
        let answer = match verb {
            Verb::Replace => self.ask(self.gateway.node.replace(&self.caller, put)).await,
            _ => self.ask(self.gateway.node.put(&self.caller, put)).await,
        };
        self.note_put(verb, name, ttl, answer);
    }

    fn note_put(
        &self,
        verb: Verb,
        name: Name,
        ttl: Ttl,
        (during, result): (Interval, Result<Stored, Error>),
    ) {
        let reply = match result {
            Ok(Stored { degraded: false, ttl, .. }) => {
                Reply::LivesFor(Duration::from_secs(ttl.into()))
            }
            Err(Error::Removed { blocked }) => Reply::TurnedAway { blocked },
            _ => Reply::Nothing,
        };
        let degraded = result.as_ref().map(|stored| stored.degraded);
        self.note_block(name.key, during, degraded);
        let (ttl, outcome) = (ttl.as_duration(), outcome(degraded));
        self.note(|history| history.writes.push(Write { verb, name, during, ttl, outcome, reply }));
    }

    /// With `block_secs`, this is the 2005 `rm`.
    async fn remove(&self, name: Name, block_secs: u64) {
        let remove = Remove {
            key: key(name.key),
            value_hash: name.value().digest(),
            secret_hash: name.secret_hash(),
            block_for: Ttl::from_secs(block_secs).ok(),
        };
        let (during, result) = self.ask(self.gateway.node.remove(&self.caller, remove)).await;
        let reply = match result {
            Ok(answer) if !answer.degraded => Reply::WasThere(answer.removed),
            _ => Reply::Nothing,
        };
        let degraded = result.as_ref().map(|answer| answer.degraded);
        self.note_block(name.key, during, degraded);
        let (verb, ttl, outcome) =
            (Verb::Remove, Duration::from_secs(block_secs), outcome(degraded));
        self.note(|history| history.writes.push(Write { verb, name, during, ttl, outcome, reply }));
    }

    async fn get(&self, number: u64, limit: usize, since: Timestamp) {
        let all_pages = async {
            let mut query = Query { limit, ..Query::new(key(number)) };
            let mut all = Page { entries: Vec::new(), cursor: None, degraded: false };
            loop {
                let page = self.gateway.node.get(&self.caller, &query).await?;
                all.entries.extend(page.entries);
                all.degraded |= page.degraded;
                query.cursor = page.cursor;
                if query.cursor.is_none() {
                    return Ok(all);
                }
            }
        };
        let (during, result) = self.ask(all_pages).await;
        self.note_get(number, Interval { start: since, ..during }, result);
    }

    async fn wait(&self, number: u64, count: usize) {
        let (query, until) = (Query::new(key(number)), Until::AtLeast(count));
        let wait = self.gateway.node.wait_for(&self.caller, &query, until, Duration::from_secs(1));
        let (during, result) = self.ask(wait).await;
        self.note_get(number, during, result);
    }

    async fn get_immutable(&self, key: u64, since: Timestamp) {
        let hash = ContentHash::of(Name { key, secret: 0, value: 0 }.value());
        let (during, result) = self.ask(self.gateway.node.get_immutable(&self.caller, hash)).await;
        let result = result.map(|found| Page {
            entries: Vec::from_iter(found.record),
            cursor: None,
            degraded: found.degraded,
        });
        self.note_get(key, Interval { start: since, ..during }, result);
    }

    fn note_get(&self, key: u64, during: Interval, result: Result<Page, Error>) {
        self.note_block(key, during, result.as_ref().map(|page| page.degraded));
        let Ok(Page { entries, degraded, .. }) = result else { return };
        let values = entries.iter().map(|entry| shown(key, entry)).collect();
        let scope = if degraded { Scope::Degraded } else { Scope::Whole };
        self.note(|history| history.gets.push(Get { key, during, values, scope }));
    }

    /// Notes what an answer shows of the operator's block.
    fn note_block(&self, key: u64, during: Interval, degraded: Result<bool, &Error>) {
        let state = degraded == Err(&Error::Blocked);
        assert!(!state || key == BLOCKED_KEY, "key {key} was never blocked");
        // To a lenient caller, `blocked` may be a degraded answer.
        let is_sure = self.caller.consistency == Default::default();
        if key == BLOCKED_KEY && ((state && is_sure) || degraded == Ok(false)) {
            self.note(|history| history.blocks_met.push(Reading { state, during }));
        }
    }
}
