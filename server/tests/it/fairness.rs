//! Greedy clients against a small node. Run with `--nocapture` to see what each was given.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::harness::{Answer, Api, PATIENCE, Process, Proxy, eventually};

const SMALL_NODE: [&str; 4] = ["--capacity", "512KiB", "--max-ttl", "10s"];

/// That node's capacity less its burst, over its longest TTL.
const RESERVED_BYTES_PER_SECOND: f64 = 512.0 * 1024.0 * 0.95 / 10.0;

/// Large, so that a few puts a second use up the reserved rate, and a busy machine keeps up.
const GREEDY_VALUE_BYTES: usize = 3000;
const ROW_OVERHEAD_BYTES: usize = 128;

/// The first puts go to whoever is quickest, since they come out of the burst.
const UNCOUNTED_PUTS: usize = 20;
const COUNTED_PUTS: usize = 60;

fn put(client: &Api, key: &str, value_bytes: usize, ttl: &str) -> RequestBuilder {
    let body = json!({ "value": "x".repeat(value_bytes), "ttl": ttl });
    client.request(Method::POST, &format!("/v1/keys/{key}")).json(&body)
}

/// The address of each of a party's connections.
type Party = Vec<[u8; 4]>;

fn one_address(address: [u8; 4], connections: usize) -> Party {
    vec![address; connections]
}

fn fifty_addresses() -> Party {
    (1..=50).map(|host| [127, 0, 3, host]).collect()
}

/// One accepted put.
struct Accepted {
    party: usize,
    at: Instant,
    took: Duration,
}

/// Two greedy parties and a light client, all putting to `gateway`.
struct Contest<'a> {
    gateway: &'a Api,
    serial: Cell<u32>,
    accepted: RefCell<Vec<Accepted>>,
    /// Sets the pace of those who are not waiting in the node's queue.
    on_accepted: Notify,
}

impl<'a> Contest<'a> {
    async fn assert_fair(gateway: &'a Api, parties: [Party; 2]) {
        let contest = Self {
            gateway,
            serial: Cell::new(0),
            accepted: RefCell::default(),
            on_accepted: Notify::new(),
        };
        let connections = (0..)
            .zip(&parties)
            .flat_map(|(party, addresses)| addresses.iter().map(move |from| (party, *from)));
        let greedy = join_all(connections.map(|(party, from)| contest.be_greedy(party, from)));
        let light_times = tokio::select! {
            _ = greedy => unreachable!("the greedy never stop"),
            times = timeout(PATIENCE, contest.be_light()) => times.unwrap(),
        };

        let accepted = &contest.accepted.borrow()[UNCOUNTED_PUTS..];
        let [first, second] =
            [0, 1].map(|party| accepted.iter().filter(|put| put.party == party).count() as f64);
        let bytes = (accepted.len() - 1) * (GREEDY_VALUE_BYTES + ROW_OVERHEAD_BYTES);
        let seconds = (accepted.last().unwrap().at - accepted[0].at).as_secs_f64();
        let rate = bytes as f64 / seconds / RESERVED_BYTES_PER_SECOND;
        let greedy_time = median(accepted.iter().map(|put| put.took).collect());
        let light_time = median(light_times);
        println!(
            "{} and {} connections got {first} and {second} puts, {rate:.2} of the reserved rate, \
             in {greedy_time:.0?} at the median; the light client's took {light_time:.0?}",
            parties[0].len(),
            parties[1].len(),
        );
        assert!(first.min(second) >= 0.8 * first.max(second));
        assert!((0.8..1.2).contains(&rate));
        // Both include the machine's own delays, so this holds however slow it is.
        assert!(light_time < greedy_time);
    }

    /// Puts without end, each time claiming to forward for a network never seen before.
    async fn be_greedy(&self, party: usize, from: [u8; 4]) {
        let client = &self.gateway.calling_from(from);
        loop {
            let serial = self.serial.replace(self.serial.get() + 1);
            let request = put(client, &serial.to_string(), GREEDY_VALUE_BYTES, "10s");
            let forged = Ipv4Addr::from_bits((10 << 24) + (serial << 8)).to_string();
            let began = Instant::now();
            let status = Answer::to(request.header("X-Forwarded-For", forged)).await.status;
            if status == 200 {
                let accepted = Accepted { party, at: Instant::now(), took: began.elapsed() };
                self.accepted.borrow_mut().push(accepted);
                self.on_accepted.notify_waiters();
            } else {
                assert_eq!(status, 429);
                self.on_accepted.notified().await;
            }
        }
    }

    /// Puts a little now and then until the contest is over, and gives the time that each took.
    async fn be_light(&self) -> Vec<Duration> {
        let client = self.gateway.calling_from([127, 0, 9, 1]);
        let mut times = Vec::new();
        while self.accepted.borrow().len() < UNCOUNTED_PUTS + COUNTED_PUTS {
            let began = Instant::now();
            let request = put(&client, &format!("light-{}", times.len()), 32, "10s");
            assert_eq!(Answer::to(request).await.status, 200);
            times.push(began.elapsed());
            self.on_accepted.notified().await;
        }
        times
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

#[tokio::test]
async fn more_connections_and_forged_addresses_gain_a_greedy_client_nothing() {
    let node = Process::start(&SMALL_NODE).await;
    let parties = [one_address([127, 0, 1, 1], 32), one_address([127, 0, 2, 1], 4)];
    Contest::assert_fair(&node, parties).await;
}

#[tokio::test]
async fn fifty_addresses_in_one_network_get_one_share_between_them() {
    let node = Process::start(&SMALL_NODE).await;
    Contest::assert_fair(&node, [fifty_addresses(), one_address([127, 0, 2, 1], 4)]).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn shares_are_the_same_behind_nginx() {
    let against_four_connections = async |party| {
        let flags = [&SMALL_NODE[..], &["--trusted-proxy", "127.0.0.1"]].concat();
        let node = Process::start(&flags).await;
        let forwarding = "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;";
        let nginx = Proxy::bare_nginx(&node, forwarding).await;
        Contest::assert_fair(&nginx, [party, one_address([127, 0, 2, 1], 4)]).await;
    };
    tokio::join!(
        against_four_connections(one_address([127, 0, 1, 1], 32)),
        against_four_connections(fifty_addresses()),
    );
}

/// A node that has given out its burst, and has room for another such put only after an hour.
async fn full_node(max_wait: &str) -> Process {
    let flags = ["--capacity", "1MiB", "--burst", "8KiB", "--max-wait", max_wait];
    let node = Process::start(&flags).await;
    let reply = Answer::to(put(&node, "first", 6144, "7d")).await;
    assert_eq!(reply.status, 200);
    node
}

#[tokio::test]
async fn a_refused_put_stores_nothing_and_evicts_nothing_even_after_a_restart() {
    let mut node = full_node("10s").await;
    node.restart().await;

    let reply = Answer::to(put(&node, "second", 6144, "7d")).await;
    assert_eq!(reply.status, 429);
    // Its 6272 bytes take about an hour to free up, at 1.7 bytes a second.
    let retry_after: u64 = reply.header("retry-after").parse().unwrap();
    assert!((2400..=3700).contains(&retry_after), "{retry_after}");
    assert_eq!(reply.json()["code"], "over_capacity");
    assert_eq!((node.values("first").await.len(), node.values("second").await.len()), (1, 0));

    let brief = Answer::to(put(&node, "second", 6144, "1h")).await;
    assert_eq!(brief.status, 200);
}

#[tokio::test]
async fn a_caller_that_hangs_up_leaves_the_queue() {
    let node = full_node("1d").await;
    // The waiting put is all that its client may have waiting, so it shows in the next one's fate.
    let next_put_gets = async |key: &str, status| {
        let reply = Answer::to(put(&node, key, 1, "1s")).await;
        (reply.status == status).then_some(())
    };
    let body = json!({ "value": "x".repeat(6144), "ttl": "7d" }).to_string();
    let head = format!("POST /v1/keys/second HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
    let mut stream = TcpStream::connect(node.address()).await.unwrap();
    stream.write_all((head + &body).as_bytes()).await.unwrap();
    eventually("the put waits", || next_put_gets("a", 429)).await;

    // Until the node has held it this long, it would pass for a client that only shuts its
    // sending side. A get that begins later and times out shows that, by the node's own clock.
    assert!(node.values("second?wait=300ms").await.is_empty());
    drop(stream);
    eventually("the put has left the queue", || next_put_gets("b", 200)).await;
}
