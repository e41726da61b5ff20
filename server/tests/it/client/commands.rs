//! The client commands, run as a user runs them.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::process::{Output, Stdio};

use axum::Router;
use axum::routing::get;
use keyquay_client::{ContentHash, Key};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use super::impostors::behind_tls;
use super::{TTL, impostor, start};
use crate::harness::{PATIENCE, Port, Process, keyquay};

/// A shell in an empty directory, with `KEYQUAY_GATEWAY` set.
pub(crate) struct Shell {
    gateway: String,
    directory: TempDir,
}

impl Shell {
    pub(crate) fn at(gateway: String) -> Self {
        Self { gateway, directory: tempfile::tempdir().unwrap() }
    }

    /// Starts `keyquay` with the words of `line`.
    pub(crate) fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::from(keyquay());
        command.args(line.split(' ')).env("KEYQUAY_GATEWAY", &self.gateway);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.current_dir(&self.directory).kill_on_drop(true);
        command
    }

    pub(crate) fn path(&self, name: &str) -> std::path::PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) async fn run(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.spawn(line);
        child.stdin.take().unwrap().write_all(input).await.unwrap();
        finish(child).await
    }

    /// What a command that must succeed prints.
    pub(crate) async fn ok(&self, line: &str) -> String {
        let output = self.run(line, b"").await;
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn json(&self, line: &str) -> Json {
        serde_json::from_str(&self.ok(&format!("{line} --json")).await).unwrap()
    }

    /// The complaint of a command that must fail.
    pub(crate) async fn fails(&self, line: &str) -> String {
        let output = self.run(line, b"").await;
        assert!(!output.status.success() && output.stdout.is_empty(), "{line}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

pub(crate) async fn finish(child: Child) -> Output {
    timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap()
}

pub(crate) fn lines_of(child: &mut Child) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(child.stdout.take().unwrap()).lines()
}

pub(crate) async fn next_line(lines: &mut Lines<BufReader<ChildStdout>>) -> String {
    timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn values_are_put_read_replaced_and_removed() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    assert_eq!(shell.ok("get colors").await, "");
    assert_eq!(shell.ok("put colors red --ttl 10m --secret s").await, "stored for 10m\n");
    assert_eq!(shell.json("put colors -1").await["ttl"], 3600);
    assert_eq!(shell.ok("get colors").await, "red\n-1\n");
    assert_eq!(shell.json("put colors blue --secret s --replace").await["replaced"], 1);
    assert_eq!(shell.ok("get colors --newest --limit 1").await, "blue\n");

    assert!(shell.fails("remove colors blue --secret t").await.contains("nothing was removed"));
    assert_eq!(shell.ok("remove colors blue --secret s").await, "removed\n");
    let page = shell.json("get colors").await;
    assert_eq!((&page["values"][0]["value"], &page["values"][1]), (&json!("-1"), &Json::Null));

    let hash = ContentHash::of("terms");
    assert!(shell.fails(&format!("get-immutable {hash}")).await.contains("no value"));
    assert_eq!(shell.ok("put-immutable terms").await, format!("{hash}\n"));
    assert_eq!(shell.ok(&format!("get-immutable {hash}")).await, "terms\n");
}

#[tokio::test]
async fn a_value_may_begin_with_a_hyphen_and_help_is_still_given() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    shell.ok("put k -- -high").await;
    assert_eq!(node.values("k").await, ["-high"]);
    for line in ["put -h", "put --help", "help put", "admin block -h", "serve --cache 1MiB -h"] {
        assert!(shell.ok(line).await.contains("Usage:"), "{line}");
    }
}

#[tokio::test]
async fn a_reader_that_closes_the_pipe_is_no_failure() {
    let mut node = Process::new(&[]).with_admin_port();
    node.restart().await;
    let shell = Shell::at(node.url());
    for line in [
        "completions bash",
        "elect echo --topology ring --nodes 3",
        "status",
        "--help",
        "init --data-dir old",
        "salvage --data-dir old --into new",
        &format!("admin --admin {} block colors", node.admin_url()),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = finish(shell.command(line).stdout(writer).spawn().unwrap()).await;
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[tokio::test]
async fn get_prints_every_page() {
    let (node, client) = start(&[]).await;
    let values: Vec<_> = (0..50).map(|number| format!("{number:6000}")).collect();
    for value in &values[..49] {
        client.put("large", value, TTL).await.unwrap();
    }
    let shell = Shell::at(node.url());
    let waiter = shell.spawn("get large --wait --min 50");
    let too_few = shell.run("get large --wait 1s --min 50", b"").await;
    assert!(String::from_utf8(too_few.stderr).unwrap().contains("49 of 50 values"));
    client.put("large", &values[49], TTL).await.unwrap();
    assert!(String::from_utf8(finish(waiter).await.stdout).unwrap().lines().eq(&values));
}

#[tokio::test]
async fn a_strangers_value_takes_one_harmless_line_unless_the_bytes_are_asked_for() {
    let node = Process::start(&[]).await;
    let (shell, value) = (Shell::at(node.url()), b"a\n\x1b[2J\xc2\x9b\xff");
    assert!(shell.run("put k -", value).await.status.success());
    assert_eq!(shell.ok("get k").await, "a\\n\\u{1b}[2J\\u{9b}\\xff\n");
    assert_eq!(shell.run("get k --raw", b"").await.stdout, value);
}

#[tokio::test]
async fn a_mistake_is_named_and_a_secret_is_not_repeated() {
    let port = Port::reserve();
    let shell = Shell::at(port.to_string());
    let long_secret = format!("put k v --secret {}", "hunter2".repeat(147));
    for (line, complaint) in [
        (&*long_secret, "secret is 1029 bytes; the limit is 1024"),
        ("put k v --replace", "--secret"),
        ("put k v --ttl 0", "at least one second"),
        ("put k v --ttl 1M", "M might mean months"),
        ("put k v --secret ", "anyone could remove"),
        ("put k v --replace --secret=", "anyone could remove"),
        ("put k v --token hunter2 --gateway gateway.invalid:5851", "https://"),
        ("put k -high", "put KEY -- -high"),
        ("put k -h", "put KEY -- -high"),
        ("put-immutable -high", "put KEY -- -high"),
        ("get -hello", "put KEY -- -high"),
        ("admin block -hate", "put KEY -- -high"),
        ("put k -low", "-- -l"),
        ("put  v", "a key must not be empty"),
        ("remove k v", "--secret"),
        ("get k --from abc", "64 hex digits"),
        ("put k v --sign missing.pem", "cannot read missing.pem"),
        ("get k --retries 0 --token hunter2", "cannot reach http://127.0.0.1:"),
        ("watch k --retries 0", "cannot reach"),
    ] {
        let said = shell.fails(line).await;
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{line}: {said}");
    }
    let said = shell.run("put k -", &[0; 7000]).await.stderr;
    assert!(String::from_utf8(said).unwrap().contains("the limit is 6144 bytes"));
}

#[tokio::test]
async fn a_gateways_complaint_does_not_drive_the_terminal() {
    let problem = json!({"title": "", "status": 400, "code": "blocked", "detail": "\u{1b}[2J"});
    let answer = async move || (axum::http::StatusCode::BAD_REQUEST, problem.to_string());
    let shell = Shell::at(impostor(Router::new().fallback(answer)).await);
    assert_eq!(shell.fails("get k").await, "error: \\u{1b}[2J (blocked)\n");
}

#[tokio::test]
async fn a_waiting_get_succeeds_when_a_value_comes_and_fails_when_none_does() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let waiter = shell.spawn("get late --wait");
    assert!(shell.fails("get late --wait 200ms").await.contains("0 of 1 values"));
    shell.ok("put late here").await;
    assert_eq!(finish(waiter).await.stdout, b"here\n");
}

#[tokio::test]
async fn watch_prints_each_change_and_ends_quietly_when_its_reader_has_gone() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    shell.ok("put peers old --secret s").await;
    let (mut text, mut json) = (shell.spawn("watch peers"), shell.spawn("watch peers --json"));
    let (mut lines, mut json_lines) = (lines_of(&mut text), lines_of(&mut json));
    assert_eq!([next_line(&mut lines).await, next_line(&mut lines).await], ["put old", "ready"]);
    let first: Json = serde_json::from_str(&next_line(&mut json_lines).await).unwrap();
    assert_eq!((&first["event"], &first["value"]), (&json!("put"), &json!("old")));
    shell.ok("remove peers old --secret s").await;
    assert_eq!(next_line(&mut lines).await, "remove old");

    drop(lines);
    shell.ok("put peers unheard").await;
    let ended = finish(text).await;
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

#[tokio::test]
async fn a_key_file_is_private_is_never_overwritten_and_signs() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let public_key = shell.ok("keygen me.pem").await;
    let path = shell.directory.path().join("me.pem");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(shell.fails("keygen me.pem").await.contains("already exists"));
    let saved_on_windows = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
    fs::write(&path, format!("\u{feff}{saved_on_windows}")).unwrap();
    assert_eq!(shell.ok("keygen me.pem --show").await, public_key);

    let get = format!("get home --from {}", public_key.to_uppercase());
    let waiter = shell.spawn(&format!("{get} --wait"));
    shell.ok("put home first --sign me.pem").await;
    assert_eq!(finish(waiter).await.stdout, b"first\n");
    let put = shell.json("put home second --sign me.pem").await;
    let got = shell.json(&get).await;
    assert_eq!((&got["value"], &got["seq"]), (&json!("second"), &put["seq"]));
    assert_eq!(shell.ok("remove home --sign me.pem").await, "removed\n");
    assert!(shell.fails(&get).await.contains("no signed record"));
}

#[tokio::test]
async fn join_stays_until_it_is_signalled_and_then_leaves() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let (low, high) = ("1".repeat(40), "f".repeat(40));
    let mut one = shell.spawn("join crew here");
    let mut two = shell.spawn(&format!("join crew there\u{7} --id {low} --id {high}"));
    let (mut one_says, mut two_says) = (lines_of(&mut one), lines_of(&mut two));
    assert_eq!(next_line(&mut one_says).await, format!("joined as {}", Key::hash("here")));
    while !next_line(&mut two_says).await.ends_with(&high) {}

    let found = shell.ok("lookup crew here --successors 1").await;
    assert_eq!(found, "here\nthere\\u{7}\n");
    assert_eq!(shell.json(&format!("lookup crew {low}")).await["id"], low);
    assert_eq!(shell.ok("members crew").await.lines().count(), 3);

    for (child, signal) in [(one, Signal::INT), (two, Signal::TERM)] {
        let pid = Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
        assert!(finish(child).await.status.success());
    }
    assert!(shell.fails("lookup crew here").await.contains("the namespace is empty"));
}

#[tokio::test]
async fn status_and_route_fail_over_and_speak_https() {
    let (node, client) = start(&[]).await;
    let (id, dead) = (client.status().await.unwrap().id, Port::reserve());
    let (url, pem) = behind_tls(&node).await;
    let shell = Shell::at(format!("{dead}, {url},"));
    let pem = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    fs::write(shell.directory.path().join("ca.pem"), pem).unwrap();

    assert!(shell.ok("status --ca-file ca.pem").await.starts_with(&format!("node       {id}\n")));
    let plain = format!("--gateway {dead} --gateway {}", node.url());
    assert_eq!(shell.json(&format!("status {plain}")).await["members"], 1);
    assert_eq!(shell.json(&format!("route k --mode Iterative {plain}")).await["path"], json!([id]));
    assert!(shell.ok(&format!("route k {plain}")).await.contains(&format!("root       {id}\n")));
}

#[tokio::test]
async fn status_adds_the_census_only_when_the_gateway_serves_one() {
    let node = Process::start(&[]).await;
    let (status, id) = (node.status().await.unwrap().to_string(), "ab".repeat(20));
    let member = json!({
        "id": id, "public_url": "http://far", "up": false, "ready": false, "records": 0,
        "stored_bytes": 0, "capacity_bytes": 0, "clock_offset_ms": 0, "not_retired": "no_majority",
        "zone": "", "share": 1,
    });
    let census = json!({
        "leader": id, "epoch": 1, "taken_at": 0, "members": [member], "records": 7,
        "stored_bytes": 0, "capacity_bytes": 0, "under_replicated_ranges": 2, "canary": null,
        "usable_share": 1, "vital_zones": [], "handoff": {"done": 0.4, "seconds_left": 90},
    });
    let without = Router::new().route("/v1/status", get(async move || status));
    let with = without.clone().route("/v1/cluster", get(async move || census.to_string()));

    assert!(!Shell::at(impostor(without).await).ok("status").await.contains("nodes up"));
    let shell = Shell::at(impostor(with).await);
    let text = shell.ok("status").await;
    assert!(text.contains("0 of 1 nodes up") && text.contains("abababab  down"), "{text}");
    assert!(text.contains("40% done, about 1m 30s left"), "{text}");
    assert_eq!(shell.json("status").await["census"]["records"], 7);
}
