//! A round of claims: rivals at every gateway wait for one key, and each has it in turn.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use keyquay_client::Client;
use tokio::time::sleep;

use super::rounds::{Findings, PAUSE, insist};

const RIVALS: usize = 6;
const TTL: Duration = Duration::from_secs(3);

/// How likely a holder is to stay long enough to renew, and to go without a release.
const RARELY: f64 = 0.03;

/// What the holders so far have been promised.
struct Promised {
    fence: u64,
    /// Nobody else may have the key before this.
    until: Instant,
}

impl Promised {
    /// What is wrong with a grant at `now`, if anything.
    fn objection_to(&self, fence: u64, now: Instant) -> Option<String> {
        if now < self.until {
            Some(format!("granted {:?} before the last holder's time was up", self.until - now))
        } else {
            (fence <= self.fence).then(|| format!("fence {fence} came after {}", self.fence))
        }
    }
}

pub(super) async fn round(clients: &[Client], key: &str) -> Result<Findings> {
    let promised = RefCell::new(Promised { fence: 0, until: Instant::now() });
    let rivals = clients.iter().cycle().take(RIVALS).map(|it| take_turn(it, key, &promised));
    let broken = try_join_all(rivals).await?.into_iter().flatten().collect();
    Ok(Findings { checked: RIVALS, broken })
}

async fn take_turn(
    client: &Client,
    key: &str,
    promised: &RefCell<Promised>,
) -> Result<Option<String>> {
    let claim = loop {
        let claim =
            insist(async || client.wait_to_claim(key, "", TTL, Duration::MAX).await).await?;
        // A grant that a paused gateway has kept back is over, and its holder knows that.
        if claim.is_held() {
            break claim;
        }
    };
    let began = Instant::now();
    let objection = promised.borrow().objection_to(claim.fence(), began);
    promised.borrow_mut().fence = claim.fence();

    let stay = if rand::random_bool(RARELY) { 2 * TTL } else { PAUSE };
    while claim.is_held() && began.elapsed() < stay {
        promised.borrow_mut().until = Instant::now() + claim.time_left();
        sleep(PAUSE).await;
    }
    if claim.is_held() && !rand::random_bool(RARELY) {
        promised.borrow_mut().until = Instant::now();
        // If this fails, the claim runs out.
        claim.release().await.ok();
    }
    Ok(objection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_must_come_after_the_last_holders_time_and_have_a_higher_fence() {
        let now = Instant::now();
        let promised = Promised { fence: 5, until: now + TTL };
        assert_eq!(promised.objection_to(6, now + TTL), None);
        assert!(promised.objection_to(6, now).is_some());
        assert!(promised.objection_to(5, now + TTL).is_some());
    }
}
