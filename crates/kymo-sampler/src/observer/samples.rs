//! Finds the stacks of the profiled program's threads: for each sample, for each GPU launch, and for
//! the threads that wait.

use kymo_abi::python::Activation;
use kymo_linux::clock;
use kymo_linux::perf::RawSample;
use kymo_linux::proc::Task;
use kymo_store::{Nanos, Sample, ThreadId, ThreadState};

use super::Observer;
use crate::blocked;
use crate::events::SamplerEvent;
use crate::python::{FrameChain, Snapshot};
use crate::stacks::deep_stack::DeepStack;
use crate::stacks::unwinder::{ThreadSnapshot, Unwound};
use crate::threads::states::WaitReading;
use crate::threads::table::Weighed;

/// The most waits whose stacks are read in one round.
const READS_A_ROUND: usize = 48;

impl Observer {
    /// Takes in a sample. `sent_frames` are its Python frames, if the agent's timer took it.
    pub fn sample(
        &mut self,
        task: Task,
        time: u64,
        raw: &RawSample,
        sent_frames: Option<&FrameChain>,
    ) {
        self.adopt(task, time);
        // A thread that perf has sampled is running, so the record of its switch must have been lost.
        if sent_frames.is_none()
            && self
                .state_of(task.tid)
                .is_some_and(|state| state != ThreadState::Running)
        {
            self.switch(task.tid, Some(ThreadState::Running), time);
        }
        if self
            .processes
            .live
            .get(&task.pid)
            .is_some_and(|process| process.space.runs_python)
        {
            self.handovers.sample(raw.cpu, task.tid, time);
        }
        // The registers are gone in a thread's last moments.
        if raw.registers.pc() == 0 && raw.is_in_kernel {
            return;
        }
        let Some(Weighed { weight, kept }) = self.threads.weigh(task.tid, raw, time) else {
            return;
        };
        let Some((Unwound { stack, is_whole }, may_be_in_python)) =
            self.unwind_sample(task, time, raw, sent_frames)
        else {
            return;
        };
        self.share_python(task.pid, time);
        self.sample_count += 1;
        self.sampled_ns += weight;
        if sent_frames.is_some_and(|frames| self.refuse_if_in_step(task, time, raw, frames)) {
            return;
        }
        let sample = Sample {
            thread: ThreadId(task.tid),
            time: Nanos(time),
            stack,
            weight,
            is_truncated: !is_whole,
        };
        if kept.lead_in {
            let stack = self.unwinder.paths.unconfirmed(stack);
            self.emit(SamplerEvent::Sample(task.pid, Sample { stack, ..sample }));
        }
        if !kept.sample {
            return;
        }
        // Such a sample also stands for those that were skipped to save the cost of their frames.
        let copies = if may_be_in_python {
            self.readers.budget.copies()
        } else {
            1
        };
        for _ in 0..copies {
            self.emit(SamplerEvent::Sample(task.pid, sample));
        }
    }

    /// Finds a sample's native and Python frames, and says whether it may be in Python. Returns `None`
    /// if the sample is skipped.
    fn unwind_sample(
        &mut self,
        task: Task,
        time: u64,
        raw: &RawSample,
        sent_frames: Option<&FrameChain>,
    ) -> Option<(Unwound, bool)> {
        let thread = self.threads.all.get_mut(&task.tid)?;
        let process = self.processes.current(task.pid, time);
        let space = &mut process.space;
        let were_readers_paused = self.readers.budget.was_paused_at(time);
        let mut python_frames = space.python.as_ref().and_then(|python| match sent_frames {
            Some(chain) if chain.frames.is_empty() => None,
            Some(chain) => {
                let stack = python.resolve(task.pid, &chain.frames, chain.is_whole);
                Some(Snapshot { stack, delay: None })
            }
            None if were_readers_paused => None,
            None => {
                let mut snapshot = self.readers.take(raw.cpu, task.tid, time)?;
                python.check_old_code(task.tid, &mut snapshot.stack);
                Some(snapshot)
            }
        });

        let snapshot = ThreadSnapshot {
            task,
            time,
            registers: raw.registers,
            stack: raw.stack,
            is_in_kernel: raw.is_in_kernel,
        };
        let reach = self
            .unwinder
            .walk_sample(space, &snapshot, &mut thread.deep_stack);
        let is_in_python = self.unwinder.is_in_python();
        // The evaluator may lie beyond the copied stack, as it does under the large frame of `select`.
        let may_be_in_python = is_in_python || (space.runs_python && !reach.is_whole);
        if may_be_in_python && were_readers_paused {
            self.readers.budget.skip();
            return None;
        }
        // A whole stack without an evaluator has no Python frames, so any are another thread's.
        if reach.is_whole
            && !is_in_python
            && python_frames.take().is_some()
            && let Some(python) = &space.python
        {
            python.forget_thread(task.tid);
        }
        if space.runs_python && sent_frames.is_none() {
            self.readers.want(raw.cpu);
        }
        self.unwinder.live.is_refused |= self.readers.is_refused();

        let unwound = self.unwinder.intern_sample(
            &reach,
            python_frames,
            &mut thread.fallback_frames.borrow_mut(),
        );
        process.samples += 1;
        process.truncated_samples += u64::from(!unwound.is_whole);
        Some((unwound, may_be_in_python))
    }

    /// Unwinds the stack of a GPU launch. It always answers, as the launch's work is held back until then.
    pub fn launch(
        &mut self,
        pid: u32,
        key: u64,
        snapshot: Option<ThreadSnapshot>,
        python_frames: &[Activation],
    ) {
        let mut stack = None;
        if let Some(snapshot) = snapshot
            && let Some(space) = self.processes.space_at(pid, snapshot.time)
        {
            let deep_stack = match self.threads.all.get_mut(&snapshot.task.tid) {
                Some(thread) => &mut thread.deep_stack,
                None => &mut DeepStack::default(),
            };
            stack = Some(
                self.unwinder
                    .launch(space, &snapshot, python_frames, deep_stack),
            );
        }
        self.emit(SamplerEvent::LaunchStack { pid, key, stack });
    }

    /// Reads the stacks of threads that are blocked now, as many as one round may.
    pub fn read_waits(&mut self) {
        self.threads.forget_ended_waits();
        for turn in 0..READS_A_ROUND {
            // The newest waits may be over soon, and the oldest must get their turn too.
            let next = if turn < READS_A_ROUND / 2 {
                self.threads.unread_waits.pop_back()
            } else {
                self.threads.unread_waits.pop_front()
            };
            let Some(wait) = next else { break };
            self.read_wait(wait.tid, wait.since);
        }
    }

    fn read_wait(&mut self, tid: u32, since: u64) {
        let Some(thread) = self.threads.all.get_mut(&tid) else {
            return;
        };
        let space = &mut self.processes.current(thread.task.pid, since).space;
        let began = clock::now();
        match blocked::read(thread.task) {
            Ok(Some(wait)) => {
                let located = clock::now();
                let Unwound { stack, is_whole } = self.unwinder.blocked(space, tid, wait);
                let ended = clock::now();
                thread.states.add_reading(WaitReading {
                    stack,
                    is_whole,
                    began,
                    located,
                    ended,
                });
            }
            Ok(None) => {}
            Err(error) => self.unwinder.live.is_refused |= blocked::is_hidden(&error, thread.task),
        }
    }
}
