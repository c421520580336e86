//! Facts about this machine.

use kymo_store::Host;

use crate::proc;

pub fn describe() -> Host {
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
    Host {
        name: text(system.nodename()),
        machine_id: std::fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().into(),
        kernel_release: text(system.release()),
        kernel_version: text(system.version()),
        architecture: text(system.machine()),
    }
}

pub fn online_cpus() -> Vec<u32> {
    let list = proc::text("/sys/devices/system/cpu/online").and_then(|it| proc::ranges(&it));
    list.map_or_else(usable_cpus, |ranges| ranges.into_iter().flatten().collect())
}

/// Those that this process, and so its child, may run on.
pub fn usable_cpus() -> Vec<u32> {
    let status = proc::text("/proc/self/status").unwrap_or_default();
    let list =
        status.lines().find_map(|line| proc::ranges(line.strip_prefix("Cpus_allowed_list:")?));
    list.unwrap_or(vec![0..=0]).into_iter().flatten().collect()
}
