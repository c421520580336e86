//! Facts about this machine.

use kymo_store::Host;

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
