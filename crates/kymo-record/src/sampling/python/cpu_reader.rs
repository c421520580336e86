//! A thread that reads Python's frames for each sample on one CPU, before the sampled thread moves on.
//!
//! It has three ways to be there in time:
//!
//! - **Pre-empting.** The kernel signals it at each sample. It is bound to the sampled CPU, so it
//!   runs in place of the sampled thread, which stands still until its frames have been read.
//! - **Watching.** In a virtual machine that wake-up costs the program tens of microseconds. While a
//!   thread runs steadily, its next sample can be predicted. The reader then waits for it on an idle
//!   CPU, and reads the frames while the sampled CPU is still leaving the interrupt.
//! - **Following.** Where the scheduler does not let it pre-empt, it is signalled on another CPU.
//!   The thread has then run on, so the snapshot brings evidence of whether it still fits.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use kymo_store::State;
use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::process::Process;
use super::snapshot::{Delay, Snapshot};
use crate::perf::{Preview, Record, RecordKind, SAMPLE_SIGNAL, SampleSignal};
use crate::proc::{Stat, Task};
use crate::sampling::memory::read_memory;
use crate::{clock, host, launch};

/// A reader that runs on the sampled CPU this soon after the sample has pre-empted the thread.
/// The scheduler's other chances to switch, its ticks, are a millisecond or more apart.
const PROMPT_NS: u64 = 100_000;
/// Wake-ups are judged in batches of this many, and pre-empting is given up if a third are late.
const WAKE_BATCH: u32 = 48;
/// The wake-ups after which pre-empting is tried again.
const FOLLOWING_WAKES: u32 = 4096;
/// Watching is worth an idle CPU's time if a wake-up takes more than this share of the period.
const COSTLY_WAKE_PERCENT: u64 = 1;
/// A watcher wakes this long before a sample is due, as an idle CPU is slow to wake.
const LEAD_NS: u64 = 80_000;
/// How long after its due time a sample may still come.
const SLACK_NS: u64 = 200_000;
/// How fast predictions follow samples that keep coming late.
const DRIFT_NS: u64 = 10_000;
/// Watching ends after this many periods without a sample.
const MAX_SILENT_PERIODS: u32 = 4;
/// It also ends once this many of the last 128 samples have been missed. Reading a deep stack that
/// changes quickly takes longer than the interrupt does.
const MAX_MISSES: u32 = 4;
/// Each switch shifts a thread's clock a little, so only this many may lie between steady samples.
const MAX_STEADY_SWITCHES: u32 = 2;
/// The steady samples in a row after which watching begins. The number doubles after
/// each attempt that serves fewer than `LASTING_WATCH` samples, or far more if it misses any.
const STEADY_SAMPLES: std::ops::Range<u32> = 8..8192;
const LASTING_WATCH: u32 = 24;
/// How much of the native stack a late snapshot brings.
const EVIDENCE_BYTES: usize = 32 << 10;
const MAX_HEAPS: usize = 256;
/// The sampler may stall when storage does.
const MAX_SNAPSHOTS: usize = 4096;

/// What the readers of all CPUs share with the sampler.
pub struct Shared {
    /// By pid, with the interpreter if it has one.
    processes: Mutex<FxHashMap<u32, Option<Arc<Process>>>>,
    /// By the thread and the time of their sample.
    snapshots: Mutex<FxHashMap<(u32, u64), Snapshot>>,
    pub has_spare_cpu: AtomicBool,
    pub is_refused: AtomicBool,
    /// Wakes the sampler.
    bell: Arc<OwnedFd>,
}

impl Shared {
    pub fn new(bell: Arc<OwnedFd>) -> Self {
        let (processes, snapshots, has_spare_cpu, is_refused) = Default::default();
        Self { processes, snapshots, has_spare_cpu, is_refused, bell }
    }

    pub fn processes(&self) -> MutexGuard<'_, FxHashMap<u32, Option<Arc<Process>>>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshots(&self) -> MutexGuard<'_, FxHashMap<(u32, u64), Snapshot>> {
        self.snapshots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn interpreter_of(&self, pid: u32) -> Option<Arc<Process>> {
        if let Some(known) = self.processes().get(&pid) {
            return known.clone();
        }
        // The sampler has yet to hear of this process. A forked child has its parent's layout.
        let parent = Stat::of(pid)?.number(4)? as u32;
        self.processes().get(&parent)?.clone()
    }
}

/// Dropping it ends the thread.
pub struct CpuReader {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    /// The time of the last sample that has been dealt with.
    served_until: AtomicU64,
    is_stopping: AtomicBool,
}

impl CpuReader {
    pub fn start(
        cpu: u32,
        preview: Preview,
        signal: Arc<SampleSignal>,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        // The new thread inherits this mask, so the signal can never end the recorder.
        let set = launch::set_of(&[SAMPLE_SIGNAL]);
        // SAFETY: only the calling thread's mask changes.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()) };
        let mut other_cpus = host::usable_cpus();
        let may_preempt = other_cpus.contains(&cpu);
        other_cpus.retain(|other| *other != cpu);
        let progress = Arc::<Progress>::default();
        let reader = Reader {
            cpu,
            other_cpus,
            may_preempt,
            is_preempting: may_preempt,
            preview,
            signal,
            shared,
            progress: progress.clone(),
            heaps: FxHashMap::default(),
            last: None,
            wakes: Wakes::default(),
            steady_samples: 0,
            steady_samples_needed: STEADY_SAMPLES.start,
        };
        let builder = std::thread::Builder::new().name("kymo-python".into()).stack_size(256 << 10);
        Ok(Self { progress, thread: Some(builder.spawn(move || reader.run())?) })
    }

    pub fn served_until(&self) -> u64 {
        self.progress.served_until.load(Acquire)
    }
}

impl Drop for CpuReader {
    fn drop(&mut self) {
        self.progress.is_stopping.store(true, Release);
        if let Some(thread) = self.thread.take() {
            // SAFETY: the thread has been neither joined nor detached, so its id is valid.
            unsafe { libc::pthread_kill(thread.as_pthread_t() as _, SAMPLE_SIGNAL) };
            // It is not waited for, as a real-time program may keep it from its CPU.
        }
    }
}

/// The latest sample on the CPU, and what its thread has done since.
#[derive(Clone, Copy)]
struct Latest {
    task: Task,
    time: u64,
    /// When it was due. The next one is due a period after that, however late this one came.
    due: u64,
    period: u64,
    pc: u64,
    stack_pointer: u64,
    is_in_kernel: bool,
    has_blocked: bool,
    /// Since when it has been off the CPU, if it is now.
    off_since: Option<u64>,
    /// How often and how long it has been off and come back. Its clock stands still meanwhile.
    switches: u32,
    off_ns: u64,
}

impl Latest {
    /// When a later sample is due, unless the thread loses its CPU again.
    fn due_after(&self, periods: u32) -> u64 {
        self.due + u64::from(periods) * self.period + self.off_ns
    }
}

/// How promptly the kernel's signal wakes the reader.
#[derive(Default)]
struct Wakes {
    /// The shortest time from a sample to the reader's pre-empting its thread, or zero.
    fastest_ns: u64,
    count: u32,
    late: u32,
}

struct Reader {
    cpu: u32,
    /// The recorder's CPUs, without that one.
    other_cpus: Vec<u32>,
    may_preempt: bool,
    is_preempting: bool,
    preview: Preview,
    signal: Arc<SampleSignal>,
    shared: Arc<Shared>,
    progress: Arc<Progress>,
    /// By tid. Each remembers where its thread's frames lay.
    heaps: FxHashMap<u32, Heap>,
    last: Option<Latest>,
    wakes: Wakes,
    steady_samples: u32,
    steady_samples_needed: u32,
}

impl Reader {
    fn run(mut self) {
        host::ask_for_prompt_wakes();
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        self.listen();
        while !self.progress.is_stopping.load(Acquire) {
            match self.catch_up() {
                Some(sample) => self.serve_signalled(sample),
                None => wait_for_signal(),
            }
            if self.is_watching_worthwhile() {
                self.watch();
            }
        }
        self.signal.stop_sending_to(own_tid());
    }

    /// Has the kernel signal this thread, on the CPU where it should then run.
    fn listen(&self) {
        let own = [self.cpu];
        host::bind_thread(if self.is_preempting { &own } else { &self.other_cpus });
        self.signal.send_to(own_tid());
    }

    /// Reads the CPU's new records, and returns the last sample among them.
    fn catch_up(&mut self) -> Option<Latest> {
        let mut has_sample = false;
        while let Some(Record { task, time, kind }) = self.preview.next() {
            match (kind, &mut self.last) {
                (RecordKind::Sample(sample), last) => {
                    let is_steady = last.is_some_and(|last| {
                        (last.task, last.period) == (task, sample.period)
                            && last.switches <= MAX_STEADY_SWITCHES
                            && last.off_ns < last.period
                    });
                    self.steady_samples =
                        if is_steady { self.steady_samples.saturating_add(1) } else { 0 };
                    has_sample = true;
                    let predicted =
                        last.filter(|_| is_steady).map(|last| last.due_after(1) + DRIFT_NS);
                    let is_late = |due: &u64| (*due..due + SLACK_NS).contains(&time);
                    *last = Some(Latest {
                        task,
                        time,
                        due: predicted.filter(is_late).unwrap_or(time),
                        period: sample.period,
                        pc: sample.registers.pc(),
                        stack_pointer: sample.registers.sp(),
                        is_in_kernel: sample.is_in_kernel,
                        has_blocked: false,
                        off_since: None,
                        switches: 0,
                        off_ns: 0,
                    });
                }
                (RecordKind::Switch { state, .. }, Some(last)) if last.task == task => {
                    match state {
                        State::Blocked => (last.has_blocked, last.off_since) = (true, Some(time)),
                        State::Preempted => last.off_since = Some(time),
                        State::Running => {
                            let since = last.off_since.take().unwrap_or(time);
                            last.off_ns += time.saturating_sub(since);
                            last.switches = last.switches.saturating_add(1);
                        }
                    }
                }
                _ => {}
            }
        }
        // The sampler does not wait on this ring meanwhile, as every signal would wake it too.
        if !has_sample {
            self.ring_bell_if_filling();
        }
        self.last.filter(|_| has_sample)
    }

    fn ring_bell_if_filling(&self) {
        if self.preview.is_filling() {
            let _ = rustix::io::write(&*self.shared.bell, &1u64.to_ne_bytes());
        }
    }

    fn serve_signalled(&mut self, sample: Latest) {
        let delay = clock::now().saturating_sub(sample.time);
        let ran_on = sample.off_since.map_or(delay, |since| since.saturating_sub(sample.time));
        let has_preempted = self.is_preempting && !sample.has_blocked && ran_on < PROMPT_NS;
        self.serve(sample, if has_preempted { u64::MAX } else { 0 });
        // Most kernels finish a system call before they switch, so those samples prove nothing.
        if !sample.is_in_kernel {
            self.judge_wake(has_preempted.then_some(delay));
        }
    }

    /// Chooses between pre-empting and following. `delay` is that of a wake-up that pre-empted.
    fn judge_wake(&mut self, delay: Option<u64>) {
        let wakes = &mut self.wakes;
        wakes.count = wakes.count.saturating_add(1);
        match delay {
            Some(delay) if wakes.fastest_ns == 0 => wakes.fastest_ns = delay,
            Some(delay) => wakes.fastest_ns = wakes.fastest_ns.min(delay),
            None => wakes.late = wakes.late.saturating_add(1),
        }
        if wakes.count < if self.is_preempting { WAKE_BATCH } else { FOLLOWING_WAKES } {
            return;
        }
        let has_failed = self.is_preempting && wakes.late > WAKE_BATCH / 3;
        (wakes.count, wakes.late) = (0, 0);
        let should_preempt = self.may_preempt && (!has_failed || self.other_cpus.is_empty());
        if std::mem::replace(&mut self.is_preempting, should_preempt) != should_preempt {
            self.listen();
        }
    }

    fn is_watching_worthwhile(&self) -> bool {
        let Some(last) = self.last else { return false };
        let is_costly = self.wakes.fastest_ns * 100 > last.period * COSTLY_WAKE_PERCENT;
        self.steady_samples >= self.steady_samples_needed
            && last.period > 4 * LEAD_NS
            && (is_costly || !self.is_preempting)
            && self.shared.has_spare_cpu.load(Relaxed)
    }

    /// Serves samples without signals, for as long as they can be predicted.
    fn watch(&mut self) {
        self.signal.stop_sending_to(own_tid());
        host::bind_thread(&self.other_cpus);
        // One bit for each recent sample, which is set if it was missed.
        let (mut served, mut recent) = (0u32, 0u128);
        while recent.count_ones() < MAX_MISSES && self.is_watching_worthwhile() {
            let Some(sample) = self.await_sample() else { break };
            let is_late = clock::now() > sample.time + PROMPT_NS;
            // A wake-up includes the return from the interrupt, and at least as much again.
            let is_read = self.serve(sample, sample.time + self.wakes.fastest_ns / 2);
            recent = recent << 1 | u128::from(is_late || !is_read);
            served = served.saturating_add(1);
        }
        self.steady_samples = 0;
        self.steady_samples_needed = if served >= LASTING_WATCH * (1 + recent.count_ones()).pow(2) {
            STEADY_SAMPLES.start
        } else {
            STEADY_SAMPLES.end.min(2 * self.steady_samples_needed)
        };
        self.listen();
    }

    /// Sleeps until just before the next sample, and spins until it comes. `None` if it will not.
    fn await_sample(&mut self) -> Option<Latest> {
        // A tick in the kernel gives an unprivileged user no sample, so a few periods may pass.
        let mut periods = 1;
        while periods <= MAX_SILENT_PERIODS && !self.progress.is_stopping.load(Acquire) {
            if let Some(sample) = self.catch_up() {
                return Some(sample);
            }
            let (last, now) = (self.last?, clock::now());
            let off_now_ns = last.off_since.map_or(0, |since| now.saturating_sub(since));
            if off_now_ns > last.period / 2 {
                return None;
            }
            let due = last.due_after(periods) + off_now_ns;
            if now > due + SLACK_NS {
                periods += 1;
            } else if now + 2 * LEAD_NS < due {
                std::thread::sleep(Duration::from_nanos(due - LEAD_NS - now));
                self.warm_up(last.task);
            } else {
                std::hint::spin_loop();
            }
        }
        None
    }

    /// Reads a thread's frames and drops them, so that the next reading is one quick system call.
    fn warm_up(&mut self, task: Task) {
        let python = self.shared.interpreter_of(task.pid);
        if let Some((python, heap)) = python.zip(self.heaps.get_mut(&task.tid)) {
            python.known_chain(heap);
        }
    }

    /// Takes a sample's snapshot, and says whether that has all frames. The thread stands still
    /// until the time `still_until`.
    fn serve(&mut self, sample: Latest, still_until: u64) -> bool {
        let snapshot = self.snapshot(sample, still_until);
        let is_read = snapshot.as_ref().is_some_and(Snapshot::has_inner_frames);
        if let Some(snapshot) = snapshot {
            let mut snapshots = self.shared.snapshots();
            if snapshots.len() < MAX_SNAPSHOTS {
                snapshots.insert((sample.task.tid, sample.time), snapshot);
            }
        }
        self.progress.served_until.store(sample.time, Release);
        is_read
    }

    fn snapshot(&mut self, sample: Latest, still_until: u64) -> Option<Snapshot> {
        let (python, tid) = (self.shared.interpreter_of(sample.task.pid)?, sample.task.tid);
        if self.heaps.len() >= MAX_HEAPS {
            self.heaps.clear();
        }
        let heap = self.heaps.entry(tid).or_insert_with(|| python.heap(tid));
        let chain = python.known_chain(heap).or_else(|| {
            // The search is slow, and most threads of a numerical program never run Python.
            let is_evaluating =
                python.evaluates(sample.pc) || self.preview.stack_holds(&python.evaluator);
            is_evaluating.then(|| python.find_chain(heap, sample.stack_pointer))?
        });
        self.shared.is_refused.fetch_or(heap.is_refused, Relaxed);
        let (mut chain, mut delay) = (chain?, None);
        if heap.read_at > still_until {
            // The thread may have been changing its frames, so only those count that a second
            // reading has too. The native stack is of use only if that is so for all of them.
            let mut stack_bytes = vec![0; EVIDENCE_BYTES];
            let copied = read_memory(tid, sample.stack_pointer, &mut stack_bytes).unwrap_or(0);
            stack_bytes.truncate(copied);
            let has_inner_frames = chain.keep_calls_shared_with(&python.known_chain(heap)?);
            let has_blocked = sample.has_blocked || self.preview.will_show_blocking(sample.task);
            let stack_start = sample.stack_pointer;
            delay = Some(Delay { has_inner_frames, has_blocked, stack_start, stack_bytes });
        }
        let stack = python.resolve_quickly(tid, &chain.frames, chain.is_whole);
        stack.is_valid().then_some(Snapshot { stack, delay })
    }
}

fn wait_for_signal() {
    let set = launch::set_of(&[SAMPLE_SIGNAL]);
    // SAFETY: the set is valid, and no information is asked for.
    unsafe { libc::sigwaitinfo(&set, std::ptr::null_mut()) };
}

fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}
