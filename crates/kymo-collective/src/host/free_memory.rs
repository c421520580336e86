//! Finds how much memory this process can still take. Shared memory is allocated only when it is
//! touched, so buffers that are too large would otherwise end in the out-of-memory killer.

use std::fs;
use std::path::Path;

use procfs::{Current, Meminfo};

/// The least that the machine and each of the process's control groups allow.
pub fn free_bytes() -> u64 {
    let machine = Meminfo::current()
        .ok()
        .and_then(|memory| memory.mem_available);
    let mut free = machine.unwrap_or(u64::MAX);
    for group in Path::new(&own_control_group()).ancestors() {
        let folder = Path::new("/sys/fs/cgroup").join(group);
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        if let Some(bytes) = free_in_group(&read("memory.max"), &read("memory.stat")) {
            free = free.min(bytes);
        }
    }
    free
}

/// The relative path of this process's group in the unified hierarchy, whose number is 0.
fn own_control_group() -> String {
    let groups = procfs::process::Process::myself().and_then(|process| process.cgroups());
    let unified = groups
        .into_iter()
        .flatten()
        .find(|group| group.hierarchy == 0);
    unified.map_or(String::new(), |group| {
        group.pathname.trim_start_matches('/').into()
    })
}

/// A control group's limit less what cannot be reclaimed, or `None` if it has no limit.
/// The arguments are the contents of its files `memory.max` and `memory.stat`.
fn free_in_group(limit: &str, statistics: &str) -> Option<u64> {
    let mut free: u64 = limit.trim().parse().ok()?;
    for line in statistics.lines() {
        if let Some(("anon" | "shmem", bytes)) = line.split_once(' ') {
            free = free.saturating_sub(bytes.trim().parse().unwrap_or(0));
        }
    }
    Some(free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_files_count_as_free_in_a_control_group() {
        let statistics = "anon 100\nfile 500\nshmem 20\nanon_thp 64\n";
        assert_eq!(free_in_group("1000\n", statistics), Some(880));
        assert_eq!(free_in_group("max\n", statistics), None);
    }
}
