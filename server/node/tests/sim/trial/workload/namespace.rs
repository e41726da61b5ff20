//! The members of one namespace, who join, refresh, leave and crash, and a client that lists them.

use std::time::Duration;

use keyquay_node::{Cursor, Error, Put, Query, Remove};
use keyquay_protocol::{Digest, Key, Secret, Ttl, Value};
use keyquay_redir::{self as redir, Entry, Page, Registration, Table, Tree};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Client, Workload};
use crate::trial::history::{Reading, Visit};

pub(crate) const MEMBER_TTL: Duration = Duration::from_secs(30);
const REFRESH: Duration = Duration::from_secs(10);

/// How many members are active at a time.
const MEMBERS: u64 = 3;

fn tree() -> Tree {
    Tree::new("trial".parse().unwrap())
}

/// An id in a sixteenth of the circle, so that members often share an interval of the tree.
fn any_id(rng: &mut StdRng) -> Key {
    let mut id: [u8; 20] = rng.random();
    id[0] /= 16;
    Key::from_bytes(id)
}

impl Workload {
    pub(super) fn start_namespace(&self, mut rng: StdRng) {
        for first in 0..MEMBERS {
            let (workload, mut rng) = (self.clone(), StdRng::from_rng(&mut rng));
            tokio::spawn(async move {
                for member in (first..).step_by(MEMBERS as usize) {
                    workload.be_a_member(member, &mut rng).await;
                }
            });
        }
        tokio::spawn(self.clone().list_members(rng));
    }

    async fn be_a_member(&self, member: u64, rng: &mut StdRng) {
        let (tree, secret) = (tree(), Secret::new(member.to_string()).unwrap());
        let me = Registration::new(member.to_string().parse().unwrap(), Some(any_id(rng)));
        let ttl = Ttl::try_from(MEMBER_TTL).unwrap();
        let (joins, crashes) = (rng.random_range(1..5), rng.random_bool(0.25));
        let mut due = Instant::now() + REFRESH.mul_f64(rng.random());
        for leaves in (0..joins).map(|_| false).chain((!crashes).then_some(true)) {
            sleep_until(due).await;
            let _at_work = self.at_work.read().await;
            due = Instant::now() + REFRESH;
            let Some(client) = self.any_client(rng) else { continue };
            let visit = async {
                Ok(if leaves {
                    tree.leave(&client, &me, &secret).await.is_ok()
                } else {
                    tree.join(&client, &me, Some(secret.digest()), ttl).await.is_ok()
                })
            };
            let (during, result) = client.ask(visit).await;
            let succeeded = result == Ok(true);
            client.note(|history| history.visits.push(Visit { member, leaves, during, succeeded }));
        }
    }

    /// Lists the members, or looks one up with all its successors.
    async fn list_members(self, mut rng: StdRng) {
        let tree = tree();
        loop {
            sleep(Duration::from_millis(rng.random_range(0..6000))).await;
            let _at_work = self.at_work.read().await;
            let Some(client) = self.any_client(&mut rng) else { continue };
            let list = async {
                let members = if rng.random() {
                    tree.members(&client, None, 100).await.map(|page| page.members)
                } else {
                    let found = tree.lookup(&client, any_id(&mut rng), 100).await;
                    found.map(|found| found.iter().flat_map(|it| it.in_order()).cloned().collect())
                };
                members.map_err(|error| match error {
                    redir::Error::Table(error) => error,
                    other => panic!("{other}"),
                })
            };
            if let (during, Ok(members)) = client.ask(list).await {
                let state = members.iter().map(|it| it.address.as_str().parse().unwrap()).collect();
                client.note(|history| history.listings.push(Reading { state, during }));
            }
        }
    }
}

impl Table for Client {
    type Error = Error;
    type Cursor = Cursor;

    async fn get(&self, key: Key, cursor: Option<Cursor>) -> Result<Page<Cursor>, Error> {
        let node = &self.gateway.node;
        let page = node.get(&self.caller, &Query { cursor, ..Query::new(key) }).await?;
        let entries = page.entries.into_iter().map(|entry| {
            let ttl = Duration::from_secs(entry.ttl(node.now()).into());
            Entry::new(entry.value, entry.secret_hash, ttl)
        });
        Ok(Page::new(entries.collect(), page.cursor, page.degraded))
    }

    async fn put(
        &self,
        key: Key,
        value: Value,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Option<Ttl>, Error> {
        match self.gateway.node.put(&self.caller, Put { key, value, ttl, secret_hash }).await {
            Err(Error::Removed { .. }) => Ok(None),
            stored => stored.map(|_| Some(ttl)),
        }
    }

    async fn remove(&self, key: Key, value: Value, secret: &Secret) -> Result<(), Error> {
        let (value_hash, secret_hash) = (value.digest(), secret.digest());
        let remove = Remove { key, value_hash, secret_hash, block_for: None };
        self.gateway.node.remove(&self.caller, remove).await.map(drop)
    }
}
