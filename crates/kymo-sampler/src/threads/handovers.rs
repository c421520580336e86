//! Notices when sampling itself keeps making threads hand their CPUs to other threads of the
//! program, which would skew the samples.
//!
//! A sample of Python wakes one of Kymo's threads to read its frames. That pre-empts the sampled
//! thread while its sampling clock is a whole period from firing. If another thread then gets the
//! CPU and later waits, the kernel swaps the two threads' clocks. The waiting thread wakes with
//! that full period, so the work that follows waits would get too few samples. The cure is to stop
//! those swaps, which makes each switch dearer for good.

use kymo_store::ThreadState;
use rustc_hash::FxHashMap;

/// A pre-emption this soon after a sample is taken to be caused by it.
const AFTER_SAMPLE_NS: u64 = 100_000;
/// The program is judged after each batch of this many handovers, so that a short phase does not decide.
const BATCH: u64 = 48;
/// Handovers that follow fewer than one sample in this many hardly move any share.
const MAX_SAMPLES_PER_HANDOVER: u64 = 16;
/// Swaps are stopped only if threads run at least this long between their waits. Restarting a clock
/// at each switch takes up to 10 µs in a virtual machine, which is 3% of it.
const MIN_BURST_NS: u64 = 333_000;

#[derive(Clone, Copy)]
struct LastSample {
    tid: u32,
    time: u64,
    is_preempted: bool,
}

/// What the program has done since the last judgement.
#[derive(Default)]
struct Batch {
    handovers: u64,
    samples: u64,
    waits: u64,
    /// The program's running time when the batch began.
    first_running_ns: u64,
}

/// Counts *handovers*: samples after which another thread of the program got the CPU.
#[derive(Default)]
pub struct Handovers {
    /// Each CPU's last sample, while that can still lead to a handover.
    last: FxHashMap<u32, LastSample>,
    batch: Batch,
    should_stop_swaps: bool,
}

impl Handovers {
    /// Takes in a sample that wakes a reader.
    pub fn sample(&mut self, cpu: u32, tid: u32, time: u64) {
        self.batch.samples += 1;
        self.last.insert(
            cpu,
            LastSample {
                tid,
                time,
                is_preempted: false,
            },
        );
    }

    /// Takes in a switch. If that completes a handover, returns the thread that was sampled.
    pub fn switch(&mut self, cpu: u32, tid: u32, state: ThreadState, time: u64) -> Option<u32> {
        self.batch.waits += u64::from(state == ThreadState::Blocked);
        let last = self.last.remove(&cpu)?;
        if state == ThreadState::Preempted && time.saturating_sub(last.time) < AFTER_SAMPLE_NS {
            self.last.insert(
                cpu,
                LastSample {
                    is_preempted: true,
                    ..last
                },
            );
        }
        (state == ThreadState::Running && last.is_preempted && tid != last.tid).then_some(last.tid)
    }

    /// Counts a handover, and says whether its thread should keep its own clocks from now on.
    /// `running_ns` is the running time of all threads so far.
    pub fn judge(&mut self, running_ns: u64) -> bool {
        if self.batch.handovers == 0 {
            self.batch = Batch {
                first_running_ns: running_ns,
                ..Batch::default()
            };
        }
        let batch = &mut self.batch;
        batch.handovers = (batch.handovers + 1) % BATCH;
        if batch.handovers == 0 {
            let are_frequent = batch.samples <= BATCH * MAX_SAMPLES_PER_HANDOVER;
            let are_waits_rare = running_ns - batch.first_running_ns >= batch.waits * MIN_BURST_NS;
            self.should_stop_swaps = are_frequent && are_waits_rare;
        }
        self.should_stop_swaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thread 1 is sampled at time 0, and leaves its CPU in `state`. Then `next_tid` takes it.
    fn handover(state: ThreadState, left_at: u64, next_tid: u32) -> Option<u32> {
        let mut handovers = Handovers::default();
        handovers.sample(0, 1, 0);
        assert_eq!(handovers.switch(0, 1, state, left_at), None);
        handovers.switch(0, next_tid, ThreadState::Running, left_at + 30_000)
    }

    #[test]
    fn only_losing_the_cpu_to_another_thread_just_after_a_sample_is_a_handover() {
        assert_eq!(handover(ThreadState::Preempted, 20_000, 2), Some(1));
        assert_eq!(
            handover(ThreadState::Preempted, 20_000, 1),
            None,
            "the thread itself comes back"
        );
        assert_eq!(handover(ThreadState::Blocked, 20_000, 2), None, "it waits");
        assert_eq!(
            handover(ThreadState::Preempted, 500_000, 2),
            None,
            "its slice has ended"
        );
    }

    /// Whether swaps are stopped in a program with these samples of 1 ms, and waits, for each handover.
    fn stops_swaps(samples: u64, waits: u64) -> bool {
        let mut handovers = Handovers::default();
        (0..100).any(|number| {
            handovers.batch.samples += samples;
            handovers.batch.waits += waits;
            handovers.judge(number * samples * 1_000_000)
        })
    }

    #[test]
    fn swaps_are_stopped_only_with_many_handovers_and_few_waits() {
        assert!(stops_swaps(5, 5));
        assert!(!stops_swaps(5, 50));
        assert!(!stops_swaps(50, 5));
    }
}
