//! The limit that a control group puts on CPU time. Threads that it stops look pre-empted.

use std::path::{Path, PathBuf};

use crate::host;
use crate::proc;

/// The tightest quota of a process's control group and of the groups around it.
pub struct CpuQuota {
    /// How many CPUs' time the group may use.
    pub cpus: f64,
    folder: PathBuf,
}

impl CpuQuota {
    /// The quota on process `pid`, if there is one. Both versions of control groups are read.
    pub fn of(pid: u32) -> Option<Self> {
        let groups = proc::text(format!("/proc/{pid}/cgroup"))?;
        Self::among(&groups, &host::sysfs().join("fs/cgroup"))
    }

    /// `groups` has lines of `ID:CONTROLLERS:PATH`, and the hierarchies are mounted in `root`.
    fn among(groups: &str, root: &Path) -> Option<Self> {
        let mut quotas = Vec::new();
        for line in groups.lines() {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let mount = match controllers {
                "" => root.to_owned(),
                _ if controllers.split(',').any(|name| name == "cpu") => root.join("cpu"),
                _ => continue,
            };
            // A container may have its own group mounted as the root, under the host's path.
            let around = Path::new(path.trim_start_matches('/')).ancestors();
            quotas.extend(around.filter_map(|group| Self::in_folder(mount.join(group))));
        }
        quotas.into_iter().min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    fn in_folder(folder: PathBuf) -> Option<Self> {
        // No limit reads as `max` in version 2, and as -1 in version 1.
        let (quota, period): (u64, u64) = match proc::text(folder.join("cpu.max")) {
            Some(limit) => {
                let (quota, period) = limit.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => (
                proc::number(folder.join("cpu.cfs_quota_us"))?,
                proc::number(folder.join("cpu.cfs_period_us"))?,
            ),
        };
        Some(Self {
            cpus: quota as f64 / period as f64,
            folder,
        })
    }

    /// For how long the quota has stopped the group so far, added up over the CPUs.
    pub fn throttled_ns(&self) -> Option<u64> {
        let statistics = proc::text(self.folder.join("cpu.stat"))?;
        statistics
            .lines()
            .find_map(|line| match line.split_once(' ')? {
                ("throttled_usec", micros) => micros.parse::<u64>().ok()?.checked_mul(1000),
                ("throttled_time", nanos) => nanos.parse().ok(),
                _ => None,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(groups: &str, files: &[(&str, &str)]) -> Option<(f64, Option<u64>)> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        CpuQuota::among(groups, root.path()).map(|quota| (quota.cpus, quota.throttled_ns()))
    }

    #[test]
    fn the_tightest_of_the_enclosing_groups_counts() {
        let files = [
            ("pod/cpu.max", "50000 100000\n"),
            ("pod/cpu.stat", "nr_throttled 3\nthrottled_usec 7\n"),
            ("pod/app/cpu.max", "400000 100000\n"),
            ("other/cpu.max", "max 100000\n"),
        ];
        assert_eq!(quota("0::/pod/app\n", &files), Some((0.5, Some(7000))));
        assert_eq!(quota("0::/other\n", &files), None);
    }

    #[test]
    fn version_1_is_found_where_a_container_mounts_it() {
        let groups = "3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n";
        let [period, stat] = [
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpu.stat", "throttled_time 9\n"),
        ];
        assert_eq!(
            quota(
                groups,
                &[("cpu/cpu.cfs_quota_us", "200000\n"), period, stat]
            ),
            Some((2.0, Some(9)))
        );
        assert_eq!(
            quota(groups, &[("cpu/cpu.cfs_quota_us", "-1\n"), period, stat]),
            None
        );
    }
}
