//! Keeping every topic's mirror true. One task does it, so that no subscriber, however slow its
//! connection, is ever in the middle of a read that others wait for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use keyquay_protocol::MAX_PAGE_ENTRIES;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::mirror::{Mirror, exceeds_limits};
use super::topics::{Scope, Topic, Topics};
use crate::cluster::{Peers, RingClock};
use crate::coordinator::{Coordinator, Read, Watched};
use crate::host::{Clock as _, SharedRng};
use crate::model::{EntryId, Error, Order, PageShape, Position, Row, Selection};
use crate::replica::RENEWAL;

/// A change of the ring has every lease renewed, but no more often than this.
const RING_CHANGE_PAUSE: Duration = Duration::from_millis(500);

/// So many of the largest values fit a page.
const ROWS_PER_READ: usize = 40;

/// Bounds the memory of pages on their way here. A read of a row or two does not wait its turn.
const LARGE_READS_AT_ONCE: usize = 64;
const SMALL_READ_ROWS: usize = 2;

/// A replica checks about so many values in the time that it takes to read one.
const CHECKS_PER_READ: usize = 16;

pub(crate) struct Reader {
    topics: Arc<Topics>,
    coordinator: Arc<Coordinator>,
    clock: Arc<RingClock>,
    large_reads: Semaphore,
}

impl Reader {
    pub(crate) fn new(
        topics: Arc<Topics>,
        coordinator: Arc<Coordinator>,
        clock: Arc<RingClock>,
    ) -> Self {
        Self { topics, coordinator, clock, large_reads: Semaphore::new(LARGE_READS_AT_ONCE) }
    }

    /// Follows each topic from when it is opened until it has no subscribers.
    pub(crate) async fn follow_topics(&self) -> ! {
        let mut following = FuturesUnordered::new();
        loop {
            let seen = self.topics.opened.count();
            following.extend(self.topics.take_unread().into_iter().map(|topic| self.follow(topic)));
            tokio::select! {
                biased;
                () = self.topics.opened.after(seen) => {}
                Some(()) = following.next() => {}
            }
        }
    }

    /// New owners have no leases, nor has a replica that restarted, and a broken link loses hints.
    pub(crate) async fn renew_leases(&self, peers: &Peers, rng: &SharedRng) -> ! {
        loop {
            let change = peers.next_change();
            let topics = self.topics.all();
            let watched: Vec<Watched> = topics.iter().map(|topic| watched(topic)).collect();
            for (topic, is_true) in topics.into_iter().zip(self.coordinator.renew(&watched).await) {
                if !is_true {
                    topic.add_work(|state| state.work.check = true);
                }
            }
            drop(watched);
            sleep(RING_CHANGE_PAUSE).await;
            timeout(rng.jitter(RENEWAL * 3 / 4), change).await.ok();
        }
    }

    async fn follow(&self, topic: Arc<Topic>) {
        loop {
            let seen = topic.work_added.count();
            if topic.state.lock().subscribers == 0 {
                return;
            }
            // Boxed so that an idle topic is small.
            let outcome = Box::pin(self.round(&topic)).await;
            let quiet_for = {
                let state = &mut *topic.state.lock();
                (state.ended, state.loading_bytes) = (state.begun, 0);
                if let Err(error) = &outcome {
                    (state.error, state.mirror) = (Some(error.clone()), Mirror::default());
                }
                state.mirror.quiet_for(self.clock.now())
            };
            topic.changed.raise();
            let Ok(rows_read) = outcome else { return };
            // The pause keeps a busy key from multiplying the node's work.
            let pause = Duration::from_millis(5) * u32::from(rows_read > 0)
                + Duration::from_micros(20) * rows_read as u32;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            match quiet_for {
                Some(quiet_for) => {
                    topic.work_added.after_or(seen, quiet_for.saturating_sub(pause)).await
                }
                None => topic.work_added.after(seen).await,
            }
        }
    }

    /// Does the work that has gathered, and says how many rows that read.
    async fn round(&self, topic: &Topic) -> Result<usize, Error> {
        let (work, stale) = {
            let state = &mut *topic.state.lock();
            state.begun += 1;
            let work = std::mem::take(&mut state.work);
            let mut stale = work.stale_rows(&state.mirror);
            // Before a value is said to have expired, the replicas are asked if it was refreshed.
            stale.extend(state.mirror.due(self.clock.now()));
            (work, stale)
        };
        let is_a_page = matches!(topic.scope, Scope::Page { .. });
        if work.read_all || (is_a_page && !stale.is_empty()) {
            return self.read_all(topic).await;
        }
        let rows_read = self.read_rows(topic, stale).await?;
        if work.check {
            if self.coordinator.renew(&[watched(topic)]).await != [true] {
                return self.read_all(topic).await;
            }
            let mirror = &mut topic.state.lock().mirror;
            mirror.degraded = false;
            return Ok(rows_read + mirror.ids().len() / CHECKS_PER_READ);
        }
        Ok(rows_read)
    }

    async fn read_rows(&self, topic: &Topic, ids: BTreeSet<EntryId>) -> Result<usize, Error> {
        let mut reading = Reading::default();
        for chunk in Vec::from_iter(ids.iter().copied()).chunks(ROWS_PER_READ) {
            let is_large = chunk.len() > SMALL_READ_ROWS;
            self.read(topic, &Selection::Rows(chunk.to_vec()), is_large, &mut reading).await?;
        }
        reading.rows.sort_by_key(|row| Position::of(row).cursor());
        let (count, mirror) = (ids.len(), &mut topic.state.lock().mirror);
        mirror.degraded |= reading.degraded;
        mirror.apply(ids, reading.rows, self.clock.now()).map(|()| count)
    }

    async fn read_all(&self, topic: &Topic) -> Result<usize, Error> {
        let (order, limit, shape) = (Order::Oldest, MAX_PAGE_ENTRIES, PageShape::Modern);
        let mut selection =
            topic.scope.selection().unwrap_or(Selection::Page { after: None, order, limit, shape });
        let mut reading = Reading { takes_leases: true, ..Reading::default() };
        let truncated = loop {
            let end = self.read(topic, &selection, true, &mut reading).await?;
            // A stale replica may fill its page with values that the others know to be removed.
            let goes_on =
                end.is_some() && (topic.scope == Scope::Values || reading.rows.is_empty());
            match &mut selection {
                Selection::Page { after, .. } if goes_on => *after = end.and_then(Position::cursor),
                Selection::Group { after, .. } if end.is_some() => {
                    *after = end.and_then(|end| end.id.entry.writer());
                }
                _ => break end.is_some(),
            }
        };
        let (count, mirror) = (reading.rows.len() + 1, &mut topic.state.lock().mirror);
        (mirror.truncated, mirror.degraded) = (truncated, reading.degraded);
        let known: Vec<EntryId> = mirror.ids().collect();
        mirror.apply(known, reading.rows, self.clock.now()).map(|()| count)
    }

    /// Adds the live rows of `selection` to `reading`, and says where it goes on, if it does.
    async fn read(
        &self,
        topic: &Topic,
        selection: &Selection,
        is_large: bool,
        reading: &mut Reading,
    ) -> Result<Option<Position>, Error> {
        let _turn = if is_large { self.large_reads.acquire().await.ok() } else { None };
        // Nobody is left to pay for the rest of a long reading.
        if topic.state.lock().subscribers == 0 {
            return Err(Error::Unavailable);
        }
        let read = if reading.takes_leases {
            self.coordinator.read_and_watch(topic.key, selection, topic.consistency).await?
        } else {
            self.coordinator.read(topic.key, selection, topic.consistency).await?
        };
        let Read { mut rows, complete_to, degraded, .. } = read.unless_blocked()?;
        rows.retain(|row| row.value().is_some());
        reading.bytes += rows.iter().map(Row::value_bytes).sum::<usize>();
        reading.rows.append(&mut rows);
        reading.degraded |= degraded;
        topic.state.lock().loading_bytes = reading.bytes + reading.rows.len() * size_of::<Row>();
        // A value that is refreshed during a reading is listed twice, so this leaves some slack.
        if exceeds_limits(reading.rows.len() * 7 / 8, reading.bytes * 7 / 8) {
            return Err(Error::TooLargeToWatch);
        }
        Ok(complete_to)
    }
}

#[derive(Default)]
struct Reading {
    /// That asks every replica. The reading of a changed row needs only a quorum.
    takes_leases: bool,
    rows: Vec<Row>,
    bytes: usize,
    degraded: bool,
}

pub(super) fn watched(topic: &Topic) -> Watched {
    let digest = topic.state.lock().mirror.digest;
    Watched { key: topic.key, selection: topic.scope.selection(), digest }
}
