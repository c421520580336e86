//! Follows the samples on one CPU as the kernel writes them, and predicts when the next is due. The
//! thread that reads Python's frames uses that to be awake in time.

use kymo_store::ThreadState;

use kymo_linux::perf::{Preview, RawSample, Record, RecordKind};
use kymo_linux::proc::Task;

/// How long after its due time a sample may still come.
pub const SLACK_NS: u64 = 200_000;
/// How fast predictions follow samples that keep coming late.
const DRIFT_NS: u64 = 10_000;
/// Each switch shifts a thread's clock a little, so only this many may lie between steady samples.
const MAX_STEADY_SWITCHES: u32 = 2;

/// The latest sample on the CPU, and what its thread has done since.
#[derive(Clone, Copy)]
pub struct LatestSample {
    pub task: Task,
    pub time: u64,
    /// When it was due. The next one is due a period after that, however late this one came.
    due: u64,
    pub period: u64,
    pub pc: u64,
    pub stack_pointer: u64,
    pub is_in_kernel: bool,
    pub has_blocked: bool,
    /// Since when the thread has been off the CPU, if it is now.
    pub off_since: Option<u64>,
    /// How often and how long it has been off and come back. Its clock stands still meanwhile.
    switches: u32,
    off_ns: u64,
}

impl LatestSample {
    /// When a later sample is due, unless the thread loses its CPU again.
    pub fn due_after(&self, periods: u32) -> u64 {
        self.due + u64::from(periods) * self.period + self.off_ns
    }

    /// How long the thread has run on this CPU since the sample, as far as its switches have been read.
    pub fn ran_on_until(&self, now: u64) -> u64 {
        self.off_since
            .unwrap_or(now)
            .saturating_sub(self.time + self.off_ns)
    }

    fn switch(&mut self, state: ThreadState, time: u64) {
        self.has_blocked |= state == ThreadState::Blocked;
        if state != ThreadState::Running {
            self.off_since = Some(time);
        } else if let Some(since) = self.off_since.take() {
            self.off_ns += time.saturating_sub(since);
            self.switches = self.switches.saturating_add(1);
        }
    }
}

/// The latest sample of one CPU, and how regularly samples have come.
pub struct RecentSamples {
    /// A second reading position in the CPU's ring buffer, ahead of the sampler's.
    pub preview: Preview,
    pub latest: Option<LatestSample>,
    /// How many samples in a row have been of one thread that hardly left the CPU.
    pub steady_count: u32,
}

impl RecentSamples {
    pub fn new(preview: Preview) -> Self {
        Self {
            preview,
            latest: None,
            steady_count: 0,
        }
    }

    /// Reads the CPU's new records, and returns the last sample among them.
    pub fn catch_up(&mut self) -> Option<LatestSample> {
        let mut has_sample = false;
        while let Some(Record { task, time, kind }) = self.preview.next_record() {
            match (kind, &mut self.latest) {
                (RecordKind::Sample(sample), _) => {
                    self.add(task, time, &sample);
                    has_sample = true;
                }
                (RecordKind::Switch { state, .. }, Some(latest)) if latest.task == task => {
                    latest.switch(state, time);
                }
                _ => {}
            }
        }
        self.latest.filter(|_| has_sample)
    }

    fn add(&mut self, task: Task, time: u64, sample: &RawSample) {
        let steady_before = self.latest.filter(|before| {
            (before.task, before.period) == (task, sample.period)
                && before.switches <= MAX_STEADY_SWITCHES
                && before.off_ns < before.period
        });
        self.steady_count = steady_before.map_or(0, |_| self.steady_count.saturating_add(1));
        let predicted = steady_before.map(|before| before.due_after(1) + DRIFT_NS);
        let is_late = |due: &u64| (*due..due + SLACK_NS).contains(&time);
        self.latest = Some(LatestSample {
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
}
