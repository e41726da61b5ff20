//! The node's time: a hybrid logical clock for stamps, and a check of the wall clock against the peers'.
//!
//! Peers' clocks are remembered relative to our monotonic clock, so a step of our own wall clock
//! is caught at the next reading, before it can stamp or sweep anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::NodeId;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::horizon::Horizon;
use crate::host::Clock;
use crate::model::{MAX_SKEW, Timestamp};

/// How many peers, the most recently heard, have a vote.
const VOTERS: usize = 7;

pub(crate) struct RingClock {
    wall: Arc<dyn Clock>,
    started: Instant,
    last_stamp: Mutex<Timestamp>,
    poll: RwLock<Poll>,
    horizon: RwLock<Horizon>,
}

#[derive(Default)]
struct Poll {
    /// What each peer's clock read when ours was started, the latest sample last.
    samples: VecDeque<(NodeId, Timestamp)>,
    /// The same readings in order.
    sorted: Vec<Timestamp>,
    /// A newcomer has no vote, so that it yields even to a ring of one.
    abstain: bool,
}

impl RingClock {
    pub(crate) fn new(wall: Arc<dyn Clock>) -> Self {
        Self {
            wall,
            started: Instant::now(),
            last_stamp: Mutex::default(),
            poll: RwLock::default(),
            horizon: RwLock::new(Horizon::new(Timestamp::ZERO)),
        }
    }

    /// This node's own clock, right or wrong.
    pub(crate) fn wall(&self) -> Timestamp {
        self.wall.now()
    }

    /// The wall clock, unless most clocks in the ring are far to one side of it: then theirs.
    pub(crate) fn trusted(&self) -> Result<Timestamp, Timestamp> {
        let wall = self.wall.now();
        let poll = self.poll.read();
        let half = (poll.sorted.len() + usize::from(!poll.abstain)) / 2;
        let (Some(high), Some(low)) = (poll.sorted.get(half), poll.sorted.iter().rev().nth(half))
        else {
            return Ok(wall);
        };
        let elapsed = self.started.elapsed();
        let (low, high) = (*low + elapsed, *high + elapsed);
        if wall > high + MAX_SKEW {
            Err(high)
        } else if wall < low - MAX_SKEW {
            Err(low)
        } else {
            Ok(wall)
        }
    }

    /// How far the wall clock is ahead of the median of the peers'.
    pub(crate) fn offset_ms(&self) -> i64 {
        let poll = self.poll.read();
        poll.sorted.get(poll.sorted.len() / 2).map_or(0, |median| {
            let theirs = *median + self.started.elapsed();
            self.wall().as_micros().wrapping_sub(theirs.as_micros()).cast_signed() / 1000
        })
    }

    /// A stamp later than `above`, and no earlier than `now`. The microsecond before it is left
    /// free, for removes.
    ///
    /// It is also later than this clock's last and than `latest`, unless those are further ahead
    /// than skew explains. So a stamp from a wrong clock spreads to no other entry.
    pub(crate) fn stamp(&self, now: Timestamp, latest: Timestamp, above: Timestamp) -> Timestamp {
        let mut last = self.last_stamp.lock();
        let plausible = [*last, latest].into_iter().filter(|stamp| *stamp <= now + 2 * MAX_SKEW);
        *last = plausible.map(|stamp| stamp.next().next()).fold(now, Ord::max);
        Ord::max(*last, above.next().next())
    }

    /// The time up to which rows may be erased.
    pub(crate) fn horizon(&self) -> Timestamp {
        let now = self.now();
        self.horizon.read().at(now)
    }

    /// At the start: the time since `last_known` counts as a step, since nobody watched it pass.
    pub(crate) fn resume(&self, last_known: Option<Timestamp>) {
        let now = self.now();
        *self.horizon.write() = Horizon::new(last_known.map_or(now, |known| known.min(now)));
    }

    /// Moves the horizon on. To be called a few times a second.
    pub(crate) fn tick(&self) {
        let now = self.now();
        if let Some(step_secs) = self.horizon.write().tick(now) {
            tracing::info!(
                step_secs,
                "the time has jumped, by a stop or a step of the clock; expired rows stay a while"
            );
        }
    }

    /// How long this node has run, whatever any clock has done.
    pub(crate) fn uptime(&self) -> Duration {
        self.horizon.read().uptime()
    }

    pub(crate) fn is_steady(&self) -> bool {
        self.horizon.read().is_steady()
    }

    /// A peer whose clock has long been steady reads `time`. If ours agrees, it is not in doubt.
    pub(super) fn confirm(&self, time: Timestamp) {
        let now = self.now();
        if now.since(time).max(time.since(now)) <= MAX_SKEW {
            self.horizon.write().believe(now);
        }
    }

    /// For a newcomer, which has not watched the clock: it erases no more than a peer does, or it
    /// would skip as expired the rows that it is to take over.
    pub(super) fn share_doubt(&self, horizon: Timestamp) {
        if horizon + 2 * MAX_SKEW < self.horizon() {
            self.horizon.write().believe(horizon);
        }
    }

    /// Notes that `peer`'s clock read `time` at some moment since it was `asked`.
    ///
    /// A slow reply says little, as the delay may have been all on one way. So what was believed of
    /// that clock, or else of ours, is moved only as far as the reply requires.
    pub(super) fn sample(&self, peer: NodeId, time: Timestamp, asked: Instant) {
        let (elapsed, mut poll) = (self.started.elapsed(), self.poll.write());
        let known = poll.samples.iter().find(|(id, _)| *id == peer);
        let believed = known.map_or_else(|| self.wall() - elapsed, |(_, at_start)| *at_start);
        let at_start = believed.min(time - asked.duration_since(self.started)).max(time - elapsed);
        poll.samples.retain(|(id, _)| *id != peer);
        if poll.samples.len() == VOTERS {
            poll.samples.pop_front();
        }
        poll.samples.push_back((peer, at_start));
        poll.sort();
    }

    /// A peer that is merely down keeps its vote: a node cut off is no likelier to be right.
    pub(super) fn set_voters(&self, abstain: bool, votes: impl Fn(NodeId) -> bool) {
        let mut poll = self.poll.write();
        poll.abstain = abstain;
        poll.samples.retain(|(id, _)| votes(*id));
        poll.sort();
    }
}

impl Poll {
    fn sort(&mut self) {
        self.sorted = self.samples.iter().map(|(_, time)| *time).collect();
        self.sorted.sort_unstable();
    }
}

/// The best time known: the ring's, if this node's clock is astray.
impl Clock for RingClock {
    fn now(&self) -> Timestamp {
        self.trusted().unwrap_or_else(|theirs| theirs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tests::at;

    struct Stopped(Timestamp);

    impl Clock for Stopped {
        fn now(&self) -> Timestamp {
            self.0
        }
    }

    fn clock(own: u64, peers: &[u64]) -> RingClock {
        let clock = RingClock::new(Arc::new(Stopped(at(own))));
        for (name, time) in (0..).zip(peers) {
            clock.sample(NodeId::from_bytes([name; 20]), at(*time), Instant::now());
        }
        clock
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_is_astray_only_when_most_of_the_ring_disagrees() {
        assert_eq!(clock(200, &[100, 101]).trusted(), Err(at(101)));
        assert_eq!(clock(50, &[100, 101]).trusted(), Err(at(100)));
        assert_eq!(clock(100, &[101, 200]).trusted(), Ok(at(100)));
        assert_eq!(clock(100, &[200]).trusted(), Ok(at(100)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reply_moves_no_clock_whichever_way_was_slow() {
        for (own, earlier, read) in [
            (110, &[][..], 100),
            (110, &[], 110),
            (9000, &[100, 100], 100),
            (9000, &[100, 100], 110),
        ] {
            let (clock, asked) = (clock(own, earlier), Instant::now());
            tokio::time::advance(Duration::from_secs(10)).await;
            for name in 0..2 {
                clock.sample(NodeId::from_bytes([name; 20]), at(read), asked);
            }
            assert_eq!(clock.now(), at(110), "{own} {read}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_yields_to_a_ring_of_one() {
        let newcomer = clock(100, &[200]);
        newcomer.set_voters(true, |_| true);
        assert_eq!(newcomer.now(), at(200));
    }

    #[tokio::test(start_paused = true)]
    async fn stamps_rise_though_the_clock_falls() {
        let clock = clock(0, &[]);
        assert_eq!(clock.stamp(at(10), at(5), at(5)), at(10));
        assert_eq!(clock.stamp(at(7), at(5), at(5)), at(10).next().next());
        assert_eq!(clock.stamp(at(7), at(11), at(5)), at(11).next().next());
        assert_eq!(clock.stamp(at(7), at(5), at(20)), at(20).next().next());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stamp_that_is_far_ahead_is_outranked_but_not_passed_on() {
        let clock = clock(0, &[]);
        assert_eq!(clock.stamp(at(9000), at(0), at(0)), at(9000));
        assert_eq!(clock.stamp(at(10), at(9000), at(9000)), at(9000).next().next());
        assert_eq!(clock.stamp(at(11), at(9000), at(0)), at(11));
    }
}
