//! The recipes that are made of `keyquay claim` and of groups.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Stdio;

use futures_util::future::join_all;
use tokio::process::Command;

use super::{Machine, run};
use crate::client::commands::{finish, lines_of, next_line};
use crate::gateway::example;
use crate::harness::{Process, eventually, shipped};

impl Machine {
    /// Runs `script` with the binary, the recipes and the machine's own programs on its path.
    fn shell(&self, script: &str) -> Command {
        let binary = Path::new(env!("CARGO_BIN_EXE_keyquay")).parent().unwrap().to_owned();
        let ours = [binary, shipped("docs/recipes"), self.home.path().to_owned()];
        let system = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&system)));
        let mut shell = self.command("sh", &["-ec", script]);
        shell.env("PATH", path.unwrap()).env("KEYQUAY_GATEWAY", &self.gateway);
        shell
    }
}

#[tokio::test]
async fn three_games_get_three_codes_out_of_three_and_each_is_found_by_its_own() {
    let node = Process::start(&[]).await;
    let machine = Machine::new("127.0.0.1", node.url());
    let mut games = [1, 2, 3].map(|game| {
        let mut host = machine.shell(&format!("join-code host game{game} sh -c 'echo $CODE; cat'"));
        host.envs([("GAME", "chess"), ("LETTERS", "BCD"), ("LENGTH", "1")]);
        host.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    });
    let find = async |code: &str| {
        run(&mut machine.shell(&format!("GAME=chess join-code find '{code}'"))).await
    };
    let mut codes = BTreeSet::new();
    for (game, number) in games.iter_mut().zip(1..) {
        let code = next_line(&mut lines_of(game)).await;
        assert_eq!(find(&format!("{} ", code.to_lowercase())).await, Ok(format!("game{number}")));
        codes.insert(code);
    }
    assert_eq!(codes.len(), 3);
    for mut game in games {
        game.stdin = None;
        assert!(finish(game).await.status.success());
    }
    assert!(find("B").await.unwrap_err().contains("nobody holds"));
}

#[tokio::test]
async fn a_cron_job_runs_on_one_of_three_machines_and_on_another_if_it_fails_there() {
    let (node, shared) = (Process::start(&[]).await, tempfile::tempdir().unwrap());
    let crontab = example("recipes.md", "## A cron job", "crontab");
    // The line without its five fields of time, and with less patience.
    let line = crontab.lines().last().unwrap().splitn(6, ' ').last().unwrap();
    let line = line.replace("--wait 30m", "--wait 3s");
    let machines = [(); 3].map(|()| Machine::new("127.0.0.1", node.url()));
    for machine in &machines {
        let (job, runs) = (machine.home.path().join("backup"), shared.path().join("runs"));
        let fails_at_first =
            format!("echo $KEYQUAY_FENCE >> {runs:?}; [ $(wc -l < {runs:?}) -gt 1 ]");
        fs::write(&job, format!("#!/bin/sh\n{fails_at_first}\n")).unwrap();
        fs::set_permissions(&job, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let outputs = join_all(machines.iter().map(|machine| machine.shell(&line).output())).await;
    let outputs: Vec<_> = outputs.into_iter().map(Result::unwrap).collect();
    let statuses: BTreeSet<_> = outputs.iter().filter_map(|it| it.status.code()).collect();
    assert_eq!(statuses, [0, 1, 75].into(), "{outputs:?}");
    assert!(outputs.iter().all(|it| it.stdout.is_empty() && it.stderr.is_empty()), "{outputs:?}");

    let runs = fs::read_to_string(shared.path().join("runs")).unwrap();
    let fences: Vec<u64> = runs.lines().map(|fence| fence.parse().unwrap()).collect();
    assert!(matches!(fences[..], [first, second] if first < second), "{fences:?}");
}

#[tokio::test]
async fn devices_announce_themselves_until_one_is_shut_out() {
    let node = Process::start(&[]).await;
    let machine = Machine::new("127.0.0.1", node.url());
    let step = |heading: &str| example("recipes.md", heading, "sh");
    let in_background = |script: String, device: &str| {
        let mut shell = machine.shell(&format!("exec {script}"));
        shell.env("DEVICE", device).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    run(&mut machine.shell(&step("### Admit the devices"))).await.unwrap();
    let public_key = |name: &str| {
        fs::read_to_string(machine.home.path().join(format!("{name}.pub")))
            .unwrap()
            .trim()
            .to_owned()
    };

    let mut watcher = in_background(step("### Follow the fleet"), "");
    let mut events = lines_of(&mut watcher);
    assert_eq!(next_line(&mut events).await, "ready");
    let announce = || step("### Announce each");
    let _devices = ["cellar", "roof"].map(|device| in_background(announce(), device));
    let expected = ["cellar", "roof"].map(|it| format!("{} 127.0.0.1", public_key(it)));
    let list = async || {
        run(&mut machine.shell("keyquay list-group fleet --from $(cat owner.pub)")).await.unwrap()
    };
    eventually("both are listed", async || (list().await.lines().count() == 2).then_some(())).await;

    run(&mut machine.shell(&step("### Shut one out"))).await.unwrap();
    while next_line(&mut events).await != format!("remove {}", expected[1]) {}
    let refused = finish(in_background(announce(), "roof")).await;
    assert!(String::from_utf8(refused.stderr).unwrap().contains("shut out"));
    assert_eq!(list().await, expected[0]);
}
