//! Reads which calls a running thread is in, without a signal and between the kernel's ticks.
//! [`LockStepTest`] compares these *spot checks* with the samples of the agent's timers.

use kymo_linux::perf::RawSample;
use kymo_linux::proc::Task;
use kymo_symbols::StackMemory;
use rustc_hash::FxHashSet;

use super::Observer;
use crate::memory::{LiveMemory, word_in};
use crate::python::{self, FrameChain, ReturnSlot};
use crate::stacks::paths::Marker;
use crate::threads::lock_step::{ActiveCall, LockStepTest, UncheckedSample};
use crate::threads::marker_samples::MarkerSamples;
use crate::threads::schedstat;

/// The most threads that are looked at in one round.
const CHECKS_A_ROUND: usize = 4;

impl Observer {
    /// Judges the timer sample that was unwound last. If its calls have had too many samples, its time
    /// is stored as `[not sampled]`, and the result is true.
    pub(super) fn refuse_if_in_step(
        &mut self,
        task: Task,
        time: u64,
        raw: &RawSample,
        python_frames: &FrameChain,
    ) -> bool {
        let Some(thread) = self.threads.all.get_mut(&task.tid) else {
            return false;
        };
        let stack_pointer = raw.registers.sp();
        let mut calls = FxHashSet::default();
        for slot in self.unwinder.return_slots() {
            // Outer frames that were read later than the sample say nothing of the tick.
            if word_in(raw.stack, stack_pointer, slot.address) == Some(slot.value) {
                calls.insert(ActiveCall::Native(slot));
            }
        }
        for frame in &python_frames.frames {
            calls.insert(ActiveCall::Python(frame.code));
        }
        if thread.lock_step.unchecked().is_none() {
            self.unchecked_threads.push_back(task.tid);
        }
        let sample = UncheckedSample {
            calls: calls.into_iter().collect(),
            stack_pointer,
        };
        if thread.lock_step.accepts(sample, raw.period) {
            return false;
        }
        self.shortfalls.samples_in_step += 1;
        let refused = MarkerSamples {
            task,
            time,
            count: 1,
            weight: raw.period,
            marker: Marker::NotSampled,
        };
        refused.emit(&mut self.unwinder.paths);
        true
    }

    /// Checks some of the threads whose last timer sample has had no check yet.
    pub fn make_spot_checks(&mut self) {
        for _ in 0..CHECKS_A_ROUND.min(self.unchecked_threads.len()) {
            let next = self.unchecked_threads.pop_front();
            let Some(thread) = next.and_then(|tid| self.threads.all.get_mut(&tid)) else {
                continue;
            };
            let process = self.processes.live.get(&thread.task.pid);
            let python = process.and_then(|process| process.space.python.as_deref());
            let live = &mut self.unwinder.live;
            check(thread.task, &mut thread.lock_step, python, live);
            if thread.lock_step.unchecked().is_some() {
                self.unchecked_threads.push_back(thread.task.tid);
            }
        }
    }
}

/// Adds a check to `test`, if the thread is on a CPU. A call counts as found if either of two
/// readings has it, as one reading can miss a call that comes and goes within nanoseconds.
fn check(
    task: Task,
    test: &mut LockStepTest,
    python: Option<&python::Process>,
    live: &mut LiveMemory,
) {
    let mut found = FxHashSet::default();
    read_calls(task, test, python, live, &mut found);
    if schedstat::is_on_cpu(task) {
        read_calls(task, test, python, live, &mut found);
        test.add_check(|call| found.contains(call));
    }
}

/// Adds those of the test's calls to `found` that the thread may be in now. What cannot be read is no
/// evidence against a call, and so counts as found.
fn read_calls(
    task: Task,
    test: &LockStepTest,
    python: Option<&python::Process>,
    live: &mut LiveMemory,
    found: &mut FxHashSet<ActiveCall>,
) {
    let chain = python.zip(test.unchecked()).and_then(|(python, sample)| {
        let chain = python.read_chain(task.tid, sample.stack_pointer)?;
        chain.is_whole.then_some(chain)
    });
    let mut slots: Vec<ReturnSlot> = Vec::new();
    for call in test.calls() {
        match (call, &chain) {
            (ActiveCall::Native(slot), _) => slots.push(slot),
            (ActiveCall::Python(code), Some(chain))
                if chain.frames.iter().all(|frame| frame.code != code) => {}
            (ActiveCall::Python(_), _) => _ = found.insert(call),
        }
    }
    // Live memory is read upwards, in few pieces.
    slots.sort_unstable_by_key(|slot| slot.address);
    let memory = live.of(task.tid);
    let mut is_readable = true;
    for slot in slots {
        let word = is_readable.then(|| memory.word(slot.address)).flatten();
        is_readable = word.is_some();
        if word.is_none_or(|word| word == slot.value) {
            found.insert(ActiveCall::Native(slot));
        }
    }
}
