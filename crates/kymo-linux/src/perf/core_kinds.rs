//! The kinds of core in a hybrid CPU, such as Intel's P-cores and E-cores.
//!
//! Each kind has a PMU of its own, and a hardware event counts only on the cores of one PMU.

use std::path::Path;
use std::sync::LazyLock;

use crate::proc;

/// The folder that describes each performance monitoring unit (PMU) of the machine.
pub const DEVICES: &str = "/sys/bus/event_source/devices";

/// One kind of core, and the CPUs that are of that kind.
#[derive(Debug, PartialEq)]
pub struct CoreKind {
    /// The number by which `perf_event_open` knows its PMU.
    pub pmu_type: u32,
    pub cpus: Vec<u32>,
}

/// This machine's kinds of core, or none if all its cores are alike.
pub fn all() -> &'static [CoreKind] {
    static KINDS: LazyLock<Vec<CoreKind>> = LazyLock::new(|| read(DEVICES.as_ref()));
    &KINDS
}

fn read(devices: &Path) -> Vec<CoreKind> {
    let mut kinds = Vec::new();
    for name in proc::names_in(devices) {
        // Only the PMUs of cores have `cpus`. Those of a package or a device have `cpumask`.
        let folder = devices.join(name);
        let cpus = proc::text(folder.join("cpus")).and_then(|list| proc::ranges(&list));
        if let Some((cpus, pmu_type)) = cpus.zip(proc::number(folder.join("type"))) {
            kinds.push(CoreKind {
                pmu_type,
                cpus: cpus.into_iter().flatten().collect(),
            });
        }
    }
    if kinds.len() < 2 {
        kinds.clear();
    }
    kinds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cpu_with_two_core_pmus_is_hybrid() {
        // A stand-in for sysfs.
        let devices = tempfile::tempdir().unwrap();
        let add = |name: &str, pmu_type: &str, file: &str, cpus: &str| {
            let folder = devices.path().join(name);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("type"), pmu_type).unwrap();
            std::fs::write(folder.join(file), cpus).unwrap();
        };
        add("cpu_core", "4\n", "cpus", "0-1\n");
        add("power", "20\n", "cpumask", "0\n");
        assert_eq!(read(devices.path()), []);
        add("cpu_atom", "10\n", "cpus", "2-3\n");
        let expected = [
            CoreKind {
                pmu_type: 10,
                cpus: vec![2, 3],
            },
            CoreKind {
                pmu_type: 4,
                cpus: vec![0, 1],
            },
        ];
        assert_eq!(read(devices.path()), expected);
    }
}
