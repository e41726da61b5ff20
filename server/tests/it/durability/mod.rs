//! What is acknowledged is on the disk, whatever then happens to the process or the disk's space.

mod damage;
mod full_disk;
mod rlimits;
mod sick_disk;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::harness::{Answer, Api, Process, eventually};

const TTL: Duration = Duration::from_secs(1000);

/// Values of one size at one node. A key's value is its name, padded.
struct Values {
    api: Api,
    value_bytes: usize,
}

impl Values {
    fn new(node: &Process, value_bytes: usize) -> Self {
        Self { api: Api::at(node.url()), value_bytes }
    }

    fn value(&self, key: &str) -> String {
        format!("{key}{}", ".".repeat(self.value_bytes - key.len()))
    }

    /// `None` if the node did not answer.
    async fn post(&self, path: String, body: Value) -> Option<u16> {
        let request = self.api.request(Method::POST, &format!("/v1/{path}")).json(&body);
        Answer::if_any(request).await.map(|answer| answer.status)
    }

    async fn put(&self, key: &str) -> Option<u16> {
        let body = json!({ "value": self.value(key), "ttl": TTL.as_secs(), "secret": "s" });
        self.post(format!("keys/{key}"), body).await
    }

    async fn remove(&self, key: &str) -> Option<u16> {
        self.post(format!("remove/{key}"), json!({ "value": self.value(key), "secret": "s" })).await
    }

    /// The time that the key's value has left, if it is there.
    async fn get(&self, key: &str) -> Option<Duration> {
        let page = self.api.get(&format!("/v1/keys/{key}")).await.ok();
        let entry = page["values"].as_array().unwrap().first()?;
        assert_eq!(entry["value"].as_str().unwrap().trim_end_matches('.'), key);
        Some(Duration::from_secs(entry["ttl"].as_u64().unwrap()))
    }

    /// Puts under `key-0`, `key-1` and so on, until it has put `most` or is refused. Gives the keys.
    async fn fill(&self, most: usize) -> Vec<String> {
        let is_full = &Cell::new(false);
        let puts = stream::iter(0..most).take_while(|_| async { !is_full.get() }).map(
            |number| async move {
                let key = format!("key-{number}");
                let status = self.put(&key).await.unwrap();
                assert!(status == 200 || status == 429, "a put gave {status}");
                is_full.set(is_full.get() || status == 429);
                (status == 200).then_some(key)
            },
        );
        puts.buffer_unordered(32).filter_map(|key| async { key }).collect().await
    }

    async fn count_held(&self, keys: &[String]) -> usize {
        let gets = stream::iter(keys).map(|key| self.get(key)).buffer_unordered(32);
        gets.filter_map(|left| async move { left }).count().await
    }

    async fn remove_all(&self, keys: &[String]) {
        let remove = async |key: &String| assert_eq!(self.remove(key).await, Some(200));
        stream::iter(keys).for_each_concurrent(32, remove).await;
    }

    async fn eventually_a_put_gives(&self, status: u16) {
        let tries = Cell::new(0);
        eventually(&format!("a put gives {status}"), || async {
            let key = format!("try-{status}-{}", tries.replace(tries.get() + 1));
            (self.put(&key).await.unwrap() == status).then_some(())
        })
        .await;
    }
}

/// A file system of the test's own.
struct Mount(tempfile::TempDir);

impl Mount {
    fn new(arguments: &[&str]) -> Self {
        let mount = Self(tempfile::tempdir().unwrap());
        assert!(
            Command::new("mount").args(arguments).arg(mount.path()).status().unwrap().success()
        );
        mount
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    async fn start_node(&self, flags: &[&str]) -> Process {
        let mut node = Process::new(flags);
        node.command().arg("--data-dir").arg(self.path().join("data"));
        node.restart().await;
        node
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount").arg(self.path()).status().ok();
    }
}

/// Lets go of the node when dropped.
struct Strace(Child);

impl Strace {
    async fn attach(node: &Process, trace: &Path, options: &[&str]) -> Self {
        let chatter = trace.with_extension("chatter");
        let mut strace = Command::new("strace");
        strace.args(options).args(["-f", "-p", &node.pid().to_string(), "-o"]).arg(trace);
        let strace = Self(strace.stderr(fs::File::create(&chatter).unwrap()).spawn().unwrap());
        eventually("strace has attached", || async {
            fs::read_to_string(&chatter).unwrap().contains("attached").then_some(())
        })
        .await;
        strace
    }
}

impl Drop for Strace {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// What the node has promised about a key.
#[derive(Clone, Copy)]
enum Promise {
    StoredBy(Instant),
    Removed,
}

/// Puts values, and removes every third, until the node dies.
async fn write(values: &Values, writer: String, promises: &RefCell<HashMap<String, Promise>>) {
    for number in 0.. {
        let key = format!("{writer}-{number}");
        let Some(status) = values.put(&key).await else { return };
        assert_eq!(status, 200);
        let mut promise = Promise::StoredBy(Instant::now());
        if number % 3 == 0 {
            let Some(status) = values.remove(&key).await else { return };
            assert_eq!(status, 200);
            promise = Promise::Removed;
        }
        promises.borrow_mut().insert(key, promise);
    }
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_to_sigkill_under_load_or_during_start_up() {
    const SEED: u64 = 5851;
    println!("seed {SEED}");
    let rng = &mut StdRng::seed_from_u64(SEED);
    let promises = &RefCell::new(HashMap::new());

    let began = Instant::now();
    Process::start(&[]).await;
    let start_up_time = began.elapsed();

    let mut node = Process::new(&["--max-ttl", "1h"]);
    for round in 0..8 {
        for _ in 0..3 {
            node.spawn();
            // The crash comes at a random moment of start-up, or else at its end.
            timeout(start_up_time.mul_f64(rng.random()), node.ready()).await.ok();
        }
        node.restart().await;

        let values = &Values::new(&node, rng.random_range(20..6000));
        let goal = promises.borrow().len() + rng.random_range(50..250);
        let writers = (0..16).map(|writer| write(values, format!("{round}-{writer}"), promises));
        tokio::join!(join_all(writers), async {
            eventually("the writers get on", || async {
                (promises.borrow().len() >= goal).then_some(())
            })
            .await;
            node.kill();
        });
    }

    node.restart().await;
    let values = &Values::new(&node, 0);
    stream::iter(promises.take())
        .for_each_concurrent(16, |(key, promise)| async move {
            let asked = Instant::now();
            match (promise, values.get(&key).await) {
                (Promise::StoredBy(_), None) => panic!("{key} was lost"),
                (Promise::StoredBy(stored), Some(left)) => {
                    assert!(left <= TTL - (asked - stored), "the TTL of {key} has grown");
                }
                (Promise::Removed, found) => assert_eq!(found, None, "{key} came back"),
            }
        })
        .await;
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_real_sync_of_the_value_comes_before_each_acknowledgement() {
    const PUTS: usize = 20;
    let mut node = Process::start(&[]).await;
    let scratch = tempfile::tempdir().unwrap();
    let trace = scratch.path().join("trace");
    let options = ["-s", "200000", "-e", "pwrite64,fdatasync,write,sendmsg,sendto"];
    let mut strace = Strace::attach(&node, &trace, &options).await;

    let values = Values::new(&node, 20);
    for number in 0..PUTS {
        assert_eq!(values.put(&format!("traced-{number}-")).await, Some(200));
    }
    node.terminate();
    strace.0.wait().unwrap();

    let (mut acknowledged, mut is_written, mut is_synced) = (0, false, false);
    for line in fs::read_to_string(trace).unwrap().lines() {
        is_written |=
            line.contains("pwrite64(") && line.contains(&format!("traced-{acknowledged}-"));
        is_synced |= is_written && line.contains("fdatasync") && line.ends_with("= 0");
        if line.contains("HTTP/1.1 200") {
            assert!(is_synced, "put {acknowledged} was acknowledged before it was synced");
            (acknowledged, is_written, is_synced) = (acknowledged + 1, false, false);
        }
    }
    assert_eq!(acknowledged, PUTS);
}
