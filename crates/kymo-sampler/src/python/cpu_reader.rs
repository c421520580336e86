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
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use super::frame_reader::{FrameReader, Standstill};
use super::recent_samples::{LatestSample, RecentSamples, SLACK_NS};
use super::shared::Shared;
use super::snapshot::Snapshot;
use super::watch_record::{Outcome, WatchRecord};
use kymo_linux::clock;
use kymo_linux::host;
use kymo_linux::perf::{Preview, SAMPLE_SIGNAL, SampleSignal};
use kymo_linux::signals;

/// A reader that runs on the sampled CPU this soon after the sample has pre-empted the thread.
/// The scheduler's other chances to switch, its ticks, are a millisecond or more apart.
const PROMPT_NS: u64 = 100_000;
/// A thread that was pre-empted longer ago than this may have been given another CPU since.
const MIGRATION_NS: u64 = 300_000;
/// Wake-ups are judged in batches of this many, and pre-empting is given up if too many are late.
const WAKE_BATCH: u32 = 48;
/// The wake-ups after which pre-empting is tried again.
const FOLLOWING_WAKES: u32 = 4096;
/// Watching is worth an idle CPU's time if a wake-up takes more than this share of the period.
const COSTLY_WAKE_PERCENT: u64 = 1;
/// A watcher wakes this long before a sample is due, as an idle CPU is slow to wake.
const LEAD_NS: u64 = 80_000;
/// Watching ends after this many periods without a sample.
const MAX_SILENT_PERIODS: u32 = 4;
/// The steady samples in a row after which watching begins. The number doubles after each attempt
/// that does not last.
const STEADY_SAMPLES: std::ops::Range<u32> = 8..8192;

/// The handle to one CPU's reader thread. Dropping it ends the thread. Nobody waits for that, as a
/// real-time program may keep the thread from its CPU.
pub struct CpuReader {
    progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

/// What the reader's thread shares with its handle.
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
        let set = signals::set_of(&[SAMPLE_SIGNAL]);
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
            samples: RecentSamples::new(preview),
            signal,
            shared,
            progress: progress.clone(),
            frames: FrameReader::default(),
            wakes: Wakes::default(),
            steady_samples_needed: STEADY_SAMPLES.start,
        };
        let builder = std::thread::Builder::new()
            .name("kymo-python".into())
            .stack_size(256 << 10);
        Ok(Self {
            progress,
            thread: builder.spawn(move || reader.run())?,
        })
    }

    /// The time of the last sample whose frames the reader has dealt with.
    pub fn served_until(&self) -> u64 {
        self.progress.served_until.load(Acquire)
    }
}

impl Drop for CpuReader {
    fn drop(&mut self) {
        self.progress.is_stopping.store(true, Release);
        // SAFETY: the thread has been neither joined nor detached, so its id is valid.
        unsafe { libc::pthread_kill(self.thread.as_pthread_t() as _, SAMPLE_SIGNAL) };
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

/// How the reading of one sample went, by the [`Snapshot`] that it gave.
struct Reading {
    /// Whether the innermost frames were read, and not only the outer ones.
    has_inner_frames: bool,
    /// Whether the reading was late, but found the thread's native stack as the sample had it.
    is_late_but_unmoved: bool,
}

/// The state of the reader's thread.
struct Reader {
    cpu: u32,
    /// The CPUs that Kymo may use, without the sampled one.
    other_cpus: Vec<u32>,
    may_preempt: bool,
    is_preempting: bool,
    samples: RecentSamples,
    signal: Arc<SampleSignal>,
    shared: Arc<Shared>,
    progress: Arc<Progress>,
    frames: FrameReader,
    wakes: Wakes,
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
        host::bind_thread(if self.is_preempting {
            &own
        } else {
            &self.other_cpus
        });
        self.signal.send_to(own_tid());
    }

    /// Returns a sample that has come since the last call.
    fn catch_up(&mut self) -> Option<LatestSample> {
        let sample = self.samples.catch_up();
        // The sampler does not wait on this ring meanwhile, as every signal would wake it too.
        if sample.is_none() && self.samples.preview.is_filling() {
            self.shared.wake_sampler();
        }
        sample
    }

    fn serve_signalled(&mut self, sample: LatestSample) {
        let delay = clock::now().saturating_sub(sample.time);
        let ran_on = sample
            .off_since
            .map_or(delay, |since| since.saturating_sub(sample.time));
        let is_prompt = !sample.has_blocked && ran_on < PROMPT_NS && delay < MIGRATION_NS;
        let standstill = if self.is_preempting && is_prompt {
            Standstill::Preempted
        } else {
            Standstill::Over
        };
        let reading = self.serve(sample, standstill);
        let has_preempted = self.is_preempting && (is_prompt || reading.is_late_but_unmoved);
        if has_preempted {
            // The way back to the thread takes about as long as the way here.
            let cost_ns = clock::now().saturating_sub(sample.time) + delay;
            // After a longer delay, the thread may have been running on another CPU.
            let cost_ns = cost_ns.min(2 * MIGRATION_NS);
            self.shared.cost_ns.fetch_add(cost_ns, Relaxed);
        }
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
        let batch = if self.is_preempting {
            WAKE_BATCH
        } else {
            FOLLOWING_WAKES
        };
        if wakes.count < batch {
            return;
        }
        // On a busy machine a reader is even later on another CPU, so it keeps trying for longer.
        let has_spare_cpu = self.shared.has_spare_cpu.load(Relaxed);
        let max_late = if has_spare_cpu {
            WAKE_BATCH / 3
        } else {
            WAKE_BATCH * 7 / 8
        };
        let has_failed = self.is_preempting && wakes.late > max_late;
        (wakes.count, wakes.late) = (0, 0);
        let should_preempt = self.may_preempt && (!has_failed || self.other_cpus.is_empty());
        if std::mem::replace(&mut self.is_preempting, should_preempt) != should_preempt {
            tracing::debug!(
                cpu = self.cpu,
                should_preempt,
                "a Python reader switches between pre-empting and following"
            );
            self.listen();
        }
    }

    fn is_watching_worthwhile(&self) -> bool {
        let Some(last) = self.samples.latest else {
            return false;
        };
        let is_costly = self.wakes.fastest_ns * 100 > last.period * COSTLY_WAKE_PERCENT;
        self.samples.steady_count >= self.steady_samples_needed
            && last.period > 4 * LEAD_NS
            && (is_costly || !self.is_preempting)
            && self.shared.has_spare_cpu.load(Relaxed)
    }

    /// Serves samples without signals, for as long as they can be predicted.
    fn watch(&mut self) {
        self.signal.stop_sending_to(own_tid());
        host::bind_thread(&self.other_cpus);
        let mut record = WatchRecord::default();
        while !record.has_failed() && self.is_watching_worthwhile() {
            let Some(sample) = self.await_sample() else {
                break;
            };
            let is_late = clock::now() > sample.time + PROMPT_NS;
            // The thread stands still until the interrupt returns. A wake-up takes that long and
            // then a second interrupt and a switch, so half of its time is a safe bound.
            let standstill = Standstill::Until(sample.time + self.wakes.fastest_ns / 2);
            let reading = self.serve(sample, standstill);
            record.add(match (is_late, reading.has_inner_frames) {
                (true, _) => Outcome::Late,
                (false, false) => Outcome::Torn,
                (false, true) => Outcome::Read,
            });
        }
        tracing::debug!(cpu = self.cpu, %record, "a Python reader stops watching");
        self.samples.steady_count = 0;
        self.steady_samples_needed = if record.has_lasted() {
            STEADY_SAMPLES.start
        } else {
            STEADY_SAMPLES.end.min(2 * self.steady_samples_needed)
        };
        self.listen();
    }

    /// Sleeps until just before the next sample, and spins until it comes. `None` if it will not.
    fn await_sample(&mut self) -> Option<LatestSample> {
        // A tick in the kernel gives an unprivileged user no sample, so a few periods may pass.
        let mut periods = 1;
        while periods <= MAX_SILENT_PERIODS && !self.progress.is_stopping.load(Acquire) {
            if let Some(sample) = self.catch_up() {
                return Some(sample);
            }
            let (last, now) = (self.samples.latest?, clock::now());
            let off_now_ns = last.off_since.map_or(0, |since| now.saturating_sub(since));
            if off_now_ns > last.period / 2 {
                return None;
            }
            let due = last.due_after(periods) + off_now_ns;
            if now > due + SLACK_NS {
                periods += 1;
            } else if now + 2 * LEAD_NS < due {
                std::thread::sleep(Duration::from_nanos(due - LEAD_NS - now));
                self.frames.warm_up(&self.shared, last.task);
            } else {
                std::hint::spin_loop();
            }
        }
        None
    }

    /// Takes a sample's snapshot, and hands it to the sampler.
    fn serve(&mut self, sample: LatestSample, standstill: Standstill) -> Reading {
        let snapshot =
            self.frames
                .snapshot(&self.shared, &self.samples.preview, sample, standstill);
        let reading = Reading {
            has_inner_frames: snapshot.as_ref().is_some_and(Snapshot::has_inner_frames),
            is_late_but_unmoved: snapshot.as_ref().is_some_and(Snapshot::is_late_but_unmoved),
        };
        if let Some(snapshot) = snapshot {
            self.shared
                .add_snapshot(sample.task.tid, sample.time, snapshot);
        }
        self.shared.readings.fetch_add(1, Relaxed);
        self.progress.served_until.store(sample.time, Release);
        reading
    }
}

fn wait_for_signal() {
    let set = signals::set_of(&[SAMPLE_SIGNAL]);
    // SAFETY: the set is valid, and no information is asked for.
    unsafe { libc::sigwaitinfo(&set, std::ptr::null_mut()) };
}

fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}
