//! Who a node takes its callers for: proxies, tokens and the rate limit.

use reqwest::Method;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tempfile::NamedTempFile;

use crate::harness::{Answer, Events, Process, Socket, keyquay};

const TOKEN: &str = "4f1c0d6e9b2a47c38e5d1f0a6b7c9d2e";

const XMLRPC_PING: &str = "<methodCall><methodName>ping</methodName></methodCall>";

fn tokens_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn only_a_trusted_proxy_may_say_whom_it_speaks_for() {
    let node = Process::start(&["--trusted-proxy", "127.0.1.0/24"]).await;
    let whoami = async |from| {
        let request = node.calling_from(from).request(Method::GET, "/v1/whoami");
        let request = request.header("X-Forwarded-For", "198.51.100.9");
        let request = request.header("X-Forwarded-For", "[2001:db8::1]:4711, 127.0.1.7");
        Answer::to(request).await
    };
    assert_eq!(whoami([127, 0, 1, 1]).await.ok()["ip"], "2001:db8::1");
    for unlisted in [[127, 0, 2, 1], [127, 0, 2, 2]] {
        whoami(unlisted).await.refused(400, "invalid_request", "--trusted-proxy");
    }
    let ping = node.request(Method::POST, "/").header("X-Forwarded-For", "198.51.100.9");
    assert!(Answer::to(ping.body(XMLRPC_PING)).await.text.contains("--trusted-proxy"));

    node.logs("--trusted-proxy 127.0.2.1").await;
    assert_eq!(node.log().matches("ignoring X-Forwarded-For").count(), 1);
}

#[tokio::test]
async fn a_private_service_serves_only_the_holders_of_its_tokens() {
    let file = tokens_file(&format!("\u{feff}# who\r\nlab {TOKEN} 2\r\n"));
    let path = file.path().to_str().unwrap();
    let mut node = Process::start(&["--tokens-file", path, "--require-token"]).await;
    let get = || node.request(Method::GET, "/v1/keys/colors");
    let ping = || node.request(Method::POST, "/").body(XMLRPC_PING);

    for refused in [get(), get().bearer_auth(&TOKEN[1..]), ping()] {
        assert_eq!(Answer::to(refused).await.status, 401);
    }
    for served in [
        get().bearer_auth(TOKEN),
        get().query(&[("access_token", TOKEN)]),
        ping().basic_auth("any", Some(TOKEN)),
    ] {
        assert_eq!(Answer::to(served).await.status, 200);
    }
    assert!(!node.whole_log().contains(&TOKEN[1..]));
}

#[tokio::test]
async fn tokens_are_read_again_a_revoked_ones_streams_end_and_a_bad_file_changes_nothing() {
    let other = TOKEN.to_uppercase();
    let file = tokens_file(&format!("lab {TOKEN}\nlab {other}"));
    let flags = ["--tokens-file", file.path().to_str().unwrap(), "--require-token"];
    let mut node = Process::new(&flags).with_admin_port();
    node.restart().await;
    let status =
        async |token: &str| node.get(&format!("/v1/keys/k?access_token={token}")).await.status;
    let revoked = Events::of(&node, &format!("k?access_token={TOKEN}")).await;
    let sockets = Socket::of_each_protocol(&node, TOKEN).await;
    let mut kept = Events::of(&node, &format!("k?access_token={other}")).await;

    std::fs::write(&file, format!("lab {other}")).unwrap();
    node.signal(Signal::HUP);
    revoked.cut_off().await;
    for mut socket in sockets {
        socket.closed().await;
    }
    assert_eq!(status(TOKEN).await, 401);
    node.fill(&format!("k?access_token={other}"), &["v"]).await;
    assert_eq!([kept.next().await, kept.next().await], ["ready", "put v"]);

    let reload =
        || keyquay().args(["admin", "reload", "--admin", &node.admin_url()]).output().unwrap();
    std::fs::write(&file, format!("lab {TOKEN}\n{other}")).unwrap();
    node.signal(Signal::HUP);
    node.logs("line 2: expected NAME TOKEN").await;
    assert!(String::from_utf8(reload().stderr).unwrap().contains("the old tokens stay"));
    assert_eq!([status(TOKEN).await, status(&other).await], [401, 200]);
    assert!(node.admin().get("/metrics").await.text.contains(r#""tokens_not_reloaded"} 1"#));

    std::fs::write(&file, format!("lab {TOKEN}")).unwrap();
    assert!(reload().status.success());
    assert_eq!([status(TOKEN).await, status(&other).await], [200, 401]);
    let log = node.whole_log();
    assert!(!log.contains(TOKEN) && !log.contains(&other));
}

#[tokio::test]
#[ignore = "slow"]
async fn a_token_may_have_its_own_cap_on_streams_and_sockets_and_sighup_needs_no_tokens_file() {
    let file = tokens_file(&format!("office {TOKEN} watches=1030\nsmall {TOKEN}2 watches=1"));
    let node = Process::start(&["--tokens-file", file.path().to_str().unwrap()]).await;
    let (key, mut watches) = (format!("k?access_token={TOKEN}"), Vec::new());
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
    // More than an address may have, of either watches or connections.
    for _ in 0..1030 {
        watches.push(Events::of(&node, &key).await);
    }
    node.get(&format!("/v1/watch-room/{key}")).await.refused(429, "rate_limited", "may have 1030");

    let elsewhere = node.calling_from([127, 0, 8, 8]);
    let upgrade = || Socket::request(&elsewhere, &format!("/v1/socket?access_token={TOKEN}2"));
    let _only = Socket::open_by(upgrade()).await;
    Answer::to(upgrade()).await.refused(429, "rate_limited", "too many sockets");

    let open = Process::start(&[]).await;
    open.signal(Signal::HUP);
    open.logs("no --tokens-file").await;
    assert!(open.is_ready().await);
}

#[test]
fn a_bad_tokens_file_stops_the_node_with_the_line_and_without_the_token() {
    let file = tokens_file(&format!("# who\n{TOKEN} lab\n"));
    let home = tempfile::tempdir().unwrap();
    let mut serve = keyquay();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--tokens-file"]).arg(file.path());
    let output = serve.current_dir(&home).output().unwrap();

    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(message.contains("line 2: a token, the second field"), "{message}");
    assert!(!message.contains(TOKEN));
}

#[tokio::test]
async fn the_rate_limit_refuses_one_client_and_says_when_to_return() {
    let node = Process::start(&["--rate-limit", "1"]).await;
    let path = "/v1/keys/colors";
    let hasty = node.calling_from([127, 0, 1, 1]);
    let answers = futures_util::future::join_all((0..20).map(|_| hasty.get(path))).await;

    let refused = answers.iter().find(|answer| answer.status == 429).unwrap();
    assert_eq!(refused.header("retry-after"), "1");
    refused.refused(429, "rate_limited", "");
    node.calling_from([127, 0, 1, 2]).get(path).await.ok();
}
