//! Calls `perf_event_open`, reads the kernel's settings for it, and explains its refusals.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

use crate::proc;

/// The value of the sysctl `kernel.perf_event_NAME`.
pub fn setting(name: &str) -> Option<i64> {
    proc::number(format!("/proc/sys/kernel/perf_event_{name}"))
}

/// The most samples a second that the kernel allows now.
pub fn max_frequency() -> u32 {
    setting("max_sample_rate")
        .unwrap_or(i64::MAX)
        .clamp(1, 100_000) as u32
}

/// Opens an event on a thread, for one CPU or for all. A `tid` of zero is the calling thread.
pub fn open(mut attributes: perf_event_attr, tid: u32, cpu: Option<u32>) -> io::Result<OwnedFd> {
    let cpu = cpu.map_or(-1, |cpu| cpu as i32);
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes carry their own size, and a descriptor that is returned is new.
    unsafe {
        match perf_event_open_sys::perf_event_open(&mut attributes, tid as i32, cpu, -1, flags) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// Why perf cannot be used, with the remedy.
pub fn explain(error: &io::Error) -> String {
    match (error.raw_os_error(), setting("paranoid")) {
        (Some(libc::EACCES | libc::EPERM), Some(level @ 3..)) => {
            format!("kernel.perf_event_paranoid is {level}. Set it to 2 or less, with sysctl")
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), _) => format!(
            "perf_event_open is refused ({error}). In a container, allow it with --cap-add PERFMON or a seccomp profile"
        ),
        (Some(libc::ENOMEM), _) => {
            "no memory may be locked for its buffers. Raise ulimit -l or kernel.perf_event_mlock_kb"
                .into()
        }
        (Some(libc::EMFILE), _) => "there are too many open files. Raise ulimit -Hn".into(),
        _ => format!("perf_event_open failed ({error}). It needs Linux 4.17 or later"),
    }
}
