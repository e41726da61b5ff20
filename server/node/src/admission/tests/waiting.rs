//! The bounds on what may wait, and on what is remembered.

use std::iter;

use super::*;
use crate::admission::allocator::{Allocator, Step};
use crate::admission::queue::{
    FairQueue, MAX_CLIENTS, MAX_WAITING, MAX_WAITING_PER_CLIENT, MAX_WAITING_PER_NETWORK,
};

/// An allocator on which every put for a minute must wait. Its waiters are their clients.
fn full(max_wait: Duration) -> Allocator<Client> {
    let mut allocator = Allocator::new(Budget { max_wait, ..budget(MINUTE) }, START);
    allocator.hold(KILOBYTE + 10, START + MINUTE, START);
    allocator
}

/// Offers a put for a minute, and says whether it was queued.
fn queues(allocator: &mut Allocator<Client>, client: &Client, bytes: u64) -> bool {
    let put = demand(bytes, MINUTE);
    let verdict = allocator.decide_at_once(client, &put, START);
    verdict.ok_or_else(|| allocator.enqueue(client, put, client.clone(), START)).is_err()
}

/// The next waiter to be decided, and whether it was admitted.
fn decided(allocator: &mut Allocator<Client>, now: Timestamp) -> Option<(Client, bool)> {
    match allocator.step(now) {
        Step::Decided(client, verdict) => Some((client, verdict.is_ok())),
        Step::Sleep(_) | Step::Idle => None,
    }
}

#[test]
fn a_client_may_have_one_largest_commitment_waiting_for_each_share_in_a_bounded_count() {
    let most_queued = |client, bytes| {
        let mut allocator = full(HOUR);
        iter::repeat(()).take_while(|()| queues(&mut allocator, &client, bytes)).count()
    };
    assert_eq!(most_queued(client(1, 1), 1000), 1);
    assert_eq!(most_queued(client(1, 1), 250), 4);
    assert_eq!(most_queued(Client::from_token("lab", 3), 250), 12);
    assert_eq!(most_queued(client(1, 1), 1), MAX_WAITING_PER_CLIENT);
}

#[test]
fn a_put_that_cannot_fit_in_time_is_refused_at_once_and_told_when_it_would() {
    let mut allocator = full(SECOND);
    allocator.hold(5 * KILOBYTE, START + MINUTE, START);
    let put = demand(KILOBYTE, MINUTE);
    let refusal = allocator.decide_at_once(&client(1, 1), &put, START).unwrap().unwrap_err();
    assert_eq!(refusal.retry_after.as_secs(), 6);
    let retried = allocator.decide_at_once(&client(1, 1), &put, START + refusal.retry_after);
    assert!(retried.unwrap().is_ok());
}

#[test]
fn a_put_that_will_miss_its_deadline_does_not_hold_up_the_rest() {
    let mut allocator = full(SECOND);
    let clients = [client(1, 1), client(2, 1), client(3, 1)];
    for (client, bytes) in clients.iter().zip([600, 600, 100]) {
        assert!(queues(&mut allocator, client, bytes));
    }
    let [first, second, third] = clients;
    let now = START + Duration::from_millis(800);
    let verdicts = Vec::from_iter(iter::from_fn(|| decided(&mut allocator, now)));
    assert_eq!(verdicts, [(first, true), (second, false), (third, true)]);
}

#[test]
fn a_refused_or_withdrawn_put_costs_its_client_nothing() {
    let mut allocator = full(HOUR);
    let (unlucky, other) = (client(1, 1), client(2, 1));
    let put = demand(KILOBYTE, MINUTE);
    let ticket = allocator.enqueue(&unlucky, put, unlucky.clone(), START);
    assert!(!queues(&mut allocator, &unlucky, KILOBYTE));
    allocator.leave(&ticket).unwrap();

    assert!(queues(&mut allocator, &unlucky, KILOBYTE) && queues(&mut allocator, &other, KILOBYTE));
    assert_eq!(decided(&mut allocator, START + 2 * SECOND), Some((unlucky, true)));
}

#[test]
fn a_full_queue_makes_room_for_a_light_client_by_refusing_a_heavy_one() {
    let in_one_network: fn(u32) -> Client = |index| client(1, index as u8);
    let in_many: fn(u32) -> Client = |index| client(index, 1);
    for (cap, nth) in [(MAX_WAITING_PER_NETWORK, in_one_network), (MAX_WAITING, in_many)] {
        let mut allocator = Allocator::new(budget(MINUTE), START);
        let (heavy, light) = (nth(0), nth(255));
        allocator.decide_at_once(&heavy, &demand(KILOBYTE, MINUTE), START).unwrap().unwrap();
        allocator.hold(10, START + MINUTE, START);
        for index in 0..cap {
            assert!(queues(&mut allocator, &nth(index as u32 % 32), 1));
        }
        assert_eq!(decided(&mut allocator, START), None);

        assert!(queues(&mut allocator, &light, 1));
        assert_eq!(decided(&mut allocator, START), Some((heavy, false)));
        assert_eq!(allocator.waiting(), cap);
    }
}

#[test]
fn a_million_addresses_leave_the_tables_bounded_and_a_heavy_client_remembered() {
    let allowance = budget(MINUTE).largest_commitment();
    let mut queue = FairQueue::new(allowance);
    let heavy = Client::from_token("heavy", 1);
    queue.charge(&heavy, allowance, START);
    let waiting = queue.push(&client(0, 1), 1, "waiting");

    // Four addresses to a network, so that both tables are pressed.
    for index in 4..1_000_004 {
        queue.charge(&client(index / 4, index as u8), allowance / 100, START);
    }

    assert!(queue.table_sizes().iter().all(|&size| size <= 4 * MAX_CLIENTS));
    assert_eq!(queue.remove(&waiting), Some("waiting"));
    queue.push(&heavy, 1, "heavy");
    queue.push(&client(0, 2), 1, "newcomer");
    assert_eq!(queue.first().unwrap().1, &"newcomer");
}

#[test]
fn the_heaviest_clients_are_ranked_by_recent_commitment() {
    let mut allocator = Allocator::<()>::new(Budget { max_wait: SECOND, ..budget(MINUTE) }, START);
    let later = START + 5 * MINUTE;
    let by_ipv6 = Client::from_ip("2001:db8::7".parse().unwrap());
    for (client, bytes, now) in [
        (client(1, 1), 600, START),
        (by_ipv6.clone(), 600, later),
        (by_ipv6, 100_000, later),
        (Client::from_token("lab", 1), 100, later),
    ] {
        allocator.decide_at_once(&client, &demand(bytes, SECOND), now);
    }
    let heaviest = allocator.heaviest(2, later).users;
    let rows = Vec::from_iter(heaviest.iter().map(|c| (c.client.as_str(), c.share, c.refused)));
    assert_eq!(rows, [("2001:db8::/64", 0.6, 1), ("0.0.1.1", 0.3, 0)]);
}
