//! What a process takes of memory, processor and disk, as the kernel counts it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::Process;
use crate::report::KIB;
use crate::rig::proc_field;

/// The unit of the times in /proc, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// The unit of a file's `st_blocks`.
const BLOCK_BYTES: u64 = 512;

pub(crate) fn resident_bytes(process: &Process) -> Result<f64> {
    memory_bytes(&read_proc(process, "status")?, "VmRSS")
}

/// The most that has been resident since it started.
pub(crate) fn peak_resident_bytes(process: &Process) -> Result<f64> {
    memory_bytes(&read_proc(process, "status")?, "VmHWM")
}

/// Waits for `duration`, and gives the percentage of one core that each process used meanwhile.
pub(crate) async fn cpu_percents(processes: &[Process], duration: Duration) -> Result<Vec<f64>> {
    let sample = || -> Result<Vec<f64>> {
        processes.iter().map(|process| cpu_secs(&read_proc(process, "stat")?)).collect()
    };
    let (before, began) = (sample()?, Instant::now());
    sleep(duration).await;
    let (after, elapsed_secs) = (sample()?, began.elapsed().as_secs_f64());
    let used_secs = after.iter().zip(before).map(|(after, before)| after - before);
    Ok(used_secs.map(|secs| 100.0 * secs / elapsed_secs).collect())
}

/// The processor time of the threads that it has now, to the nanosecond.
pub(crate) fn precise_cpu_secs(process: &Process) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid()?))?.flatten();
    let figures =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    let nanos = figures.map(|line| line.split(' ').next().unwrap_or_default().parse::<f64>());
    Ok(nanos.sum::<Result<f64, _>>()? / 1e9)
}

/// The blocks given to all that is under `path`. A file that is deleted meanwhile has none.
pub(crate) fn disk_bytes(path: &Path) -> u64 {
    let own = fs::symlink_metadata(path).map_or(0, |file| file.blocks() * BLOCK_BYTES);
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    own + entries.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}

fn read_proc(process: &Process, file: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/{}/{file}", process.pid()?))?)
}

fn memory_bytes(status: &str, name: &str) -> Result<f64> {
    let field = proc_field(status, name).context("the process has exited")?;
    Ok(field.trim_end_matches(" kB").parse::<f64>()? * KIB)
}

/// User and system time, the 14th and 15th fields. The second, a name, may hold anything.
fn cpu_secs(stat: &str) -> Result<f64> {
    let (_, from_third) = stat.rsplit_once(')').context("a process has no name in /proc")?;
    let ticks = from_third.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_and_system_time_without_the_childrens() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194560 900 11 12 13 250 50 1000 2000 20 0 4 0";
        assert_eq!(cpu_secs(stat).unwrap(), 3.0);
    }

    #[test]
    fn memory_is_read_in_kibibytes_and_a_dead_process_has_no_figure() {
        let status = "Name:\tkeyquay\nVmHWM:\t    9000 kB\nVmRSS:\t    2048 kB\n";
        assert_eq!(memory_bytes(status, "VmRSS").unwrap(), 2048.0 * 1024.0);
        assert!(memory_bytes("Name:\tkeyquay\nState:\tZ (zombie)\n", "VmRSS").is_err());
    }
}
