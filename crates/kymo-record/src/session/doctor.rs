//! The checks of `kymo doctor`, which try what Kymo needs of this machine, and say how to get what is missing.

use std::io;

use kymo_devices::doctor::{cupti_library, gpu_metrics, gpus, rocprofiler_library};
use kymo_linux::clock::health::ClockSource;
use kymo_linux::cpu_quota::CpuQuota;
use kymo_linux::host;
use kymo_linux::perf::{self, Event, Session, Trigger};
use kymo_linux::proc::{self, Task};
use kymo_sampler::{blocked_registers, read_memory};

use crate::process::launch::agent_file::unpack_agent;
use crate::sources::counters::machine;

/// One thing that was tried.
pub struct Check {
    /// The fixed name of the check.
    pub name: &'static str,
    /// What works, or else what is lost and the remedy.
    pub result: Verdict,
}

type Verdict = Result<String, String>;

/// Runs all checks. Call it before starting any thread, as one check forks.
pub fn examine_machine() -> Vec<Check> {
    let checks = [
        ("agent", agent()),
        ("perf", sampling_by_perf()),
        ("kernel time", kernel_time()),
        ("locked memory", perf::Node::current().check_lock_limit()),
        ("ptrace", reading_a_child()),
        ("attach", attaching()),
        ("clock source", clock_source()),
        ("cpu quota", cpu_quota()),
        ("cpu counters", hardware_counters()),
        ("cpu frequency", cpu_frequency()),
        ("rdma", rdma()),
        ("gpus", gpus()),
        ("cupti", cupti_library()),
        ("rocprofiler", rocprofiler_library()),
        ("gpu metrics", gpu_metrics()),
    ];
    checks
        .into_iter()
        .map(|(name, result)| Check { name, result })
        .collect()
}

fn agent() -> Verdict {
    let path = unpack_agent().map_err(|error| error.to_string())?;
    Ok(format!("programs load it from {}", path.display()))
}

fn sampling_by_perf() -> Verdict {
    let fall_back = |cause| format!("sampling falls back to timers: {cause}");
    let trigger = Trigger {
        event: Event::clock().allowed().map_err(fall_back)?,
        ..Trigger::default()
    };
    Session::open(Some(&trigger), 0, false).map_err(|error| fall_back(perf::explain(&error)))?;
    Ok(format!(
        "stacks are sampled from outside, at up to {} Hz",
        perf::max_frequency()
    ))
}

fn kernel_time() -> Verdict {
    if Event::clock()
        .allowed()
        .is_ok_and(|event| event.is_user_only())
    {
        return Err("it gives no samples. Set kernel.perf_event_paranoid to 1, with sysctl".into());
    }
    Ok("it is charged to the calling stack".into())
}

fn clock_source() -> Verdict {
    let unknown = "the kernel does not show it, so the time-stamp counter is checked only while \
                   recording. In a container, mount /sys";
    ClockSource::read().ok_or(unknown)?.verdict()
}

fn cpu_quota() -> Verdict {
    let usable = host::usable_cpus().len();
    match CpuQuota::of(std::process::id()).filter(|quota| quota.cpus < usable as f64) {
        None => Ok(format!("all the time of {usable} CPU(s) can be used")),
        Some(quota) => Err(format!(
            "the control group allows the time of {:.2} of {usable} CPU(s), for the program and \
             the recorder together. Beyond that, threads are stopped, which shows as pre-empted \
             time and as cpu_quota_throttled. Raise the container's CPU limit, or start fewer \
             threads",
            quota.cpus
        )),
    }
}

fn hardware_counters() -> Verdict {
    "cycles".parse::<Event>()?.allowed()?;
    Ok("cycles can be counted".into())
}

fn cpu_frequency() -> Verdict {
    let hertz =
        machine::cpu_frequency().ok_or("the kernel does not show it. Load a cpufreq driver")?;
    Ok(format!("{:.0} MHz", hertz / 1e6))
}

fn rdma() -> Verdict {
    let names = Vec::from_iter(machine::rdma_ports().into_iter().map(|port| port.name));
    if names.is_empty() {
        let remedy = "no port was found. If there is one, load its driver, and in a container \
                      mount /sys/class/infiniband";
        return Err(remedy.into());
    }
    Ok(names.join(", "))
}

fn reading_a_child() -> Verdict {
    match read_sleeping_child() {
        Ok(()) => Ok("waits and deep stacks can be read".into()),
        Err(error) => Err(format!(
            "waits get no stacks, and deep stacks are truncated ({error}). Set \
             kernel.yama.ptrace_scope to 1 or 0; in a container, add --cap-add SYS_PTRACE"
        )),
    }
}

/// Forks a child, and reads its memory and its registers as the sampler would.
fn read_sleeping_child() -> io::Result<()> {
    static WORD: u64 = 1;
    // SAFETY: the child only sleeps, for a bounded time, and is killed and reaped here.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => libc::_exit(libc::sleep(10) as i32),
            child => {
                let read = read_memory(child as u32, &raw const WORD as u64, &mut [0; 8]);
                let result = read.and_then(|_| blocked_registers(Task::main(child as u32)));
                libc::kill(child, libc::SIGKILL);
                libc::waitpid(child, std::ptr::null_mut(), 0);
                result.map(drop)
            }
        }
    }
}

fn attaching() -> Verdict {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let status = proc::text("/proc/self/status").unwrap_or_default();
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    let is_privileged = capabilities.is_some_and(|bits| bits & CAP_SYS_PTRACE != 0);
    match proc::number("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0) {
        0..3 if is_privileged => Ok("any process can be read".into()),
        0 => Ok("your own processes can be read".into()),
        scope => Err(format!(
            "an attached process's waits get no stacks, as kernel.yama.ptrace_scope is {scope}. \
             Set it to 0, or use `kymo run`"
        )),
    }
}
