//! A node that meets a limit on its resources goes on or exits with a reason, and loses nothing.

use std::cell::RefCell;

use futures_util::future::join_all;

use super::Values;
use crate::harness::{Process, keyquay, shielded};

/// `limit` is in the words of bash's `ulimit`, whose sizes are in KiB.
fn limited(limit: &str, flags: &[&str]) -> Process {
    let mut bash = shielded("bash");
    bash.args(["-c", &format!("ulimit {limit}; exec \"$@\""), "-"]).arg(keyquay().get_program());
    Process::run_by(bash, flags)
}

#[tokio::test]
async fn a_limit_on_the_size_of_files_counts_as_the_size_of_the_disk() {
    let mut node = limited("-f 24576", &[]);
    node.restart().await;
    let values = Values::new(&node, 6000);
    let keys = values.fill(usize::MAX).await;
    node.logs("file_size_limit=25165824").await;

    values.remove_all(&keys).await;
    values.eventually_a_put_gives(200).await;
}

#[tokio::test]
async fn a_write_past_the_limit_on_the_size_of_files_is_reported() {
    let mut node = limited("-f 16", &[]);
    node.spawn();
    assert_eq!(node.wait().code(), Some(1));
    assert!(node.log().contains("File too large"));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_node_that_runs_out_of_memory_exits_and_has_lost_nothing() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let mut node = Process::new(&["--cache", "1GiB", "--burst", "1GiB"]);
    // Or else the allocator sets aside more at its start than the test could fill.
    node.command().env("MIMALLOC_ARENA_RESERVE", "0");
    node.restart().await;
    // All that it has now, it may keep.
    let no_more = Rlimit { current: Some(1), maximum: Some(1) };
    prlimit(Some(node.pid()), Resource::As, no_more).unwrap();

    let (values, stored) = (&Values::new(&node, 6000), &RefCell::new(Vec::new()));
    join_all((0..16).map(|writer| async move {
        for key in (0..).map(|number| format!("{writer}-{number}")) {
            let Some(status) = values.put(&key).await else { return };
            stored.borrow_mut().extend((status == 200).then_some(key));
        }
    }))
    .await;
    assert!(!node.wait().success());
    assert!(node.log().contains("alloc") || node.log().contains("storage has failed"));

    node.restart().await;
    let stored = stored.take();
    assert_eq!(Values::new(&node, 6000).count_held(&stored).await, stored.len());
}
