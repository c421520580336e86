//! Tries what Kymo needs of this machine, and says how to get what is missing.

use crate::process::launch;
use crate::sources::counters;
use kymo_devices::doctor::{cupti_library, gpu_metrics, gpus, rocprofiler_library};
use kymo_linux::clock::health::ClockSource;
use kymo_linux::cpu_quota::CpuQuota;
use kymo_linux::perf::{self, Event, Session, Trigger};
use kymo_linux::proc::{self, Task};
use kymo_sampler as sampling;

/// One thing that was tried.
pub struct Check {
    /// A fixed word for it.
    pub name: &'static str,
    /// What works, or else what is lost and the remedy.
    pub result: Result<String, String>,
}

/// Call it before starting any thread.
pub fn examine_machine() -> Vec<Check> {
    let agent =
        launch::unpack_agent().map(|path| format!("programs load it from {}", path.display()));
    let frequency = counters::cpu_frequency().map(|hertz| format!("{:.0} MHz", hertz / 1e6));
    let ports: Vec<_> = counters::rdma_ports()
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    let checks = [
        ("agent", agent.map_err(|error| error.to_string())),
        ("perf", sampling_by_perf()),
        ("kernel time", kernel_time()),
        ("locked memory", perf::Node::current().check_lock_limit()),
        ("ptrace", reading_a_child()),
        ("attach", attaching()),
        ("clock source", clock_source()),
        ("cpu quota", cpu_quota()),
        ("cpu counters", hardware_counters()),
        ("cpu frequency", frequency.ok_or("the kernel does not show it. Load a cpufreq driver".into())),
        ("rdma", Some(ports.join(", ")).filter(|it| !it.is_empty()).ok_or(
            "no port was found. If there is one, load its driver, and in a container mount /sys/class/infiniband".into(),
        )),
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

fn sampling_by_perf() -> Result<String, String> {
    let opened = Event::clock().allowed().and_then(|event| {
        let trigger = Trigger {
            event,
            ..Trigger::default()
        };
        Session::open(Some(&trigger), 0, false).map_err(|error| perf::explain(&error))
    });
    opened
        .map(|_| {
            format!(
                "stacks are sampled from outside, at up to {} Hz",
                perf::max_frequency()
            )
        })
        .map_err(|cause| format!("sampling falls back to timers: {cause}"))
}

fn kernel_time() -> Result<String, String> {
    match Event::clock().allowed() {
        Ok(event) if event.is_user_only() => {
            Err("it gives no samples. Set kernel.perf_event_paranoid to 1, with sysctl".into())
        }
        _ => Ok("it is charged to the calling stack".into()),
    }
}

fn clock_source() -> Result<String, String> {
    let unknown = "the kernel does not show it, so the time-stamp counter is checked only while recording. In a container, mount /sys";
    ClockSource::read().ok_or(unknown)?.verdict()
}

fn cpu_quota() -> Result<String, String> {
    let usable = kymo_linux::host::usable_cpus().len();
    match CpuQuota::of(std::process::id()).filter(|quota| quota.cpus < usable as f64) {
        None => Ok(format!("all the time of {usable} CPU(s) can be used")),
        Some(quota) => Err(format!(
            "the control group allows the time of {:.2} of {usable} CPU(s), for the program and the \
             recorder together. Beyond that, threads are stopped, which shows as pre-empted time and \
             as cpu_quota_throttled. Raise the container's CPU limit, or start fewer threads",
            quota.cpus
        )),
    }
}

fn hardware_counters() -> Result<String, String> {
    "cycles"
        .parse::<Event>()?
        .allowed()
        .map(|_| "cycles can be counted".into())
}

fn reading_a_child() -> Result<String, String> {
    static WORD: u64 = 1;
    // SAFETY: the child only sleeps, for a bounded time, and is killed and reaped here.
    let result = unsafe {
        match libc::fork() {
            -1 => Err(std::io::Error::last_os_error()),
            0 => libc::_exit(libc::sleep(10) as i32),
            child => {
                let read = sampling::read_memory(child as u32, &raw const WORD as u64, &mut [0; 8]);
                let result = read.and_then(|_| sampling::position(Task::main(child as u32)));
                libc::kill(child, libc::SIGKILL);
                libc::waitpid(child, std::ptr::null_mut(), 0);
                result
            }
        }
    };
    result
        .map(|_| "waits and deep stacks can be read".into())
        .map_err(|error| {
            format!(
                "waits get no stacks, and deep stacks are truncated ({error}). Set \
             kernel.yama.ptrace_scope to 1 or 0; in a container, add --cap-add SYS_PTRACE"
            )
        })
}

fn attaching() -> Result<String, String> {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = proc::text("/proc/self/status").unwrap_or_default();
    let granted = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let is_privileged = granted.is_some_and(|bits| bits >> CAP_SYS_PTRACE & 1 == 1);
    match proc::number("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0) {
        0..3 if is_privileged => Ok("any process can be read".into()),
        0 => Ok("your own processes can be read".into()),
        scope => Err(format!(
            "an attached process's waits get no stacks, as kernel.yama.ptrace_scope is {scope}. Set it to 0, or use `kymo run`"
        )),
    }
}
