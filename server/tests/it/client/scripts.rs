//! What scripts and service managers lean on: `join` as a wrapper, secrets, and failures as JSON.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::Router;
use axum::http::StatusCode;
use keyquay_client::Key;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::process::{Child, Command};

use super::commands::{Shell, finish, lines_of, next_line};
use super::impostor;
use crate::harness::{Api, Port, Process, eventually, keyquay};

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn join_is_a_member_while_its_command_runs_and_passes_on_signals_and_the_status() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let mut watch = shell.spawn("members crew --watch");
    let (mut events, id) = (lines_of(&mut watch), Key::hash("here"));
    assert_eq!(next_line(&mut events).await, "ready");

    let script =
        "trap 'echo hup' HUP; trap 'exit 7' TERM; echo up; while :; do read -r _ && exit 3; done";
    fs::write(shell.path("work"), script).unwrap();
    for (is_signalled, status) in [(true, 7), (false, 3)] {
        let mut join = shell.spawn("join crew here --ttl 1h -- sh work");
        let (mut says, mut input) = (lines_of(&mut join), join.stdin.take().unwrap());
        assert_eq!(next_line(&mut says).await, "up");
        assert_eq!(next_line(&mut events).await, format!("join {id} here"));
        signal(&join, Signal::HUP);
        assert_eq!(next_line(&mut says).await, "hup");
        if is_signalled {
            signal(&join, Signal::TERM);
        } else {
            tokio::io::AsyncWriteExt::write_all(&mut input, b"\n").await.unwrap();
        }
        assert_eq!(finish(join).await.status.code(), Some(status));
        assert_eq!(shell.ok("members crew").await, "");
        assert_eq!(next_line(&mut events).await, format!("leave {id} here"));
    }
}

#[tokio::test]
async fn a_join_that_cannot_work_says_why_and_stores_nothing() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    for (line, complaint) in [
        ("join crew a --weight 0", "from 1 to 256"),
        ("join crew a --weight -1", "from 1 to 256"),
        ("join crew a --weight 257 -- touch ran", "from 1 to 256"),
        ("join crew a --weight 2 --id b", "cannot be used with"),
        ("join crew  -- touch ran", "address must be"),
        ("join crew a --check localhost:80 -- touch ran", "--check must be a URL"),
        ("join crew a --secret=", "the secret is empty"),
        ("join crew a -- ./missing", "cannot run ./missing"),
        ("leave crew a", "give --secret, --secret-file or KEYQUAY_SECRET"),
        ("leave crew a --secret s", "nobody left"),
        ("lookup crew k --wait 100ms", "the namespace is empty"),
    ] {
        let said = shell.fails(line).await;
        assert!(said.contains(complaint), "{line}: {said}");
    }
    assert!(!shell.path("ran").exists());
    assert_eq!(node.status().await.unwrap()["records"], 0);

    // A refusal that waiting will not mend also stops the command.
    let refuse = async || {
        (StatusCode::UNAUTHORIZED, r#"{"title":"","status":401,"code":"unauthorized","detail":""}"#)
    };
    let shell = Shell::at(impostor(Router::new().fallback(refuse)).await);
    assert!(shell.fails("join crew a -- sleep 600").await.contains("unauthorized"));
}

#[tokio::test]
async fn join_waits_for_its_gateway_and_is_a_member_only_while_its_check_passes() {
    let status = Arc::new(AtomicU16::new(200));
    let served = Arc::clone(&status);
    let answer = async move || StatusCode::from_u16(served.load(Ordering::SeqCst)).unwrap();
    let health = impostor(Router::new().fallback(answer)).await;
    let mut node = Process::new(&[]);
    let shell = Shell::at(node.url());
    let mut join = shell.spawn(&format!("join crew a --weight 3 --retries 0 --check {health}"));
    let mut warnings = BufReader::new(join.stderr.take().unwrap()).lines();
    assert!(warnings.next_line().await.unwrap().unwrap().contains("cannot join: cannot reach"));

    node.restart().await;
    assert_eq!(shell.ok("lookup crew k --wait").await, "a\n");
    for (code, ids) in [(200, 3), (503, 0), (204, 3)] {
        status.store(code, Ordering::SeqCst);
        eventually(&format!("there are {ids} ids"), || async {
            (shell.ok("members crew").await.lines().count() == ids).then_some(())
        })
        .await;
    }
    signal(&join, Signal::TERM);
    assert!(finish(join).await.status.success());
    assert_eq!(shell.ok("members crew").await, "");
}

#[tokio::test]
async fn a_secret_is_the_same_from_a_flag_a_variable_and_a_file_however_it_was_saved() {
    let node = Process::start(&[]).await;
    let (shell, secret) = (Shell::at(node.url()), "0123456789abcdef".repeat(4));
    let with_variable = async |line: &str| {
        let mut command = shell.command(line);
        let output = command.env("KEYQUAY_SECRET", format!("{secret}\r")).output().await.unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    };
    let utf16 = format!("\u{feff}{secret}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("{secret}\n").into(), format!("\u{feff}{secret}\r\n\r\n").into(), utf16] {
        fs::write::<_, Vec<u8>>(shell.path("secret"), saved).unwrap();
        shell.ok("put k v --secret-file secret").await;
        shell.ok(&format!("remove k v --secret {secret}")).await;
    }
    shell.ok("keygen me.pem").await;
    with_variable("put k v --sign me.pem").await;
    fs::write(shell.path("blank"), "\n").unwrap();
    for (line, complaint) in [
        ("put k v --secret-file blank", "it is empty"),
        ("put k v --secret-file /dev/zero", "the limit is 1024"),
        ("put k v --secret-file secret --secret s", "not both"),
        ("put k v --secret-file secret --sign me.pem", "not both"),
    ] {
        assert!(shell.fails(line).await.contains(complaint), "{line}");
    }

    let mut join = shell.spawn("join crew a --weight 20 --ttl 1h --secret-file secret");
    assert!(next_line(&mut lines_of(&mut join)).await.ends_with("and 19 more"));
    join.kill().await.unwrap();
    with_variable("leave crew a").await;
    assert_eq!(shell.ok("members crew").await, "");
}

#[tokio::test]
async fn with_json_a_failure_is_a_problem_document() {
    let (node, nowhere) = (Process::start(&[]).await, Port::reserve());
    let shell = Shell::at(node.url());
    let signed = format!("get k --from {}", shell.ok("keygen me.pem").await.trim());
    for (line, code) in [
        (signed.clone(), "not_found"),
        (format!("{signed} --gateway {nowhere} --retries 0"), "unavailable"),
        (format!("get-immutable {}", "0".repeat(64)), "not_found"),
        ("lookup crew k".into(), "empty_namespace"),
        ("put k v --secret=".into(), "invalid_request"),
        ("put k v --sign missing.pem".into(), "invalid_request"),
        (format!("put k {}", "v".repeat(7000)), "too_large"),
    ] {
        let output = shell.run(&format!("{line} --json"), b"").await;
        let problem: Json = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &problem["code"]), (Some(1), &json!(code)), "{line}");
    }
    let output = shell.run("remove k v --secret s --json", b"").await;
    assert_eq!(serde_json::from_slice::<Json>(&output.stdout).unwrap()["removed"], false);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_kept_value_outlives_its_ttl_and_a_signed_one_is_watched_without_its_renewals() {
    let node = Process::start(&[]).await;
    let shell = Shell::at(node.url());
    let (owner, ip) = (shell.ok("keygen me.pem").await, shell.ok("whoami").await);
    let (owner, ip) = (owner.trim(), ip.trim());
    let mut watch = shell.spawn(&format!("watch home --from {owner}"));
    let mut events = lines_of(&mut watch);
    assert_eq!(next_line(&mut events).await, "ready");

    let plain = shell.spawn("put k kept --ttl 6 --keep");
    let signed = shell.spawn(&format!("put home {ip} --ttl 6 --keep --sign me.pem"));
    assert_eq!(next_line(&mut events).await, "put 127.0.0.1");
    assert_eq!(shell.ok("get k --wait").await, "kept\n");
    shell.ok("put k brief --ttl 7").await;
    eventually("it expires", || async { (node.values("k").await == ["kept"]).then_some(()) }).await;

    for keeper in [plain, signed] {
        signal(&keeper, Signal::INT);
        assert!(finish(keeper).await.status.success());
    }
    assert_eq!(shell.ok("get k").await, "");
    assert_eq!(next_line(&mut events).await, "remove 127.0.0.1");
    shell.ok("put home brief --ttl 2 --sign me.pem").await;
    for event in ["put brief", "expire brief"] {
        assert_eq!(next_line(&mut events).await, event);
    }
}

#[tokio::test]
async fn an_ephemeral_node_takes_a_free_port_lays_no_ballast_and_leaves_nothing_however_it_ends() {
    let home = tempfile::tempdir().unwrap();
    let contents = |path: &Path| Vec::from_iter(fs::read_dir(path).unwrap().flatten());
    for ending in [Signal::TERM, Signal::KILL] {
        let mut serve = Command::from(keyquay());
        serve.args(["serve", "--ephemeral"]).current_dir(&home).env("TMPDIR", home.path());
        serve.env("KEYQUAY_DATA_DIR", "unused").stdout(Stdio::piped()).stderr(Stdio::null());
        let mut serve = serve.kill_on_drop(true).spawn().unwrap();
        let line = next_line(&mut lines_of(&mut serve)).await;
        let address = line.split(' ').nth(2).unwrap();
        assert!(!address.ends_with(":5851"));
        // No waiting: the line says that it is ready.
        Api::at(format!("http://{address}")).fill("k", &["v"]).await;
        let [directory] = &contents(home.path())[..] else { panic!("one directory") };
        assert_eq!(fs::metadata(directory.path().join("ballast")).unwrap().len(), 0);

        signal(&serve, ending);
        serve.wait().await.unwrap();
        assert!(ending == Signal::KILL || contents(home.path()).is_empty());
        eventually("it is gone", || async { contents(home.path()).is_empty().then_some(()) }).await;
    }
    let shell = Shell::at(String::new());
    assert!(shell.fails("serve --ephemeral --data-dir mine").await.contains("no --data-dir"));
}
