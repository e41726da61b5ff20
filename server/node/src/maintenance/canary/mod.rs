//! The canary: the leader uses the ring as a client would, for ever, and counts what goes missing.
//!
//! Each interval it puts one value, and reads earlier ones back through other members. The values
//! follow from the time and a secret (`series`), so all that it must remember is a small `ledger`.
//! Every census carries that, and the next leader goes on from it.

mod ledger;
mod series;

use std::sync::Arc;
use std::time::Duration;

pub(super) use ledger::Ledger;
use rand::RngExt as _;
use rand::seq::IndexedRandom as _;
use series::Series;
use tokio::time::{Instant, sleep};

use super::Election;
use crate::host::Config;
use crate::model::{Client, Consistency};
use crate::placement::{Members, Stage};
use crate::service::{Caller, Query, Service};
use crate::wire::{LookFor, Sighting};

/// Without a majority nothing is promised, so nothing could be concluded.
fn caller() -> Caller {
    Caller { client: Client::canary(), consistency: Consistency::Quorum }
}

pub(crate) struct Canary {
    pub election: Arc<Election>,
    pub service: Arc<Service>,
}

impl Canary {
    /// Reads a value for the leader.
    pub(crate) async fn look_for(&self, sample: LookFor) -> Sighting {
        let page = self.service.get(&caller(), &Query::new(sample.key)).await.ok();
        Sighting {
            found: page
                .map(|it| it.entries.iter().any(|entry| entry.value_hash == sample.value_hash)),
        }
    }

    pub(crate) async fn run(&self, interval: Duration, config: &Config) -> ! {
        let election = &*self.election;
        let fresh = Series::new(election.rng.lock().random(), interval, config);
        loop {
            sleep(fresh.until_next_slot(self.service.now())).await;
            if election.leader() == Some(election.peers.id())
                && election.vitals.health.readiness().is_ok()
            {
                let series =
                    election.canary.lock().get_or_insert_with(|| Ledger::new(fresh)).resume(fresh);
                self.put(series).await;
                self.read_back(series).await;
            }
        }
    }

    async fn put(&self, series: Series) {
        let slot = series.slot_at(self.service.now());
        if let Ok(put) = series.put(slot)
            && self.service.put(&caller(), put).await.is_ok()
        {
            self.with_ledger(series, |ledger| ledger.note_put(slot));
        }
    }

    async fn read_back(&self, series: Series) {
        let slots = self.with_ledger(series, |ledger| {
            ledger.write_off(self.service.now());
            ledger.choose_reads(self.service.now(), &mut self.election.rng.lock())
        });
        for slot in slots.into_iter().flatten() {
            let Ok(put) = series.put(slot) else { continue };
            let started = Instant::now();
            if let Some(found) = self
                .look_through_another(LookFor { key: put.key, value_hash: put.value.digest() })
                .await
            {
                let (took, now) = (started.elapsed(), self.service.now());
                self.with_ledger(series, |ledger| ledger.note_read(slot, found, took, now));
            }
        }
    }

    async fn look_through_another(&self, sample: LookFor) -> Option<bool> {
        let peers = &self.election.peers;
        let view = peers.view();
        let serving = view.others().filter(|member| member.stage == Stage::Serving);
        let gateways: Members = serving.filter(|member| peers.is_up(member)).cloned().collect();
        let gateway = gateways.choose(&mut *self.election.rng.lock());
        match gateway {
            Some(gateway) => peers.call(gateway, &sample).await.ok()?.found,
            None => self.look_for(sample).await.found,
        }
    }

    /// Another leader's ledger may have replaced ours while a request was under way.
    fn with_ledger<T>(&self, series: Series, edit: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
        self.election.canary.lock().as_mut().filter(|ledger| ledger.series() == series).map(edit)
    }
}
