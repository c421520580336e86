//! Notices samples that make a thread hand its CPU to another thread of the program.
//!
//! A sample of Python wakes a reader, which pre-empts the thread while its clock is a whole period
//! from firing. If another thread then gets the CPU and later waits, the kernel swaps the two threads'
//! clocks. The waiting thread wakes with that full period, so the work that follows waits would get
//! too few samples.

use kymo_store::State;
use rustc_hash::FxHashMap;

/// A pre-emption this soon after a sample is taken to be caused by it.
const AFTER_SAMPLE_NS: u64 = 100_000;

#[derive(Clone, Copy)]
struct LastSample {
    tid: u32,
    time: u64,
    is_preempted: bool,
}

#[derive(Default)]
pub struct Handovers {
    /// By CPU.
    last: FxHashMap<u32, LastSample>,
}

impl Handovers {
    pub fn sample(&mut self, cpu: u32, tid: u32, time: u64) {
        self.last.insert(cpu, LastSample { tid, time, is_preempted: false });
    }

    /// Takes in a switch. If that completes a handover, returns the thread that was sampled.
    pub fn switch(&mut self, cpu: u32, tid: u32, state: State, time: u64) -> Option<u32> {
        let last = self.last.remove(&cpu)?;
        if state == State::Preempted && time.saturating_sub(last.time) < AFTER_SAMPLE_NS {
            self.last.insert(cpu, LastSample { is_preempted: true, ..last });
        }
        (state == State::Running && last.is_preempted && tid != last.tid).then_some(last.tid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thread 1 is sampled at time 0, and leaves its CPU in `state`. Then `next_tid` takes it.
    fn handover(state: State, left_at: u64, next_tid: u32) -> Option<u32> {
        let mut handovers = Handovers::default();
        handovers.sample(0, 1, 0);
        assert_eq!(handovers.switch(0, 1, state, left_at), None);
        handovers.switch(0, next_tid, State::Running, left_at + 30_000)
    }

    #[test]
    fn only_losing_the_cpu_to_another_thread_just_after_a_sample_is_a_handover() {
        assert_eq!(handover(State::Preempted, 20_000, 2), Some(1));
        assert_eq!(handover(State::Preempted, 20_000, 1), None, "the thread itself comes back");
        assert_eq!(handover(State::Blocked, 20_000, 2), None, "it waits");
        assert_eq!(handover(State::Preempted, 500_000, 2), None, "its slice has ended");
    }
}
