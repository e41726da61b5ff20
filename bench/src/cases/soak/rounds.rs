//! The soak's claims, groups and rooms. Each round uses a new key, so that whatever a node fails to
//! forget adds up. They go through the Rust client, which meets the faults unwarned.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join_all;
use keyquay_client::{Client, Error};
use tokio::time::{sleep, timeout};

use super::{NODES, Options, Soak, claims, groups, rooms};
use crate::report::{Scorecard, Target};

/// How many rounds of each kind are under way.
const AT_ONCE: usize = 4;

/// A round that takes longer than this, besides waiting to read, has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// How late an event may be.
const LATEST: Duration = Duration::from_secs(20);

pub(super) const PAUSE: Duration = Duration::from_millis(50);

/// What one round found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) checked: usize,
    /// An account of each promise that was broken.
    pub(super) broken: Vec<String>,
}

/// One kind of round, and the sums of its findings.
struct Kind {
    names: [&'static str; 2],
    checked: Cell<usize>,
    broken: Cell<usize>,
}

pub(super) struct Rounds<'a> {
    soak: &'a Soak,
    options: &'a Options,
    kinds: [Kind; 3],
    begun: Cell<u64>,
    is_over: Cell<bool>,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(soak: &'a Soak, options: &'a Options) -> Self {
        let kinds = [
            ["Claims granted", "With a second holder, or too low a fence"],
            ["Entries of groups", "Lost from a list or a watch"],
            ["Messages due to members of rooms", "Repeated, out of order, or lost with no gap"],
        ];
        let kinds = kinds.map(|names| Kind { names, checked: 0.into(), broken: 0.into() });
        Self { soak, options, kinds, begun: 0.into(), is_over: false.into() }
    }

    /// Starts round after round until `work` is done, and finishes those under way.
    pub(super) async fn play_during(&self, work: impl Future) -> Result<()> {
        let Options { ttl, read_after, .. } = *self.options;
        let [of_claims, of_groups, of_rooms] = &self.kinds;
        tokio::try_join!(
            self.repeat(of_claims, claims::round),
            self.repeat(of_groups, async |it, key| groups::round(it, key, ttl, read_after).await),
            self.repeat(of_rooms, rooms::round),
            async {
                work.await;
                self.is_over.set(true);
                Ok(())
            },
        )?;
        Ok(())
    }

    async fn repeat(
        &self,
        kind: &Kind,
        round: impl AsyncFn(&[Client], &str) -> Result<Findings>,
    ) -> Result<()> {
        let series = || async {
            while !self.is_over.get() {
                let key = format!("round-{}", self.begun.replace(self.begun.get() + 1));
                let (clients, patience) = (self.clients()?, PATIENCE + self.options.read_after);
                let findings = timeout(patience, round(&clients, &key)).await;
                let Findings { checked, broken } =
                    findings.with_context(|| format!("{}: {key} hangs", kind.names[0]))??;
                broken.iter().for_each(|it| self.soak.mention(format_args!("{key}: {it}")));
                kind.checked.update(|sum| sum + checked);
                kind.broken.update(|sum| sum + broken.len());
            }
            anyhow::Ok(())
        };
        try_join_all((0..AT_ONCE).map(|_| series())).await.map(drop)
    }

    /// Each tries another gateway first. They are new, since a client stays where it was served.
    fn clients(&self) -> Result<Vec<Client>, Error> {
        let url = |node: usize| format!("http://127.0.0.1:{}", self.soak.ports[node % NODES]);
        let client = |first| Client::builder().gateways((first..first + NODES).map(url)).build();
        (0..NODES).map(client).collect()
    }

    pub(super) fn report(&self, card: &mut Scorecard) {
        for Kind { names, checked, broken } in &self.kinds {
            card.note(names[0], checked.get() as f64, "");
            card.judge(names[1], broken.get() as f64, "", Target::AtMost(0.0));
        }
    }

    pub(super) fn ensure_none_broken(&self) -> Result<()> {
        for Kind { names: [what, how], checked, broken } in &self.kinds {
            ensure!(checked.get() > 0, "{what}: none");
            ensure!(broken.get() == 0, "{what}: {how}: {}", broken.get());
        }
        Ok(())
    }
}

/// Repeats a call for as long as it fails in a way that may pass.
pub(super) async fn insist<T>(call: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match call().await {
            Err(error) if error.is_transient() => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

/// Gives the events that are still due time to come.
pub(super) async fn wait_until(have_come: impl Fn() -> bool) {
    let deadline = Instant::now() + LATEST;
    while !have_come() && Instant::now() < deadline {
        sleep(PAUSE).await;
    }
}
