//! Different records with one `seq`: entries of a group, and a signed record.

use std::sync::LazyLock;
use std::time::Duration;

use keyquay_node::{Error, Event, GroupQuery};
use keyquay_protocol::{Grant, GroupRecord, SigningKey, Value};
use rand::RngExt as _;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::{Client, Workload, outcome};
use crate::trial::history::{Reading, Record, Setting};
use crate::world::EPOCH;

const NAME: &str = "ties";

/// The slots below this are the group's writers. This one is the signed record.
const SIGNED: usize = 2;

/// After any trial has ended.
const EXPIRES_AT: u64 = EPOCH.as_secs() + 3000;

static OWNER: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_seed([9; 32]));

static WRITERS: LazyLock<[(SigningKey, Grant); SIGNED]> = LazyLock::new(|| {
    [10, 11].map(|seed| SigningKey::from_seed([seed; 32])).map(|writer| {
        let grant = OWNER.grant(NAME, writer.public_key(), EXPIRES_AT);
        (writer, grant)
    })
});

fn record_in(entry: &GroupRecord) -> Record {
    let slot = WRITERS.iter().position(|(_, grant)| grant.writer == entry.writer).unwrap();
    Record { slot, seq: entry.seq, value: entry.value.as_ref().map(|value| value[0]) }
}

fn absent() -> [Record; SIGNED] {
    std::array::from_fn(|slot| Record { slot, seq: 0, value: None })
}

impl Workload {
    /// Watches the group at one gateway until that fails, and then at another.
    pub(super) async fn watch_group(self, mut rng: StdRng) {
        loop {
            if let Some(client) =
                self.any_client(&mut rng).filter(|_| self.network.knows_all_rows())
            {
                _ = client.ask(client.follow_group()).await;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

impl Client {
    /// The requests of one burst share `burst`, and so compete for one slot.
    pub(super) async fn use_tie(&self, burst: usize, rng: &mut StdRng) {
        let slot = burst % (SIGNED + 1);
        match rng.random_range(0..10) {
            0..3 if slot == SIGNED => self.get_tied_record().await,
            0..3 => _ = self.list_group().await,
            3 if slot != SIGNED => self.put_tied(slot, None).await,
            _ => self.put_tied(slot, Some(rng.random_range(0..3))).await,
        }
    }

    async fn put_tied(&self, slot: usize, byte: Option<u8>) {
        let (node, seq) = (&self.gateway.node, self.workload.now().as_secs() / 2);
        let value = byte.map(|byte| Value::new([byte]).unwrap());
        let put = async {
            let entry = match WRITERS.get(slot) {
                Some((_, grant)) if value.is_none() => {
                    OWNER.sign_eviction(NAME, grant.writer, seq, EXPIRES_AT)?
                }
                Some((writer, grant)) => writer.sign_entry(grant, seq, EXPIRES_AT, value)?,
                None => {
                    let record = OWNER.sign(NAME.into(), seq, EXPIRES_AT, value)?;
                    return node.put_signed(&self.caller, record).await;
                }
            };
            node.put_in_group(&self.caller, entry).await
        };
        let (during, result) = self.ask(put).await;
        let outcome = outcome(result.as_ref().map(|stored| stored.degraded));
        let state = Record { slot, seq, value: byte };
        self.note(|history| history.records.push(Setting { state, during, outcome }));
    }

    async fn get_tied_record(&self) {
        let (node, owner) = (&self.gateway.node, OWNER.public_key());
        let get = node.get_signed(&self.caller, owner, NAME.into(), None, Duration::ZERO);
        if let (during, Ok(found)) = self.ask(get).await
            && !found.degraded
        {
            let (seq, value) = found.record.map_or((0, None), |it| (it.seq, it.value));
            let state = Record { slot: SIGNED, seq, value: value.map(|value| value[0]) };
            self.note(|history| history.records_met.push(Reading { state, during }));
        }
    }

    /// Reads the group one entry a page.
    pub(crate) async fn list_group(&self) -> Option<Vec<Record>> {
        let list = async {
            let mut query =
                GroupQuery { limit: 1, ..GroupQuery::new(OWNER.public_key(), NAME.into()) };
            let (mut found, mut degraded) = (absent(), false);
            loop {
                let page = self.gateway.node.list_group(&self.caller, &query).await?;
                page.entries.iter().map(record_in).for_each(|it| found[it.slot] = it);
                (query.cursor, degraded) = (page.cursor, degraded || page.degraded);
                if query.cursor.is_none() {
                    return Ok((!degraded).then_some(found));
                }
            }
        };
        let (during, found) = self.ask(list).await;
        let found = found.ok().flatten()?;
        self.note(|history| {
            history.records_met.extend(found.map(|state| Reading { state, during }))
        });
        Some(found.into())
    }

    async fn follow_group(&self) -> Result<(), Error> {
        let watch = self.gateway.node.watch_group(&self.caller, OWNER.public_key(), NAME.into());
        let (mut watch, mut belief) = (watch.await?, absent());
        while let Some(event) = watch.next().await.transpose()? {
            match event {
                Event::Put(entry) => belief[record_in(&entry).slot] = record_in(&entry),
                Event::Remove(entry) | Event::Expire(entry) => {
                    let slot = record_in(&entry).slot;
                    belief[slot] = absent()[slot];
                }
                Event::Ready => {}
            }
            self.note(|history| history.group_belief = belief.into());
        }
        Ok(())
    }
}
