//! The manual's examples of the `keyquay` command, typed into a shell as they stand.
//!
//! They name ports and addresses, so each test has a network of its own.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::gateway::example;
use crate::harness::{eventually, is_in_own_network, shielded, shipped};

const TOKEN: &str = "0123456789abcdef";

/// An empty home directory, in which `keyquay` and the test's own programs are on the path.
struct Terminal(TempDir);

impl Terminal {
    async fn open() -> Option<Self> {
        is_in_own_network().await.then(|| Self(tempfile::tempdir().unwrap()))
    }

    fn install(&self, name: &str, script: &str) {
        let path = self.0.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Starts a script, which ends with the test if not before.
    fn start(&self, script: &str) -> Job {
        let (home, printed) = (self.0.path(), NamedTempFile::new_in(&self.0).unwrap());
        let binaries = Path::new(env!("CARGO_BIN_EXE_keyquay")).parent().unwrap();
        let usual = std::env::var("PATH").unwrap();
        let path = format!("{}:{}:{usual}", binaries.display(), home.display());
        let mut bash = shielded("bash");
        bash.args(["-ec", script]).current_dir(home).env("HOME", home).env("PATH", path);
        bash.env("GATEWAY", "http://127.0.0.1:5851").stdin(Stdio::piped());
        let file = File::options().append(true).open(&printed).unwrap();
        let child = bash.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Job { child, printed }
    }

    /// What a script prints, having succeeded.
    async fn run(&self, script: &str) -> String {
        self.start(script).finish().await
    }

    /// Starts a script that runs a node, and waits until that listens.
    async fn serve(&self, script: &str) -> Job {
        let node = self.start(script);
        node.prints("for JSON and XML-RPC").await;
        node
    }
}

struct Job {
    child: Child,
    printed: NamedTempFile,
}

impl Job {
    fn printed(&self) -> String {
        fs::read_to_string(&self.printed).unwrap()
    }

    async fn prints(&self, text: &str) {
        let what = format!("it prints {text:?}");
        eventually(&what, || async { self.printed().contains(text).then_some(()) }).await;
    }

    /// Closes its input, and gives what it has printed once it has succeeded.
    async fn finish(mut self) -> String {
        self.child.stdin = None;
        let status = eventually("it ends", || std::future::ready(self.child.try_wait().unwrap()));
        assert!(status.await.success());
        self.printed()
    }

    /// For a script of one command, which bash has become.
    async fn stop(self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.finish().await;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("---- a script printed ----\n{}", self.printed());
        }
    }
}

fn script(page: &str, heading: &str) -> String {
    example(page, heading, "sh")
}

/// What a `console` block has typed, and what it shows as printed.
fn session(page: &str, heading: &str) -> (String, String) {
    let (mut typed, mut shown) = (String::new(), String::new());
    for line in example(page, heading, "console").split_inclusive('\n') {
        match line.strip_prefix("$ ") {
            Some(command) => typed += command,
            None => shown += line,
        }
    }
    (typed, shown)
}

#[tokio::test]
#[ignore = "needs unshare, ip, openssl and python3"]
async fn the_examples_of_the_command_line_work() {
    const PAGE: &str = "command-line.md";
    let Some(terminal) = Terminal::open().await else { return };
    let _node = terminal.serve("keyquay serve").await;
    let (typed, shown) = session(PAGE, "# The command line");
    assert_eq!(terminal.run(&typed).await, shown);

    terminal.start(&script(PAGE, "## A signed record")).prints("put 127.0.0.1\n").await;

    let ann = terminal.start(&session(PAGE, "## Rooms").0);
    ann.prints(" Ann\nready ").await;
    terminal.run("echo 'Hello, Ann' | keyquay room lobby --state Bob").await;
    ann.prints(" Hello, Ann\nleave ").await;
    assert!(ann.finish().await.contains(" Bob\nmessage "));

    terminal.install("indexer", r#"test "$KEYQUAY_FENCE" -gt 0 && echo indexed"#);
    let printed = terminal.run(&script(PAGE, "## Running a command on one machine")).await;
    assert!(printed.contains("indexed\n"), "{printed}");

    terminal.install("server", r#"touch health; exec python3 -m http.server -b 127.0.0.1 "$2""#);
    let _worker = terminal.start(&script(PAGE, "## Running a worker"));
    assert_eq!(terminal.run("keyquay lookup web any --wait").await, "10.0.0.7:8080\n");

    let copying = script(PAGE, "## Output");
    terminal.run(&format!("openssl rand 999 > small.png\n{copying}cmp small.png copy.png")).await;
}

#[tokio::test]
#[ignore = "needs unshare and ip"]
async fn the_examples_of_groups_and_namespaces_work() {
    let Some(terminal) = Terminal::open().await else { return };
    let _node = terminal.serve("keyquay serve").await;
    let admitting = session("groups.md", "# Signed groups").0;
    let listing = admitting.lines().last().unwrap();
    let evicting = script("groups.md", "## Shutting a writer out");
    let printed = terminal.run(&format!("{admitting}{evicting}{listing}")).await;
    assert_eq!(printed.matches(" 10.0.0.7\n").count(), 1, "{printed}");

    terminal.install("redis-server", "exec sleep 600");
    let commands = script("namespaces.md", "# Namespaces");
    let (joining, lookup) = commands.trim_end().rsplit_once('\n').unwrap();
    let watcher = terminal.start(joining);
    watcher.prints("\njoin ").await;
    assert_eq!(terminal.run(lookup).await, "10.0.0.7:6379\n");
}

#[tokio::test]
#[ignore = "needs unshare, ip and curl"]
async fn the_examples_for_other_projects_libraries_work() {
    let Some(terminal) = Terminal::open().await else { return };
    let tokens = format!("echo alice {TOKEN} > tokens; export KEYQUAY_TOKENS_FILE=tokens\n");
    let _node = terminal.serve(&(tokens + &script("libraries/stun.md", "## Running it"))).await;
    let printed = terminal.run(&session("libraries/stun.md", "## From a script").0).await;
    assert!(printed.starts_with("127.0.0.1:51820\n"), "{printed}");

    let check = script("libraries/peerjs.md", "## With a token");
    terminal.run(&format!("TOKEN={TOKEN}\n{check}")).await;
    let printed = terminal.run(&format!("TOKEN={TOKEN}0\n! {check}")).await;
    assert!(printed.contains("error: 401"), "{printed}");
}

#[tokio::test]
#[ignore = "needs unshare, ip and openssl"]
async fn the_operators_examples_work() {
    let Some(terminal) = Terminal::open().await else { return };
    let typed = session("admin.md", "# The operator's commands").0;
    let (serving, exporting) = typed.split_once(" &\n").unwrap();
    terminal.run(&format!("echo alice {TOKEN} > tokens")).await;
    let node = terminal.serve(&format!("KEYQUAY_TOKENS_FILE=tokens {serving}")).await;
    let admin = async |commands: &str| {
        terminal.run(&format!("{}\n{commands}", exporting.lines().next().unwrap())).await
    };
    terminal.run(&format!("keyquay put colors red\n{exporting}test -s backup.jsonl")).await;
    admin(&script("operating.md", "## Backup and restore")).await;
    admin(script("admin.md", "## Changing tokens").lines().next().unwrap()).await;
    let printed = admin(&session("admin.md", "## Looking into the ring").0).await;
    assert!(printed.contains("on all  red\n"), "{printed}");
    let printed = admin(&session("admin.md", "## Banning").0).await;
    assert!(printed.starts_with("banned 192.0.2.0/24\n192.0.2.0/24 "), "{printed}");
    node.stop().await;

    let typed = session("storage.md", "## Damaged files").0;
    let (salvaging, serving) = typed.trim_end().split_once('\n').unwrap();
    assert!(terminal.run(salvaging).await.contains("nothing is missing"));
    let node = terminal.serve(serving).await;
    assert_eq!(terminal.run("keyquay get colors").await, "red\n");
    node.stop().await;

    terminal.run("ip address add 10.0.0.1/32 dev lo").await;
    let commands = script("admin.md", "## Who can give them");
    let (serving, blocking) = commands.trim_end().rsplit_once('\n').unwrap();
    let _node = terminal.serve(serving).await;
    assert!(terminal.run(blocking).await.starts_with("blocked "));

    terminal.run(&script("configuration.md", "## Shell completion")).await;
}

#[tokio::test]
#[ignore = "needs unshare, ip and curl"]
async fn a_node_serves_with_the_settings_for_one_node() {
    let Some(terminal) = Terminal::open().await else { return };
    let page = fs::read_to_string(shipped("docs/one-node.md")).unwrap();
    let starting_with = |start: &str| {
        let lines = page.lines().map(str::trim).filter(|line| line.starts_with(start));
        lines.collect::<Vec<_>>().join("\n")
    };
    let settings = starting_with("KEYQUAY_");
    let _node = terminal.serve(&format!("set -a\n{settings}\nkeyquay serve")).await;
    // Where the page's proxy would send them.
    let calls = starting_with("curl ").replace("https://keyquay.example.org", "127.0.0.1:5861");
    let printed = terminal.run(&calls).await;
    assert!(printed.contains(r#""value":"red""#), "{printed}");
}
