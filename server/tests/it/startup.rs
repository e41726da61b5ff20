//! Flags, variables and files as operators write them, and the ways in which a start can fail.

use std::fs;

use reqwest::Method;
use serde_json::Value;

use crate::harness::{Answer, Api, CLUSTER_SECRET, Process, keyquay, shielded};

/// Starts `node`, which must fail with one line, and returns that line.
fn complaint(node: &mut Process) -> String {
    node.spawn();
    assert!(matches!(node.wait().code(), Some(1 | 2)));
    let log = node.log();
    assert!(log.starts_with("error: ") && log.lines().count() == 1, "{log}");
    log
}

#[track_caller]
fn assert_refused(flags: &[&str], cause: &str) {
    let line = complaint(&mut Process::new(flags));
    assert!(line.contains(cause), "{flags:?} gave {line}");
}

#[test]
fn a_setting_that_can_never_work_exits_with_2_so_that_systemd_gives_up() {
    for flags in [
        "--join 127.0.0.1:1 --capacity 1MiB --burst 2MiB",
        "--join 127.0.0.1:1 --tokens-file missing",
        "--join 127.0.0.1:1 --cluster-secret-file /dev/null",
        "--join 127.0.0.1:1 --peer-listen 0.0.0.0:0",
        "--join 127.0.0.1:1 --capacity 8KiB",
        "--replicas 3",
    ] {
        let mut node = Process::new(&Vec::from_iter(flags.split(' '))).with_peer_port();
        node.spawn();
        assert_eq!(node.wait().code(), Some(2), "{flags}");
    }
}

#[tokio::test]
async fn settings_that_could_take_more_memory_than_there_is_are_warned_of() {
    let small = Process::start(&["--capacity", "1MiB", "--request-memory", "16MiB"]).await;
    let large = Process::start(&["--capacity", "1MiB", "--request-memory", "100TiB"]).await;
    large.logs("can take 200.0 TiB of memory").await;
    assert!(!small.log().contains("of memory"));
}

#[test]
fn a_bad_flag_gets_one_line_that_names_it() {
    for (flags, cause) in [
        ("--capacty 1GiB", "a similar argument exists: '--capacity'"),
        ("--capacity lots", "'--capacity <SIZE>': must be a size"),
        ("--capacity 0", "at least 8KiB"),
        ("--capacity 1MiB --burst 2MiB", "--burst is more than --capacity"),
        ("--capacity 8KiB --peer-listen 127.0.0.1:0", "at least 24.0 KiB in a ring"),
        ("--other-cluster-secret-file missing", "a cluster secret needs --peer-listen"),
        ("--max-ttl 0", "--max-ttl"),
        ("--max-ttl 1M", "M might mean months"),
        ("--replace-after 1M", "M might mean months"),
        ("--advertise 127.0.0.1:5850", "--advertise needs --peer-listen"),
        ("--cluster-secret-file missing", "a cluster secret needs --peer-listen"),
        ("--admin-token-file missing", "--admin-token-file needs --admin-listen"),
        ("--admin-listen 127.0.0.1:0 --admin-token-file /dev/null", "openssl rand"),
        ("--max-wait soon", "--max-wait"),
        ("--listen 5851", "must be HOST:PORT"),
        ("--replicas 0", "--replicas"),
        ("--digit-bits 9", "--digit-bits"),
        ("--rate-limit fast", "a whole number, or off"),
        ("--trusted-proxy 10.0.0.0/33", "--trusted-proxy"),
        ("--log-format xml", "text, json"),
        ("--public-url dht.example.org", "must be a URL"),
        ("--require-token", "--require-token needs --tokens-file"),
        ("--tokens-file missing", "missing"),
        ("--join 127.0.0.1:0", "port 0 cannot be dialled"),
        ("--join 127.0.0.1:5850", "--join needs --peer-listen"),
        ("--advertise 0.0.0.0:5850", "a host that other nodes can dial"),
        ("--peer-listen 127.0.0.1:0", "needs --cluster-secret-file or KEYQUAY_CLUSTER_SECRET"),
        ("--peer-listen 127.0.0.1:0 --cluster-secret-file missing", "No such file"),
    ] {
        assert_refused(&flags.split(' ').collect::<Vec<_>>(), cause);
    }
}

#[test]
fn a_variable_that_would_go_unheeded_is_refused() {
    for (name, cause) in [
        ("KEYQUAY_REQUIRE_TOKENS", "did you mean KEYQUAY_REQUIRE_TOKEN?"),
        ("KEYQUAY_CLUSTER_SECRET", "a cluster secret needs --peer-listen"),
    ] {
        let mut node = Process::new(&[]);
        node.command().env(name, CLUSTER_SECRET);
        let line = complaint(&mut node);
        assert!(line.contains(cause) && !line.contains(CLUSTER_SECRET), "{line}");
    }
}

#[test]
fn a_wildcard_peer_address_needs_one_to_advertise() {
    let line = complaint(&mut Process::new(&["--peer-listen", "0.0.0.0:0"]).with_peer_port());
    assert!(line.contains("--advertise"), "{line}");
}

#[tokio::test]
async fn a_port_or_data_directory_in_use_is_named() {
    let holder = Process::start(&[]).await;
    for (flag, address) in [
        ("--listen", holder.address()),
        ("--sunrpc-listen", holder.sunrpc_address()),
        ("--peer-listen", holder.address()),
    ] {
        let mut node = Process::new(&[flag, &address.to_string()]).with_peer_port();
        let line = complaint(&mut node);
        assert!(line.contains(&format!("{address} ({flag}): Address already in use")), "{line}");
        assert!(!node.data_dir().exists());
    }
    let data_dir = holder.data_dir();
    assert_refused(&["--data-dir", data_dir.to_str().unwrap()], "another process is using it");
}

#[test]
fn a_data_directory_that_is_unwritable_foreign_or_too_new_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().to_str().unwrap();
    fs::write(scratch.path().join("notes"), "").unwrap();
    assert_refused(&["--data-dir", &format!("{directory}/notes")], "it is not a directory");
    assert_refused(&["--data-dir", &format!("{directory}/notes/data")], "Not a directory");
    assert_refused(&["--data-dir", directory], "it holds \"notes\"");

    fs::write(scratch.path().join("FORMAT"), "keyquay format 77\n").unwrap();
    assert_refused(&["--data-dir", directory], "format 77");
}

#[test]
fn the_cluster_secret_is_never_shown() {
    let mut node = Process::new(&[]).with_peer_port();
    node.command().env("KEYQUAY_CLUSTER_SECRET", "hunter2");
    let line = complaint(&mut node);
    assert!(line.contains("fewer than 32 characters") && !line.contains("hunter2"), "{line}");

    let mut help = keyquay();
    help.args(["serve", "--help"]).env("KEYQUAY_CLUSTER_SECRET", CLUSTER_SECRET);
    let help = String::from_utf8(help.output().unwrap().stdout).unwrap();
    assert!(help.contains("KEYQUAY_CLUSTER_SECRET") && !help.contains(CLUSTER_SECRET));
}

#[test]
fn a_password_in_the_public_url_is_refused_and_not_shown() {
    let line = complaint(&mut Process::new(&["--public-url", "https://me:hunter2@dht.test"]));
    assert!(line.contains("no user") && !line.contains("hunter2"), "{line}");
}

#[tokio::test]
async fn variables_are_read_in_any_case_with_stray_space_and_flags_override_them() {
    let mut node = Process::new(&["--max-ttl", "10MIN"]);
    node.command().envs([
        ("KEYQUAY_CAPACITY", " 2 mib\r"),
        ("KEYQUAY_MAX_TTL", "1d"),
        ("KEYQUAY_TRUSTED_PROXY", "10.0.0.0/8, 127.0.0.1,\r"),
        ("KEYQUAY_PUBLIC_URL", "HTTPS://LocalHost/\r"),
        ("KEYQUAY_REQUIRE_TOKEN", "No\r"),
        ("KEYQUAY_RATE_LIMIT", "OFF"),
        ("KEYQUAY_LOG_FORMAT", "Text\r"),
        ("KEYQUAY_REPLICAS", "3\r"),
        ("KEYQUAY_PEER_LISTEN", ""),
        ("KEYQUAY_CLUSTER_SECRET", ""),
        ("KEYQUAY_SERVICE_PORT", "5851"),
        ("KEYQUAY_ADMIN", "http://127.0.0.1:1"),
    ]);
    node.restart().await;

    let status = node.status().await.unwrap();
    assert_eq!((&status["capacity_bytes"], &status["max_ttl"]), (&(2 << 20).into(), &600.into()));
    let get = |path: &str| {
        Answer::to(node.request(Method::GET, path).header("x-forwarded-for", "192.0.2.7"))
    };
    let whoami = get("/v1/whoami").await.ok();
    assert_eq!(whoami["ip"], "192.0.2.7");
    let servers = get("/servers.txt").await.text;
    assert!(servers.contains("\tlocalhost\n"), "{servers}");
}

#[tokio::test]
async fn with_port_zero_the_real_addresses_are_printed_and_a_json_log_is_all_json() {
    let mut node = Process::new(&["--log-format", "json"]).founding_ring();
    for flag in ["--listen", "--sunrpc-listen", "--peer-listen"] {
        node.command().args([flag, "127.0.0.1:0"]);
    }
    node.spawn();
    node.logs(r#""service":"peers"}"#).await;

    let lines = node.log();
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines = lines.filter(|line| line["message"] == "listening");
    let addresses: Vec<_> =
        lines.map(|line| line["address"].as_str().unwrap().to_owned()).collect();
    assert_eq!(addresses.len(), 3);
    for address in &addresses {
        tokio::net::TcpStream::connect(address).await.unwrap();
    }
    let health = Api::at(format!("http://{}", addresses[0])).get("/healthz").await;
    assert_eq!(health.status, 200);
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_node_that_is_ready_listens_on_every_port() {
    let mut slowed = shielded("strace");
    slowed.args(["-D", "-f", "-e", "trace=listen", "-e", "inject=listen:delay_enter=300ms"]);
    slowed.arg(env!("CARGO_BIN_EXE_keyquay"));
    let mut node = Process::run_by(slowed, &[]).founding_ring().with_admin_port();
    node.restart().await;

    for address in [node.peer_address(), node.sunrpc_address()] {
        tokio::net::TcpStream::connect(address).await.unwrap();
    }
    node.admin().get("/healthz").await;
    assert_eq!(node.log().matches("(DELAYED)").count(), 4, "{}", node.log());
}

#[test]
fn completions_know_the_flags() {
    let script = keyquay().args(["completions", "bash"]).output().unwrap();
    assert!(String::from_utf8(script.stdout).unwrap().contains("--cluster-secret-file"));
}
