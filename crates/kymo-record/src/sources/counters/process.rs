//! The CPU time, memory, faults, switches and disk traffic of one process.

use rustc_hash::FxHashMap;

use crate::news::News;
use crate::news::Subject;
use crate::sources::counters::Past;
use crate::sources::counters::deltas::Label;
use crate::sources::counters::deltas::Ledger;
use kymo_linux::clock;
use kymo_linux::proc;

/// The unit of times in `stat`, on every architecture that Kymo runs on.
const TICK_NS: u64 = 10_000_000;
/// The kernel brings the CPU time of a running thread up to date only at its ticks.
const SHORTEST_CPU_SPAN_NS: u64 = 50_000_000;
const VIRTUAL: Label = ["virtual_memory", "B", "process_virtual_memory"];
const PEAK: Label = ["peak_memory", "B", "process_memory_hwm"];
const MEMORY: [(&str, Label); 3] = [
    ("VmRSS", ["resident_memory", "B", "process_sampling"]),
    ("VmHWM", PEAK),
    ("VmSize", VIRTUAL),
];
/// Summed over threads: the process's own files have only its main thread's switches, and its
/// children's traffic too.
const BY_THREAD: [Label; 3] = [
    ["context_switches", "", "process_context_switch"],
    ["disk_read_bytes", "B", "process_sampling"],
    ["disk_write_bytes", "B", "process_sampling"],
];

pub struct ProcessCounters {
    pid: u32,
    ledger: Ledger,
    /// When it started, which tells it from a later process with its id.
    birth: Option<u64>,
    /// The time of the last reading, and the CPU time then.
    cpu: Option<(u64, u64)>,
    threads: FxHashMap<u32, [u64; 3]>,
    sums: [u64; 3],
    /// The address space that the agent reserves, which is not the program's. Unknown at first.
    pub reserved: Option<u64>,
    pub last_usage: Option<Box<libc::rusage>>,
}

impl ProcessCounters {
    pub fn new(pid: u32, past: Past) -> Self {
        let (birth, threads, sums, reserved, last_usage) = Default::default();
        let (ledger, cpu) = (Ledger::new(Subject::Process(pid), past), cpu_time(pid));
        Self {
            pid,
            ledger,
            birth,
            cpu,
            threads,
            sums,
            reserved,
            last_usage,
        }
    }

    /// `None` once it is gone.
    pub fn read(&mut self, news: &mut Vec<News>) -> Option<()> {
        let stat = proc::stat(self.pid)?;
        (stat.starttime == *self.birth.get_or_insert(stat.starttime)).then_some(())?;
        let [minor, major, user, kernel] = [stat.minflt, stat.majflt, stat.utime, stat.stime];
        for (label, sum) in [
            (
                ["user_cpu_time", "ns", "process_user_cpu_time"],
                user * TICK_NS,
            ),
            (
                ["kernel_cpu_time", "ns", "process_kernel_cpu_time"],
                kernel * TICK_NS,
            ),
            (["page_faults", "", "process_page_fault"], minor + major),
            (["major_page_faults", "", "process_page_fault"], major),
        ] {
            self.ledger.shown_total(label, sum, news);
        }
        if let Some(((then, before), (now, after))) = self.cpu.zip(cpu_time(self.pid))
            && now - then >= SHORTEST_CPU_SPAN_NS
        {
            self.cpu = Some((now, after));
            self.reserved.get_or_insert(0);
            let percent = 100 * after.saturating_sub(before) / (now - then);
            self.ledger
                .level(["cpu_use", "%", "process_sampling"], percent as f64, news);
        }
        self.read_threads(news);
        if let Some(usage) = self.last_usage.take() {
            self.take_usage(&usage, news);
        }
        for (label, sum) in BY_THREAD.into_iter().zip(self.sums) {
            self.ledger.shown_total(label, sum, news);
        }
        Some(())
    }

    fn read_threads(&mut self, news: &mut Vec<News>) {
        let (mut threads, mut has_read_memory) = (FxHashMap::default(), false);
        for task in proc::tasks(self.pid) {
            let [status, io] =
                ["status", "io"].map(|it| proc::text(task.path(it)).unwrap_or_default());
            // Any thread shows it, unless that one has ended.
            has_read_memory = has_read_memory || self.read_memory(&status, news).is_some();
            let field = |text, key| proc::field(text, key).unwrap_or(0);
            let switches = field(&status, "voluntary_ctxt_switches")
                + field(&status, "nonvoluntary_ctxt_switches");
            let now = [
                switches,
                field(&io, "read_bytes"),
                field(&io, "write_bytes"),
            ];
            let mut seen = self.threads.get(&task.tid).copied().unwrap_or_default();
            for ((sum, seen), now) in self.sums.iter_mut().zip(&mut seen).zip(now) {
                *sum += now.saturating_sub(*seen);
                *seen = now.max(*seen);
            }
            threads.insert(task.tid, seen);
        }
        self.threads = threads;
    }

    fn read_memory(&mut self, status: &str, news: &mut Vec<News>) -> Option<()> {
        for (key, label) in MEMORY {
            let bytes = proc::field(status, key)? * 1024;
            let Some(own) = (if label == VIRTUAL {
                self.reserved
            } else {
                Some(0)
            }) else {
                continue;
            };
            self.ledger
                .level(label, bytes.checked_sub(own).unwrap_or(bytes) as f64, news);
        }
        Some(())
    }

    /// Adds what happened between the last reading and the end.
    fn take_usage(&mut self, usage: &libc::rusage, news: &mut Vec<News>) {
        let whole = [
            usage.ru_nvcsw + usage.ru_nivcsw,
            usage.ru_inblock * 512,
            usage.ru_oublock * 512,
        ];
        self.sums = std::array::from_fn(|index| self.sums[index].max(whole[index] as u64));
        // The peak includes the time before `exec`, when the process was a copy of Kymo.
        let own = proc::text("/proc/self/status").and_then(|it| proc::field(&it, "VmHWM"));
        if own.is_some_and(|own| own < usage.ru_maxrss as u64) {
            self.ledger
                .level(PEAK, usage.ru_maxrss as f64 * 1024.0, news);
        }
    }
}

/// The time now, and the CPU time of all the process's threads.
fn cpu_time(pid: u32) -> Option<(u64, u64)> {
    clock::cpu_time(pid).map(|cpu| (clock::now(), cpu))
}
