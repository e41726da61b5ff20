//! Thirty workers on a ring, with an nginx and a Prometheus that follow them.
//!
//! With `KEYQUAY_TIMED=1`, on a quiet machine, it also holds the manual's times to the second.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};

use super::Machine;
use crate::harness::{Api, Port, Ring, eventually, shipped};

const WORKERS: usize = 30;
const TTL: Duration = Duration::from_secs(12);

/// A program and all that it has started, killed when dropped.
struct Group(Child);

impl Group {
    fn spawn(command: &mut Command) -> Self {
        Self(command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            kill_process_group(Pid::from_raw(id.cast_signed()).unwrap(), Signal::KILL).ok();
        }
    }
}

/// The manual's block of this language, with each of `edits` made.
fn from_manual(language: &str, edits: &[(&str, String)]) -> String {
    let manual = fs::read_to_string(shipped("docs/recipes.md")).unwrap();
    let section = manual.split_once("## Workers behind nginx").unwrap().1;
    let block = section.split_once(&format!("```{language}\n")).unwrap().1.split("```").next();
    edits.iter().fold(block.unwrap().to_owned(), |block, (old, new)| {
        assert!(block.contains(old), "the manual has no {old:?}");
        block.replace(old, new)
    })
}

fn start_nginx(machine: &Machine, ring: &Ring, site: &Port, gateways: &Port) -> Group {
    let mut edits = vec![
        ("/etc/nginx/workers.conf", "workers.conf".to_owned()),
        ("listen 80;", format!("listen {site}; add_header X-Tried $upstream_addr always;")),
        ("127.0.0.1:5851", gateways.to_string()),
    ];
    let nodes = ["10.0.0.1:5851", "10.0.0.2:5851", "10.0.0.3:5851"];
    edits.extend(nodes.into_iter().zip(ring.iter().map(|node| node.address().to_string())));
    let spools = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"];
    let spools = spools.map(|spool| format!("{spool}_temp_path {spool};")).concat();
    let site = from_manual("nginx", &edits);
    let config =
        format!("daemon off; pid pid; events {{}} http {{ access_log off; {spools}\n{site}}}");
    fs::write(machine.home.path().join("nginx.conf"), config).unwrap();
    let home = machine.home.path().to_str().unwrap();
    Group::spawn(&mut machine.command("nginx", &["-p", home, "-c", "nginx.conf", "-e", "log"]))
}

fn start_prometheus(machine: &Machine, port: &Port, gateways: &Port) -> Group {
    let config = from_manual("yaml", &[("127.0.0.1:5851", gateways.to_string())]);
    fs::write(machine.home.path().join("prometheus.yml"), config).unwrap();
    let listen = format!("--web.listen-address={port}");
    let flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &listen];
    Group::spawn(&mut machine.command("prometheus", &flags))
}

fn start_worker(machine: &Machine, port: &Port) -> Group {
    let serve = r#"echo $$ > "$0.pid"; exec python3 -m http.server --bind 127.0.0.1 "$0""#;
    let (address, number) = (port.to_string(), port.address().port().to_string());
    let (check, ttl) = (format!("http://{address}/metrics"), TTL.as_secs().to_string());
    let words = ["join", "web", &address, "--ttl", &ttl, "--check", &check, "--"];
    let mut join = machine.command(env!("CARGO_BIN_EXE_keyquay"), &words);
    Group::spawn(join.args(["sh", "-c", serve, &number]).env("KEYQUAY_GATEWAY", &machine.gateway))
}

/// Every list of upstreams that nginx has been told to load, the latest last.
fn history(home: &Path) -> Vec<BTreeSet<String>> {
    let text = fs::read_to_string(home.join("history")).unwrap_or_default();
    let lists = text.split_inclusive("end\n").filter(|list| list.ends_with("end\n"));
    let address = |line: &str| Some(line.strip_prefix("server ")?.strip_suffix(';')?.to_owned());
    lists.map(|list| list.lines().filter_map(address).collect()).collect()
}

/// The workers that nginx tries in two rounds of requests.
async fn tried_by(site: &Port) -> BTreeSet<String> {
    let (nginx, mut tried) = (Api::at(format!("http://{site}")), BTreeSet::new());
    for _ in 0..2 * WORKERS {
        let answer = nginx.request(reqwest::Method::GET, "/metrics").header("connection", "close");
        let Some(answer) = crate::harness::Answer::if_any(answer).await else { break };
        tried.extend(answer.header("x-tried").split(", ").map(str::to_owned));
    }
    tried
}

async fn discovered_by(prometheus: &Port) -> Option<BTreeSet<String>> {
    let reply = Api::at(format!("http://{prometheus}")).try_get("/api/v1/targets").await?;
    let targets = reply["data"]["activeTargets"].as_array()?.iter();
    targets.map(|target| Some(target["labels"]["instance"].as_str()?.to_owned())).collect()
}

#[tokio::test]
#[ignore = "needs nginx, prometheus, python3, curl and jq"]
async fn nginx_and_prometheus_follow_workers_that_are_killed_while_a_node_is() {
    let mut ring = Ring::start(3, &[]).await;
    let machine =
        Machine::new("127.0.0.1", Vec::from_iter(ring.iter().map(|it| it.url())).join(","));
    let (home, [site, gateways, prometheus]) =
        (machine.home.path(), [(); 3].map(|()| Port::reserve()));
    fs::write(home.join("metrics"), "jobs_done 1\n").unwrap();
    for address in ["1.2.3.4:80; evil", "1.2.3.4:80\n", "1.2.3.999:80", "1.2.3.4:99999"] {
        let body = serde_json::json!({"address": address, "ttl": 2});
        ring[0].post("/v1/namespaces/web/join", body).await.ok();
    }

    let reload = r#"kill -HUP "$(cat pid)"; (cat workers.conf; echo end) >> history"#;
    let words = ["web", "workers.conf", "sh", "-c", reload];
    let _follower = Group::spawn(&mut machine.recipe("nginx-upstream", &words));
    assert!(
        eventually("it has begun", || async { history(home).pop() })
            .await
            .iter()
            .eq(["127.0.0.1:1 down"])
    );
    let _nginx = start_nginx(&machine, &ring, &site, &gateways);
    eventually("nginx has started", || async { home.join("pid").exists().then_some(()) }).await;
    eventually("the strangers have gone", || async {
        let listed = ring[0].get("/v1/namespaces/web/members").await.ok();
        listed["members"].as_array()?.is_empty().then_some(())
    })
    .await;
    let _prometheus = start_prometheus(&machine, &prometheus, &gateways);

    let ports = [(); WORKERS].map(|()| Port::reserve());
    let mut workers = Vec::from_iter(ports.iter().map(|port| start_worker(&machine, port)));
    let mut live = BTreeSet::from_iter(ports.iter().map(Port::to_string));
    let both_follow = async |live: &BTreeSet<String>| {
        eventually("nginx follows", || async { (tried_by(&site).await == *live).then_some(()) })
            .await;
        eventually("Prometheus follows", || async {
            (discovered_by(&prometheus).await? == *live).then_some(())
        })
        .await;
    };
    both_follow(&live).await;
    let first_whole = history(home).len() - 1;

    // The node that dies is the one that everything has been using.
    let is_timed = std::env::var_os("KEYQUAY_TIMED").is_some();
    for (round, when) in ["on a whole ring", "as a node is killed"].into_iter().enumerate() {
        if round == 1 {
            ring[0].kill();
        }
        for is_machine in [false, true] {
            let (worker, port) = (workers.pop().unwrap(), &ports[workers.len()]);
            let pid = fs::read_to_string(home.join(format!("{}.pid", port.address().port())));
            let (mut worker, killed_at) = (worker, Instant::now());
            if is_machine {
                worker.0.start_kill().unwrap();
            } else {
                let pid = Pid::from_raw(pid.unwrap().trim().parse().unwrap()).unwrap();
                kill_process(pid, Signal::KILL).unwrap();
            }
            live.remove(&port.to_string());
            eventually("it is out", || async {
                let targets = discovered_by(&prometheus).await?;
                assert!(targets.is_superset(&live), "Prometheus lacks a live worker {when}");
                (!history(home).pop()?.contains(&port.to_string())).then_some(())
            })
            .await;
            let (took, what) = (killed_at.elapsed(), if is_machine { "machine" } else { "worker" });
            println!("a killed {what} was out after {took:.2?}, {when}");
            let allowed = TTL * u32::from(is_machine) + Duration::from_secs(1);
            assert!(!is_timed || took <= allowed);
            let status = worker.0.wait().await.unwrap();
            assert_eq!(status.code(), (!is_machine).then_some(128 + 9));
        }
    }
    both_follow(&live).await;

    let sizes = Vec::from_iter(history(home)[first_whole..].iter().map(BTreeSet::len));
    assert_eq!(sizes, [30, 29, 28, 27, 26], "only the killed should ever have been missing");
}
