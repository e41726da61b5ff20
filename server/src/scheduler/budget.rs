//! How much memory requests may take, and how that is divided.

use std::fs;
use std::path::Path;

/// What an open connection is taken to need: its buffers, a small request and a small reply.
const CONNECTION_BYTES: usize = 32 << 10;

/// Room for some 50,000 members of rooms, each on a socket of its own.
const MAX_DEFAULT_BYTES: u64 = 768 << 20;

/// `--request-memory`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Budget {
    bytes: usize,
}

impl Budget {
    /// Room for a few hundred connections and the largest reply.
    pub(crate) const MIN_BYTES: u64 = 16 << 20;

    pub(crate) fn new(bytes: u64) -> Self {
        Self { bytes: bytes.max(Self::MIN_BYTES).try_into().unwrap_or(usize::MAX) }
    }

    /// The default: a quarter of the memory that this process may use.
    pub(crate) fn for_this_process() -> Self {
        let quarter = Self::limit_of_this_process().map_or(u64::MAX, |bytes| bytes / 4);
        Self::new(quarter.min(MAX_DEFAULT_BYTES))
    }

    /// The memory that this process may use, if that can be told.
    pub(crate) fn limit_of_this_process() -> Option<u64> {
        memory_limit(Path::new("/"))
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    /// Few enough to leave room for holds. Watchers therefore run out of that room, which is shared
    /// by client, before they run out of connections, which behind a proxy are not.
    pub(crate) fn connections(self) -> usize {
        self.bytes / 2 / CONNECTION_BYTES
    }

    /// For the queues to peers. Each may be matched by as much again that is being sent.
    pub(crate) fn for_peers(self) -> usize {
        self.bytes / 8
    }

    /// For the events of rooms that wait for slow readers.
    pub(crate) fn for_rooms(self) -> usize {
        self.bytes / 16
    }

    /// Kept apart for pages being read, so that they go on however much is held.
    pub(super) fn for_reads(self) -> usize {
        self.bytes / 4
    }

    pub(super) fn for_holds(self, connections: usize) -> usize {
        (self.bytes - self.for_reads() - self.for_peers() - self.for_rooms())
            .saturating_sub(Self::of_connections(connections))
    }

    pub(super) fn of_connections(connections: usize) -> usize {
        connections * CONNECTION_BYTES
    }
}

/// The least of the machine's memory and the limits of this process's control groups, on Linux.
fn memory_limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.trim_end_matches("kB").trim();
        Some(kib.parse::<u64>().ok()? << 10)
    });
    let groups = read("proc/self/cgroup".as_ref());
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(move |group| Path::new(mount).join(group).join(file)))
    });
    files.flatten().filter_map(|file| read(&file).trim().parse().ok()).chain(machine).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_tightest_of_the_machine_and_the_groups_above_the_process() {
        let limit = |files: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in [("proc/meminfo", "MemTotal:   8000 kB\n")].iter().chain(files) {
                fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                fs::write(root.path().join(path), text).unwrap();
            }
            memory_limit(root.path())
        };
        let container = ("proc/self/cgroup", "0::/\n");
        assert_eq!(limit(&[container, ("sys/fs/cgroup/memory.max", "max\n")]), Some(8_192_000));
        assert_eq!(limit(&[container, ("sys/fs/cgroup/memory.max", "4096\n")]), Some(4096));
        let service = [
            ("proc/self/cgroup", "0::/slice/unit\n"),
            ("sys/fs/cgroup/slice/unit/memory.max", "9000\n"),
            ("sys/fs/cgroup/slice/memory.max", "5000\n"),
        ];
        assert_eq!(limit(&service), Some(5000));
        let version_1 = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
        ];
        assert_eq!(limit(&version_1), Some(7000));
    }
}
