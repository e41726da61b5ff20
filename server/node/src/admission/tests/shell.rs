//! The asynchronous side, on tokio's paused clock.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::admission::{Admission, Reservation};
use crate::host::Clock;
use crate::table::Listener as _;

struct PausedClock(Instant);

impl Clock for PausedClock {
    fn now(&self) -> Timestamp {
        START + self.0.elapsed()
    }
}

/// An empty node, which has room for one put of a kilobyte for a minute each second.
fn empty(max_wait: Duration) -> Arc<Admission> {
    Admission::new(Budget { max_wait, ..budget(MINUTE) }, Arc::new(PausedClock(Instant::now())))
}

/// Admits the largest put, if that takes no waiting.
fn at_once(admission: &Arc<Admission>) -> Option<Reservation> {
    admission.admit(&client(9, 9), demand(KILOBYTE, MINUTE)).now_or_never()?.ok()
}

/// How long a put for a minute took, in tenths of a second, and whether it was admitted.
async fn put(admission: &Arc<Admission>, network: u32, bytes: u64) -> (u128, bool) {
    let begun = Instant::now();
    let verdict = admission.admit(&client(network, 1), demand(bytes, MINUTE)).await;
    ((begun.elapsed().as_millis() + 50) / 100, verdict.map(Reservation::keep).is_ok())
}

#[tokio::test(start_paused = true)]
async fn puts_are_admitted_at_the_reserved_rate_until_they_have_waited_too_long() {
    let admission = &empty(Duration::from_millis(2500));
    let puts = (1..=4).map(|network| put(admission, network, KILOBYTE));
    let outcomes = futures_util::future::join_all(puts).await;
    assert_eq!(outcomes, [(0, true), (10, true), (20, true), (20, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_put_that_never_comes_first_is_refused_after_the_longest_wait() {
    let admission = &empty(2 * SECOND);
    assert_eq!(put(admission, 1, KILOBYTE).await, (0, true));
    let others = async {
        let (a, b) = tokio::join!(put(admission, 2, KILOBYTE), async {
            sleep(SECOND / 2).await;
            tokio::join!(put(admission, 3, 500), put(admission, 4, 800))
        });
        [a, b.0, b.1]
    };
    let (heavy, others) = tokio::join!(put(admission, 1, KILOBYTE), others);
    assert_eq!((heavy, others), ((20, false), [(10, true), (10, true), (18, true)]));
}

#[tokio::test(start_paused = true)]
async fn a_reservation_gives_its_room_back_unless_it_is_kept() {
    let admission = &empty(HOUR);
    let reservation = at_once(admission).unwrap();
    assert!(at_once(admission).is_none());
    drop(reservation);
    at_once(admission).unwrap().keep();
    assert!(at_once(admission).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_refresh_reserves_only_the_time_it_adds() {
    let admission = &empty(HOUR);
    let covered_until = START + SECOND;
    admission.hold(59 * KILOBYTE, covered_until);
    admission.hold(KILOBYTE, covered_until);
    let refresh = Demand { covered_until, ..demand(KILOBYTE, MINUTE) };
    let _reserved = admission.admit(&client(1, 1), refresh).now_or_never().unwrap().unwrap();

    assert!(at_once(admission).is_none());
    let brief = admission.admit(&client(2, 1), demand(400, SECOND / 2)).now_or_never();
    assert!(brief.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_release_lets_a_waiting_put_in_at_once() {
    let admission = &empty(HOUR);
    admission.hold(10 * KILOBYTE, START + MINUTE);
    let (outcome, ()) = tokio::join!(put(admission, 1, KILOBYTE), async {
        sleep(SECOND).await;
        admission.release(10 * KILOBYTE, START + MINUTE);
    });
    assert_eq!(outcome, (10, true));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_leaves_the_queue() {
    let admission = &empty(HOUR);
    at_once(admission).unwrap().keep();
    let impatient = timeout(SECOND / 2, put(admission, 1, KILOBYTE));
    let (gave_up, patient) = tokio::join!(biased; impatient, put(admission, 2, KILOBYTE));
    assert!(gave_up.is_err());
    assert_eq!((patient, admission.waiting()), ((10, true), 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_never_polled_again_does_not_stop_the_queue() {
    let admission = &empty(HOUR);
    at_once(admission).unwrap().keep();
    let mut stuck = pin!(put(admission, 1, KILOBYTE));
    assert!(stuck.as_mut().now_or_never().is_none());
    assert_eq!(put(admission, 2, KILOBYTE).await, (20, true));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_adds_nothing_passes_the_queue() {
    let admission = &empty(HOUR);
    admission.hold(5 * KILOBYTE, START + MINUTE);
    let mut waiting = pin!(put(admission, 1, KILOBYTE));
    assert!(waiting.as_mut().now_or_never().is_none());

    let covered = Demand { covered_until: START + MINUTE, ..demand(KILOBYTE, MINUTE) };
    for demand in [covered, demand(0, MINUTE)] {
        assert!(admission.admit(&client(1, 1), demand).now_or_never().unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_place_in_the_ring_frees_what_was_kept_for_others_and_keeps_the_waiters() {
    let admission = &empty(HOUR);
    admission.hold(3 * KILOBYTE, START + MINUTE);
    let (outcome, ()) = tokio::join!(biased; put(admission, 1, KILOBYTE), async {
        admission.reassign(budget(MINUTE));
    });
    assert_eq!(outcome, (30, true));

    let admission = &empty(HOUR);
    at_once(admission).unwrap().keep();
    admission.reassign(budget(HOUR));
    assert!(at_once(admission).is_some());
}
