//! Reads the CPU time, memory, page faults, context switches and disk traffic of one process from `/proc`.

use kymo_linux::{clock, proc};
use rustc_hash::FxHashMap;

use super::readings::{Baseline, ChangeFilter, CounterReading, Label, Subject};

/// The unit of times in `/proc/PID/stat`, on every architecture that Kymo runs on.
const TICK_NS: u64 = 10_000_000;
/// The shortest time over which CPU use is worked out. The kernel brings the CPU time of a running thread
/// up to date only at its ticks.
const MIN_CPU_SPAN_NS: u64 = 50_000_000;
/// The unit of disk traffic in `struct rusage`.
const BLOCK_BYTES: u64 = 512;

const USER_TIME: Label = Label::new("user_cpu_time", "ns").in_category("process_user_cpu_time");
const KERNEL_TIME: Label =
    Label::new("kernel_cpu_time", "ns").in_category("process_kernel_cpu_time");
const FAULTS: Label = Label::new("page_faults", "").in_category("process_page_fault");
const MAJOR_FAULTS: Label = Label::new("major_page_faults", "").in_category("process_page_fault");
const CPU_USE: Label = Label::new("cpu_use", "%");
const RESIDENT: Label = Label::new("resident_memory", "B");
const PEAK: Label = Label::new("peak_memory", "B").in_category("process_memory_hwm");
const VIRTUAL: Label = Label::new("virtual_memory", "B").in_category("process_virtual_memory");
const SWITCHES: Label = Label::new("context_switches", "").in_category("process_context_switch");
const DISK_READ: Label = Label::new("disk_read_bytes", "B");
const DISK_WRITE: Label = Label::new("disk_write_bytes", "B");

/// The totals that are summed over a process's threads. The process's own files will not do: they have only
/// its main thread's switches, and its children's traffic too.
#[derive(Clone, Copy, Default)]
struct ThreadTotals {
    switches: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl ThreadTotals {
    /// The larger of the two values of each total.
    fn max(self, other: Self) -> Self {
        Self {
            switches: self.switches.max(other.switches),
            read_bytes: self.read_bytes.max(other.read_bytes),
            written_bytes: self.written_bytes.max(other.written_bytes),
        }
    }

    fn add_increase(&mut self, before: Self, after: Self) {
        self.switches += after.switches - before.switches;
        self.read_bytes += after.read_bytes - before.read_bytes;
        self.written_bytes += after.written_bytes - before.written_bytes;
    }
}

/// The CPU time of all of a process's threads, at one time.
#[derive(Clone, Copy)]
struct CpuReading {
    time: u64,
    cpu_time: u64,
}

impl CpuReading {
    fn of(pid: u32) -> Option<Self> {
        let cpu_time = clock::cpu_time(pid)?;
        Some(Self {
            time: clock::now(),
            cpu_time,
        })
    }
}

/// What is kept between two readings of one process's counters.
pub struct ProcessCounters {
    pid: u32,
    filter: ChangeFilter,
    /// When the process started, which tells it from a later one with its id.
    start_time: Option<u64>,
    last_cpu: Option<CpuReading>,
    /// The last totals of each live thread.
    threads: FxHashMap<u32, ThreadTotals>,
    /// The totals of all threads, with those that have ended.
    totals: ThreadTotals,
    /// The address space that is Kymo's, and not the program's. It is not known at first.
    pub shared_bytes: Option<u64>,
    /// The kernel's totals for the process, once it has ended.
    pub final_usage: Option<Box<libc::rusage>>,
}

impl ProcessCounters {
    /// The counters of a process that has not been read yet.
    pub fn new(pid: u32, baseline: Baseline) -> Self {
        Self {
            pid,
            filter: ChangeFilter::new(Subject::Process(pid), baseline),
            start_time: None,
            last_cpu: CpuReading::of(pid),
            threads: FxHashMap::default(),
            totals: ThreadTotals::default(),
            shared_bytes: None,
            final_usage: None,
        }
    }

    /// Reads all counters, and returns whether the process is still there.
    pub fn read(&mut self, readings: &mut Vec<CounterReading>) -> bool {
        let Some(stat) = proc::stat(self.pid) else {
            return false;
        };
        if stat.starttime != *self.start_time.get_or_insert(stat.starttime) {
            return false;
        }
        self.filter.total(USER_TIME, stat.utime * TICK_NS, readings);
        self.filter
            .total(KERNEL_TIME, stat.stime * TICK_NS, readings);
        self.filter
            .total(FAULTS, stat.minflt + stat.majflt, readings);
        self.filter.total(MAJOR_FAULTS, stat.majflt, readings);
        self.read_cpu_use(readings);
        self.read_threads(readings);
        if let Some(usage) = self.final_usage.take() {
            self.take_final_usage(&usage, readings);
        }
        self.filter.total(SWITCHES, self.totals.switches, readings);
        self.filter
            .total(DISK_READ, self.totals.read_bytes, readings);
        self.filter
            .total(DISK_WRITE, self.totals.written_bytes, readings);
        true
    }

    fn read_cpu_use(&mut self, readings: &mut Vec<CounterReading>) {
        if let Some(before) = self.last_cpu
            && let Some(now) = CpuReading::of(self.pid)
            && now.time - before.time >= MIN_CPU_SPAN_NS
        {
            self.last_cpu = Some(now);
            // A process that has shared no memory by now is not going to.
            self.shared_bytes.get_or_insert(0);
            let percent =
                100 * now.cpu_time.saturating_sub(before.cpu_time) / (now.time - before.time);
            self.filter.level(CPU_USE, percent as f64, readings);
        }
    }

    fn read_threads(&mut self, readings: &mut Vec<CounterReading>) {
        let known = std::mem::take(&mut self.threads);
        let mut has_read_memory = false;
        for task in proc::tasks(self.pid) {
            let status = proc::text(task.path("status")).unwrap_or_default();
            let io = proc::text(task.path("io")).unwrap_or_default();
            // Every thread shows the process's memory, unless it has ended.
            has_read_memory = has_read_memory || self.read_memory(&status, readings);

            let field = |text, key| proc::field(text, key).unwrap_or(0);
            let before = known.get(&task.tid).copied().unwrap_or_default();
            let now = before.max(ThreadTotals {
                switches: field(&status, "voluntary_ctxt_switches")
                    + field(&status, "nonvoluntary_ctxt_switches"),
                read_bytes: field(&io, "read_bytes"),
                written_bytes: field(&io, "write_bytes"),
            });
            self.totals.add_increase(before, now);
            self.threads.insert(task.tid, now);
        }
    }

    /// Returns whether this text of a `status` file has the sizes of the memory.
    fn read_memory(&mut self, status: &str, readings: &mut Vec<CounterReading>) -> bool {
        let bytes = |key| proc::field(status, key).map(|kibibytes| kibibytes * 1024);
        let (Some(resident), Some(peak), Some(size)) =
            (bytes("VmRSS"), bytes("VmHWM"), bytes("VmSize"))
        else {
            return false;
        };
        self.filter.level(RESIDENT, resident as f64, readings);
        self.filter.level(PEAK, peak as f64, readings);
        if let Some(shared) = self.shared_bytes {
            self.filter.level(
                VIRTUAL,
                size.checked_sub(shared).unwrap_or(size) as f64,
                readings,
            );
        }
        true
    }

    /// Adds what happened between the last reading and the process's end.
    fn take_final_usage(&mut self, usage: &libc::rusage, readings: &mut Vec<CounterReading>) {
        self.totals = self.totals.max(ThreadTotals {
            switches: (usage.ru_nvcsw + usage.ru_nivcsw) as u64,
            read_bytes: usage.ru_inblock as u64 * BLOCK_BYTES,
            written_bytes: usage.ru_oublock as u64 * BLOCK_BYTES,
        });
        // The peak includes the time before `exec`, when the process was a copy of Kymo. So it is the
        // program's own only if it is above Kymo's.
        let own_peak =
            proc::text("/proc/self/status").and_then(|status| proc::field(&status, "VmHWM"));
        if own_peak.is_some_and(|own| own < usage.ru_maxrss as u64) {
            self.filter
                .level(PEAK, usage.ru_maxrss as f64 * 1024.0, readings);
        }
    }
}
