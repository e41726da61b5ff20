//! What an operator does: blocks, exports and imports. And a client that fills the ring.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use keyquay_node::{Caller, Error, ExportRow, Put, RowKinds, Timestamp};
use keyquay_protocol::{Key, Ttl, Value};
use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use tokio::time::{Instant, sleep};

use super::values::{KEYS, key};
use super::{Client, Workload, outcome};
use crate::trial::history::{Interval, Reading, Setting};
use crate::world::{World, caller};

/// The one key that is ever blocked.
pub(super) const BLOCKED_KEY: u64 = KEYS - 1;

/// How long the values live that fill a ring.
const FILLER_TTL: Duration = Duration::from_secs(45);

/// How many rows of an old export are imported into the ring that it came from.
const ROWS_REPLAYED: usize = 12;

impl Workload {
    /// Now and then takes an export, and imports part of the one before, which must undo nothing.
    pub(super) async fn keep_backups(self, mut rng: StdRng) {
        let mut rows: Vec<ExportRow> = Vec::new();
        loop {
            sleep(Duration::from_secs(rng.random_range(10..80))).await;
            let _at_work = self.at_work.read().await;
            let Some(client) = self.any_client(&mut rng) else { continue };
            // An earlier release cannot export a later one's rows, nor store them.
            if client.gateway.node.config().row_kinds != RowKinds::ALL {
                continue;
            }
            let replayed = rows
                .sample(&mut rng, if self.network.knows_all_rows() { ROWS_REPLAYED } else { 0 });
            join_all(replayed.map(|row| client.ask(client.import(row.clone())))).await;
            rows = client.back_up().await.unwrap_or(rows);
        }
    }

    /// Puts the largest values under random keys until each root has no room for another.
    pub(crate) fn fill(&self, count: usize, rng: &mut StdRng) {
        let value = Value::new(vec![0; Value::MAX_BYTES]).unwrap();
        let ttl = Ttl::try_from(FILLER_TTL).unwrap();
        for _ in 0..count {
            let Some(gateway) = self.network.any_process(rng) else { return };
            let key = Key::from_bytes(rng.random());
            let put = Put { key, value: value.clone(), ttl, secret_hash: None };
            let client = keyquay_node::Client::from_ip([192, 0, 2, 99].into());
            let filler = Caller { client, ..caller() };
            let workload = self.clone();
            tokio::spawn(async move {
                let _at_work = workload.at_work.read().await;
                gateway.run(gateway.node.put(&filler, put)).await;
                *workload.room_at.lock() = Instant::now() + FILLER_TTL + Duration::from_secs(2);
            });
        }
    }
}

impl Client {
    pub(super) async fn block_briefly(&self, rng: &mut StdRng) {
        if !self.workload.network.knows_all_rows() {
            return;
        }
        self.set_blocked(true).await;
        sleep(Duration::from_millis(rng.random_range(0..2000))).await;
        if let Some(client) = self.workload.any_client(rng) {
            client.set_blocked(false).await;
        }
    }

    pub(crate) async fn set_blocked(&self, state: bool) {
        let block = self.gateway.node.set_blocked(key(BLOCKED_KEY), state, self.caller.consistency);
        let (during, result) = self.ask(block).await;
        let outcome = outcome(result.as_ref().map(|stored| stored.degraded));
        self.note(|history| history.blocks.push(Setting { state, during, outcome }));
    }

    /// Takes an export, and reads every key of a new node into which it has been imported.
    pub(crate) async fn back_up(&self) -> Option<Vec<ExportRow>> {
        let (exported, rows) = self.ask(self.export()).await;
        let rows = rows.ok()?;
        let mut elsewhere = World::beside(&self.workload.clock);
        let host = elsewhere.add(&[]);
        elsewhere.settle().await;
        let restorer = self.workload.client_of(elsewhere.process(host)?);

        let imported = join_all(rows.iter().map(|row| restorer.import(row.clone()))).await;
        let during = Interval { end: self.workload.now(), ..exported };
        if let Some(state) = imported.into_iter().find_map(Result::err) {
            self.note(|history| history.restore_errors.push(Reading { state, during }));
        } else {
            restorer.read_all(exported.start).await;
        }
        Some(rows)
    }

    /// Reads every key that has been written to.
    pub(crate) async fn read_all(&self, since: Timestamp) {
        let keys: BTreeSet<u64> =
            self.workload.history.lock().writes.iter().map(|write| write.name.key).collect();
        join_all(keys.into_iter().map(|key| self.read(key, since))).await;
    }

    async fn export(&self) -> Result<Vec<ExportRow>, Error> {
        let (mut export, mut rows) =
            (self.gateway.node.export(self.caller.consistency), Vec::new());
        while let Some(batch) = export.next().await? {
            rows.extend(batch);
        }
        Ok(rows)
    }

    async fn import(&self, row: ExportRow) -> Result<(), Error> {
        self.gateway.node.import(row, self.caller.consistency).await.map(drop)
    }
}
