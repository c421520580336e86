//! The machine that the recorder runs on: its identity, its CPUs, and where the recorder's own
//! threads are scheduled on them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kymo_store::Host;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::clock;
use crate::proc;

/// The machine's name, as `hostname` prints it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The description of this machine that is stored with a recording.
pub fn describe() -> Host {
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
    let boot = proc::text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Host {
        name: host_name(),
        machine_id: std::fs::read_to_string("/etc/machine-id")
            .unwrap_or_default()
            .trim()
            .into(),
        kernel_release: text(system.release()),
        kernel_version: text(system.version()),
        architecture: text(system.machine()),
        // Two recorders share a monotonic clock if they share a boot and a time namespace's offset.
        clock: format!("{} {}", boot.trim(), clock::namespace::offset()),
        cpus: Some(online_cpus().len() as u32),
    }
}

/// The numbers of the CPUs that this machine runs, in order.
pub fn online_cpus() -> Vec<u32> {
    let listed = proc::text("/sys/devices/system/cpu/online").and_then(|list| proc::ranges(&list));
    // In a container, LXCFS numbers that list from zero whichever CPUs the container really has.
    let mut cpus = BTreeSet::from_iter(usable_cpus());
    cpus.extend(listed.into_iter().flatten().flatten());
    cpus.into_iter().collect()
}

/// The running CPUs that this process, and so its child, may use.
pub fn usable_cpus() -> Vec<u32> {
    // Linux is built for at most this many CPUs, and the mask must have room for all.
    const MAX_CPUS: u32 = 8192;
    let mut mask = [0u64; MAX_CPUS as usize / 64];
    // SAFETY: the kernel writes at most the given number of bytes into `mask`.
    unsafe {
        libc::sched_getaffinity(
            std::process::id() as i32,
            size_of_val(&mask),
            mask.as_mut_ptr().cast(),
        )
    };
    (0..MAX_CPUS)
        .filter(|cpu| mask[*cpu as usize / 64] >> (cpu % 64) & 1 == 1)
        .collect()
}

/// Moves all of the recorder's threads, and so its later ones, to these CPUs.
pub fn move_to(cpus: &[u32]) -> std::io::Result<()> {
    let set = cpu_set(cpus);
    for thread in proc::tasks(std::process::id()) {
        sched_setaffinity(Pid::from_raw(thread.tid as i32), &set)?;
    }
    Ok(())
}

/// Moves the calling thread to these CPUs. If that is refused, it stays where it may run.
pub fn bind_thread(cpus: &[u32]) {
    let _ = sched_setaffinity(None, &cpu_set(cpus));
}

fn cpu_set(cpus: &[u32]) -> CpuSet {
    let mut set = CpuSet::new();
    for cpu in cpus
        .iter()
        .map(|cpu| *cpu as usize)
        .filter(|cpu| *cpu < CpuSet::MAX_CPU)
    {
        set.set(cpu);
    }
    set
}

/// Gives the calling thread the shortest time slice, with which it pre-empts others when it wakes.
/// Any user may ask for that from Linux 6.12 on, and earlier kernels ignore it.
pub fn ask_for_prompt_wakes() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: a zeroed `sched_attr` is valid, and both calls are given its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_read && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// The folder in which sysfs is mounted. That is `/sys`, unless `KYMO_SYSFS_ROOT` names another one or
/// its parent, as for a container that has the host's sysfs elsewhere.
pub fn sysfs() -> PathBuf {
    let root = match std::env::var_os("KYMO_SYSFS_ROOT") {
        Some(root) if !root.is_empty() => PathBuf::from(root),
        _ => PathBuf::from("/"),
    };
    let below_root = root.join("sys");
    if below_root.is_dir() {
        below_root
    } else {
        root
    }
}
