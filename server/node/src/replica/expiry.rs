//! Ending what has had its time, by the clock and in spite of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use super::Replica;
use crate::cluster::Gossip;
use crate::host::Clock as _;
use crate::model::FAR_AHEAD;
use crate::table::{PARTITIONS, decode};

const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_LOOK_AHEAD: u64 = 4;

/// Waiting for the disk now and then keeps a mass expiry from delaying clients' writes.
const STEPS_PER_FLUSH: u32 = 8;

pub(crate) struct Expiry {
    pub replica: Arc<Replica>,
    pub gossip: Arc<Gossip>,
}

impl Expiry {
    pub(crate) async fn run(self) -> ! {
        let Replica { clock, table, root, .. } = &*self.replica;
        let (mut ages, mut was_astray) = (Ages::default(), false);
        let mut ticks = 0_u64;
        loop {
            clock.tick();
            root.expire_reservations();
            let is_astray = clock.trusted().is_err();
            if is_astray && !was_astray {
                let offset_ms = clock.offset_ms();
                tracing::error!(
                    offset_ms,
                    "this node's clock is far from its peers'; it will not stamp or sweep"
                );
            }
            was_astray = is_astray;
            if self.gossip.has_checked_clock() {
                self.sweep().await;
            }
            if ticks.is_multiple_of(TICKS_PER_LOOK_AHEAD) {
                ages.note(clock.uptime(), table.next_serial());
                if table.latest_stamp() > clock.now() + FAR_AHEAD {
                    self.end_overdue(&ages).await;
                }
            }
            ticks += 1;
            sleep(TICK).await;
        }
    }

    async fn sweep(&self) {
        let Replica { clock, table, disk, .. } = &*self.replica;
        let mut steps = 0_u32;
        while table.sweep(clock.horizon()) {
            steps += 1;
            if steps.is_multiple_of(STEPS_PER_FLUSH) && disk.flush().await.is_err() {
                return;
            }
            yield_now().await;
            clock.tick();
        }
    }

    /// Removes the values that a fast clock gave too long a life. It cannot be known which clock
    /// was wrong, that one or this. But a value that has been here for its whole TTL is over.
    async fn end_overdue(&self, ages: &Ages) {
        let Replica { clock, table, disk, .. } = &*self.replica;
        for partition in 0..PARTITIONS {
            let ahead = table.stamped_after(partition, clock.now() + FAR_AHEAD);
            for value in &ahead {
                let held = ages.of(value.serial, clock.uptime());
                if value.expires_at.since(value.stamp) <= held
                    && let Some(row) = table.get_version(&value.id, value.serial)
                    && let Some(ended) = decode(&row).after_being_held(held)
                    && disk.check_backlog().is_ok()
                {
                    self.replica.accept(&ended, &ended.encode());
                }
            }
            if !ahead.is_empty() {
                yield_now().await;
            }
        }
    }
}

/// When rows were written, by the node's uptime: pairs of a time, and the serial of the next row then.
#[derive(Default)]
struct Ages(Vec<(Duration, u64)>);

impl Ages {
    const MOST: usize = 4096;

    fn note(&mut self, uptime: Duration, next_serial: u64) {
        if self.0.len() == Self::MOST {
            // The older half is thinned, which only makes its rows seem younger.
            let mut place = 0_usize;
            self.0.retain(|_| {
                place += 1;
                place > Self::MOST / 2 || place.is_multiple_of(2)
            });
        }
        if self.0.last().is_none_or(|(_, last)| *last < next_serial) {
            self.0.push((uptime, next_serial));
        }
    }

    /// For how long at least the row with `serial` has been here.
    fn of(&self, serial: u64, uptime: Duration) -> Duration {
        let first_after = self.0.get(self.0.partition_point(|(_, next)| *next <= serial));
        first_after.map_or(Duration::ZERO, |(then, _)| uptime - *then)
    }
}
