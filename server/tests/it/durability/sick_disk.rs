//! A disk whose syncs hang or fail.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use futures_util::{StreamExt, stream};

use super::{Mount, Strace, Values};
use crate::harness::{Process, eventually};

const HANG: &[&str] = &["-e", "fdatasync", "-e", "inject=fdatasync:delay_enter=1000s"];

#[tokio::test]
#[ignore = "needs strace"]
async fn a_node_whose_sync_hangs_says_that_it_is_not_ready_and_still_stops() {
    let mut node = Process::start(&["--cache", "8KiB"]).await;
    let values = &Values::new(&node, 6000);
    let keys = values.fill(1500).await;
    let scratch = tempfile::tempdir().unwrap();
    let strace = Strace::attach(&node, &scratch.path().join("trace"), HANG).await;

    assert_ne!(values.put("new").await.unwrap(), 200);
    let says_why = || async {
        let answer = node.get("/readyz").await;
        (answer.status == 503 && answer.text.contains("disk")).then_some(())
    };
    eventually("/readyz gives the reason", says_why).await;

    // The oldest values evict the page that the put changed, on which the newest are.
    for keys in [&keys[..200], &keys[keys.len() - 40..]] {
        let get = async |key: &String| drop(node.get(&format!("/v1/keys/{key}")).await);
        stream::iter(keys).for_each_concurrent(16, get).await;
    }
    assert!(says_why().await.is_some());

    node.signal(rustix::process::Signal::TERM);
    node.logs("the disk has not taken the last writes").await;
    // The thread that it holds cannot end before it lets go.
    drop(strace);
    assert_eq!(node.wait().code(), Some(1));
    node.restart().await;
    assert_eq!(Values::new(&node, 6000).count_held(&keys).await, keys.len());
}

#[tokio::test]
#[ignore = "needs strace"]
async fn a_node_whose_sync_fails_exits_without_acknowledging_it() {
    let mut node = Process::start(&[]).await;
    let scratch = tempfile::tempdir().unwrap();
    let fail = ["-e", "fdatasync", "-e", "inject=fdatasync:error=EIO"];
    let _strace = Strace::attach(&node, &scratch.path().join("trace"), &fail).await;
    assert_eq!(Values::new(&node, 20).put("lost").await, None);
    assert_eq!(node.wait().code(), Some(1));
    assert!(node.log().contains("storage has failed"));
}

/// After a failed sync, the kernel's cache holds pages that the disk does not. To model that, a
/// write is undone in the image of a mounted file system, where the kernel does not see it.
#[tokio::test]
#[ignore = "needs root"]
async fn a_restart_after_a_failed_sync_builds_only_on_what_is_on_the_disk() {
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(96 << 20).unwrap();
    assert!(Command::new("mkfs.ext4").arg("-q").arg(image.path()).status().unwrap().success());
    let mount = || Mount::new(&["-o", "loop", image.path().to_str().unwrap()]);
    let flags = &["--capacity", "1MiB"];

    let disk = mount();
    let mut node = disk.start_node(flags).await;
    let values = Values::new(&node, 20);
    assert_eq!(values.put("before").await, Some(200));
    let record = disk.path().join("data/sled/acknowledged.generating");
    let acknowledged = fs::read(&record).unwrap();
    assert_eq!(values.put("unwritten").await, Some(200));
    node.kill();
    fs::write(record, acknowledged).unwrap();

    let unwritten = values.value("unwritten");
    let grep = Command::new("grep").args(["-abFo", &unwritten]).arg(image.path()).output();
    let found = String::from_utf8(grep.unwrap().stdout).unwrap();
    let file = File::options().write(true).open(&image).unwrap();
    file.write_all_at(&[0; 20], found.split_once(':').unwrap().0.parse().unwrap()).unwrap();
    let cached = fs::read(disk.path().join("data/sled/db")).unwrap();
    assert!(String::from_utf8_lossy(&cached).contains(&unwritten));

    node.restart().await;
    let values = Values::new(&node, 20);
    assert_eq!(values.get("unwritten").await, None);
    assert_eq!(values.put("after").await, Some(200));

    // The cache is lost.
    drop((node, disk));
    let disk = mount();
    let node = disk.start_node(flags).await;
    assert_eq!(Values::new(&node, 20).count_held(&["before".into(), "after".into()]).await, 2);
}
