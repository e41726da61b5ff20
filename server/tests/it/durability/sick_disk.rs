//! A disk whose syncs hang or fail.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use super::{Mount, Strace, Values};
use crate::harness::Process;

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
    let (bytes, file) =
        (fs::read(&image).unwrap(), File::options().write(true).open(&image).unwrap());
    let at = String::from_utf8(bytes.into_iter().map(|byte| byte & 0x7f).collect())
        .unwrap()
        .find(&unwritten);
    file.write_all_at(&[0; 20], at.unwrap() as u64).unwrap();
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
