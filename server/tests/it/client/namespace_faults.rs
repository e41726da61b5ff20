//! Namespaces on real nodes, when members crash, leave at once or lie, and when writes are refused.

use std::collections::BTreeSet;
use std::process::Stdio;

use futures_util::TryStreamExt as _;
use futures_util::future::join_all;
use keyquay_client::{Client, Consistency, ErrorCode, Key, Namespace};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{TTL, client_of, start};
use crate::harness::{PATIENCE, Process, Ring, eventually, keyquay};

fn command(node: &Process, words: &[&str]) -> Command {
    let mut command = Command::from(keyquay());
    command.args(words).env("KEYQUAY_GATEWAY", node.url()).kill_on_drop(true);
    command
}

/// A `keyquay join` that has joined `crew` with this address and id.
async fn member(node: &Process, id: Key, ttl: &str) -> Child {
    let id = id.to_string();
    let mut join = command(node, &["join", "crew", &id, "--id", &id, "--ttl", ttl]);
    let mut child = join.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap();
    assert_eq!(line, Some(format!("joined as {id}")));
    child
}

/// Ids that share an interval of the root, so that most are held only further down.
fn crowded_id(number: usize) -> Key {
    Key::from(format!("{:02x}{}", number / 2, &Key::hash(number.to_string()).to_string()[2..]))
}

async fn listed(namespace: &Namespace) -> BTreeSet<Key> {
    namespace.members().map_ok(|member| member.id).try_collect().await.unwrap()
}

#[tokio::test]
async fn three_crashes_among_22_members_hide_nobody() {
    let (node, client) = start(&[]).await;
    let crew = client.namespace("crew").unwrap();
    let mut ids: Vec<_> = (0..22).map(crowded_id).collect();
    ids.sort();
    let (doomed, living) = ([ids[0], ids[1], ids[21]], &ids[2..21]);
    // The others join beside them, and do not refresh before the test ends.
    let crashing = join_all(doomed.map(|id| member(&node, id, "5s"))).await;
    let _living = join_all(living.iter().map(|id| member(&node, *id, "1h"))).await;
    drop(crashing);

    eventually("the three have expired", || async {
        let listed = listed(&crew).await;
        assert!(living.iter().all(|id| listed.contains(id)), "{listed:?}");
        (listed.len() == living.len()).then_some(())
    })
    .await;
    for (key, id) in living.iter().zip(living).chain(doomed.iter().zip([&living[0]; 3])) {
        assert_eq!(crew.lookup(*key, 0).await.unwrap().unwrap().member.id, *id);
        let found = node.get(&format!("/v1/namespaces/crew/lookup/{key}")).await.ok();
        assert_eq!(found["id"], json!(id));
    }
}

#[tokio::test]
async fn thirty_members_that_are_stopped_at_once_are_all_gone() {
    let (node, client) = start(&[]).await;
    let crew = client.namespace("crew").unwrap();
    let mut members = join_all((0..30).map(|number| member(&node, crowded_id(number), "1h"))).await;
    assert_eq!(listed(&crew).await, (0..30).map(crowded_id).collect());

    for member in &members {
        let pid = Pid::from_raw(member.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }
    for member in &mut members {
        assert!(timeout(PATIENCE, member.wait()).await.unwrap().unwrap().success());
    }
    assert_eq!(listed(&crew).await, BTreeSet::new());
    for id in (0..30).map(crowded_id) {
        assert_eq!(crew.lookup(id, 0).await.unwrap(), None);
    }
}

#[tokio::test]
async fn six_false_members_for_a_week_cost_their_neighbour_little() {
    let (node, client) = start(&[]).await;
    let id = |last: u8| Key::from(format!("{}{last:02x}", "7".repeat(38)));
    for last in 1..=6 {
        let value = [&[1], &id(last).as_bytes()[..], &[b'x'; 255]].concat();
        client.put("attacked,0,0", value, 1008 * TTL).await.unwrap();
    }
    let stored_bytes = async || node.status().await.unwrap()["stored_bytes"].as_u64().unwrap();
    let bytes_of_a_join = async |namespace: &str| {
        let (path, before) = (format!("/v1/namespaces/{namespace}/join"), stored_bytes().await);
        node.post(&path, json!({"address": "10.0.0.7:6379", "id": id(0), "ttl": 60})).await.ok();
        stored_bytes().await - before
    };
    let (usual, attacked) = (bytes_of_a_join("usual").await, bytes_of_a_join("attacked").await);
    assert!(usual > 0 && attacked <= 2 * usual, "{attacked} bytes against {usual}");

    for (level, index) in [(1, 4), (2, 46), (3, 466), (4, 4666)] {
        let entries = client.get(format!("attacked,{level},{index}")).await.unwrap().entries;
        assert!(!entries.is_empty() && entries.iter().all(|entry| entry.ttl.as_secs() <= 60));
    }
    let found = node.get(&format!("/v1/namespaces/attacked/lookup/{}", id(0))).await.ok();
    assert_eq!(found["address"], "10.0.0.7:6379");
}

#[tokio::test]
async fn a_node_without_a_majority_never_calls_a_namespace_empty() {
    let mut ring = Ring::start(3, &[]).await;
    let join = "/v1/namespaces/known/join";
    ring[0].post(join, json!({"address": "a", "ttl": "1h"})).await.ok();
    eventually("it has every entry", || async {
        (ring[0].status().await?["records"] == 5).then_some(())
    })
    .await;
    ring[1..].iter_mut().for_each(Process::kill);
    let node = &ring[0];
    for path in ["crew/lookup/k", "crew/members"] {
        node.get(&format!("/v1/namespaces/{path}")).await.refused(503, "unavailable", "");
    }
    let text = |text: &str| dxr::Value::String(text.into());
    let params = vec![text("crew"), dxr::Value::Base64(vec![1]), text("test")];
    assert_eq!(node.call("lookup", params).await.unwrap_err().code(), 503);

    let impatient = Client::builder().gateway(node.url()).retries(0).build().unwrap();
    for client in [impatient.with_consistency(Consistency::Available), impatient] {
        let crew = client.namespace("crew").unwrap();
        let errors = [
            crew.lookup("k", 0).await.unwrap_err(),
            crew.members().next().await.unwrap().unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.code()), [Some(ErrorCode::Unavailable); 2]);
    }
    let commands = [&["lookup", "crew", "k"][..], &["members", "crew"]];
    for output in join_all(commands.map(|words| command(node, words).output())).await {
        let output = output.unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains("unavailable"), "{complaint}");
    }

    // Whoever asks for less by name is warned.
    let output =
        command(node, &["members", "known", "--consistency", "available"]).output().await.unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b" a\n"), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("majority"), "{output:?}");
}

#[tokio::test]
async fn a_join_that_runs_out_of_room_says_whether_it_wrote_anything() {
    // There is room at once for two of a join's five entries, and none for a third while the test runs.
    let flags = ["--capacity", "64KiB", "--burst", "8KiB", "--max-wait", "0"];
    let (address, week) = ("a".repeat(255), 1008 * TTL);
    for way in ["json", "xmlrpc", "client"] {
        let node = Process::start(&flags).await;
        let client = client_of([node.url()]);
        for filler in ["first", "second"] {
            client.put(filler, [0; 3500], week).await.unwrap();
        }
        let impatient = Client::builder().gateway(node.url()).retries(0).build().unwrap();
        for (name, code, status) in [("one", "outcome_unknown", 2), ("two", "over_capacity", 1)] {
            let before = node.status().await.unwrap()["records"].take();
            match way {
                "json" => {
                    let body = json!({"address": address, "ttl": "7d"});
                    let answer = node.post(&format!("/v1/namespaces/{name}/join"), body).await;
                    assert_eq!(answer.json()["code"], code, "{}", answer.text);
                }
                "xmlrpc" => {
                    use dxr::Value::{Base64, Integer, String};
                    let [name, address, application] =
                        [name, &address, "test"].map(|text| String(text.into()));
                    let params = vec![
                        name,
                        Base64(vec![]),
                        address,
                        Base64(vec![]),
                        Integer(604_800),
                        application,
                    ];
                    assert_eq!(node.call("join", params).await, Ok(Integer(status)));
                }
                _ => {
                    let joined = impatient.namespace(name).unwrap().join(&address, week).await;
                    assert_eq!(joined.unwrap_err().code().map(ErrorCode::as_str), Some(code));
                }
            }
            let has_written = node.status().await.unwrap()["records"] != before;
            assert_eq!(has_written, code == "outcome_unknown", "{way}");
        }
    }
}
