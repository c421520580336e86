//! Finds out whether Kymo can keep a CPU busy without taking time from the profiled program. If so,
//! the threads that read Python's frames may spin there while they wait for a sample.

use kymo_linux::cpu_quota::CpuQuota;
use kymo_linux::host;
use kymo_linux::proc;

/// `/proc/stat` counts in hundredths of a second.
const TICK_NS: u64 = 10_000_000;

/// Watches the idle time of the CPUs that Kymo may use.
pub struct SpareCpu {
    cpus: Vec<u32>,
    /// Under a quota, time on an idle CPU is taken from the program all the same.
    has_quota: bool,
    /// The time of the last look, and the idle time that it found.
    last: Option<(u64, u64)>,
}

impl SpareCpu {
    pub fn new() -> Self {
        Self {
            cpus: host::usable_cpus(),
            has_quota: CpuQuota::of(std::process::id()).is_some(),
            last: None,
        }
    }

    /// Whether half a CPU or more has been idle since the last call, or at first, whether one is now.
    /// `symbolizer_ns` is the CPU time of the thread that finds names. That counts as idle, because a
    /// reader pre-empts it, and it would otherwise take the spare CPU for the first second of a run.
    pub fn look(&mut self, now: u64, symbolizer_ns: u64) -> bool {
        if self.has_quota || self.cpus.len() < 2 {
            return false;
        }
        let idle =
            idle_ns(&proc::text("/proc/stat").unwrap_or_default(), &self.cpus) + symbolizer_ns;
        match self.last.replace((now, idle)) {
            Some((then, before)) => idle.saturating_sub(before) > now.saturating_sub(then) / 2,
            // The caller is one of the runnable threads.
            None => runnable_threads().is_some_and(|count| count <= self.cpus.len()),
        }
    }
}

/// The number of runnable threads on the whole machine.
fn runnable_threads() -> Option<usize> {
    proc::text("/proc/loadavg")?
        .split([' ', '/'])
        .nth(3)?
        .parse()
        .ok()
}

/// The idle time of these CPUs, from the text of `/proc/stat`.
fn idle_ns(stat: &str, cpus: &[u32]) -> u64 {
    let mut ticks = 0;
    for line in stat.lines().filter_map(|line| line.strip_prefix("cpu")) {
        let mut fields = line.split(' ').map(|field| field.parse::<u64>().ok());
        if fields
            .next()
            .flatten()
            .is_some_and(|cpu| cpus.contains(&(cpu as u32)))
        {
            ticks += fields.nth(3).flatten().unwrap_or(0);
        }
    }
    ticks * TICK_NS
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_usable_cpus_count() {
        let stat = "cpu  9 9 9 900 9\ncpu0 1 1 1 100 1\ncpu1 1 1 1 20 1\ncpu2 1 1 1 3 1\nintr 5\n";
        assert_eq!(super::idle_ns(stat, &[1, 2]), 230_000_000);
    }
}
