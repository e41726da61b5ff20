//! A root gives out one ballot at a time for each register, so that rivals do not outbid each other
//! for ever. This only makes for progress: a register is safe under any ballots at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::host::{Head, Queues};
use crate::model::{Register, RowId, Timestamp};

/// How long a turn lasts if its proposal does not arrive.
const TURN_TIME: Duration = Duration::from_secs(1);

/// After this long in the queue, a ballot is given out of turn.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Turns {
    queues: Arc<Queues<()>>,
    running: Mutex<BTreeMap<RowId, Running>>,
}

struct Running {
    stamp: Timestamp,
    since: Instant,
    _head: Head<()>,
}

impl Turns {
    pub(super) async fn wait(&self, id: RowId) -> Option<Head<()>> {
        timeout(LONGEST_WAIT, self.queues.head_of(id)).await.ok()
    }

    /// The ballot with `stamp` has been given out.
    pub(super) fn begin(&self, id: RowId, stamp: Timestamp, head: Head<()>) {
        self.running.lock().insert(id, Running { stamp, since: Instant::now(), _head: head });
    }

    /// Ends the turn if `register` shows that its ballot was used, or outbid.
    pub(super) fn end_if_over(&self, id: &RowId, register: &Register) {
        let is_over = |turn: &Running| {
            register.accepted.ballot.stamp >= turn.stamp || register.promised.stamp > turn.stamp
        };
        let mut running = self.running.lock();
        if running.get(id).is_some_and(is_over) {
            running.remove(id);
        }
    }

    pub(super) fn expire(&self) {
        self.running.lock().retain(|_, turn| turn.since.elapsed() < TURN_TIME);
    }
}
