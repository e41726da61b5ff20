//! How often each network is answered, so that a forged source cannot turn the node on a victim.

use std::hash::{BuildHasher as _, RandomState};
use std::time::{Duration, Instant};

use keyquay_node::Client;

const REPLIES_PER_SECOND: u8 = 200;

/// Networks share a fixed number of counters, since a forger has any number of them. To use up
/// every counter would take 13 million datagrams a second.
const COUNTERS: usize = 1 << 16;

pub(super) struct Rations {
    taken: Vec<u8>,
    since: Instant,
    hasher: RandomState,
}

impl Rations {
    pub(super) fn new(now: Instant) -> Self {
        Self { taken: vec![0; COUNTERS], since: now, hasher: RandomState::new() }
    }

    /// Whether `network` may have one more reply.
    pub(super) fn take(&mut self, network: &Client, now: Instant) -> bool {
        if now - self.since >= Duration::from_secs(1) {
            self.taken.fill(0);
            self.since = now;
        }
        let taken = &mut self.taken[self.hasher.hash_one(network) as usize % COUNTERS];
        let is_left = *taken < REPLIES_PER_SECOND;
        *taken += u8::from(is_left);
        is_left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_that_has_had_its_replies_waits_for_the_next_second_and_others_do_not() {
        let network = |third| Client::from_ip([192, 0, third, 1].into()).network();
        let now = Instant::now();
        let mut rations = Rations::new(now);
        assert_eq!((0..1000).filter(|_| rations.take(&network(0), now)).count(), 200);
        // One of them may share its counter, by chance.
        assert!((1..=100).filter(|third| rations.take(&network(*third), now)).count() >= 98);
        assert!(!rations.take(&network(0), now + Duration::from_millis(999)));
        assert!(rations.take(&network(0), now + Duration::from_secs(1)));
    }
}
